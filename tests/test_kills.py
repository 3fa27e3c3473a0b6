"""A command is killed at a seeded moment, and then run again. KILL_ROUNDS sets how often, for each kind of command."""

import contextlib
import os
import random
import shutil
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

import onnx_matrix
from samples import FAULTS, NEW, OLD, UNPINNED, Repository, fault, model, one_op, python_of, runtime
from test_misbehaviour import eventually

FOREST = "ort-forest-binary-probabilities"
APPLICATION = """
import sys, time, numpy, onnxruntime
session = onnxruntime.InferenceSession("m.onnx")
for value in range(int(sys.argv[1]), int(sys.argv[1]) + 60):
    session.run(None, {"x": numpy.full(4, value, "f")})
    print(value, flush=True)
    time.sleep(0.01)
"""
pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="reads other processes' environments"),
    pytest.mark.parametrize("seed", range(int(os.environ.get("KILL_ROUNDS", 1)))),
]
_TAKES = {}


def timed(kind, command):
    """Kills are spread over the time that the command last took."""
    started, result = time.monotonic(), command()
    _TAKES[kind] = max(time.monotonic() - started, 0.9 * _TAKES.get(kind, 0))
    return result


def killed(project, seed, *arguments, kind=None):
    """Returns the ended process and its output, once all that it started is gone."""
    kind = kind or arguments[0]
    project.environment["KILLED_BY"] = mark = f"{project.folder}"
    with project.start(*arguments, stderr=subprocess.DEVNULL) as process:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(random.Random(f"{kind}{seed}").uniform(0.3, _TAKES.get(kind, 2.5)))
        process.kill()

        def left():
            return [p for p in psutil.process_iter(["environ"]) if (p.info["environ"] or {}).get("KILLED_BY") == mark]

        eventually(lambda: not left(), 10)
        return process.wait(), process.stdout.read()


def stored(folder):
    if not (list(folder.glob("runs/*/header.msgpack")) or list(folder.glob("runs/*.msgpack"))):
        return []
    return [cell for cell in onnx_matrix.load(folder)["cells"] if cell["status"] != "missing"]


def assert_whole(report, before, count):
    cells = {(cell["model"], cell["target"]): cell for cell in report["cells"] if cell["status"] == "ok"}
    assert len(cells) == len(report["cells"]) == count and not any("damaged" in said for said in report["warnings"])
    # A model's cells are kept together, so one that was half stored is run again.
    whole = [cell for cell in before if sum(other["model"] == cell["model"] for other in before) == 2]
    assert [cells[cell["model"], cell["target"]]["finished"] for cell in whole] == [cell["finished"] for cell in whole]


def test_a_run_with_samples(project, seed):
    if seed % 10 == 9:
        project.own_cache()
    (project.folder / "rows.csv").write_text("a,b,c,d\n" + "".join(f"{row},1,2,3\n" for row in range(200)))
    models = [model(one_op(project.folder / f"m{i}.onnx", shape=(1, 4)), 'samples = "rows.csv"') for i in range(6)]
    measure = 'preset = "quick"\nbudget = 0.1\nmargin = 0.9' if seed % 5 == 4 else "latency = false"
    project.matrix(runtime(OLD, NEW), fault(FOREST), *models, measure=measure)
    code, said = killed(project, seed, "run", "matrix.toml", "--fail-on-new")
    before = stored(project.folder / "results")
    if (project.folder / "results").exists():
        shutil.copytree(project.folder / "results", project.folder / "next")
    # Either this night or the next gives the alarm. Resumed, it is the same night, so a retried job stays red.
    next_night = project.json("matrix.toml", "--out", "next", "-k", FOREST, "--check-only", "--fail-on-new")
    assert (code == 1) != (next_night["exit_code"] == 1), said
    assert_whole(timed("run", lambda: project.json("matrix.toml", "--resume", "--fail-on-new", code=1)), before, 14)


def test_a_gate(project, seed, tmp_path_factory):
    repository, out = Repository(project), tmp_path_factory.mktemp("out")
    project.matrix(UNPINNED, model("scale.onnx"), fault(FOREST), model(FAULTS / "ort-min-scalar-nan" / "model.onnx"))
    repository.commit()
    repository.write({"requirements.txt": f"onnxruntime=={NEW}\n"})
    untouched = repository.state()
    killed(project, seed, "gate", "matrix.toml", "--base", "main", "--out", out)
    assert repository.state() == untouched
    before = stored(out)
    assert_whole(timed("gate", lambda: repository.gate(1, "--out", out, "--resume")), before, 6)


def test_a_search_for_a_pin(project, seed):
    project.matrix(runtime("1.25.1"), fault(FOREST), model(one_op(project.folder / "m.onnx")))
    arguments = ("pin", "--up-to", NEW, "--no-workarounds")
    killed(project, seed, *arguments)
    before = stored(project.folder / "results" / "pin")
    found = timed("pin", lambda: project.json(*arguments, "--resume", code=0))
    [pin] = found["pins"]
    assert (pin["version"], [item["answer"] for item in pin["releases"]]) == ("1.25.1", ["no", "no"])
    assert found["reused"] >= len(before) // 2


def test_a_recording(project, seed):
    one_op(project.folder / "m.onnx")
    (project.folder / "app.py").write_text(APPLICATION)
    # Under a shell, so that the application is not the recorder's own child.
    command = ("record", "--out", "out", "--", "sh", "-c", '"$0" app.py "$1"; true', python_of(project, OLD))
    made = killed(project, seed, *command, 0)[1]
    if not (project.folder / "out" / "matrix.toml").exists():
        made += timed("record", lambda: project.run(*command, 100, code=0)).stdout
    kept = [np.load(path)["x"][0] for path in project.folder.glob("out/m/calls/*.npz")]
    assert len(set(kept)) == len(kept) and set(kept) >= {*map(int, made.split())} and len(kept) >= 60


def test_an_application(project, seed):
    one_op(project.folder / "m.onnx")
    (project.folder / "requirements.txt").write_text(f"onnxruntime=={OLD}\n")
    (project.folder / "app.py").write_text(APPLICATION.replace("0.01", "0.001"))
    apps = [f'[[app]]\nname = "{n}"\ncommand = ["sh", "-c", "python app.py {n}; true"]\n' for n in (0, 100)]
    project.matrix(runtime(OLD, NEW), *apps)
    files = {path.name: path.read_bytes() for path in project.folder.iterdir()}
    killed(project, seed, "matrix.toml", kind="app")
    assert files == {name: (project.folder / name).read_bytes() for name in files}
    before = stored(project.folder / "results")
    assert_whole(timed("app", lambda: project.json("matrix.toml", "--resume", code=0)), before, 4)


def test_the_referee_at_work(project, seed):
    # Inputs that no run has met, so that no witness's word is in the cache.
    np.savetxt(project.folder / "rows.csv", np.random.default_rng().normal(size=(100, 2)), delimiter=",")
    entries = [model(FAULTS / FOREST / "model.onnx", f'name = "{name}"\nsamples = "rows.csv"') for name in "ab"]
    project.matrix(runtime(NEW, OLD), *entries)
    killed(project, seed, "matrix.toml", kind="referee")
    before = stored(project.folder / "results")
    report = timed("referee", lambda: project.json("matrix.toml", "--resume", code=1))
    assert_whole(report, before, 4)
    assert [cell["accuracy"]["truth"] for cell in report["cells"]] == ["wrong", "right"] * 2


@pytest.mark.skipif(not shutil.which("qemu-x86_64"), reason="needs qemu-user")
def test_an_emulated_target(project, seed):
    entries = runtime(NEW, extra='processors = ["native", "nehalem"]'), model(one_op(project.folder / "m.onnx"))
    project.matrix(*entries, measure="latency = false\nprobe = false")
    killed(project, seed, "matrix.toml", kind="emulated")
    before = stored(project.folder / "results")
    assert_whole(timed("emulated", lambda: project.json("matrix.toml", "--resume", code=0)), before, 2)
