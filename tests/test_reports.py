import csv
import json

from junitparser import JUnitXml

from onnx_matrix._reports import causes
from samples import NASTY, with_hostile_text


def test_text_stays_text_in_files_and_the_terminal(project):
    hostile = with_hostile_text(project.folder / "results")
    shown = project.run("report", code=1).stdout
    assert "[red]x[/red]" in shown
    for text in (
        shown,
        *((hostile / name).read_text("utf-8") for name in ("report.md", "report.csv", "junit.xml", "report.html")),
    ):
        assert "\x1b" not in text and "\x00" not in text
    markdown = (hostile / "report.md").read_text("utf-8")
    assert "<script" not in markdown and "@team" not in markdown and "1+1|" not in markdown
    with (hostile / "report.csv").open(encoding="utf-8") as file:
        assert [row["model"][:5] for row in csv.DictReader(file)] == ["'=1+1"] * 3
    suites = JUnitXml.fromfile(str(hostile / "junit.xml"))
    assert (suites.tests, suites.failures) == (3, 2)
    assert json.loads((hostile / "report.json").read_bytes())["cells"][0]["model"] == NASTY


def test_a_sentence_gives_the_gist_of_a_runtimes_error():
    said = (
        "[ONNXRuntimeError] : 1 : FAIL : Load model from /a b/m.onnx failed:/src/core/graph/model.cc:192 "
        "onnxruntime::Model::Model(onnx::ModelProto&&, const onnxruntime::PathString&) Unsupported model IR version: 14"
    )
    assert causes.gist(said) == "Unsupported model IR version: 14"
