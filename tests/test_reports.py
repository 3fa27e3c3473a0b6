import csv
import json
import re

from junitparser import JUnitXml

from onnx_matrix._reports import causes
from onnx_matrix_schemas.wire import STRING
from samples import NASTY, UNPINNED, Repository, model, node, port, save, with_hostile_text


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


def test_a_samples_text_and_name_stay_text_in_a_pull_requests_comment(project, tmp_path_factory):
    repository, out = Repository(project), tmp_path_factory.mktemp("out")
    ports = [port(name, STRING, [1]) for name in "xy"]
    save(project.folder / "m.onnx", [node("Identity", ["x"], ["y"])], ports[:1], ports[1:])
    name = "=1+1|<img src=x> @team.txt"
    (project.folder / name).write_text("=cmd|</script><b>Bold</b> [link](x) @Team\nplain")
    project.matrix(UNPINNED, model("m.onnx", f'samples = "{name}"'), top="show_data = true")
    repository.commit()
    save(project.folder / "m.onnx", [node("Constant", [], ["y"], value_strings=["other"])], ports[:1], ports[1:])
    repository.gate(1, "--out", out, "--comment", out / "comment.md")
    comment, page = ((out / file).read_text("utf-8") for file in ("comment.md", "report.html"))
    assert "img src" in comment and "Bold" in page and "<b>Bold" not in page and "<img src=x" not in page
    outside_code = re.sub(r"(?s)(`+).*?\1", "", comment)
    assert not re.search(r"(?<!\\)(<b>|<img|\[link\]\()|@[Tt]eam", outside_code)
    with (out / "report.csv").open(encoding="utf-8") as file:
        assert not [cell for row in csv.reader(file) for cell in row if cell.startswith(("=", "@"))]


def test_a_sentence_gives_the_gist_of_a_runtimes_error():
    said = (
        "[ONNXRuntimeError] : 1 : FAIL : Load model from /a b/m.onnx failed:/src/core/graph/model.cc:192 "
        "onnxruntime::Model::Model(onnx::ModelProto&&, const onnxruntime::PathString&) Unsupported model IR version: 14"
    )
    assert causes.gist(said) == "Unsupported model IR version: 14"
