"""The words for an application's cell."""

from __future__ import annotations

from collections.abc import Sequence

from onnx_matrix._reports.figures import first_few, milliseconds, with_interval
from onnx_matrix._runtimes.errors import gist
from onnx_matrix._system.text import WITHHELD, counted, one_line
from onnx_matrix._system.toml_text import toml_value
from onnx_matrix_schemas.cells import Accuracy, AppInfo, Cell, Mask, OutputAccuracy, Tests

_NAMED = 5
_MASKED = {
    "time": "time",
    "memory": "memory size",
    "path": "random name",
    "number": "number",
    "text": "word",
    "line": "line",
}
_UNCHECKED = {
    "empty": "only its exit code could be compared",
    "unsteady_reference": "{0} varies between the baseline's own runs, so it cannot be compared",
    "random": "{0} varies between the baseline's own runs",
    "unnamed": "{0} differs, and it is not known whether that is a result",
    "no_reference": "the baseline did not run it, so nothing was compared",
}
_REMEDIES = {
    "empty": 'Have it print its results, or name the files that it writes, under [[app]]: outputs = ["out/*"]',
    "unsteady_reference": "Give it a fixed seed, or name the text that may differ, under [[app]]: ignore = ['id \\w+']",
    "unnamed": "Name what holds its results, under [[app]]: outputs = {0}; or else say that nothing but stdout does: "
    'outputs = ["stdout"]',
    "no_reference": "Mend it on the baseline, or choose a baseline that runs it",
}


def rows(models: int, apps: int) -> str:
    counts = [counted(models, "model")] * bool(models or not apps) + [counted(apps, "application")] * bool(apps)
    return " and ".join(counts)


def reason_of(accuracy: Accuracy, app: AppInfo) -> str | None:
    leading = [item for item in accuracy.outputs if (item.verdict, item.cause) == (accuracy.verdict, accuracy.cause)]
    wrong = [item for item in accuracy.outputs if item.verdict == "mismatch"]
    others = f"; so do {_listed([item.name for item in wrong[1:]])}" if wrong[1:] else ""
    return next((f"{reason_of_part(item, app)}{others}" for item in leading if item.verdict != "match"), None)


def reason_of_part(output: OutputAccuracy, app: AppInfo) -> str | None:
    if output.cause == "unnamed" and not output.worst:
        return f"{output.name} varies between the baseline's own runs, and it is not known whether that is a result"
    if output.verdict == "unchecked":
        is_of_tests = app.tests is not None and output.cause == "empty"
        return (
            "no test passed, or pytest stopped before its last test"
            if is_of_tests
            else _UNCHECKED[str(output.cause)].format(output.name)
        )
    if not (first := output.worst):
        return _of_tests(app.tests) if app.tests and output.verdict == "mismatch" else None
    where = ", ".join(filter(None, [output.name, first.place]))
    if output.cause == "structure":
        return (
            f"{where} has other bytes"
            if first.actual == first.reference
            else f"{where} is {first.actual}, not {first.reference}"
        )
    if not (first.actual and first.reference):
        what = f"{first.actual or first.reference} is {'new' if first.actual else 'gone'}".replace(
            WITHHELD, "some text"
        )
    else:
        what = "other text" if first.actual == WITHHELD else f"{first.actual}, not {first.reference}"
    more = f" (and {(output.wrong or 0) - 1:,} more)" * ((output.wrong or 0) > 1)
    return f"{where}: {what}{more}" + "; show_data = true quotes it" * (WITHHELD in (first.actual, first.reference))


def _of_tests(tests: Tests) -> str:
    failing = [f"{name} ({one_line(gist(error), 120)})" for name, error in tests.newly_failing.items()]
    lists = ((failing, "newly fails", "newly fail"), (tests.no_longer_run, "is no longer run", "are no longer run"))
    return "; ".join(
        f"{counted(len(names), 'test')} {one if len(names) == 1 else many}: {_listed(names)}"
        for names, one, many in lists
        if names
    )


def _listed(names: Sequence[str]) -> str:
    return first_few(names, _NAMED)


def notes_on(app: AppInfo) -> list[str]:
    notes = [f"masked, as the baseline's own runs differ there: {_listed([*map(_mask, app.masked)])}"] * bool(
        app.masked
    )
    notes += [f"a new warning: {text}" for text in app.new_warnings[:_NAMED]]
    if tests := app.tests:
        lists = {
            "failing on the baseline": tests.failing,
            "flaky on the baseline, and masked": tests.flaky,
            "now passing": tests.fixed,
            "skipped": tests.skipped,
        }
        notes += [f"{words}: {_listed(names)}" for words, names in lists.items() if names]
    return notes


def _mask(mask: Mask) -> str:
    if mask.kind in ("order", "whole"):
        return f"{'the order of the lines of' if mask.kind == 'order' else 'all of'} {mask.first or mask.part}"
    where = f" ({'from ' * (mask.count > 1)}{mask.first})" if mask.first else ""
    return f"{counted(mask.count, _MASKED[mask.kind])} in {mask.part}{where}"


def seen_in(cell: Cell) -> str:
    """What was compared."""
    names = [item.name for item in cell.accuracy.outputs if item.verdict != "unchecked"] if cell.accuracy else []
    if cell.app and (tests := cell.app.tests):
        count = tests.passed + len(tests.newly_failing) + len(tests.no_longer_run)
        names = [counted(count, "test") if item == "tests" else item for item in names]
    return f"Compared {_listed(names)} of {cell.model}." if names else ""


def error_of(cell: Cell) -> str | None:
    """Of a cell that has its sentences."""
    said = cell.accuracy.reason if cell.accuracy and cell.accuracy.verdict == "mismatch" else cell.message
    return said and one_line(gist(said), 600)


def costs(cell: Cell) -> list[str]:
    if not (cell.app and (latency := cell.latency) and latency.verdict != "baseline"):
        return []
    ratios = (("wall time", latency), ("CPU time", latency.cpu_time), ("peak memory", latency.memory))
    said = [f"{name} {with_interval(found)}" for name, found in ratios if found and found.ratio]
    return [*said, f"{counted(latency.samples, 'run')} of {milliseconds(latency.p50_ms)}"]


def remedy(kind: str, cell: Cell) -> str | None:
    if kind == "unconfirmed":
        return "It varies from run to run on this release; give it a fixed seed, or an ignore pattern for that text"
    cause = "no_reference" if kind == "no_baseline" else cell.accuracy and cell.accuracy.cause
    names = [item.name for item in cell.accuracy.outputs if item.cause == "unnamed"] if cell.accuracy else []
    if cell.app and cell.app.tests and cause == "empty":
        return "Mend the tests that stop it, or run pytest without -x"
    said = _REMEDIES.get(str(cause)) if kind in ("not_compared", "no_baseline") else None
    return said and said.replace("{0}", toml_value(names[:_NAMED]))
