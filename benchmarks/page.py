"""The page of 5,000 timed cells against one of 50: until it is shown, until a filter holds, until a cell opens."""

import itertools
import shutil
import statistics
import sys
import time

from playwright.sync_api import Browser, sync_playwright

from harness import SCRATCH, model, orchestrate, runtime, verdict, write_matrix
from onnx_matrix._reports.publish import publish
from onnx_matrix._store.folder import ResultsFolder
from onnx_matrix_schemas.results import Run

real = Run.model_validate(orchestrate(write_matrix(runtime("1.24.4", "1.27.0"), model("builtin:cnn"))))


def seconds_for(browser: Browser, count: int) -> list[float]:
    names, folder = [f"model-{index}" for index in range(count // 2)], ResultsFolder(SCRATCH / str(count))
    cells = [cell.model_copy(update={"model": name}) for name in names for cell in real.cells]
    publish(real.model_copy(update={"cells": cells, "planned": {name: [0, 1] for name in names}}), folder, ["html"])
    file, rounds = folder.path / "report.html", []
    for _ in range(3):
        page, marks = browser.new_page(), [time.perf_counter()]
        page.goto(file.as_uri())
        page.locator("#map tbody a").first.wait_for()
        marks.append(time.perf_counter())
        page.get_by_placeholder("Filter models").fill("model-24")
        page.locator("#shown", has_text=f" of {count:,} cells").filter(has_not_text=f"{count:,} of").wait_for()
        marks.append(time.perf_counter())
        page.locator("#map tbody a").nth(1).click()
        page.locator("dialog[open]").wait_for()
        marks.append(time.perf_counter())
        rounds.append([later - earlier for earlier, later in itertools.pairwise(marks)])
        page.close()
    print(f"{count:,} cells: {file.stat().st_size / 1e6:.1f} MB")
    return [*map(statistics.median, zip(*rounds, strict=True))]


with sync_playwright() as playwright:
    chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    few, many = seconds_for(chromium, 50), seconds_for(chromium, 5000)
steps = zip(("shown", "filtered", "opened"), many, few, strict=True)
met = [verdict(f"{step}: {a:.2f} s against {b:.2f} s (under 10 times)", a < 10 * b) for step, a, b in steps]
sys.exit(not all(met))
