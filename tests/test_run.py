import json
import tomllib

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import onnx_matrix
from samples import FAULTS, FLOAT, INT64, NEW, OLD, OPENVINO, fault, model, node, one_op, port, runtime, save

BOTH, VINO = runtime(OLD, NEW), runtime(OPENVINO, name="openvino")


def outcome(cell):
    return "mismatch" if cell["verdict"] == "mismatch" else cell["status"]


@pytest.mark.parametrize(
    ("name", "versions"), [("onnxruntime", ["1.20.0", OLD, NEW]), ("openvino", ["2023.2.0", OPENVINO])]
)
def test_real_faults_give_their_recorded_outcomes(project, name, versions):
    def number(version):
        return [int(part) for part in version.split(".")]

    cases = {path.parent.name: tomllib.loads(path.read_text()) for path in sorted(FAULTS.glob("*/case.toml"))}
    cases = {key: case["outcomes"] for key, case in cases.items() if case["runtime"] == name}
    project.matrix(runtime(*versions, name=name), *map(fault, cases))
    cells = project.cells(code=1)
    recorded = [
        next(
            s["outcome"]
            for s in cases[cell["model"]]
            if number(s["first"]) <= number(cell["version"]) <= number(s["last"])
        )
        for cell in cells
    ]
    assert [(c["model"], outcome(c)) for c in cells] == [(c["model"], r) for c, r in zip(cells, recorded, strict=True)]
    assert len(cells) == len(cases) * len(versions)
    assert all(cell["stage"] and cell["log"] and cell["signal"] for cell in cells if cell["status"] == "crashed")


def test_the_no_file_form_measures_profiles_and_reports(project):
    report = project.json(
        "builtin:encoder", "-r", "ort@1.24", "-r", f"openvino@{OPENVINO}", "--quick", "--chrome-trace", "t.json"
    )
    base, other = report["cells"]
    assert (base["latency"]["verdict"], other["accuracy"]["verdict"], other["compute_precision"]) == (
        "baseline",
        "match",
        "f32",
    )
    latency = other["latency"]
    assert latency["interval"][0] < latency["ratio"] < latency["interval"][1]
    assert latency["samples"] == sum(len(turn) for block in latency["blocks"] for turn in block["turns_ms"])
    assert latency["peak_memory_mb"] > 10 and latency["load"]["ratio"] > 0 and latency["cpu_percent"] > 0
    assert base["model_info"]["dims"] == {"batch_size": 1, "sequence_length": 128}
    rows = {row["op"]: row for row in other["operators"]}
    assert "FullyConnected" in rows["MatMul"]["kernels"] and rows["MatMul"]["baseline_ms"] > 0 and "MVN" not in rows
    norm = next(row for row in base["profile"]["nodes"] if row["op"] == "LayerNormalization")
    assert any("ReduceMean" in name for name in norm["model_nodes"])
    assert {event["pid"] for event in json.loads((project.folder / "t.json").read_text())["traceEvents"]} == {1, 2}
    assert project.json("report") == report == onnx_matrix.load(project.folder / "results")


def test_fixed_counts_are_kept_and_a_budget_that_runs_out_says_so(project):
    project.matrix(
        BOTH, model("builtin:control_flow"), measure="warmup = 3\niterations = 25\nbudget = 0.01\nprofile = false"
    )
    latency = project.cells(code=0)[1]["latency"]
    assert (latency["samples"], len(latency["blocks"][0]["warmup_ms"]), latency["verdict"]) == (25, 3, "inconclusive")
    assert "budget ran out" in latency["reason"]


def test_another_target_stands_in_for_a_baseline_that_cannot_run(project):
    project.matrix(runtime(NEW, OLD, "1.20.0"), fault("ort-fp16-function-attribute"))
    broken, stand_in, compared = project.cells(code=1)
    assert (broken["status"], compared["accuracy"]["verdict"]) == ("load_error", "match")
    assert compared["accuracy"]["reference"] == stand_in["target"]
    assert "stands in" in compared["notes"][0]


def test_inputs_that_cannot_be_guessed_are_asked_for(project):
    inputs = [port("x", FLOAT, [97]), port("target", INT64, [2])]
    save(project.folder / "m.onnx", [node("Reshape", ["x", "target"], ["y"])], inputs, [port("y", FLOAT, None)])
    project.matrix(BOTH, model("m.onnx"))
    cell = project.cells(code=3)[0]
    assert cell["status"] == "bad_input" and 'values = { "target" = ... }' in cell["message"]
    project.matrix(BOTH, model("m.onnx", "values = { target = [1, 97] }"))
    project.cells(code=0)
    project.matrix(BOTH, model("m.onnx", "values = { targt = [1, 97] }"))
    assert 'did you mean "target"' in project.run("matrix.toml", code=2).stderr


def test_bfloat16_crosses_to_both_runtimes_and_a_data_set_is_checked(project):
    for name, answer in (("right", 1.5), ("wrong", 2.5)):
        data = project.folder / "zoo" / name / "test_data_set_0"
        data.mkdir(parents=True)
        nodes = [
            node("Cast", ["x"], ["f"], to=FLOAT),
            node("Neg", ["f"], ["n"]),
            node("Cast", ["n"], ["y"], to=TensorProto.BFLOAT16),
        ]
        save(data.parent / "model.onnx", nodes, *([port(side, TensorProto.BFLOAT16, [1])] for side in "xy"))
        for role, value in (("input", -1.5), ("output", answer)):
            onnx.save_tensor(onnx.numpy_helper.from_array(np.array([value], ml_dtypes.bfloat16)), data / f"{role}_0.pb")
    (project.folder / "zoo" / "empty.onnx").touch()
    project.matrix(runtime(NEW), VINO, model("zoo"))
    assert [outcome(cell) for cell in project.cells(code=1)] == ["bad_input"] * 2 + ["ok"] * 2 + ["mismatch"] * 2


def test_strings_by_column_and_zipmap(project):
    nodes = []
    for column, categories in enumerate((["red", "grün"], ["small", "large"])):
        nodes += [
            node("Gather", ["table", f"column{column}"], [f"text{column}"], axis=1),
            node(
                "OneHotEncoder",
                [f"text{column}"],
                [f"hot{column}"],
                domain="ai.onnx.ml",
                cats_strings=categories,
                zeros=0,
            ),
        ]
    nodes += [
        node("Add", ["hot0", "hot1"], ["p"]),
        node("ZipMap", ["p"], ["y"], domain="ai.onnx.ml", classlabels_strings=["a", "b"]),
    ]
    maps = helper.make_sequence_type_proto(
        helper.make_map_type_proto(TensorProto.STRING, helper.make_tensor_type_proto(FLOAT, []))
    )
    outputs = [helper.make_value_info("y", maps), port("text0", TensorProto.STRING, [None])]
    save(
        project.folder / "m.onnx", nodes, [port("table", TensorProto.STRING, [None, 2])], outputs, column0=0, column1=1
    )
    project.matrix(BOTH, model("m.onnx"))
    assert [output["verdict"] for output in project.cells(code=0)[1]["accuracy"]["outputs"]] == ["match", "match"]


def test_openvinos_devices_and_precision_are_recorded(project):
    default = runtime(OPENVINO, name="openvino", extra='label = "default"\ncompute_precision = "default"')
    project.matrix(
        runtime(OPENVINO, name="openvino", extra='devices = ["cpu", "auto", "npu"]'),
        default,
        fault("ov-default-bf16-dense"),
    )
    cpu, auto, npu, default = project.cells()
    assert (outcome(cpu), outcome(auto), auto["device_used"]) == ("ok", "ok", "cpu")
    assert npu["status"] == "skipped" and "available: CPU" in npu["message"]
    assert outcome(default) == ("ok" if default["compute_precision"] == "f32" else "mismatch")


def test_three_nights_new_then_still_failing_then_known(project):
    def night(*parts, code):
        project.matrix(*parts, fault("ort-fp16-function-attribute"))
        changes = project.json("matrix.toml", "--fail-on-new", code=code)["changes"]
        return {
            name: [item["target"] for item in listed]
            for name, listed in changes.items()
            if listed and name not in ("previous_run", "arrivals")
        }

    bad = [f"onnxruntime-{NEW}-cpu"]
    assert night(runtime(OLD), code=0) == {}
    assert night(BOTH, code=1) == {"new": bad}
    assert night(BOTH, code=0) == {"still_failing": bad}
    project.matrix(
        BOTH,
        fault("ort-fp16-function-attribute"),
        model("builtin:cnn"),
        '[[known]]\ntarget = "ort@1.27"\nreason = "reported"',
    )
    shown = project.run("matrix.toml", code=0).stdout
    assert "(known: reported)" in " ".join(shown.split())
    assert "passing now" not in shown
    project.matrix(BOTH, model("builtin:cnn"), '[[known]]\nreason = "old"\n[[known]]\nmodel = "gone"\nreason = "x"')
    shown = project.run("matrix.toml", code=0).stdout
    assert f"passing now\n  - cnn on {bad[0]}\n\n" in shown and "names no cell" in shown
    assert max(map(len, shown.splitlines())) <= 80 or "/" in max(shown.splitlines(), key=len)


def test_shards_merge_into_the_whole_run(project):
    cases = ["ort-fp16-function-attribute", "ort-reshape-chain-empty", "ort-ir-version-10", "ort-min-scalar-nan"]
    project.matrix(BOTH, *map(fault, cases), top='known = { reason = "all of them" }')

    def facts(cells):
        return [(c["model"], c["target"], c["status"], c["accuracy"] and c["accuracy"]["verdict"]) for c in cells]

    for shard in (1, 2, 3):
        project.cells("--shard", f"{shard}/3", "--out", shard, code=0)
    merged = project.json("merge", 3, 1, 2, "--out", "all", code=0)
    assert facts(merged["cells"]) == facts(project.cells(code=0))
    assert project.json("merge", "all", 2, "--out", "all", code=0) == merged
    assert [cell["status"] for cell in project.json("merge", 1, 3, "--out", "part", code=3)["cells"]].count(
        "missing"
    ) == 2


def test_a_picked_cell_brings_its_baseline_and_the_api_runs_it(project):
    path = project.matrix(BOTH, VINO, model("builtin:cnn"), model("builtin:encoder"))
    cells = onnx_matrix.run(path, select=["cnn 1.27"])["cells"]
    assert [(cell["model"], cell["version"]) for cell in cells] == [("cnn", OLD), ("cnn", NEW)]
    with pytest.raises(onnx_matrix.MatrixError, match="picks no cell"):
        onnx_matrix.run(path, select=["cnm"])


def test_a_model_that_amplifies_rounding_is_no_mismatch_on_generated_inputs(project):
    ports = [port(name, FLOAT, [500]) for name in "xy"]
    nodes = [node("Tanh", ["x"], ["t"]), node("Mul", ["t", "huge"], ["phase"]), node("Sin", ["phase"], ["y"])]
    save(project.folder / "m.onnx", nodes, ports[:1], ports[1:], huge=np.float32(1e5))
    np.savez(project.folder / "in.npz", x=np.linspace(-1, 1, 500, dtype="f"))
    project.matrix(runtime(NEW), VINO, model("m.onnx"), model("m.onnx", 'name = "given"\ninputs = "in.npz"'))
    assert [reason["kind"] for reason in project.json("matrix.toml", code=0)["answers"][1]["caveats"]][:1] == [
        "rounding"
    ]
    matrix = project.folder / "matrix.toml"
    matrix.write_text(matrix.read_text().replace("[measure]", "[measure]\nreferee = false"))
    _, generated, _, given = project.cells(code=1)
    assert generated["accuracy"]["verdict"] == "unchecked" and "real values for x" in generated["accuracy"]["reason"]
    assert given["verdict"] == "mismatch" and "may be only rounding" in given["notes"][0]
    assert 'agreement = { metric = "cosine", at_least = 0.9' in given["accuracy"]["reason"]


def test_openvinos_silence_does_not_clear_invalid_generated_inputs(project):
    nodes = [node("Mul", ["x", "x"], ["i"]), node("Gather", ["table", "i"], ["y"])]
    save(project.folder / "m.onnx", nodes, [port("x", INT64, [50])], [port("y", FLOAT, [50])], table=np.ones(3, "f"))
    project.matrix(BOTH, VINO, model("m.onnx"))
    assert [cell["status"] for cell in project.cells(code=3)] == ["bad_input"] * 3


def test_agreeing_on_nan_or_on_nothing_is_no_match(project):
    x, y = port("x", FLOAT, [4]), port("y", INT64, None)
    nodes = [node("Mul", ["x", "nan"], ["logits"]), node("ArgMax", ["logits"], ["y"])]
    save(project.folder / "nan.onnx", nodes, [x], [y, port("logits", FLOAT, [4])], nan=np.float32("nan"))
    nodes = [node("Greater", ["x", "threshold"], ["hit"]), node("NonZero", ["hit"], ["y"])]
    save(project.folder / "empty.onnx", nodes, [x], [y], threshold=np.float32(99))
    project.matrix(BOTH, model("*.onnx"))
    assert [cell["accuracy"]["verdict"] for cell in project.cells(code=3)[1::2]] == ["unchecked"] * 2
    project.matrix(BOTH, model("*.onnx", "values = { z = 1 }"))
    assert 'no input "z"' in project.run("matrix.toml", code=2).stderr


def test_a_random_output_hides_no_other_and_resume_sees_new_expected_outputs(project):
    ports = [port(name, FLOAT, [4]) for name in "xyz"]
    save(
        project.folder / "m.onnx",
        [node("Neg", ["x"], ["y"]), node("RandomNormalLike", ["x"], ["z"])],
        ports[:1],
        ports[1:],
    )
    project.matrix(runtime(NEW), model("m.onnx", 'values = { x = 1 }\nexpected = "out.npz"'))
    for answer, code in ((-1, 0), (99, 1)):
        np.savez(project.folder / "out.npz", y=np.full(4, answer, "f"), z=np.zeros(4, "f"))
        assert project.cells("--resume", code=code)[0]["accuracy"]["deterministic"] is False


def test_resume_sees_a_library_of_operators_that_was_built_again(project):
    library = project.folder / "ops.so"
    library.write_bytes(b"first")
    project.matrix(runtime(NEW, extra='custom_ops = ["ops.so"]'), model(one_op(project.folder / "m.onnx")))
    [first], [kept] = project.cells(), project.cells("--resume")
    library.write_bytes(b"the second")
    [redone] = project.cells("--resume")
    assert first["finished"] == kept["finished"] != redone["finished"]


def test_an_old_openvino_is_not_blamed_for_how_an_empty_batch_is_handed_over(project):
    path = one_op(project.folder / "m.onnx", shape=("batch", 4))
    project.matrix(runtime(NEW), runtime("2023.2.0", name="openvino"), model(path))
    assert [cell["verdict"] for cell in project.cells(code=0)] == ["pass", "pass"]


def test_what_a_runtime_cannot_do_is_not_blamed_on_generated_inputs(project):
    conv = node("Conv", ["x", "w"], ["y"], auto_pad="SAME_UPPER", dilations=[2, 2])
    ports = [port(name, FLOAT, ["n", 1, 8, 8]) for name in "xy"]
    save(project.folder / "m.onnx", [conv], ports[:1], ports[1:], w=np.ones((1, 1, 3, 3), "f"))
    project.matrix(runtime(NEW), VINO, model("m.onnx"))
    assert [cell["status"] for cell in project.cells(code=1)] == ["run_error", "ok"]


def test_a_random_output_must_still_have_the_right_shape(project):
    save(
        project.folder / "m.onnx",
        [node("RandomNormalLike", ["x"], ["y"])],
        [port("x", FLOAT, [4])],
        [port("y", FLOAT, ["n"])],
    )
    np.savez(project.folder / "out.npz", y=np.zeros(5, "f"))
    project.matrix(runtime(NEW), model("m.onnx", 'values = { x = 1 }\nexpected = "out.npz"'))
    assert "shape [4] instead of [5]" in project.cells(code=1)[0]["accuracy"]["reason"]


def test_a_globs_dimension_may_belong_to_a_file_of_another_shard(project):
    one_op(project.folder / "fixed.onnx")
    one_op(project.folder / "free.onnx", shape=["n"])
    project.matrix(runtime(NEW), model("*.onnx", "dims = { n = 3 }"))
    assert [cell["model"] for cell in project.cells("--shard", "1/2", code=0)] == ["fixed"]
