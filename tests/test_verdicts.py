"""Verdicts that need a real runtime."""

import os
import sys

import numpy as np
import onnx
import pytest

from samples import (
    FAULTS,
    FLOAT,
    INT64,
    NEW,
    OLD,
    OPENVINO,
    fault,
    model,
    node,
    one_op,
    parsed,
    port,
    runtime,
    saboteur,
    save,
)

BOTH, VINO = runtime(OLD, NEW), runtime(OPENVINO, name="openvino")


def test_an_unsorted_top_k_matches_across_runtimes(project):
    outputs = [port("values", FLOAT, [4, 10]), port("indices", INT64, [4, 10])]
    top_k = node("TopK", ["x", "k"], ["values", "indices"], sorted=0)
    save(project.folder / "m.onnx", [top_k], [port("x", FLOAT, [4, 200])], outputs, k=[10])
    project.matrix(runtime(OLD), VINO, model("m.onnx"))
    assert project.json("matrix.toml", code=0)["answers"][1]["answer"] == "yes"


def test_nothing_compared_is_unknown_in_the_last_lines_and_can_fail_the_run(project):
    parts = (
        BOTH,
        model(parsed(project.folder / "m.onnx", "(float[4] x) => (float[4] y) { z = Sub(x, x)  y = Div(z, z) }")),
    )
    project.matrix(*parts)
    said = project.run("matrix.toml", code=3).stdout
    assert f"onnxruntime-{NEW}-cpu: unknown" in said and 'verdict = "unknown"' in said[-100:]
    project.matrix(*parts, top='fail_on = ["unknown"]')
    assert project.json("matrix.toml", code=1)["answers"][1]["reasons"] == [{"model": "m", "kind": "not_compared"}]


@pytest.mark.parametrize("entry", ["dims = { batch = 1 }", "dims = { batch = 5 }", "ranges = { x = [0, 1] }", None])
def test_test_data_is_checked_whatever_else_the_entry_sets(project, entry):
    one_op(project.folder / "model.onnx", "Identity", shape=("batch", 8))
    (data := project.folder / "test_data_set_0").mkdir()
    for role, value in (("input", 1), ("output", 2)):
        onnx.save_tensor(onnx.numpy_helper.from_array(np.full((1, 8), value, "f")), data / f"{role}_0.pb")
    if entry:
        project.matrix(runtime(OLD), model("model.onnx", entry))
    else:
        project.run("init", code=0)
    accuracy = project.cells("--check-only", code=1)[0]["accuracy"]
    assert (accuracy["verdict"], accuracy["reference"]) == ("mismatch", "expected")


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_model_whose_weights_are_behind_a_link_is_explained(project, link):
    nodes = [
        node("Add", ["x", "w"], ["sum"]),
        node("Pad", ["sum", "pads"], ["padded"]),
        node("MaxPool", ["padded"], ["y"], kernel_shape=[3, 3]),
    ]
    ports, path = [port(name, FLOAT, [1, 1, 32, 32]) for name in "xy"], project.folder / "m.onnx"
    save(path, nodes, ports[:1], ports[1:], w=np.full((1, 1, 32, 32), -9, "f"), pads=[0, 0, 1, 1] * 2)
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="m.data")
    link((project.folder / "m.data").rename(project.folder / "blob"), project.folder / "m.data")
    project.matrix(runtime("1.19.2", "1.20.0"), model("m.onnx"))
    [found] = project.json("explain", "matrix.toml", code=0)["findings"]
    assert (found["wrong_side"], found["optimizers"], found["reproduction"]["nodes"]) == ("target", ["Pad_Fusion"], 2)


def test_a_partial_expected_file_leaves_the_other_outputs_to_the_baseline(project):
    proto = onnx.load(FAULTS / "ort-dequantize-matmul-precision" / "model.onnx")
    proto.graph.node.append(node("Neg", ["x"], ["negated"]))
    proto.graph.output.append(port("negated", FLOAT, [2, 64]))
    onnx.save(proto, project.folder / "m.onnx")
    x = np.random.default_rng(0).standard_normal((2, 64)).astype("f")
    np.savez(project.folder / "in.npz", x=x)
    np.savez(project.folder / "out.npz", negated=-x)
    project.matrix(runtime(OLD, "1.25.0"), model("m.onnx", 'inputs = "in.npz"\nexpected = "out.npz"'))
    assert [cell["accuracy"]["reference"] for cell in project.cells(code=1)] == ["expected", f"onnxruntime-{OLD}-cpu"]
    [found] = project.json("explain", "matrix.toml", "--budget", 15, code=0)["findings"]
    assert (found["last_good"], found["witnesses"][0]["agrees_with"]) == (OLD, f"onnxruntime-{OLD}-cpu")


@pytest.mark.skipif(sys.platform != "linux", reason="the provider was tried on Linux")
def test_a_provider_that_no_longer_starts_is_broken(project):
    new = runtime("1.24.1", extra=f'provider = "openvino"\nlabel = "new"\n{saboteur(project.folder)}')
    project.matrix(
        runtime("1.24.1", extra='provider = "openvino"'), new, model(one_op(project.folder / "unstarted.onnx", "Relu"))
    )
    _, cell = project.cells(code=1)
    assert (cell["status"], cell["verdict"]) == ("load_error", "broken") and "did not start" in cell["message"]


def test_an_optimiser_that_the_release_does_not_know_is_named(project):
    names = (
        'session_options = { disabled_optimizers = ["Pad_Fusion", "PadFusion", "LayerNormFusion", "ConstantFolding"] }'
    )
    project.matrix(runtime(OLD), runtime(NEW, extra=names), model("builtin:cnn"))
    report = project.json("matrix.toml", code=0)
    assert report["cells"][1]["unknown_optimizers"] == ["PadFusion", "LayerNormFusion"]
    assert 'did you mean "Pad_Fusion"' in report["cells"][1]["notes"][0]
    assert report["answers"][1]["caveats"] == [{"model": "cnn", "kind": "unknown_optimizer"}]


def test_loosening_a_tolerance_fixes_nothing(project):
    for tolerance, code in (("", 1), ("tolerance = { atol = 1 }", 0)):
        project.matrix(BOTH, fault("ort-dequantize-matmul-precision", tolerance))
        changes = project.json("matrix.toml", code=code)["changes"]
    assert (changes["fixed"], len(changes["not_seen_again"])) == ([], 1)
