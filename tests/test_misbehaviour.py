"""A real runtime, made to misbehave by data/saboteur.py."""

import signal
import sys
import time

import psutil
import pytest

import onnx_matrix
from onnx_matrix._store import documents
from onnx_matrix._system.errors import StoreError
from samples import NEW, model, one_op, runtime, saboteur

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals or limits")


def acting(project, *acts, measure="latency = false"):
    models = [model(one_op(project.folder / f"{act}.onnx")) for act in acts]
    project.matrix(runtime(NEW, extra=saboteur(project.folder)), *models, measure=measure)


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_each_misbehaviour_is_its_own_cells_result(project):
    acts = ["hang", "flood", "exit", "teardown", "children", "poison", "victim", "changing", "secret", "fine"]
    project.environment.update(UV_INDEX_SPARE_URL="https://me:pa55word1@example.invalid/", MY_TOKEN="tok3n-value")
    acting(project, *acts, measure="latency = false\ntimeout = 5")
    cells = {cell["model"]: cell for cell in project.cells(code=1)}
    unwell = {"hang": "timeout", "exit": "crashed", "changing": "bad_input", "secret": "load_error"}
    assert {name: cell["status"] for name, cell in cells.items()} == {**dict.fromkeys(acts, "ok"), **unwell}
    assert (cells["hang"]["stage"], cells["exit"]["stage"]) == ("run", "load")
    assert "exited with code 0 and no result" in cells["exit"]["message"]
    assert cells["teardown"]["verdict"] == "broken" and cells["teardown"]["probes"][-1]["name"] == "unloading"
    assert cells["victim"]["verdict"] == "unknown" and "but not alone" in cells["victim"]["notes"][0]
    assert cells["secret"]["message"] == "no licence from https://***@example.invalid/ None"
    pids = [int(pid) for path in project.folder.glob("*.pids") for pid in path.read_text().split()]
    assert pids
    eventually(lambda: all(map(is_gone, pids)), 5)


def test_a_memory_limit_stops_one_cell(project):
    acting(project, "memory", "fine", measure="latency = false\nmemory_limit_mb = 500")
    assert [cell["status"] for cell in project.cells(code=1)] == ["out_of_memory", "ok"]


def test_a_crash_while_profiling_is_only_a_note(project):
    acting(project, "profiler", measure='preset = "quick"')
    [cell] = project.cells(code=0)
    assert cell["latency"]["p50_ms"] > 0 and cell["operators"] is None
    assert cell["notes"][0].startswith("no profile: the runner")


@posix
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_keeps_finished_cells_and_resume_finishes(project, number):
    acting(project, "fine", "hang")
    with project.start("matrix.toml") as process:
        eventually(lambda: list(project.folder.glob("*.pids")))
        process.send_signal(number)
        assert process.wait(30) == 130
    kept, missing = onnx_matrix.load(project.folder / "results")["cells"]
    assert (kept["status"], missing["status"]) == ("ok", "missing")
    eventually(lambda: all(is_gone(int(pid)) for pid in (project.folder / "hang.onnx.pids").read_text().split()), 5)
    (project.folder / "hang.onnx").unlink()
    one_op(project.folder / "hang.onnx", "NoSuchOperator")
    assert project.cells("--resume", code=1)[0]["finished"] == kept["finished"]


def test_a_results_folder_that_cannot_be_written_stops_the_run_first(project):
    project.matrix(runtime(NEW), model("builtin:cnn"))
    (project.folder / "results").touch()
    assert "cannot be written" in project.run("matrix.toml", code=2).stderr


def test_a_full_disk_is_named_and_keeps_what_was_stored(project, monkeypatch):
    path, real, writes = (
        project.matrix(runtime(NEW), model("builtin:cnn"), model("builtin:encoder")),
        documents.write_atomic,
        [],
    )

    def filling(*arguments, **options):
        writes.append(arguments)
        if len(writes) > 3:
            raise OSError(28, "No space left on device")
        real(*arguments, **options)

    monkeypatch.setattr(documents, "write_atomic", filling)
    with pytest.raises(StoreError, match="No space left on device"):
        onnx_matrix.run(path)
    assert [cell["status"] for cell in project.json("report", code=3)["cells"]] == ["ok", "missing"]
