"""Runs the Action's own shell steps on a shallow clone, as a runner would. Only gh is a stand-in."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from samples import FAULTS, NEW, OLD, Repository

ROOT = Path(__file__).parent.parent
ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
GH = '#!/bin/sh\necho "$@" >> "$RUNNER_TEMP/gh.log"\ncase "$*" in *--paginate*) echo "$OLD_COMMENT";; esac\n'
EVENT_BASE = "github.event.pull_request.base.sha || github.event.merge_group.base_sha || github.event.before"
pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the stand-in for gh is a POSIX script")


def run_steps(names, folder, environment, values):
    temporary = Path(environment["RUNNER_TEMP"])
    for step in (step for step in ACTION["runs"]["steps"] if step.get("name") in names):
        given = {key: values[re.fullmatch(r"\$\{\{ (.*) }}", text)[1]] for key, text in step["env"].items()}
        (output := temporary / "output").write_text("")
        command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
        done = subprocess.run(command, cwd=folder, env={**environment, **given, "GITHUB_OUTPUT": str(output)})
        pairs = (line.split("=", 1) for line in output.read_text().splitlines())
        values.update({f"steps.{step.get('id')}.outputs.{key}": value for key, value in pairs})
        if done.returncode:
            return step["name"], done.returncode
    return None


def on_a_runner(project, temporary, event_base):
    """A shallow clone of the project's HEAD. Returns the steps' names, environment and values."""
    subprocess.run(["git", "clone", "-q", "--depth=1", project.folder.as_uri(), temporary / "work"], check=True)
    (temporary / "gh").write_text(GH)
    (temporary / "gh").chmod(0o755)
    environment = {key: value for key, value in project.environment.items() if key != "PYTHONPATH"}
    environment |= {"RUNNER_TEMP": str(temporary), "GITHUB_ACTION_PATH": str(ROOT), "GITHUB_REPOSITORY": "a/b"}
    environment |= {"GITHUB_STEP_SUMMARY": str(temporary / "summary"), "PATH": f"{temporary}:{os.environ['PATH']}"}
    values = {f"inputs.{name}": item["default"] for name, item in ACTION["inputs"].items()}
    values |= {EVENT_BASE: event_base, "steps.python.outputs.python-path": sys.executable}
    values["github.event.pull_request.number"] = "7"
    return [step["name"] for step in ACTION["runs"]["steps"] if "run" in step], environment, values


def test_the_steps_fail_a_harmful_bump_and_pass_a_pull_request_on_top_of_it(project, tmp_path_factory):
    repository, temporary = Repository(project), tmp_path_factory.mktemp("runner")
    shutil.copy(FAULTS / "ort-fp16-function-attribute" / "model.onnx", project.folder / "scale.onnx")
    repository.commit()
    base = repository.git("rev-parse", "HEAD").strip()
    repository.write({"requirements.txt": f"onnxruntime=={NEW}\n"})
    repository.commit()
    names, environment, values = on_a_runner(project, temporary, base)
    assert run_steps(names, temporary / "work", environment, values) == ("Verdict", 1)
    summary = (temporary / "summary").read_text()
    assert "this change fails" in summary and f"onnxruntime {OLD} becomes {NEW}" in summary
    assert "POST repos/a/b/issues/7/comments" in (temporary / "gh.log").read_text()

    # The event still names the old base, but GitHub has merged the pull request into the main that has the bump.
    repository.git("checkout", "-qb", "work", base)
    repository.write({"notes.md": "Hello"})
    repository.commit()
    repository.git("checkout", "-qb", "merge", "main")
    repository.git("merge", "-q", "--no-ff", "--no-edit", "work")
    shutil.rmtree(temporary / "work")
    names, environment, values = on_a_runner(project, temporary, base)
    environment |= {"GITHUB_REF": "refs/pull/7/merge", "GITHUB_SHA": repository.git("rev-parse", "HEAD").strip()}
    assert run_steps(names[1:], temporary / "work", {**environment, "OLD_COMMENT": "42"}, values) is None
    assert "PATCH repos/a/b/issues/comments/42" in (temporary / "gh.log").read_text()


def test_the_action_and_the_workflows_pass_actionlint(tmp_path):
    if not shutil.which("actionlint"):
        pytest.skip("actionlint is not on PATH")
    workflows = tmp_path / ".github" / "workflows"
    shutil.copytree(ROOT / "docs" / "examples", workflows)
    shutil.copy(ROOT / "action.yml", tmp_path)
    (workflows / "gate.yml").write_text(
        (workflows / "gate.yml").read_text().replace("OWNER/onnx-matrix@REVISION", "./")
    )
    # It checks only an action's metadata, so the steps are also given to it as those of a workflow.
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    job = {"runs-on": "ubuntu-latest", "steps": ACTION["runs"]["steps"]}
    (workflows / "steps.yml").write_text(
        yaml.safe_dump({"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"a": job}})
    )
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    subprocess.run(["actionlint"], cwd=tmp_path, check=True)
