import csv
import json
import os
import shutil

import jsonschema
import pytest
from junitparser import JUnitXml
from playwright.sync_api import expect, sync_playwright

from onnx_matrix._reports import causes
from onnx_matrix._reports.publish import publish
from onnx_matrix._store.folder import ResultsFolder
from onnx_matrix._store.recorder import store_whole
from onnx_matrix_schemas.cells import OperatorTime, Profile
from onnx_matrix_schemas.json_schemas import json_schema
from onnx_matrix_schemas.results import Explanation
from samples import DATA, stored_run

NASTY = "=1+1|</script><script>window.ran=1</script>[red]x[/red]\x1b[2J\x00 @team"


def published(folder, run):
    store_whole(ResultsFolder(folder), run)
    return publish(run, ResultsFolder(folder))


@pytest.fixture
def hostile(project):
    run = stored_run({(NASTY, "1"): 1, (NASTY, "2"): "crashed", (NASTY, "3"): 2})
    run.cells[1].message = run.cells[1].log = NASTY
    row = OperatorTime(op=NASTY, node=NASTY, ms=2, baseline_ms=1, delta_ms=1, share=1, significant=True)
    run.cells[2].operators, run.cells[2].profile = [row], Profile(runs=1, nodes=[row])
    run.findings = [Explanation(model=NASTY, target=run.cells[1].target, runtime="", kind="broken", operator=NASTY)]
    published(project.folder / "results", run)
    return project.folder / "results"


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("google-chrome")
    if not path:
        (pytest.fail if os.environ.get("REQUIRE_BROWSER") else pytest.skip)("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-background-networking"])


@pytest.fixture
def page(browser):
    opened, trouble = browser.new_page(), []
    opened.on("request", lambda request: request.url.startswith(("file:", "data:")) or trouble.append(request.url))
    opened.on("console", lambda message: message.type == "error" and trouble.append(message.text))
    opened.on("pageerror", lambda error: trouble.append(str(error)))
    yield opened
    opened.close()
    assert trouble == []


def test_text_stays_text_in_files_and_the_terminal(project, hostile):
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


def test_text_stays_text_in_the_page(page, hostile):
    for index in (1, 2):
        page.goto(f"{(hostile / 'report.html').as_uri()}#cell-{index}")
        expect(page.locator("#detail")).to_contain_text(f"onnxruntime-{index + 1}-cpu")
        expect(page.locator("#detail")).to_contain_text("<script>window.ran=1</script>")
    assert page.evaluate("window.ran") is None
    assert page.locator("script").count() == 2


def test_every_cell_of_a_real_run_opens_on_a_phone(page, tmp_path):
    folder = ResultsFolder(shutil.copytree(DATA / "format-1", tmp_path / "results"))
    report = publish(folder.newest(), folder)
    jsonschema.validate(json.loads((folder.path / "report.json").read_bytes()), json_schema("report"))
    page.set_viewport_size({"width": 375, "height": 700})
    page.goto((folder.path / "report.html").as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    for link, cell in zip(page.locator("#map a").all(), report.cells, strict=True):
        link.click()
        expect(page.locator("#detail h2")).to_contain_text(f"{cell.model} on {cell.target}")
        expect(page.locator("#detail")).to_contain_text(f"{cell.model}::{cell.target}")
        page.get_by_role("button", name="Close").click()
        expect(page.locator("#detail")).to_be_hidden()


def test_filters_and_sorting_work_on_3500_cells(page, tmp_path):
    special = {700: "crashed", 900: 3}
    outcomes = {(f"m{n}", v): special.get(n, 1) if v == "2" else 1 for n in range(1750) for v in "12"}
    published(tmp_path, stored_run(outcomes))
    assert (tmp_path / "report.md").stat().st_size < 65536
    page.goto((tmp_path / "report.html").as_uri())
    names = page.locator("#map tbody tr:not([hidden]) th")
    page.select_option("#verdict", "finding")
    expect(names).to_have_text(["m700", "m900"])
    page.select_option("#order", "ratio")
    expect(names).to_have_text(["m900", "m700"])
    page.select_option("#verdict", "")
    page.fill("#search", "M1749 onnxruntime-2")
    expect(names).to_have_text(["m1749"])
    expect(page.locator("#map thead th:not([hidden])")).to_have_count(2)
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.click("#theme")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light


def test_a_step_is_drawn(page, tmp_path):
    for night in range(10):
        published(tmp_path, stored_run({("m", "1"): 1, ("m", "2"): 1 if night < 5 else 1.2}, night))
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator("#trends figure").first.locator("line.step")).to_have_count(1)
    expect(page.locator('[data-list="Still failing"]')).to_contain_text("m on onnxruntime-2-cpu")


def test_a_sentence_gives_the_gist_of_a_runtimes_error():
    said = (
        "[ONNXRuntimeError] : 1 : FAIL : Load model from /a b/m.onnx failed:/src/core/graph/model.cc:192 "
        "onnxruntime::Model::Model(onnx::ModelProto&&, const onnxruntime::PathString&) Unsupported model IR version: 14"
    )
    assert causes.gist(said) == "Unsupported model IR version: 14"
