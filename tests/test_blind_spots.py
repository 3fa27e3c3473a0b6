"""Real faults that one ordinary call does not show, each from nothing but the model's path."""

import json
import subprocess
import sys
import threading
import time

import numpy as np
import onnx
import pytest

from onnx_matrix._compare.operators import Kernel, account_for, cause_among, differences
from onnx_matrix._compare.weights import weigh
from onnx_matrix_runner import heap, timing
from onnx_matrix_schemas.cells import Block
from samples import DATA, NEW, OLD, UNPINNED, model, one_op, python_of, runtime, saboteur

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="recorded on Linux, with glibc")
BEFORE = "1.22.1"
ONLY_TIMED = "probe = false\nreferee = false\nprofile = false"


def missed(name, extra=""):
    return model(DATA / "missed" / name / "model.onnx", extra)


def findings(cell):
    return {probe["name"]: probe["verdict"] for probe in cell["probes"] if probe["finding"]}


def test_new_memory_is_garbage_in_a_check_and_left_alone_in_a_timing():
    code = """
import ctypes
from onnx_matrix_runner import heap
libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p
for is_on in (True, False):
    heap.poison(is_on)
    print(ctypes.string_at(libc.malloc(2**26), 4).hex())
"""
    said = subprocess.check_output([sys.executable, "-c", code], env={"MALLOC_PERTURB_": "1"}, text=True)
    assert said.split() == ["5a5a5a5a", "00000000"]


@pytest.mark.parametrize("shape", [(2**15,), (2, 2**20)])
def test_a_large_timed_input_lies_at_the_same_place_in_its_page_every_time(shape):
    given = np.random.default_rng(0).random(shape, np.float32)
    placed = heap.in_fresh_pages(given)
    assert placed.ctypes.data % 4096 == 16 and placed.flags.writeable and np.array_equal(placed, given)


def test_garbage_is_found_whatever_the_heap_holds_and_so_is_a_refusal_of_bytes(project):
    garbage = (DATA / "missed" / "ort-folded-if-garbage" / "model.onnx").read_bytes()
    for turn in range(1, 7):
        (project.folder / f"{'m' * 9 * turn}.onnx").write_bytes(garbage)
    by_path = missed("ort-load-from-bytes", 'name = "by path"\nsession_options = { load_from_bytes = false }')
    project.matrix(runtime(BEFORE, OLD), model("*.onnx"), by_path, missed("ort-load-from-bytes"))
    candidates = project.cells(code=1)[1::2]
    assert [cell["verdict"] for cell in candidates] == ["mismatch"] * 6 + ["pass", "broken"]
    assert findings(candidates[-1]) == {"loaded from bytes": "broken"}


def test_raw_pixels_are_ordinary_unless_the_range_is_given(project):
    name = "ort-half-round-trip-overflow-embedded"
    scaled = missed(name, 'name = "scaled"\nranges = { image = [0, 1] }')
    project.matrix(runtime("1.16.3", "1.20.1"), missed(name), scaled, missed("ort-half-residual-overflow"))
    raw, bounded, summed = project.cells(code=1)[1::2]
    assert (findings(raw)["raw pixels"], findings(bounded)) == ("mismatch", {})
    assert findings(summed) == {"sums that overflow": "fragile"}


def test_a_short_call_is_timed_at_a_large_size_unless_its_size_is_given(project):
    given = missed("ort-slow-int64-clip", 'name = "given"\ndims = { batch = 1 }')
    project.matrix(runtime("1.20.1", BEFORE), missed("ort-slow-int64-clip"), given, measure=f"{ONLY_TIMED}\nbudget = 2")
    free, fixed = (cell["latency"] for cell in project.cells()[1::2])
    assert (free["large"]["size"], fixed["large"]) == ("batch = 64", None)
    assert free["large"]["p50_ms"] > 5 * free["p50_ms"]


def test_a_cost_that_grows_with_the_square_of_a_size_is_not_taken_to_the_largest(project):
    graph = "(float[n,8] x) => (float[n,8] y) { t = Transpose(x) s = MatMul(x, t) p = Softmax(s) y = MatMul(p, x) }"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> g {graph}'), project.folder / "m.onnx")
    project.matrix(runtime(OLD, NEW), model("m.onnx"), measure=f"{ONLY_TIMED}\nbudget = 1\nmemory_limit_mb = 1000")
    cell = project.cells()[1]
    assert 256 <= int(cell["latency"]["large"]["size"].removeprefix("n = ")) <= 4096


def test_what_goes_wrong_only_at_the_large_size_is_told(project):
    acts, both = ("large-wrong", "large-crash", "large-hang"), runtime(OLD, NEW, extra=saboteur(project.folder))
    models = [model(one_op(project.folder / f"{act}.onnx", shape=("n", 4))) for act in acts]
    project.matrix(both, models[0], measure='preset = "quick"\nprofile = false\nbudget = 1')
    [(name, verdict)] = findings(project.cells()[1]).items()
    assert name.startswith("n = ") and verdict == "fragile"
    project.matrix(both, *models[1:], measure=f"{ONLY_TIMED}\nbudget = 1\ntimeout = 3")
    crashed, hung = (cell["probes"][-1] for cell in project.cells(code=1)[1::2])
    assert [(probe["name"], probe["finding"]["status"]) for probe in (crashed, hung)] == [
        (name, "crashed"),
        (name, "timeout"),
    ]
    assert (project.folder / "results" / crashed["finding"]["file"]).exists()


def test_address_space_that_is_never_touched_is_heavier(project):
    project.matrix(runtime(BEFORE, OLD, NEW), missed("ort-conv3d-scratch-memory"), measure=f"{ONLY_TIMED}\nbudget = 6")
    reserved = [cell["latency"]["blocks"][0]["reserved_mb"] for cell in project.cells()]
    assert reserved[1] > 200 + max(reserved[0], reserved[2])


def test_a_turn_counts_the_cpu_time_of_a_thread_that_is_still_running(monkeypatch):
    read, stop = [], threading.Event()
    other = threading.Thread(target=stop.wait)
    other.start()
    try:
        clock = time.pthread_getcpuclockid(other.ident)
        monkeypatch.setattr(time, "clock_gettime", read.append)
        timing.turn(lambda: None, 0, 0, 1, watches_queue=False)
    finally:
        stop.set()
    assert read.count(clock) == 2


def blocks(key, *values):
    usual = {"load_ms": 40, "peak_memory_mb": 50, "warmup_ms": [1], "turns_ms": [[1]]}
    return [Block(**{**usual, key: value}) for value in values]


@pytest.mark.parametrize(
    ("key", "mine", "theirs", "slowdown", "aspects"),
    [
        ("idle_cpu_ms", [41, 40, 40, 41], [32, 33, 31, 32], 1, ["idle_cpu"]),
        ("idle_cpu_ms", [3, 3, 3], [0.5] * 3, 1, []),
        ("reserved_mb", [254, 254], [1, 1], 1, ["address_space"]),
        ("reserved_mb", [73, 73], [1, 1], 1, []),
        ("cpu_ms", [4, 4, 4], [2, 2, 2], 1, ["cpu_time"]),
        ("cpu_ms", [4, 4, 4], [2, 2, 2], 2, []),
        ("load_ms", [320, 320], [40, 40], 1, []),
        ("load_ms", [900, 900, 900, 42], [40] * 4, 1, []),
        ("load_ms", [320, 320, 320], [40] * 3, 1, ["load"]),
    ],
)
def test_a_cost_must_show_in_every_one_of_several_processes(key, mine, theirs, slowdown, aspects):
    assert [weight.aspect for weight in weigh(blocks(key, *mine), blocks(key, *theirs), slowdown, 1).heavier] == aspects


def test_an_operator_whose_change_is_mostly_noise_is_not_named_first():
    def kernels(product, norm):
        return [Kernel(op, op, op, frozenset([op]), 1, ms) for op, ms in (("MatMul", product), ("LayerNorm", norm))]

    noisy = [*(60 + 3.5 + np.linspace(-2, 2, 10))]
    by_type, by_node = differences(kernels(noisy, [3.8] * 10), kernels([60] * 10, [1] * 10))
    account_for(by_type, by_node, 3)
    assert [row.op for row in by_type] == ["LayerNorm", "MatMul"] and cause_among(by_type[1:]) is None


def test_explain_names_what_leaks_and_its_script_shows_it(project):
    case = DATA / "serving" / "ort-leak-object-strings"
    samples = f"samples = {json.dumps(str(case / 'calls'))}"
    # With an interpreter of one's own, no other release is tried.
    own = f"{UNPINNED}interpreter = {json.dumps(python_of(project, '1.20.1'))}\n"
    measure = "latency = false\nprobe = false\nreferee = false\nserve = { callers = 1, requests = 400 }"
    project.matrix(own, model(case / "model.onnx", samples), measure=measure)
    [found] = project.json("explain", "matrix.toml", code=0)["findings"]
    assert (found["kind"], found["reproduction"]["nodes"]) == ("leaks", 1) and found["operator"]
