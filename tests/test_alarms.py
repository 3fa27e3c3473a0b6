"""What must survive a stopped run, a wrong clock, a reader that leaves, and odd names."""

import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import onnx_matrix
from onnx_matrix._store.folder import ResultsFolder
from onnx_matrix._store.recorder import Recorder
from onnx_matrix_schemas.cells import OutputAccuracy
from onnx_matrix_schemas.secrets import is_secret_name
from samples import FAULTS, NEW, OLD, change, model, one_op, published, runtime, saboteur, stored_run
from test_misbehaviour import eventually, is_gone, posix

CAST = "ort-cast-narrow-then-widen"


@posix
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["interrupted", "killed"])
def test_a_stopped_night_does_not_use_up_its_alarm_or_leave_the_old_report(project, number):
    entry, results = runtime(NEW, extra=saboteur(project.folder)), project.folder / "results"
    changing = model(one_op(project.folder / "m.onnx"))
    project.matrix(entry, changing)
    first = project.json("matrix.toml", "--fail-on-new", code=0)["id"]
    one_op(project.folder / "m.onnx", "NoSuchOperator")
    project.matrix(entry, changing, model(one_op(project.folder / "hang.onnx")))
    with project.start("matrix.toml", "--fail-on-new") as process:
        eventually(lambda: (project.folder / "hang.onnx.pids").exists())
        eventually(lambda: onnx_matrix.load(results)["cells"][0]["status"] == "load_error")
        process.send_signal(number)
    assert not any(first in path.read_text("utf-8")[:300] for path in results.glob("report.json"))
    assert "Yes" not in (results / "report.md").read_text("utf-8")
    project.matrix(entry, changing)
    project.run("matrix.toml", "--fail-on-new", code=1)
    project.run("matrix.toml", "--fail-on-new", code=0)


def record(folder, run):
    recorder, cells = Recorder(ResultsFolder(folder), run.model_copy(update={"cells": []})), run.cells
    recorder.add(cells)
    ResultsFolder(folder).mark_reported(recorder.close(complete=True).id)


def statuses(folder):
    return {cell["model"]: cell["status"] for cell in onnx_matrix.load(folder)["cells"]}


def test_the_last_run_is_the_newest_after_the_clock_went_back(tmp_path):
    record(tmp_path, stored_run({("a", "1"): "ok"}, night=5))
    record(tmp_path, stored_run({("a", "1"): "crashed"}, night=1))
    assert statuses(tmp_path) == {"a": "crashed"}
    shutil.rmtree(tmp_path / "runs")
    assert statuses(tmp_path) == {"a": "crashed"}


def test_the_merged_file_alone_gives_only_the_last_runs_cells(tmp_path):
    record(tmp_path, stored_run({("kept", "1"): "ok", ("dropped", "1"): "crashed"}))
    record(tmp_path, stored_run({("kept", "1"): "ok"}, night=1))
    shutil.rmtree(tmp_path / "runs")
    assert statuses(tmp_path) == {"kept": "ok"}


def test_what_a_folder_holds_and_cannot_be_used_is_named(project):
    models = project.folder / "models"
    (models / "test_data_set_0").mkdir(parents=True)
    one_op(models / "a.onnx"), one_op(models / "b.onnx")
    for name in ("c.tflite", "test_data_set_0/input_0.pb"):
        (models / name).write_bytes(b"x")
    project.matrix(runtime(NEW), model("models"))
    said = " ".join(project.json("plan", code=0)["warnings"])
    assert "c.tflite" in said and "test_data_set_0" in said


@posix
@pytest.mark.parametrize(("op", "code"), [("Neg", 0), ("NoSuchOperator", 1)])
def test_a_reader_that_leaves_does_not_change_the_exit_code(project, op, code):
    project.matrix(runtime(NEW), model(one_op(project.folder / "m.onnx", op)))
    with project.start("matrix.toml") as process:
        process.stdout.close()
        assert (process.wait(120), "rror" in process.stderr.read()) == (code, False)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_names_that_are_not_utf8(project):
    name = os.fsdecode(b"caf\xe9")
    project.folder /= name
    (project.folder / "calls").mkdir(parents=True)
    shutil.copy(FAULTS / CAST / "model.onnx", project.folder / f"{name}.onnx")
    np.savez(project.folder / "calls" / f"{name}.npz", **np.load(FAULTS / CAST / "inputs.npz"))
    project.json(f"{name}.onnx", "-r", f"onnxruntime@{OLD}", "--check-only", "--out", name, code=0)
    project.matrix(runtime(NEW, "1.16.3"), model("*.onnx", 'samples = "calls"'))
    cell = project.cells(code=1)[1]
    assert (cell["model"], cell["workload"]["worst"][0]["source"]) == ("caf\\udce9", "caf\\udce9.npz")


@pytest.mark.skipif(sys.platform != "linux", reason="reads another process's command line")
def test_an_installer_dies_with_a_parent_that_is_killed():
    start = "from onnx_matrix._system.process import Child; print(Child(['sleep', '60'], {}).pid, flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", start], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        child = int(parent.stdout.readline())
        time.sleep(0.1)
        assert not is_gone(child)
        parent.kill()
    eventually(lambda: is_gone(child), 5)


def test_a_secret_is_told_by_the_words_of_its_name():
    secrets = ["HF_TOKEN", "AWS_SECRET_ACCESS_KEY", "DB_PASSWORD", "githubToken", "OPENAI_API_KEY"]
    others = ["TOKENIZER_DIR", "TOKENIZERS_PARALLELISM", "HF_TOKEN_PATH", "MAX_TOKENS", "KEYBOARD"]
    assert [name for name in (*secrets, *others) if is_secret_name(name)] == secrets


def test_another_fault_on_the_release_that_took_ones_place_is_new(tmp_path):
    def night(number, version, output):
        run = stored_run({("m", "1"): 1, ("m", version): "mismatch"}, number, only_new=True)
        wrong = [OutputAccuracy(name=output, verdict="mismatch", cause="values")]
        change(run, 1, accuracy=run.cells[1].accuracy.model_copy(update={"outputs": wrong}))
        return published(tmp_path, run).exit_code

    assert [night(0, "2", "boxes"), night(1, "3", "boxes"), night(2, "4", "scores")] == [1, 0, 1]
