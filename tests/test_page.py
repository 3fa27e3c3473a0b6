import json
import os
import re
import shutil

import jsonschema
import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from onnx_matrix._reports.publish import publish
from onnx_matrix._store.explained import signature_of
from onnx_matrix._store.folder import ResultsFolder
from onnx_matrix._verdict.verdicts import with_verdict
from onnx_matrix_schemas.cells import ERROR_EDGES, OperatorTime, OutputAccuracy, Profile, Weight
from onnx_matrix_schemas.json_schemas import json_schema
from onnx_matrix_schemas.results import Explanation, Pin, Reason, TriedRelease, Workaround
from samples import DATA, FAULTS, NEW, OLD, change, ledger, model, published, runtime, stored_run, with_hostile_text

# Whatever is wider than the window, or holds text that is wider than itself.
CUT_OFF = """() => [...document.querySelectorAll("body *")].filter((item) => {
  const box = item.getBoundingClientRect(), isClipped = getComputedStyle(item).overflowX !== "visible";
  return box.width && (box.right > innerWidth + 1 || (isClipped && item.scrollWidth > item.clientWidth + 1));
}).map((item) => item.outerHTML.slice(0, 80))"""
LOWEST_CONTRAST = """() => {
  const channels = (colour) => colour.match(/[\\d.]+/g).map(Number);
  const light = (colour) => channels(colour).slice(0, 3).map((value) => ((value / 255 + 0.055) / 1.055) ** 2.4)
    .reduce((sum, value, place) => sum + value * [0.2126, 0.7152, 0.0722][place], 0.05);
  const behind = (item) => { const own = getComputedStyle(item).backgroundColor;
    return channels(own)[3] === 0 ? behind(item.parentElement) : own; };
  const texts = [...document.querySelectorAll("main :is(p, a, b, h2, span), dialog :is(p, td, dd, span)")];
  return Math.min(...texts.filter((item) => item.textContent.trim())
    .map((item) => light(getComputedStyle(item).color) / light(behind(item))).map((r) => Math.max(r, 1 / r)));
}"""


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


def open_report(page, folder, address=""):
    page.goto((folder / "report.html").as_uri() + address)


def cell_link(page, model, place=-1):
    row = page.locator("#map tbody tr").filter(has=page.get_by_role("rowheader", name=model, exact=True))
    return row.locator("a").nth(place)


def night(folder, number, **outcomes):
    pairs = {(name, version): 1 if version == "1" else found for name, found in outcomes.items() for version in "12"}
    run = stored_run(pairs, number)
    for place in (place for place, cell in enumerate(run.cells) if cell.model == "marked"):
        change(run, place, known="reported", known_kinds=["broken"])
    return run if folder is None else published(folder, run)


def test_the_first_screen_names_what_blocks_and_its_counts_add_up(page, tmp_path):
    night(tmp_path, 0, ranker=1, marked=1, fine=1, lost=1)
    night(tmp_path, 1, ranker="crashed", marked="load_error", fine=1, lost="bad_input")
    open_report(page, tmp_path)
    answer = page.locator("[data-answer=no]")
    expect(answer).to_be_in_viewport(ratio=1)
    expect(answer.locator("li")).to_have_text([re.compile("ranker crashes")])
    expect(answer.locator(".counts")).to_have_text("4 models: 1 blocking, 2 not seen, 1 passing")
    expect(page.locator('[data-list="New"] a')).to_have_text(["ranker on onnxruntime-2-cpu"])
    expect(cell_link(page, "marked").locator("i")).to_have_text("known")
    answer.get_by_role("link", name="ranker").click()
    expect(page.locator("#detail h2")).to_contain_text("ranker on onnxruntime-2-cpu")


def test_a_candidate_that_stands_in_is_not_called_the_baseline(page, tmp_path):
    run = stored_run({("m", "1"): "load_error", ("m", "2"): 1})
    change(
        run, 1, baseline=run.cells[1].target, stands_in=True, accuracy=None, ledger=ledger(excused={"no_reference": 1})
    )
    published(tmp_path, run)
    open_report(page, tmp_path)
    expect(page.locator(".answer .headline")).to_have_text(["✕ No", "? Unknown"])
    expect(page.locator("#map thead")).not_to_contain_text("baseline")


def test_the_address_keeps_the_view_through_back_reload_and_the_next_run(page, tmp_path):
    night(tmp_path, 0, a=1, b=2, c=3)
    open_report(page, tmp_path)
    page.select_option("#verdict", "slower")
    page.select_option("#order", "ratio")
    expect(page.locator("#map a")).to_have_text([re.compile("3.00x"), re.compile("2.00x")])
    cell_link(page, "b").click()
    night(tmp_path, 1, first=4, c=3, b=2)
    page.reload()
    expect(page.locator("#detail h2")).to_contain_text("b on onnxruntime-2-cpu")
    page.go_back()
    expect(page.locator("#detail")).to_be_hidden()
    expect(page.locator("#map tbody th")).to_have_text(["first", "c", "b"])
    page.go_back()
    expect(page.locator("#order")).to_have_value("")
    expect(page.locator("#verdict")).to_have_value("slower")
    open_report(page, tmp_path, "#model=a&target=onnxruntime-2-cpu")
    expect(page.locator("#lost")).to_contain_text("no cell for a on onnxruntime-2-cpu")


def test_a_panel_tells_the_whole_story_by_keyboard_alone(page, tmp_path):
    run = night(None, 0, fine=1, slow=2)
    cell, timed = run.cells[3], {"baseline_ms": 1, "significant": True}
    operators = [OperatorTime(op="Gemm", ms=1.75, delta_ms=0.75, explains=0.75, **timed)]
    change(run, 3, operators=operators, profile=Profile(runs=1, change_ms=1, rest_ms=0.25))
    found = Explanation(model="slow", target=cell.target, runtime="", kind="slower", tried={"1": "good", "2": "bad"})
    found.workaround_details = Workaround(settings={}, python="options.fast = True", matrix="[[runtime]]")
    run.findings = [found]
    published(tmp_path, run)
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    open_report(page, tmp_path)
    for key in ("/", "Tab", "Tab", "Tab", "ArrowDown", "ArrowRight", "ArrowUp", "Enter"):
        page.keyboard.press(key)
    panel = page.locator("#detail")
    expect(panel.locator(".strip li")).to_have_text(["✓ 1", "✕ 2"])
    expect(panel.locator('[data-name="Time added"]')).to_have_text(["+750 µs", "+250 µs", "+1 ms"])
    expect(panel.locator("svg").first).to_contain_text("time for one inference")
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    expect(panel.get_by_role("button", name="Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == "options.fast = True"
    page.keyboard.press("Escape")
    expect(cell_link(page, "slow")).to_be_focused()
    page.wait_for_url(lambda url: "model=" not in url)


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize("width", [360, 1280])
def test_every_cell_of_a_real_run_can_be_read(page, tmp_path, width, scheme):
    folder = ResultsFolder(shutil.copytree(DATA / f"format-{1 + (scheme == 'dark')}", tmp_path / "results"))
    report = publish(folder.newest(), folder)
    jsonschema.validate(json.loads((folder.path / "report.json").read_bytes()), json_schema("report"))
    page.set_viewport_size({"width": width, "height": 700})
    page.emulate_media(color_scheme=scheme)
    open_report(page, folder.path, "#sort=matrix")
    for link, cell in zip(page.locator("#map a").all(), report.cells, strict=True):
        link.click()
        expect(page.locator("#detail")).to_contain_text(f"{cell.model}::{cell.target}")
        assert page.evaluate(CUT_OFF) == [] and page.evaluate(LOWEST_CONTRAST) > 4.5
        page.get_by_role("button", name="Close").click()
    before = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.click("#theme")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") != before


def test_text_stays_text(page, tmp_path):
    open_report(page, with_hostile_text(tmp_path))
    for link in page.locator(".answer li a").all():
        link.click()
        expect(page.locator("#detail")).to_contain_text("<script>window.ran=1</script>")
        page.keyboard.press("Escape")
    assert page.locator(".answer li a").count() == 2
    assert page.evaluate("window.ran") is None and page.locator("script").count() == 2


def test_filters_pick_cells_among_5000(page, tmp_path):
    night(tmp_path, 0, **{f"m{n}": {700: "crashed", 900: 3}.get(n, 1) for n in range(2500)})
    assert (tmp_path / "report.md").stat().st_size < 65536
    open_report(page, tmp_path)
    names = page.locator("#map tbody th")
    expect(names).to_have_count(200)
    expect(names.first).to_have_text("m700")
    page.click("#more")
    expect(names).to_have_count(400)
    page.select_option("#verdict", "finding")
    expect(page.locator("#map a")).to_have_text([re.compile("crashed"), re.compile("slower")])
    page.select_option("#verdict", "")
    page.fill("#search", "M2499 onnxruntime-2")
    expect(page.locator("#shown")).to_have_text("1 of 5,000 cells, in 1 model.")


def test_a_step_is_drawn(page, tmp_path):
    for number in range(10):
        night(tmp_path, number, m=1 if number < 5 else 1.2)
    open_report(page, tmp_path)
    expect(page.locator("#trends figure").first.locator("line.step")).to_have_count(1)
    expect(page.locator('[data-list="Still failing"]')).to_contain_text("m on onnxruntime-2-cpu")


def explained(run, place, **found):
    cell = run.cells[place] = with_verdict(run.cells[place])
    signature = signature_of(cell, "broken", run)
    run.findings = [Explanation(model="m", target=cell.target, runtime="", kind="broken", signature=signature, **found)]


def test_every_release_with_the_fault_shows_its_cause_for_as_long_as_it_is_unchanged(page, tmp_path):
    def causes():
        open_report(page, tmp_path)
        return [item.count("Resize since 2") for item in page.locator("[data-answer=no]").all_inner_texts()]

    outcomes = {("m", "1"): 1, ("m", "2"): "load_error", ("m", "3"): "load_error", ("m", "5"): "load_error"}
    run = stored_run(outcomes)
    explained(
        run,
        1,
        operator="Resize",
        last_good="1",
        first_bad="2",
        tried={"1": "good", "2": "bad", "3": "bad", "4": "good"},
    )
    published(tmp_path, run)
    # 4 was good, so what 5 has may be another fault.
    assert causes() == [1, 1, 0]
    for number in range(1, 25):
        published(tmp_path, stored_run(outcomes, number))
    assert causes() == [1, 1, 0]
    cell_link(page, "m", 2).click()
    expect(page.locator("#detail")).to_contain_text("Cause: broken")
    expect(page.locator("#detail")).not_to_contain_text("orchestrate explain")
    published(tmp_path, stored_run({("m", "1"): 1, ("m", "2"): "crashed"}, 25))
    assert causes() == [0]


def test_a_version_edited_by_hand_keeps_its_history_and_filters_pick_the_changes(page, tmp_path):
    for number, (version, mended) in enumerate([("2", "crashed"), ("3", 1)]):
        found = {"marked": "crashed", "stuck": "crashed", "mended": mended}
        run = stored_run({(m, v): 1 if v == "1" else found[m] for m in found for v in ("1", version)}, number)
        change(run, 1, known="reported", known_kinds=["broken"])
        published(tmp_path, run)
    open_report(page, tmp_path)
    for title, shown, name in (
        ("Fixed", "fixed", "mended"),
        ("Still failing", "still", "stuck"),
        ("Known", "known", "marked"),
    ):
        expect(page.locator(f'[data-list="{title}"] a')).to_have_text([f"{name} on onnxruntime-3-cpu"])
        page.select_option("#verdict", shown)
        expect(page.locator("#map tbody th")).to_have_text([name])


def test_each_figure_follows_from_its_neighbours_or_says_why_not(page, tmp_path):
    run = night(None, 0, heavy=1.04, drifted=0.47, quick=0.0012, nan="mismatch")
    weight = Weight(aspect="load", value=243, baseline_value=30, ratio=8.1, interval=(7, 9))
    change(run, 1, heavier=[weight])
    change(run, 3, latency=run.cells[3].latency.model_copy(update={"p50_ms": 1.17, "verdict": "faster"}))
    change(run, 5, latency=run.cells[5].latency.model_copy(update={"verdict": "faster"}))
    output = OutputAccuracy(
        name="y", verdict="mismatch", cause="not_finite", wrong=3, size=4, max_abs_error=0, cosine=1
    )
    output.error_counts = [4, *[0] * len(ERROR_EDGES)]
    change(run, 7, accuracy=run.cells[7].accuracy.model_copy(update={"outputs": [output]}))
    published(tmp_path, run)
    open_report(page, tmp_path)
    for name, in_table, in_panel in (
        ("heavy", "heavier 8.10x", r"30 ms\s*243 ms.*8.10x \(7.00 to 9.00\)(?! \*)"),
        ("drifted", "0.47x", r"1.17 ms\s*0.47x \*.*This is not one figure over the other"),
        ("quick", "0.0012x", r"1.2 µs\s*0.0012x(?! \*)"),
        ("nan", "mismatch", "NaN or infinity in 3 values"),
    ):
        expect(cell_link(page, name)).to_contain_text(in_table)
        cell_link(page, name).click()
        expect(page.locator("#detail")).to_contain_text(re.compile(in_panel))
        if name == "nan":
            assert {"1", "3", "NaN"} <= {*page.locator("#detail svg text").all_text_contents()}
        page.get_by_role("button", name="Close").click()


def test_every_blocker_is_named(page, tmp_path):
    night(tmp_path, 0, **dict.fromkeys("abcde", "crashed"))
    open_report(page, tmp_path)
    expect(page.locator("[data-answer=no] a")).to_have_text([*"abcde"])


def test_a_pins_releases_are_in_one_order(page, tmp_path):
    run = night(None, 0, m=1)
    blocked = {"answer": "no", "reasons": [Reason(model="m", kind="broken")]}
    tried = [TriedRelease(version="1.9.0", answer="yes"), TriedRelease(version="1.10.0", **blocked)]
    run.pins = [Pin(runtime="onnxruntime", device="cpu", version="1.9.0", releases=tried)]
    published(tmp_path, run)
    open_report(page, tmp_path)
    for listed in ("#pins .strip li", "#pins dt"):
        expect(page.locator(listed)).to_contain_text(["1.9.0", "1.10.0"])


def test_back_reopens_no_closed_panel_and_the_theme_stays(page, tmp_path):
    night(tmp_path, 0, a=1, b=2)
    open_report(page, tmp_path)
    page.click("#theme")
    page.select_option("#verdict", "slower")
    for close in (lambda: page.keyboard.press("Escape"), page.get_by_role("button", name="Close").click):
        cell_link(page, "b").click()
        page.locator("#detail .strip a").first.click()
        close()
        page.wait_for_function("navigation.currentEntry.index === navigation.entries().length - 2")
    page.go_back()
    expect(page.locator("#verdict")).to_have_value("")
    expect(page.locator("#detail")).to_be_hidden()
    page.reload()
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")


def test_on_a_phone_every_field_has_its_heading(page, tmp_path):
    night(tmp_path, 0, m=2)
    page.set_viewport_size({"width": 360, "height": 700})
    open_report(page, tmp_path)
    expect(cell_link(page, "m")).to_contain_text("onnxruntime-2-cpu", use_inner_text=True)
    cell_link(page, "m").click()
    fields = page.locator("#detail .listing td:visible")
    shown = fields.evaluate_all("(all) => all.map((td) => getComputedStyle(td, '::before').content)")
    assert shown[:3] == ['"Measure: "', '"Baseline: "', '"Here: "'] and "none" not in shown


def test_a_focused_cell_is_never_behind_the_first_column(page, tmp_path):
    published(
        tmp_path, stored_run({("a model with a very long name " * 2, str(version)): 1 for version in range(1, 20)})
    )
    page.set_viewport_size({"width": 900, "height": 700})
    open_report(page, tmp_path)
    page.locator("#map a").last.focus()
    for _ in range(18):
        page.keyboard.press("ArrowLeft")
        first, focused = (page.locator(item).bounding_box() for item in ("#map tbody th", "#map a:focus"))
        assert focused["x"] >= first["x"] + first["width"]


def test_the_worst_rows_can_be_seen_and_a_fix_is_shown_as_one(page, project):
    path = FAULTS / "ort-forest-binary-probabilities"
    (rows,) = np.load(path / "inputs.npz").values()
    np.savetxt(project.folder / "rows.csv", rows, delimiter=",", fmt="%.4f")
    entries = runtime(OLD, NEW), model(path / "model.onnx", 'name = "forest"\nsamples = "rows.csv"')
    for shows in (False, True):
        project.matrix(*entries, top=f'show_data = {str(shows).lower()}\nbaseline = "onnxruntime-{NEW}"')
        project.run("matrix.toml", code=1)
        open_report(page, project.folder / "results")
        cell_link(page, "forest").click()
        expect(page.locator("#detail")).to_contain_text(f"orchestrate show results forest::onnxruntime-{NEW}-cpu")
        expect(page.locator('#detail [data-name="Truth"]')).to_have_count(int(shows))
    here, truth = (page.locator(f'#detail [data-name="{side}"]').first.inner_text() for side in ("Here", "Truth"))
    assert here != truth
    page.get_by_role("button", name="Close").click()
    page.select_option("#verdict", "fix")
    expect(page.locator("#map a i")).to_have_text(["fix"])

    said = project.run("show", "results", "forest", "--out", "worst.npz", code=0).stdout
    arrays = np.load(project.folder / "worst.npz")
    assert "On rows.csv, rows 1 to 4" in said
    (fed,) = (arrays[key] for key in arrays if key.startswith("input/"))
    assert np.array_equal(fed, rows) and max(map(len, said.splitlines())) <= 80
    assert [arrays[f"{side}/label"].tolist() for side in (f"onnxruntime-{NEW}-cpu", "referee")] == [
        [1] * 4,
        [0, 0, 0, 1],
    ]
    assert "forest::" in project.run("show", "results", "forrest", code=2).stderr
