import shutil
import sys

import pytest

import onnx_matrix
from samples import DATA, NEW, OLD, fault, model, one_op, runtime, wheel

CNN = model("builtin:cnn")


def offline(project):
    project.environment.update(UV_OFFLINE="1", UV_NO_CACHE="1")


def test_windowsml_is_paired_in_lockstep(project):
    project.matrix(runtime("1.24.5", "1.27", name="windowsml"), CNN)
    old, new = project.json("plan", "matrix.toml", "--platform", "windows", code=0)["targets"]
    assert (old["target"], old["packages"]["windowsml"], old["skipped"]) == ("windowsml-1.24.5-cpu", "2.0.300", None)
    assert new["packages"]["onnxruntime-windowsml"].startswith("1.27.1.")
    assert new["packages"]["windowsml"] in ("2.3.42", "2.4.89")
    assert "onnxruntime" not in new["packages"]


def test_a_mismatched_pair_is_refused_with_the_right_one(project):
    project.matrix(runtime("1.27", name="windowsml", extra='packages = ["windowsml==2.0.300"]'), CNN)
    said = project.run("plan", "matrix.toml", "--platform", "windows", code=2).stderr
    assert "1.27.1 pairs with windowsml 2.4.89, and windowsml==2.0.300 with 1.24.5" in said


@pytest.mark.skipif(sys.platform == "win32", reason="it runs there")
def test_a_run_in_which_everything_is_skipped_is_not_a_pass(project):
    project.matrix(runtime("1.27.1", name="windowsml"), CNN)
    [cell] = project.cells(code=3)
    assert (cell["status"], cell["message"]) == ("skipped", "windowsml runs only on Windows")


def test_specs_resolve_without_building_and_a_nearby_project_is_ignored(project):
    cache = project.own_cache()
    (project.folder / "pyproject.toml").write_text(
        "[tool.uv]\noverride-dependencies = [\"onnxruntime; os_name == 'x'\"]"
    )
    project.matrix(runtime("1.24", "1.17.3", ">=1.25,<1.27", OLD), runtime("2026.5", name="openvino"), CNN)
    targets = project.json("plan", "matrix.toml", code=0)["targets"]
    assert [target["version"] for target in targets] == [OLD, "1.17.3", "1.25.0", "1.25.1", "1.26.0", "2026.5.1"]
    assert targets[0]["packages"]["onnxruntime"] == OLD
    assert targets[1]["packages"]["numpy"].startswith("1.")
    assert "openvino-telemetry" not in targets[-1]["packages"]
    assert not (cache / "envs").exists()


def test_entries_that_share_an_id_need_a_label_and_a_baseline_must_exist(project):
    project.matrix(runtime(NEW), runtime(NEW, extra="threads = 2"), CNN)
    assert "add label" in project.run("plan", code=2).stderr
    project.matrix(runtime(OLD, NEW), CNN, top='baseline = "onnxruntime-1.2"')
    assert 'no target is called "onnxruntime-1.2"' in project.run("plan", code=2).stderr


def test_a_lock_or_exact_versions_need_no_network(project):
    project.matrix(runtime("1.24", NEW), CNN)
    project.run("lock", code=0)
    assert "://" not in (project.folder / "matrix.lock").read_text()
    project.cells(code=0)
    offline(project)
    assert [cell["status"] for cell in project.cells(code=0)] == ["ok", "ok"]
    (project.folder / "matrix.lock").unlink()
    assert [cell["status"] for cell in project.cells(code=3)] == ["env_error", "ok"]


@pytest.mark.skipif(sys.platform != "linux", reason="the lock was written on Linux")
def test_a_lock_of_the_first_release_still_pins(project):
    shutil.copy(DATA / "format-1.lock", project.folder / "matrix.lock")
    project.matrix(runtime("1.24", "1.27"), runtime("latest", name="openvino"), CNN)
    offline(project)
    targets = project.json("plan", code=0)["targets"]
    assert [(t["version"], t["packages"]["numpy"]) for t in targets] == [(v, "2.4.6") for v in (OLD, NEW, "2026.5.1")]


def test_a_version_that_the_index_lacks_costs_only_its_own_cells(project):
    project.matrix(runtime("1.99", NEW), CNN)
    absent, present = project.cells(code=3)
    assert (absent["status"], present["status"]) == ("env_error", "ok")
    assert "the index has no onnxruntime 1.99" in absent["message"]


def test_pips_index_is_used_and_its_password_is_never_shown(project):
    project.own_cache()
    (project.folder / "pip.conf").write_text("[global]\nindex-url = http://me:hunter2secret@127.0.0.1:9/simple\n")
    project.environment = {k: v for k, v in project.environment.items() if not k.startswith(("UV_", "PIP_"))}
    project.environment.update(PIP_CONFIG_FILE=str(project.folder / "pip.conf"), UV_HTTP_RETRIES="0")
    project.matrix(runtime(NEW), CNN)
    done = project.run("matrix.toml", code=3)
    assert "127.0.0.1:9" in done.stdout
    stored = b"".join(path.read_bytes() for path in (project.folder / "results").rglob("*") if path.is_file())
    assert b"hunter2" not in stored + (done.stdout + done.stderr).encode()


def test_latest_follows_the_users_own_wheels(project):
    project.own_cache()
    project.environment["PIP_FIND_LINKS"] = str(project.folder)
    wheel(project.folder, "onnxruntime", "9.0.0", {})
    project.matrix(runtime("latest"), CNN)
    assert project.json("plan", code=0)["targets"][0]["version"] == "9.0.0"
    [cell] = project.cells(code=3)
    assert "failed a trial inference" in cell["message"]
    assert not list(project.folder.glob(".cache/envs/*/ready.json"))


def test_init_writes_a_matrix_that_plans_and_never_overwrites(project):
    one_op(project.folder / "odd #1.onnx", shape=("batch", "sequence"))
    project.run("init", code=0)
    assert "dims = { batch = 1, sequence = 128 }" in (project.folder / "matrix.toml").read_text()
    assert project.json("plan", code=0)["models"] == ["odd #1"]
    assert "exists already" in project.run("init", code=2).stderr


def test_runtimes_on_the_command_line_take_the_place_of_the_matrixs(project):
    def targets(*flags):
        return [item["target"] for item in project.json("plan", "matrix.toml", *flags, code=0)["targets"]]

    entries = runtime("1.20.1", OLD, extra='label = "ours"'), runtime("2026.5.1", name="openvino"), model("builtin:cnn")
    project.matrix(*entries)
    assert targets("-r", f"ort@{OLD}", "-r", NEW) == [f"onnxruntime-{v}-cpu-ours" for v in (OLD, NEW)]
    project.matrix(*entries, top='baseline = "onnxruntime-1.24"')
    assert targets("-r", f"onnxruntime=={NEW}") == [f"onnxruntime-{v}-cpu-ours" for v in (OLD, NEW)]


def test_pre_is_the_newest_pre_release_of_any_index(project):
    (project.folder / "nightly").mkdir()
    for version in ("1.40.0.dev20270101", "1.40.0.dev20270102", "1.41.0"):
        wheel(project.folder / "nightly", "onnxruntime", version, {})
    project.environment["UV_FIND_LINKS"] = "nightly"
    project.own_cache()
    project.matrix(runtime("pre"), model("builtin:cnn"))
    assert [item["version"] for item in project.json("plan", code=0)["targets"]] == ["1.40.0.dev20270102"]


def test_a_check_in_pytest_fails_with_the_finding(project):
    path = project.matrix(runtime("1.20.1"), fault("ort-forest-binary-probabilities"))
    assert onnx_matrix.check(path, versions=[OLD, "1.25.1"])["answers"][1]["answer"] == "yes"
    with pytest.raises(AssertionError, match=f"ort-forest-binary-probabilities differs on onnxruntime-{NEW}"):
        onnx_matrix.check(path, versions=[OLD, NEW])
