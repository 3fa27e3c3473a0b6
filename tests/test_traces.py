import contextlib
import json

import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from onnx_matrix._compare.operators import Kernel, differences
from onnx_matrix._models.graph import read_graph, walkable
from onnx_matrix._runtimes.traces.events import TraceError
from onnx_matrix._runtimes.traces.files import read_trace
from onnx_matrix._runtimes.traces.naming import Names
from onnx_matrix._runtimes.traces.openvino import read_openvino
from onnx_matrix._runtimes.traces.ort import read_ort
from onnx_matrix._runtimes.traces.qnn import add_qnn, read_qnn
from samples import TRACES, node

FILES = sorted(path for path in TRACES.iterdir() if path.is_file())
QNN_CSV = (TRACES / "qnn-2.7.0-two_partitions.csv").read_text()
HEADER = QNN_CSV.partition("\n")[0]


def event(name, ts, dur, cat="Node", **args):
    return {"cat": cat, "pid": 1, "tid": 1, "dur": dur, "ts": ts, "ph": "X", "name": name, "args": args}


def kernel(name, ts, dur, provider="CPUExecutionProvider"):
    return event(f"{name}_kernel_time", ts, dur, op_name=name.title(), provider=provider)


def inference(ts, dur):
    return event("model_run", ts, dur, "Session")


def means(trace):
    return {times.first.name: times.mean_us for times in trace.nodes()}


def block(name, us, cycles, node_cycles):
    return f"""
0,BACKEND,4,COUNT,BACKEND,ROOT,Number of HVX threads used
0,BACKEND,{cycles},CYCLES,BACKEND,ROOT,Accelerator (execute) time (cycles)
0,NODE,{node_cycles},CYCLES,BACKEND,SUB-EVENT,{name}:OpId_7 (cycles)
0,BACKEND,999,US,BACKEND,ROOT,QNN accelerator (execute) time
0,BACKEND,{us},US,BACKEND,ROOT,Accelerator (execute) time"""


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_each_real_trace_has_three_runs_after_two_warmups(path):
    trace = read_trace(path).after_warmup(2)
    assert (len(trace.runs), trace.notes) == (3, [])
    assert sum(means(trace).values()) > 0


@pytest.mark.parametrize("name", ["ort-1.17.3-loop.json", "ort-1.32.0-loop.json"])
def test_a_loop_body_is_counted_once_with_its_calls(project, name):
    rows = project.json("trace", TRACES / name, "--warmup", 2, code=0)["operators"]
    assert next(row["calls_per_run"] for row in rows if row["node"] == "body_matmul") == 4
    whole = [item["dur"] for item in json.loads((TRACES / name).read_text()) if item["name"] == "model_run"]
    assert sum(row["mean_us"] for row in rows) <= sum(whole[2:]) / 3


def test_events_are_grouped_before_warmup_is_dropped_and_bodies_are_subtracted():
    def run(start, body):
        return [
            kernel("body", start + 1, body),
            kernel("body", start + 40, body),
            kernel("loop", start, 80),
            inference(start, 90),
        ]

    trace = read_ort(json.dumps([*run(0, 30), *run(100, 4), *run(200, 6)])).after_warmup(1)
    assert means(trace) == {"body": 10, "loop": 70}


def test_the_accelerator_total_is_a_mean_per_inference():
    events = [
        kernel("part", 0, 4, "QNNExecutionProvider"),
        inference(0, 9),
        kernel("part", 10, 6, "QNNExecutionProvider"),
        inference(10, 9),
    ]
    assert read_ort(json.dumps(events)).accelerator_us() == 5
    assert read_qnn(HEADER + block("a", 4, 8, 8) + block("a", 6, 6, 6)).accelerator_us() == 5
    assert read_trace(TRACES / "ort-1.32.0-loop.json").accelerator_us() is None


def test_openvino_children_are_placed_in_their_partition():
    def child(name, ts, status="EXECUTED"):
        facts = {
            "ep": "OpenVINOExecutionProvider",
            "ov_node_type": "Convolution",
            "parent_ort_event_name": "part_kernel_time",
        }
        return event(f"OV::{name}", ts, 30, ov_status=status, **facts)

    events = [
        kernel("part", 10, 50, "OpenVINOExecutionProvider"),
        inference(0, 99),
        child("conv", 12),
        child("gone", 12, "NOT_RUN"),
    ]
    trace = read_ort(json.dumps(events))
    assert (means(trace), trace.accelerator_us(), trace.nodes()[0].first.op) == (
        {"conv": 30, "part": 20},
        50,
        "Convolution",
    )
    with pytest.raises(TraceError, match="not nested"):
        read_ort(json.dumps([*events, child("late", 65)]))


@pytest.mark.parametrize("provider", ["CUDAExecutionProvider", "ROCMExecutionProvider"])
def test_gpu_kernels_replace_their_launch(provider):
    kernels = [event("sgemm", ts, 20, "Kernel", op_name="Mm", parent_name="mm_kernel_time") for ts in (12, 40)]
    trace = read_ort(
        json.dumps([kernel("mm", 10, 3, provider), inference(0, 99), *kernels, event("copy", 70, 5, "Kernel")])
    )
    assert (means(trace), trace.accelerator_us()) == ({"mm": 40, "copy": 5}, 45)


def test_openvinos_running_means_are_corrected_for_warmup():
    runs = [
        [{"node_name": "n", "node_type": "T", "status": "EXECUTED", "real_time_us": us}] for us in (1000, 550, 400, 325)
    ]
    assert means(read_openvino(json.dumps({"runs": runs, "runtime_model": {}})).after_warmup(1)) == {"n": 100}


def test_qnn_joins_partitions_and_converts_by_each_blocks_own_ratio():
    one = block("a", '"10.5"', '"120000.7"', '"120000.7"') + block("b", 20, 100, 50) + block("b", 20, 1000, 500)
    trace = read_qnn(HEADER + one * 3)
    assert (len(trace.runs), trace.accelerator_us()) == (3, 50.5)
    assert means(trace) == pytest.approx({"a": 10.5, "b": 20})
    assert "cut off" in read_qnn(HEADER + one * 3 + block("a", 1, 1, 1)).notes[0]


def test_qnns_csv_reads_the_same_after_a_spreadsheet_saved_it():
    assert means(read_qnn(QNN_CSV.replace(",", ";"))) == means(read_qnn(QNN_CSV))


def test_qnn_blocks_join_the_runtimes_own_profile_and_the_models_nodes():
    trace = read_trace(TRACES / "qnn-2.7.0-two_partitions.json")
    add_qnn(trace, QNN_CSV)
    assert trace.accelerator_us() == read_qnn(QNN_CSV).accelerator_us()
    kernels = Names(read_graph(TRACES / "models" / "two_partitions.onnx").model, None).kernels(trace)
    assert {("Conv", "conv_a"), ("Binarizer", "cpu_only")} <= {(item.op, item.node) for item in kernels}


@pytest.mark.parametrize(
    ("events", "said"),
    [
        ([kernel("a", -5, 1), inference(0, 9)], "not a number in range"),
        ([kernel("a", 50, 1), kernel("b", 10, 1), inference(0, 99)], "out of order"),
        ([kernel("a", 0, 50), kernel("b", 20, 60), inference(0, 99)], "without being nested"),
        ([kernel("a", 5, 50), inference(0, 20), inference(100, 9)], "not nested"),
        ([kernel("a", 0, 1)], "no model_run"),
    ],
)
def test_a_malformed_trace_is_refused(events, said):
    with pytest.raises(TraceError, match=said):
        read_ort(json.dumps(events))


def test_a_trace_that_is_cut_off_says_so():
    text = json.dumps([kernel("a", 0, 4), inference(0, 9), kernel("a", 20, 400)])
    assert means(read_ort(text)) == {"a": 4}
    assert "cut off" in read_ort(text).notes[0]
    with pytest.raises(TraceError, match="cut short"):
        read_ort(text[:-20])


def test_unescaped_node_names_are_survived():
    text = (TRACES / "ort-1.17.3-loop.json").read_text()
    assert means(read_ort(text.replace("body_matmul", 'a"b\\q')))['a"b\\q'] == means(read_ort(text))["body_matmul"]


def test_a_trace_past_the_limit_is_refused_unread(project):
    with (project.folder / "huge.json").open("wb") as file:
        file.truncate(2**30)
    assert "limit of 512 MiB" in project.run("trace", "huge.json", code=2).stderr


@given(st.sampled_from(FILES), st.floats(0, 1), st.integers(0, 30), st.text('0123456789-e"{}[],:\n x', max_size=6))
def test_a_spoilt_trace_is_read_or_refused(path, place, cut, inserted):
    text = path.read_text()
    reader = read_qnn if path.suffix == ".csv" else read_openvino if text.startswith("{") else read_ort
    start = int(place * len(text))
    with contextlib.suppress(TraceError):
        assert all(us >= 0 for us in means(reader(text[:start] + inserted + text[start + cut :])).values())


def test_noise_in_a_large_operator_does_not_outrank_a_real_change():
    def side(matmul, norm):
        return [
            Kernel("MatMul", "m", "MatMul", frozenset("m"), 1, matmul),
            Kernel("Norm", "n", "Norm", frozenset("n"), 1, norm),
        ]

    rows, _ = differences(side([30, 45, 90, 30, 31], [3] * 5), side([30, 45, 30, 31, 30], [1] * 5))
    assert [(row.op, row.delta_ms, row.significant) for row in rows] == [("Norm", 2, True), ("MatMul", 0, False)]


def test_what_one_side_fused_is_set_against_its_parts_on_the_other():
    fused = [Kernel("MatMul", "m", "FullyConnected", frozenset("ma"), 1, [26])]
    apart = [
        Kernel("MatMul", "m", "MatMul", frozenset("m"), 1, [25]),
        Kernel("Add", "a", "Add", frozenset("a"), 1, [2]),
    ]
    assert [(row.op, row.delta_ms) for row in differences(fused, apart)[0]] == [("MatMul", -1)]


def test_a_node_that_openvino_splits_in_two_is_one_node():
    graph = onnx.helper.make_graph([node("LayerNormalization", ["x", "w"], ["y"], "norm")], "g", [], [])
    rows = [
        {"node_name": n, "node_type": t, "status": "EXECUTED", "real_time_us": 5}
        for n, t in (("MVN_9", "MVN"), ("y", "MulAdd"))
    ]
    layers = {"MVN_9": {"originalLayersNames": "MVN_9"}, "y": {"originalLayersNames": "y"}}
    trace = read_openvino(json.dumps({"runs": [rows], "runtime_model": layers}))
    assert [item.node for item in Names(walkable(onnx.helper.make_model(graph)), None).kernels(trace)] == [
        "norm",
        "norm",
    ]
