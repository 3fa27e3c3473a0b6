"""The words of each target's answer. The terminal, the Markdown and the page all show these."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from onnx_matrix._reports import applications, doubts, truth, wording
from onnx_matrix._reports.figures import aspect_name, first_few, times
from onnx_matrix._system.text import counted, one_line
from onnx_matrix._verdict.answers import seen_in
from onnx_matrix._verdict.verdicts import (
    distinct_kinds,
    is_as_on_baseline,
    is_only_by_probes,
    open_kinds,
    slowdowns_of,
    truth_of,
)
from onnx_matrix_schemas.cells import Cell
from onnx_matrix_schemas.results import Answer, Reason, Report

_HEADLINES = {"no": "No", "unknown": "Unknown", "yes": "Yes", "baseline": "Baseline", "skipped": "Skipped"}
PHRASES = {
    "broken": "broken",
    "mismatch": "other outputs",
    "slower": "slower",
    "leaks": "leaks memory",
    "heavier": "heavier",
    "fragile": "differs on extreme inputs",
    "not_run": "not run",
    "not_compared": "outputs not compared",
    "samples_not_run": "samples that were not run",
    "no_baseline": "not run by the baseline",
    "unconfirmed": "went wrong once, but not again in fresh processes",
    "inputs_unreached": "generated inputs do not move its outputs",
    "probes_left_out": "some probes left out",
    "speed_undecided": "speed undecided",
    "partly_compared": "some outputs not compared",
    "rounding": "differs by rounding",
    "same_draws": "random, and compared on a copy with fixed draws",
    "samples_rejected": "samples that the baseline refuses",
    "near_tie": "generated tokens that differ at a near tie",
    "simulated": "only simulated, and not timed",
    "emulated": "emulated, and not timed",
    "lower_precision": "judged at the device's lower precision",
    "device_unproven": "may have run on the CPU",
    "unknown_optimizer": "an unknown name in disabled_optimizers",
    "probe_unconfirmed": "a probe differed once, but not in a fresh process",
    "masked": "some output varies by itself, and is masked",
    "new_warnings": "new warnings",
    "failing_tests": "tests that fail or are flaky on the baseline",
    "skipped_tests": "tests that are skipped",
}
_NAMED = 3
Cells = dict[tuple[str, str | None], Cell]


class Worded(NamedTuple):
    target: str
    answer: str
    headline: str
    reasons: list[str]
    caveats: list[str]
    seen: str
    fixes: str = ""
    is_baseline: bool = False

    @property
    def name(self) -> str:
        return self.target + " (baseline)" * (self.is_baseline and self.answer != "baseline")

    @property
    def why(self) -> str:
        caveats = [f"Caveats: {'; '.join(self.caveats)}."] if self.caveats else []
        reasons = ["; ".join(self.reasons).rstrip(".") + "."] if self.reasons else []
        return " ".join(filter(None, [*reasons, self.fixes, *caveats, self.seen]))


def worded(report: Report) -> list[Worded]:
    cells: Cells = {(cell.model, cell.target): cell for cell in report.cells}
    by_target = defaultdict(list)
    for cell in report.cells:
        by_target[cell.target].append(cell)
    said = []
    for item in report.answers:
        reasons, caveats = (_grouped(given, item.target, cells) for given in (item.reasons, item.caveats))
        if item.answer == "skipped":
            reasons = [one_line(by_target[item.target][0].message or "skipped", 160)]
        fixes = f"Fixes {listed(item.fixes)}, whose outputs change." if item.fixes else ""
        seen = " ".join(filter(None, _seen_in(item, by_target[item.target])))
        said.append(
            Worded(item.target, item.answer, _HEADLINES[item.answer], reasons, caveats, seen, fixes, item.is_baseline)
        )
    return said


def as_failure(report: Report) -> str:
    """For a test that fails."""
    said = [f"{item.name}: {item.answer}. {item.why}" for item in worded(report) if item.answer in ("no", "unknown")]
    found = [wording.sentence(cell, kind) for cell, kind in wording.findings(report) if kind in open_kinds(cell)]
    explain = wording.explain_command(report)
    ending = [*doubts.steps(report), explain and f"Find the cause: {explain}"]
    return "\n".join([*said, *found[:10], *wording.gaps(report)[:5], *filter(None, ending)])


def _grouped(reasons: Sequence[Reason], target: str, cells: Cells) -> list[str]:
    models, ratios = defaultdict(list), defaultdict[str, list[float]](list)
    for reason in reasons:
        cell = cells[reason.model, target]
        if (
            reason.kind != "heavier"
            or "heavier" in distinct_kinds(cell)
            or not any(other.kind == "leaks" for other in reasons)
        ):
            models[phrase := _phrase(reason, cell, cells)].append(reason.model)
            if reason.kind == "slower":
                ratios[phrase] += [speed.ratio or 1 for speed in slowdowns_of(cell)]
    sizes = {
        phrase: f", by {'up to ' * bool(found[1:])}{times(max(found))}" for phrase, found in ratios.items() if found
    }
    return [f"{listed(names)}: {phrase}{sizes.get(phrase, '')}" for phrase, names in models.items()]


def listed(models: Sequence[str]) -> str:
    return first_few([one_line(name, 60) for name in models], _NAMED)


def _phrase(reason: Reason, cell: Cell, cells: Cells) -> str:
    phrase, baseline = PHRASES[reason.kind], cells.get((cell.model, cell.baseline))
    if reason.kind == "broken" and baseline and baseline is not cell and baseline.status == cell.status != "ok":
        phrase += ", as on the baseline"
    if reason.kind == "mismatch" and cell.accuracy and cell.accuracy.cause == "rounding":
        phrase += ", by rounding"
    if reason.kind == "mismatch" and truth_of(cell) == "wrong":
        phrase = "tests fail" if cell.app else "wrong outputs"
    if reason.kind == "rounding" and cell.ledger and cell.ledger.rounding:
        phrase += f" (root mean square {max(cell.ledger.rounding.values()):.2g}), and is as near to the truth"
    if reason.kind == "heavier":
        phrase += f" ({', '.join(aspect_name(weight.aspect) for weight in cell.heavier)})"
    if reason.kind in ("broken", "mismatch") and is_only_by_probes(cell, reason.kind):
        phrase += " under a probe"
    if reason.kind == "mismatch" and is_as_on_baseline(cell):
        phrase += ", as on the baseline"
    return phrase + " (known)" * reason.known


def _seen_in(answer: Answer, cells: Sequence[Cell]) -> list[str]:
    apps = [cell for cell in cells if cell.app]
    of_models = answer.model_copy(update={"evidence": seen_in([cell for cell in cells if not cell.app])})
    said = [_seen(of_models), _truth(of_models, cells)] if len(apps) < len(cells) else []
    return said + [applications.seen_in(cell) for cell in apps[:_NAMED]]


def _seen(answer: Answer) -> str:
    seen = answer.evidence
    if answer.answer == "skipped" or answer.is_baseline:
        return ""
    counts = [counted(count, what) for count, what in ((seen.samples, "sample"), (seen.probes, "probe")) if count]
    on = f", on {' and '.join(counts)}" * bool(counts)
    return f"Compared {seen.compared:,} of {counted(seen.models, 'model')}{on}."


def _truth(answer: Answer, cells: Sequence[Cell]) -> str:
    seen, reasons = answer.evidence, truth.why_no_truth(cells)
    if not (seen.truth_known or reasons):
        return ""
    why = "; ".join(f"{listed(models)}: {reason}" for reason, models in reasons.items())
    return f"The truth was known for {seen.truth_known:,} of {counted(seen.models, 'model')}{f' ({why})' * bool(why)}."
