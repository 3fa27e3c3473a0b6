import itertools
import subprocess
import sys
import tomllib

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from onnx_matrix._envs import pythons
from onnx_matrix._search.minimise import minimise
from samples import FAULTS, NEW, OLD, fault, model, node, one_op, runtime


def planted(name, folder):
    """The fault's graph between two chains of a hundred nodes."""
    proto = onnx.load(FAULTS / name / "model.onnx")
    graph, inputs = proto.graph, dict(np.load(FAULTS / name / "inputs.npz"))

    def chain(start, end):
        names = [start, *(f"{end}_{index}" for index in range(99)), end]
        return [node("Neg", [one], [other]) for one, other in itertools.pairwise(names)]

    first, last = graph.input[0], graph.output[0]
    nodes = [*chain("outer_in", first.name), *graph.node, *chain(last.name, "outer_out")]
    inputs["outer_in"] = inputs.pop(first.name)
    first.name, last.name = "outer_in", "outer_out"
    graph.ClearField("node")
    graph.node.extend(nodes)
    onnx.save(proto, folder / "big.onnx")
    np.savez(folder / "big.npz", **inputs)
    return model("big.onnx", 'inputs = "big.npz"')


def reproduces(folder, requirements):
    """In a venv that holds only what the reproduction pins."""
    venv, uv = folder.parent / requirements, [sys.executable, "-m", "uv"]
    python = (folder / requirements).read_text().split()[2]
    subprocess.run([*uv, "venv", "-q", "-p", pythons.executable(python), venv], check=True)
    subprocess.run([*uv, "pip", "install", "-q", "-p", venv, "-r", folder / requirements], check=True)
    [executable] = [*venv.glob("bin/python"), *venv.glob("Scripts/python.exe")]
    return subprocess.run([executable, "-I", folder / "reproduce.py"], capture_output=True).returncode != 0


@given(st.sets(st.integers(0, 49), min_size=1, max_size=4))
def test_minimising_finds_exactly_what_is_needed_and_tries_nothing_twice(needed):
    tried = []

    def holds(some):
        tried.append(tuple(some))
        return needed <= set(some)

    assert set(minimise(range(50), holds, lambda: True)) == needed
    assert len(tried) == len(set(tried))


@pytest.mark.parametrize(
    ("name", "versions", "bounds", "optimisers"),
    [
        ("ort-zero-pad-then-maxpool", ["1.19.2", "1.20.0"], ["1.19.2", "1.20.0", "1.32.0"], ["Pad_Fusion"]),
        ("ort-dequantize-matmul-precision", [OLD, NEW], [OLD, "1.25.0", None], ["QDQSelectorActionTransformer"]),
        (
            "ort-matmul-batchnorm-rank3",
            ["1.21.0", "1.20.0"],
            ["1.16.3", "1.17.0", "1.21.0"],
            ["MatMul_BatchNormalization_Fusion"],
        ),
    ],
)
def test_a_planted_fault_is_traced_shrunk_and_reproduced(project, name, versions, bounds, optimisers):
    project.matrix(runtime(*versions), planted(name, project.folder))
    [found] = project.json("explain", "matrix.toml", "--random-data", code=0)["findings"]
    assert [found[key] for key in ("last_good", "first_bad", "first_fixed")] == bounds
    assert found["optimizers"] == optimisers
    assert found["kind"] == "broken" or found["judgement"].startswith("Worse")
    small = found["reproduction"]
    assert small["nodes"] <= 10 and small["original_nodes"] > 200 and small["random_data"]
    folder = project.folder / small["folder"]
    assert reproduces(folder, "requirements.txt") and not reproduces(folder, "requirements-good.txt")
    assert optimisers[0] in (project.folder / "results" / "report.html").read_text("utf-8")
    entry = found["workaround_details"]["matrix"]
    assert tomllib.loads(entry)["runtime"][0]["versions"] == versions[1:]
    project.matrix(runtime(versions[0]), entry + "\n", model("big.onnx", 'inputs = "big.npz"'))
    project.cells(code=0)


def test_a_stored_run_is_used_and_the_node_is_named(project):
    project.matrix(runtime(OLD, NEW), fault("ort-fp16-function-attribute"))
    assert project.run("matrix.toml", code=1).stdout.endswith("orchestrate explain matrix.toml\n")
    done = project.run("explain", "matrix.toml", code=0)
    assert "runs first" not in done.stderr
    said = " ".join(done.stdout.split())
    assert "last good 1.26.0, first bad 1.27.0" in said and "Operator: call" in said and "move to 1.26.0" in said


def test_a_slowdown_is_traced_to_its_release_and_operator(project):
    project.matrix(runtime("1.28.0", "1.29.0"), fault("ort-slow-fp16-gemm"), measure='preset = "quick"')
    [found] = project.json("explain", "matrix.toml", code=0)["findings"]
    assert [found[key] for key in ("kind", "first_bad", "first_fixed", "operator")] == [
        "slower",
        "1.29.0",
        "1.30.0",
        "Gemm",
    ]


def test_what_the_budget_does_not_reach_is_stated_as_not_found(project):
    project.matrix(runtime(OLD, NEW), fault("ort-fp16-function-attribute"))
    [found] = project.json("explain", "matrix.toml", "--budget", 0.001, code=0)["findings"]
    assert found["last_good"] is None and found["not_found"]


def test_a_baseline_that_is_the_wrong_side_has_its_own_fault_explained(project):
    project.matrix(runtime("1.20.0", "1.32.0"), fault("ort-zero-pad-then-maxpool", expected=False))
    [found] = project.json("explain", "matrix.toml", code=0)["findings"]
    assert [found[key] for key in ("last_good", "first_bad", "first_fixed")] == ["1.19.2", "1.20.0", "1.32.0"]
    assert "move to 1.32.0" in found["advice"] and "1.20.0" in found["reproduction"]["folder"]


def test_wrong_expected_outputs_are_not_blamed_on_the_runtime(project):
    np.savez(project.folder / "out.npz", y=np.ones(4, "f"))
    project.matrix(runtime(NEW), model(one_op(project.folder / "m.onnx"), 'values = { x = 1 }\nexpected = "out.npz"'))
    [found] = project.json("explain", "matrix.toml", code=0)["findings"]
    assert "expected outputs are the suspect" in found["judgement"] and found["first_bad"] is None


def test_an_optimiser_that_throws_is_found_although_it_logs_no_change(project):
    project.matrix(runtime("1.28.0", NEW), fault("ort-fp16-layernorm-pair"))
    [found] = project.json("explain", "matrix.toml", code=0)["findings"]
    assert found["optimizers"] == ["SimplifiedLayerNormFusion"]
