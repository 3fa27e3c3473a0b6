import json
import shutil
import sys

import pytest

from onnx_matrix._store.folder import ResultsFolder
from samples import NEW, OLD, model, one_op, runtime, saboteur
from test_misbehaviour import eventually

CNN = model("builtin:cnn")


def test_four_runs_share_one_cold_cache_and_one_results_folder(project):
    cache = project.own_cache()
    files = [one_op(project.folder / f"m{index}.onnx") for index in range(4)]
    runs = [project.start(file, "-r", f"ort@{OLD}", "-r", f"ort@{NEW}", "--check-only") for file in files]
    said = [run.communicate() for run in runs]
    assert [run.returncode for run in runs] == [0] * 4, said
    assert [cell.status for cell in ResultsFolder(project.folder / "results").everything().cells] == ["ok"] * 8
    assert len(list(cache.glob("envs/*/*/pyvenv.cfg"))) == 2


def test_a_damaged_venv_or_one_without_its_python_is_rebuilt(project):
    cache = project.own_cache()
    project.environment["UV_LINK_MODE"] = "copy"  # So that the damage stays out of uv's own cache.
    project.matrix(runtime(NEW), CNN)
    project.cells(code=0)
    library = next(cache.rglob("onnxruntime_inference_collection.py"))
    library.write_bytes(b"#" * library.stat().st_size)
    assert "Rebuilding a damaged environment" in project.run("matrix.toml", code=0).stderr
    next(cache.glob("envs/*/*/*/python" + (".exe" if sys.platform == "win32" else ""))).unlink()
    project.cells(code=0)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows does not let files in use be deleted")
def test_pruning_spares_what_is_in_use_and_even_deleting_the_cache_is_survived(project):
    cache = project.own_cache()
    models = [
        model(one_op(project.folder / f"{act}.onnx"))
        for act in ("fine", *(f"slow{number}" for number in range(7)), "teardown", "last")
    ]
    project.matrix(runtime(NEW, extra=saboteur(project.folder)), *models, measure="latency = false\nprobe = false")
    with project.start("matrix.toml", "--json") as running:
        eventually(lambda: list(project.folder.glob("results/runs/*/cell-*")))
        pruned = project.json("cache", "prune", "--all", code=0)
        assert (pruned["removed"], pruned["environments"][0]["in_use"]) == ([], True)
        shutil.rmtree(cache)
        assert {cell["status"] for cell in json.loads(running.communicate()[0])["cells"]} == {"ok"}
    assert project.json("cache", "prune")["removed"] == []
    assert len(project.json("cache", "prune", "--all")["removed"]) == 1


def test_the_users_own_interpreter_is_a_target_and_is_left_unchanged(project):
    from subprocess import run

    uv, venv = [sys.executable, "-m", "uv"], project.folder / "mine"
    run([*uv, "venv", "-q", "-p", sys.executable, venv], check=True)
    run([*uv, "pip", "install", "-q", "-p", venv, f"onnxruntime=={OLD}"], check=True)
    project.matrix('[[runtime]]\nname = "onnxruntime"\ninterpreter = "mine"\n', runtime(NEW), CNN)
    mine, other = project.cells(code=0)
    assert (mine["target"], other["accuracy"]["verdict"]) == (f"onnxruntime-{OLD}-cpu", "match")
    assert not list(venv.rglob("msgpack*"))


def test_the_runner_works_on_python_3_10_with_numpy_1(project):
    project.matrix(
        runtime("1.15.0", extra='python = "3.10"'), runtime(NEW), model("builtin:control_flow"), measure="budget = 1"
    )
    old, new = project.cells()
    if "download" in (old["message"] or "").lower():
        pytest.skip("Python 3.10 is not installed and cannot be downloaded")
    assert (old["python"], old["packages"]["numpy"][0], new["accuracy"]["verdict"]) == ("3.10", "1", "match")
    assert old["operators"]
