"""Whole applications, on real releases, in their projects' own environments."""

import gzip
import json
import shutil
import sys
import tomllib

import numpy as np
import onnx
import psutil
import pytest
import uv

from onnx_matrix._apps.tree import Tree
from samples import FAULTS, NEW, OLD, UNPINNED, Repository, model, runtime, scale, wheel

MENDED = "1.28.0"
START = """import json, os, pathlib, random, subprocess, sys, time
import numpy as np, onnxruntime as ort
is_new = ort.__version__ == "1.27.0"
"""
PREDICT = 'y = ort.InferenceSession("forest.onnx").run(None, dict(np.load("inputs.npz")))[0].tolist()\n'


def app(name, extra=""):
    return f'[[app]]\ncommand = ["python", "{name}.py"]\n{extra}\n'


def in_a_shell(commands):
    return [f'[[app]]\nname = "{name}"\ncommand = ["sh", "-c", "{line}"]\n' for name, line in commands.items()]


def write(project, **scripts):
    forest = FAULTS / "ort-forest-binary-probabilities"
    shutil.copy(forest / "model.onnx", project.folder / "forest.onnx")
    shutil.copy(forest / "inputs.npz", project.folder)
    (project.folder / "requirements.txt").write_text(f"onnxruntime=={OLD}\n")
    for name, text in scripts.items():
        (project.folder / f"{name}.py").write_text(START + text)


def candidates(project, code, *entries, **matrix):
    project.matrix(runtime(OLD, NEW), *entries, **matrix)
    return {cell["model"]: cell for cell in project.cells(code=code) if cell["version"] == NEW}


def test_what_is_printed_and_written_is_compared_in_a_copy(project):
    mess = 'assert not os.path.exists("mine")\nos.mkdir("mine")\n'
    mess += 'open("inputs.npz", "w").close()\nos.remove("forest.onnx")\n'
    write(
        project,
        prints=PREDICT + "print(y, random.random(), 'ms')\n" + mess,
        writes=PREDICT + 'json.dump({"labels": y}, open("out.json", "w"))',
        steady='print("ok", ort.__version__, os.getcwd(), sys.prefix, f"in {time.perf_counter():.6f} s")',
        words='print("private", "two" if is_new else "one")',
        warns='import warnings\nprint("ok")\nis_new and warnings.warn("this will go")',
    )
    (project.folder / "out.json").write_text("{}")
    before = {path: path.read_bytes() for path in project.folder.iterdir()}
    entries = [app("writes", 'outputs = "*.json"'), *map(app, ("prints", "steady", "words", "warns"))]
    cells = candidates(project, 1, *entries)
    assert [cell["verdict"] for cell in cells.values()] == ["mismatch", "mismatch", "pass", "mismatch", "pass"]
    assert cells["writes"]["accuracy"]["reason"].startswith("out.json: 1, not 0")
    assert [mask["kind"] for mask in cells["prints"]["app"]["masked"]] == ["time"]
    assert cells["warns"]["app"]["new_warnings"] == ["UserWarning: this will go"]
    assert f"the project asks for onnxruntime=={OLD}" in cells["steady"]["notes"][0]
    assert cells["words"]["accuracy"]["outputs"][0]["worst"]["actual"] == "[data]"
    assert {path: path.read_bytes() for path in before} == before and not (project.folder / "mine").exists()


def test_a_coarse_time_and_an_ignored_pattern_are_no_difference(project):
    # Counted from here, since the imports alone may take that long.
    work = "t, cpu = time.time(), time.process_time()\nwhile time.process_time() < cpu + 0.7: pass\n"
    write(
        project,
        coarse=work + 'print("cat, took", round(time.time() - t) + 60 * is_new, "s")',
        ids='print("request", "b" if is_new else "a", "cat")',
    )
    cells = candidates(project, 0, app("coarse"), app("ids", r"ignore = ['request \w+']"))
    assert cells["coarse"]["app"]["masked"][0]["kind"] == "time"


def test_what_shows_nothing_is_unknown(project):
    count = project.folder / "count"
    write(
        project,
        silent="",
        chance='print("result:", random.random())',
        unwritten="print(1)",
        filed='print("saved")\nprint(is_new, file=open("y.csv", "w"))',
        logged='print("loading")\nprint("label", int(is_new), file=sys.stderr)',
        once=f'print(is_new and not os.path.exists("{count}"))\nis_new and open("{count}", "w")',
    )
    (project.folder / "never.py").write_text("print(1)")
    (project.folder / "lacking.py").write_text("import flask")
    entries = [
        *map(app, ("silent", "chance", "once", "filed", "logged", "never", "lacking")),
        app("unwritten", 'outputs = "out/*"'),
    ]
    cells = candidates(project, 3, *entries, '[[app]]\ncommand = "no-such-program --fast"\n')
    assert [cell["verdict"] for cell in cells.values()] == [
        *["unknown"] * 5,
        "incomplete",
        "incomplete",
        "unknown",
        "incomplete",
    ]
    assert "never loaded onnxruntime" in cells["never"]["message"] and "needs flask" in cells["lacking"]["message"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_each_bad_end_has_its_own_result_and_leaves_no_process(project):
    pids = project.folder / "pids"
    child = "subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(600)'], start_new_session=True)"
    leave = f"print({child}.pid, file=open('{pids}', 'a'), flush=True)\n"
    project.environment["MY_TOKEN"] = "tok3n-value"
    write(
        project,
        children=leave + "print('ok')",
        hangs=leave + "print('ok')\ntime.sleep(600 * is_new)",
        floods="while is_new: os.write(1, b'x' * 2**20)\nprint('ok')",
        exits="import atexit\nprint('ok')\nis_new and atexit.register(os.abort)",
        raises="assert 'OPENBLAS_NUM_THREADS' not in os.environ\nif is_new: raise ValueError(os.environ['MY_TOKEN'])",
    )
    project.environment.pop("OPENBLAS_NUM_THREADS", None)
    cells = candidates(project, 1, *map(app, ("children", "floods", "exits", "raises")), app("hangs", "timeout = 4"))
    assert [cell["status"] for cell in cells.values()] == ["ok", "run_error", "crashed", "run_error", "timeout"]
    assert cells["raises"]["message"] == "it exits with 1: ValueError: ***" and "256 MiB" in cells["floods"]["message"]
    left = [psutil.Process(pid) for pid in map(int, pids.read_text().split()) if psutil.pid_exists(pid)]
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in left)


SUITE = """
import pytest
def test_labels():
    from predict import y
    assert y == [0, 0, 0, 1]
def test_sound(): pass
def test_broken_already(): assert False
@pytest.mark.skipif(is_new, reason="")
def test_skipped(): pass
"""


def test_a_suite_needs_no_matrix_and_is_compared_test_by_test(project):
    write(project, predict=PREDICT, test_all=SUITE)
    done = project.run("--check-only", "-r", OLD, "-r", NEW, "-r", MENDED, "--", "pytest", "-q", code=1)
    assert f"orchestrate explain -r {OLD} -r {NEW} -r {MENDED} -- pytest -q" in done.stdout
    report = project.json("report", code=1)
    tests = report["cells"][1]["app"]["tests"]
    assert [answer["answer"] for answer in report["answers"]] == ["baseline", "no", "yes"]
    assert ([*tests["newly_failing"]], tests["no_longer_run"], tests["failing"]) == (
        ["test_all.py::test_labels"],
        ["test_all.py::test_skipped"],
        ["test_all.py::test_broken_already"],
    )
    versions = [target["spec"] for target in project.json("plan", "--", "pytest")["targets"]]
    assert versions == [OLD, "latest"]
    project.run("init", code=0)
    assert tomllib.loads((project.folder / "matrix.toml").read_text())["app"][0]["command"] == ["pytest"]


def test_a_script_around_pytest_is_compared_and_a_suite_that_stops_early_is_unknown(project):
    write(
        project,
        predict=PREDICT + "print(y)",
        exits="sys.exit(is_new)",
        test_a="def test_a(): pass\ndef test_b(): 1 / 0",
    )
    (project.folder / "requirements.txt").write_text("pytest\n")
    commands = {"prints": "pytest; python predict.py", "exits": "pytest; python exits.py", "stops": "pytest -x"}
    entries = in_a_shell(commands)
    assert [cell["verdict"] for cell in candidates(project, 1, *entries).values()] == ["mismatch", "broken", "unknown"]


def test_no_data_or_secret_is_stored_and_a_variable_leads_into_the_copy(project):
    logs = 'print("patient Ada", file=sys.stderr)\n'
    logs += "print(\"warning: low score for 'Ada'\", file=sys.stderr) if is_new else 0\n"
    fails = 'open(os.environ["OUT"], "w")\nif is_new: raise OSError(open(".env").read())'
    write(project, fails=logs + fails, keys=logs + 'print(json.dumps({"Ada": int(is_new)}))')
    (project.folder / ".env").write_text("DB_PASSWORD=from-a-file\n")
    project.environment["OUT"] = str(project.folder / "mine.txt")
    cells = candidates(project, 1, app("keys"), '[[app]]\ncommand = "python fails.py --api-key from-a-flag"')
    assert [cell["verdict"] for cell in cells.values()] == ["mismatch", "broken"]
    stored = b"".join(path.read_bytes() for path in (project.folder / "results").rglob("*") if path.is_file())
    assert b"Ada" not in stored and b"from-a-" not in stored and not (project.folder / "mine.txt").exists()


def test_the_project_is_installed_and_a_librarys_pin_gives_way(project):
    write(project)
    library = wheel(project.folder, "library", "1.0", {"library.py": "NAME = 'cat'"}, f"onnxruntime=={OLD}")
    (project.folder / "requirements.txt").write_text(f"./{library.name}\nnumpy==2.2.6\n")
    (project.folder / "src").mkdir()
    (project.folder / "src" / "tool.py").write_text(START + "import library\ndef main(): print(library.NAME)")
    (project.folder / "pyproject.toml").write_text(
        '[build-system]\nrequires = ["setuptools"]\n[project]\nname = "tool"\nversion = "1"\n'
        'scripts = { tool = "tool:main" }\n'
    )
    cell = candidates(project, 0, '[[app]]\ncommand = ["tool"]')["tool"]
    assert (cell["packages"]["onnxruntime"], cell["packages"]["numpy"]) == (NEW, "2.2.6")
    assert cell["notes"] == [f"library asks for onnxruntime=={OLD}; this release was put in its place"]
    assert not list(project.folder.rglob("*.egg-info"))


def test_a_run_is_timed_and_kept_by_resume_until_a_file_changes(project):
    write(project, slow="time.sleep(1.5 * is_new)\nprint('ok')")
    latency = candidates(project, 1, app("slow", 'leave_out = ".queue"'), measure="")["slow"]["latency"]
    assert latency["verdict"] == "slower" and latency["cpu_time"]["ratio"] < latency["ratio"]
    assert "2 cells kept" in project.run("matrix.toml", "--resume", code=1).stderr
    write(project, slow="print('ok')")
    assert "0 cells kept" in project.run("matrix.toml", "--resume", "--check-only", code=0).stderr


@pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege there")
@pytest.mark.parametrize("linked", ["data", "data/x.txt"])
def test_a_change_behind_a_link_is_a_change_of_the_project(tmp_path, linked):
    for folder in ("data", "project"):
        (tmp_path / folder).mkdir()
    (tmp_path / "project" / "link").symlink_to(tmp_path / linked)

    def digest():
        return Tree(tmp_path / "project", tmp_path / "copy", [], []).digest()

    (tmp_path / "data" / "x.txt").write_text("1")
    assert (before := digest()) == digest()
    (tmp_path / "data" / "x.txt").write_text("-1")
    assert digest() != before


def test_a_stored_yes_does_not_hold_under_another_variable(project):
    write(project, steered="print(is_new and 'QUALITY' in os.environ)")
    candidates(project, 0, app("steered", 'leave_out = ".queue"'))
    project.environment |= {"OLDPWD": "/elsewhere", "GITHUB_ACTION": "second"}
    assert "2 cells kept" in project.run("matrix.toml", "--resume", code=0).stderr
    project.environment |= {"QUALITY": "high"}
    assert project.json("explain", "matrix.toml", code=0)["findings"][0]["first_bad"] == NEW
    assert project.json("pin", "matrix.toml", "--up-to", NEW)["pins"][0]["version"] != NEW


def test_explain_goes_from_the_result_to_the_operator_and_calls_a_fix_one(project):
    write(project, predict=PREDICT + "print(y)")
    project.matrix(runtime("1.25.1", "1.26.0"), app("predict"))
    [found] = project.json("explain", "matrix.toml", code=0)["findings"]
    facts = [found[key] for key in ("first_bad", "first_fixed", "inner_model", "operator", "wrong_side")]
    assert facts == ["1.26.0", MENDED, "forest", "TreeEnsembleClassifier", "target"]
    assert found["error"].startswith("stdout, line 1: 1, not 0")
    project.matrix(runtime(NEW, MENDED), app("predict"))
    [found] = project.json("explain", "matrix.toml", code=0)["findings"]
    assert found["is_fix"] and found["advice"].startswith(f"move to {MENDED}")


def test_pin_and_gate_run_the_application(project):
    repository = Repository(project)
    write(project, predict=PREDICT + "print(y)")
    project.matrix(UNPINNED, app("predict"))
    repository.write({".gitignore": ".queue\nresults\n"})
    assert project.json("pin", "--up-to", NEW, code=0)["pins"][0]["version"] == "1.25.1"
    repository.commit()
    write(project, predict=PREDICT + "print('now', y)")
    assert repository.gate(0)["cells"] == []
    for version, code in (("1.25.1", 0), (NEW, 1)):
        repository.write({"requirements.txt": f"onnxruntime=={version}\n"})
        assert len(repository.gate(code)["cells"]) == 2
    (project.folder / "inputs.npz").unlink()
    repository.gate(3)


def test_the_gate_sees_an_applications_weights_under_any_name_and_refuses_those_of_dvc(project):
    def save(weight):
        weights = [onnx.numpy_helper.from_array(np.full(512, weight, "f"), "w")]
        graph = onnx.parser.parse_graph("g () => (float[512] y) { y = Neg(w) }")
        graph.initializer.extend(weights)
        (project.folder / "weights.bin").unlink(missing_ok=True)
        made = onnx.helper.make_model(graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 17)])
        onnx.save(made, project.folder / "m.onnx", save_as_external_data=True, location="weights.bin")

    repository = Repository(project)
    write(project, predict='print(ort.InferenceSession("m.onnx").run(None, {})[0][0])')
    project.matrix(UNPINNED, app("predict"))
    repository.write({"models.dvc": "outs:\n- md5: 1\n  path: models\n"})
    save(1)
    repository.commit()
    save(2)
    assert repository.gate(1)["cells"][1]["accuracy"]["reason"] == "stdout, line 1: -2.0, not -1.0"
    save(1)
    repository.write({"models.dvc": "outs:\n- md5: 2\n  path: models\n"})
    assert [item["kind"] for item in repository.gate(3)["gate"]["refused"]] == ["unheld_by_app"]


def test_another_copy_of_the_runtime_is_no_yes_for_this_one(project):
    (project.folder / "package" / "onnxruntime").mkdir(parents=True)
    (project.folder / "package" / "onnxruntime" / "__init__.py").write_text("__version__ = '1.0'")
    write(project)
    (project.folder / "vendored.py").write_text("import sys\nsys.path.insert(0, 'package')\n" + START + "print('cat')")
    cell = candidates(project, 3, app("vendored"))["vendored"]
    assert "loaded onnxruntime 1.0 from" in cell["message"] and "onnx-matrix-" not in cell["message"]


def test_a_command_that_installs_the_pinned_release_is_unknown_and_spoils_no_later_run(project):
    install = [uv.find_uv_bin(), "pip", "install", "-q", "-r", "requirements.txt"]
    installs = f"subprocess.check_call({install})\nsubprocess.check_call([sys.executable, 'predict.py'])"
    write(project, installs=installs, predict=PREDICT + "print(y)")
    # So that no other test shares these environments.
    (project.folder / "requirements.txt").write_text(f"onnxruntime=={OLD}\nsix==1.15.0\n")
    cells = candidates(project, 1, app("installs"), app("predict"))
    assert "installs or removes packages" in cells["installs"]["message"] and cells["predict"]["verdict"] == "mismatch"


def test_a_projects_own_results_folder_is_left_to_it(project):
    write(project, saves='open("results/p.txt", "w").write("cat")')
    (mine := project.folder / "results" / "report.html").parent.mkdir()
    mine.write_text("mine")
    assert candidates(project, 0, app("saves"))["saves"]["verdict"] == "pass"
    assert "report.html: no run wrote this file" in project.run("matrix.toml", "--out", "results", code=2).stderr
    assert [*mine.parent.iterdir()] == [mine] and mine.read_text() == "mine"


def test_an_absolute_path_in_the_command_never_leads_to_the_users_file(project):
    saves = 'print("saved", open(sys.argv[2] + "/input").read())\nopen(sys.argv[1], "w").write(str(is_new))'
    write(project, saves=saves)
    files, entries = [project.folder / name / "p.txt" for name in ("data v2", "data")], []
    (data := project.folder / "data").mkdir()
    (data / "input").write_text("cat")
    for file in files:
        file.parent.mkdir(exist_ok=True)
        file.write_text("mine")
        command = json.dumps(["python", "saves.py", str(file), str(data)])
        entries.append(f'[[app]]\nname = "{len(entries)}"\ncommand = {command}\nleave_out = ["data"]\n')
    assert [cell["verdict"] for cell in candidates(project, 3, *entries).values()] == ["unknown"] * 2
    assert [file.read_text() for file in files] == ["mine"] * 2


def test_a_script_may_set_its_own_pythonpath(project):
    start = "subprocess.run([sys.executable, 'predict.py'], env={**os.environ, 'PYTHONPATH': '.'})"
    write(project, predict=PREDICT + "print(y)")
    (project.folder / "wrapper.py").write_text(f"import os, subprocess, sys\n{start}")
    assert candidates(project, 1, app("wrapper"))["wrapper"]["verdict"] == "mismatch"


def test_what_follows_pytest_is_compared_and_what_its_tests_write_is_not(project):
    write(
        project,
        saves='open("labels.csv", "w").write(str(is_new))',
        within='import pytest\npytest.main(["-q"])\nprint(is_new)',
        test_a='def test_a(): open("scratch.txt", "w").write(str(is_new))',
    )
    (project.folder / "requirements.txt").write_text("pytest\n")
    commands = {"after": "pytest; python saves.py", "within": "python within.py", "alone": "pytest --junitxml=t.xml"}
    entries = in_a_shell(commands)
    assert [cell["verdict"] for cell in candidates(project, 1, *entries).values()] == ["unknown", "mismatch", "pass"]


def test_results_in_a_log_file_earn_no_yes_when_they_change(project):
    logs = 'import logging\nlogging.basicConfig(filename="p.log", level=20, format="%(asctime)s %(message)s")\n'
    logs += 'print("scored")\n'
    write(project, changed=logs + 'logging.info("label %d", is_new)', same=logs + 'logging.info("label 0")')
    assert [cell["verdict"] for cell in candidates(project, 3, app("changed"), app("same")).values()] == [
        "unknown",
        "pass",
    ]


@pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege there")
def test_the_gate_follows_an_application_to_its_next_model(project):
    def loads(path, more=""):
        feed = '{i.name: np.ones(i.shape, "f") for i in session.get_inputs()}'
        write(
            project, predict=f"{more}session = ort.InferenceSession({path})\nprint(session.run(None, {feed})[0].sum())"
        )

    def undo():
        repository.git("reset", "-q", "--hard")
        repository.git("clean", "-qfd")

    repository, folder = Repository(project), project.folder
    for name, factor in (("v1", 2), ("v2", 3)):
        (folder / name).mkdir()
        scale(folder / name / "m.onnx", factor)
    (folder / "current").symlink_to("v1")
    (folder / "m.onnx.gz").write_bytes(gzip.compress((folder / "v1" / "m.onnx").read_bytes()))
    loads('"current/m.onnx"')
    project.matrix(UNPINNED, app("predict"), model("current/m.onnx"))
    repository.commit()
    (folder / "current").unlink()
    (folder / "current").symlink_to("v2")
    assert [cell["verdict"] for cell in repository.gate(1)["cells"]].count("mismatch") == 2
    undo()
    project.matrix(UNPINNED, app("predict"))
    repository.commit()
    scale(folder / "next.onnx", 3)
    repository.gate(0)
    loads('"next.onnx"')
    assert "next.onnx is new" in repository.gate(3)["gate"]["assumed"][0]
    (folder / "scale.onnx").unlink()
    assert "next.onnx takes the place of scale.onnx" in repository.gate(1)["gate"]["assumed"][0]
    undo()
    loads('gzip.open("m.onnx.gz").read()', "import gzip\n")
    (folder / "m.onnx.gz").write_bytes(gzip.compress((folder / "v2" / "m.onnx").read_bytes()))
    repository.gate(1)


def test_the_gate_gives_the_old_side_a_package_that_was_only_added(project):
    repository = Repository(project)
    write(project, predict=PREDICT + "print(y)")
    project.matrix(UNPINNED, app("predict"))
    repository.commit()
    write(project, predict=PREDICT + "import six\nprint(y)")
    repository.write({"requirements.txt": f"onnxruntime=={OLD}\nsix==1.16.0\n"})
    assert [cell["verdict"] for cell in repository.gate(0)["cells"]] == ["pass", "pass"]
    write(project, predict=PREDICT + "print(y)")
    repository.write({"requirements.txt": f"onnxruntime=={OLD}\nsix==1.4.1\n"})
    repository.commit()
    # It needs six 1.5.
    repository.write({"requirements.txt": f"onnxruntime=={OLD}\nsix==1.16.0\npython-dateutil==2.9.0.post0\n"})
    assert [cell["verdict"] for cell in repository.gate(0)["cells"]] == ["pass", "pass"]


def test_an_absolute_path_to_this_tools_results_folder_leads_into_the_copy(project):
    write(project, saves='print("saved")\nos.mkdir(sys.argv[1])\nopen(sys.argv[1] + "/p.txt", "w").write(str(is_new))')
    command = json.dumps(["python", "saves.py", str(project.folder / "results")])
    assert candidates(project, 3, f"[[app]]\ncommand = {command}")["saves"]["verdict"] == "unknown"
    assert not (project.folder / "results" / "p.txt").exists()


def test_at_the_gate_a_model_may_take_its_tests_along_and_new_code_excuses_no_failure(project):
    each = 'import pytest\n@pytest.mark.parametrize("path", sorted(pathlib.Path().glob("*.onnx")))\n'
    each += "def test_loads(path): ort.InferenceSession(path)\ndef test_old(): assert False\n"
    repository = Repository(project)
    write(project, test_all=each)
    project.matrix(UNPINNED, '[[app]]\ncommand = "pytest"')
    repository.commit()
    (project.folder / "scale.onnx").unlink()
    report = repository.gate(0)
    assert report["cells"][1]["app"]["tests"]["failing"] == ["test_all.py::test_old"]
    assert "gone with it are no finding" in report["gate"]["assumed"][0]
    repository.commit()
    (project.folder / "cut.onnx").write_bytes(b"\x08")
    repository.gate(1)
    write(project, test_all='def test_a(): pass\ndef test_b(): ort.InferenceSession("cut.onnx")')
    assert "test_b fails, and may have passed before" in repository.gate(3)["cells"][1]["message"]
