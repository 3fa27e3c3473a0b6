"""Faults that one ordinary call never shows, on real releases, with only the model's path given."""

import subprocess

import numpy as np
import pytest
from onnx import TensorProto, helper

from samples import (
    DATA,
    FAULTS,
    FLOAT,
    INT64,
    NEW,
    OLD,
    OPENVINO,
    UNREFEREED,
    model,
    node,
    one_op,
    port,
    python_of,
    runtime,
    sabotaged_python,
    saboteur,
    save,
)

SERVING, EARLY = DATA / "serving", "1.18.1"


def own(python):
    """An interpreter has no other releases for explain to install."""
    return f'[[runtime]]\nname = "onnxruntime"\ninterpreter = "{python}"\n'


def shown(cell):
    return {probe["name"]: probe["verdict"] for probe in cell["probes"] if probe["finding"]}


def test_each_fault_is_found_on_its_release_and_on_no_other(project):
    names = ["ort-second-run-fp16-layernorm", "ort-output-shares-input-buffer", "ov-hardmax-ties"]
    paths = [
        *(SERVING / name for name in names),
        FAULTS / "ort-min-scalar-nan",
        FAULTS / "ov-cast-large-float-to-int64",
    ]
    project.matrix(
        runtime(NEW, OLD, EARLY), runtime(OPENVINO, name="openvino"), *(model(p / "model.onnx") for p in paths)
    )
    report = project.json("matrix.toml", code=1)
    found = {(cell["model"], cell["version"]): shown(cell) for cell in report["cells"] if cell["kinds"]}
    # OpenVINO's Min and Relu swallow a NaN.
    assert found.pop(("ort-min-scalar-nan", OPENVINO)) == found.pop((names[1], OPENVINO)) == {"NaN": "fragile"}
    hardmax = found.pop(("ov-hardmax-ties", OPENVINO))
    assert hardmax.pop("ties") == "mismatch" and {*hardmax.values()} == {"fragile"}
    assert found == {
        ("ort-second-run-fp16-layernorm", EARLY): {"second call": "mismatch"},
        ("ort-output-shares-input-buffer", OLD): {"reused buffers": "mismatch"},
        ("ort-min-scalar-nan", EARLY): {"NaN": "fragile"},
        ("ov-cast-large-float-to-int64", OPENVINO): {"values from the graph": "mismatch"},
    }
    files = [probe["finding"]["file"] for cell in report["cells"] for probe in cell["probes"] if probe["finding"]]
    assert all((project.folder / "results" / file).is_file() for file in files)
    assert all(answer["evidence"]["probes"] > 50 for answer in report["answers"][1:])


def test_fragile_fails_a_run_only_when_asked_and_turning_probes_off_is_no_fix(project):
    parts = runtime(NEW, EARLY), model(FAULTS / "ort-min-scalar-nan" / "model.onnx")
    project.matrix(*parts)
    answer = project.json("matrix.toml", code=0)["answers"][1]
    assert (answer["answer"], answer["caveats"][0]["kind"]) == ("yes", "fragile")
    project.matrix(*parts, top='fail_on = ["fragile"]')
    assert 'under the probe "NaN"' in " ".join(project.run("matrix.toml", code=1).stdout.split())
    project.matrix(*parts, measure="latency = false\nprobe = false")
    report = project.json("matrix.toml", code=0)
    assert not report["cells"][1]["probes"] and not report["changes"]["fixed"]


def test_a_probe_that_crashes_or_hangs_costs_only_itself(project):
    paths = [one_op(project.folder / f"probe-{act}.onnx", shape=("n", 4)) for act in ("crash", "hang")]
    project.matrix(
        runtime(OLD),
        runtime(NEW, extra=saboteur(project.folder)),
        *map(model, paths),
        measure="latency = false\ntimeout = 2",
    )
    _, crash, _, hang = project.cells(code=1)
    assert shown(crash) == {"n = 3": "broken", "NaN": "fragile"} and crash["kinds"] == ["broken"]
    assert shown(hang) == {"NaN": "fragile"} and hang["kinds"] == ["fragile"]
    for cell in (crash, hang):
        verdicts = {probe["name"]: probe["verdict"] for probe in cell["probes"]}
        assert cell["status"] == "ok" and cell["accuracy"]["verdict"] == "match"
        assert verdicts["n = 17"] == verdicts["huge values"] == verdicts["several threads"] == "match"


def test_a_probe_that_the_baseline_fails_on_is_dropped(project):
    path = one_op(project.folder / "probe-crash.onnx", shape=("n", 4))
    project.matrix(runtime(NEW, extra=saboteur(project.folder)), runtime(OLD), model(path))
    names = [probe["name"] for probe in project.cells(code=0)[1]["probes"]]
    assert "n = 17" in names and not {"n = 3", "NaN"} & set(names)


def test_a_result_that_depends_on_earlier_calls_needs_no_baseline_and_is_shrunk_to_two(project):
    paths = [
        one_op(project.folder / "probe-shrunk.onnx", shape=("n", 4)),
        one_op(project.folder / "probe-first-wins.onnx"),
    ]
    project.matrix(own(sabotaged_python(project)), *map(model, paths), measure=UNREFEREED)
    shrunk, first_wins = project.cells(code=1)
    assert shown(shrunk)["after other sizes"] == "mismatch" and shown(first_wins) == {
        "another order of calls": "mismatch"
    }
    assert next(probe for probe in shrunk["probes"] if probe["finding"])["finding"]["calls"] > 4
    for found in project.json("explain", "matrix.toml")["findings"]:
        assert found["calls"] <= 4 and found["wrong_side"] == "target"


def fails(python, script):
    done = subprocess.run([python, "-I", script], capture_output=True, text=True)
    assert done.returncode == 0 or "AssertionError" in done.stderr, done.stderr
    return bool(done.returncode)


@pytest.mark.parametrize(
    ("name", "bad", "workaround"),
    [
        ("ort-second-run-fp16-layernorm", EARLY, "enable_mem_pattern = false"),
        ("ort-output-shares-input-buffer", OLD, None),
        ("ort-threads-scatternd-add", OLD, "threads = 1"),
    ],
)
def test_explain_finds_the_setting_and_its_script_shows_the_fault(project, name, bad, workaround):
    python = python_of(project, bad)
    project.matrix(own(python), model(SERVING / name / "model.onnx"))
    assert project.json("matrix.toml", code=1)["answers"][0]["answer"] == "no"
    [found] = project.json("explain", "matrix.toml")["findings"]
    script = f"{found['reproduction']['folder']}/reproduce.py"
    assert found["workaround"] == workaround and found["probe"] and fails(python, project.folder / script)
    # No release has mended the race.
    assert "threads" in name or not fails(python_of(project, NEW), project.folder / script)


def body(inputs, outputs, *more):
    """Min swallows a NaN on 1.18.1."""
    nodes = [node("Neg", ["row"], ["a"]), node("Min", ["a", "cap"], ["b"], name="culprit"), node("Abs", ["b"], ["out"])]
    return helper.make_graph([*more, *nodes], "body", inputs, [*outputs, port("out", FLOAT, [5, 1])])


def test_explain_names_the_node_inside_a_body(project):
    flags = [port(name, TensorProto.BOOL, []) for name in ("go", "go_on")]
    row, first = node("Gather", ["x", "i"], ["row"]), node("ReduceSum", ["x", "axes"], ["row"], keepdims=0)
    looping = body([port("i", INT64, []), flags[0]], flags[1:], node("Identity", ["go"], ["go_on"]), row)
    other = helper.make_graph([node("Identity", ["cap"], ["same"])], "other", [], [port("same", FLOAT, None)])
    scan = node("Scan", ["x"], ["y"], name="outer", num_scan_inputs=1, body=body([port("row", FLOAT, [5, 1])], []))
    owners = {
        "loop": node("Loop", ["three", "yes"], ["y"], name="outer", body=looping),
        "scan": scan,
        "if": node("If", ["flag"], ["y"], name="outer", then_branch=body([], [], first), else_branch=other),
    }
    weights = {"cap": np.float32([4]), "three": np.int64(3), "yes": np.array(True), "axes": np.int64([0])}
    for name, owner in owners.items():
        inputs = [port("x", FLOAT, [3, 5, 1]), *([port("flag", TensorProto.BOOL, [])] if name == "if" else [])]
        save(project.folder / f"{name}.onnx", [owner], inputs, [port("y", FLOAT, None)], **weights)
    project.matrix(runtime("1.19.0", EARLY), *(model(f"{name}.onnx") for name in owners))
    findings = project.json("explain", "matrix.toml")["findings"]
    assert [(found["operator"], found["nodes"], found["inside"]) for found in findings] == [
        ("Min", ["culprit"], ["outer"])
    ] * 3
    assert [found["wrong_side"] for found in findings] == ["target"] * 3
