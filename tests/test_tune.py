import json

import pytest

from samples import NEW, fault, model, one_op, runtime, saboteur

QUICK = 'preset = "quick"'
LEVELS = '[tune]\nonly_listed = true\nsession_options = { graph_optimization_level = ["all", "basic", "disable"] }\n'


@pytest.mark.parametrize("expected", [True, False])
def test_a_setting_with_wrong_values_never_wins(project, expected):
    project.matrix(runtime(NEW), fault("ort-zero-pad-then-maxpool", expected=expected), LEVELS, measure=QUICK)
    [tuned] = project.json("tune", "matrix.toml", code=0)["tuned"]
    assert [trial["status"] for trial in tuned["trials"]] == ["mismatch", "mismatch", "ok"]
    assert tuned["settings"] == {"session_options": {"graph_optimization_level": "disable"}}


def test_a_crash_is_listed_with_its_signal_and_the_search_goes_on(project):
    project.matrix(
        runtime(NEW, extra=saboteur(project.folder)), model(one_op(project.folder / "sequential.onnx")), measure=QUICK
    )
    [tuned] = project.json("tune", "matrix.toml", code=0)["tuned"]
    [crashed] = [trial for trial in tuned["trials"] if trial["status"] != "ok"]
    assert crashed["settings"]["session_options"]["execution_mode"] == "parallel"
    assert crashed["signal"] in ("SIGABRT", "FAIL_FAST")
    assert tuned["trials"][-1]["status"] == "ok"


def test_the_outcome_is_written_and_recommended_within_the_tolerance(project):
    space = "[tune]\nonly_listed = true\n"
    project.matrix(runtime(NEW), model("builtin:cnn", 'precisions = ["fp32", "int8"]'), space, measure=QUICK)
    said = " ".join(project.run("tune", "matrix.toml", code=0).stdout.split())
    assert "Nothing beats the defaults" in said and "never a new model" in said
    [advice] = json.loads((project.folder / "results" / "report.json").read_bytes())["recommendations"]
    assert advice["variant"] == "cnn" and "1 option fell outside the tolerance" in advice["message"]
    assert sorted(path.suffix for path in (project.folder / "results" / "tuned" / "cnn").iterdir()) == [
        ".json",
        ".py",
        ".toml",
    ]


def test_defaults_that_cannot_load_do_not_stop_the_search_or_use_up_the_gate(project):
    project.matrix(runtime("1.20.0"), fault("ort-matmul-batchnorm-rank3"), LEVELS, measure=QUICK)
    [tuned] = project.json("tune", "matrix.toml", code=0)["tuned"]
    assert tuned["trials"][0]["status"] == "load_error" and not tuned["improved"]
    assert tuned["settings"] == {"session_options": {"graph_optimization_level": "disable"}}
    project.run("matrix.toml", "--fail-on-new", code=1)
