"""What the referee found, in words: what is wrong today, and for which models it could not say."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from onnx_matrix._reports import wording
from onnx_matrix._store.explained import explanation_for
from onnx_matrix._system.toml_text import described
from onnx_matrix._verdict.verdicts import is_baseline, shown_by_probes, truth_of
from onnx_matrix_schemas.cells import Cell, Kind
from onnx_matrix_schemas.results import Report

WRONG_TODAY = "The baseline itself is wrong"
_NO_TRUTH = {
    "off": "the referee is off",
    "too_large": "too large for the referee's budget",
    "cannot_run": "neither the reference nor a second runtime bore it out",
    "stands_alone": "nothing agrees with the reference",
    "open": "the standard leaves the result open",
    "noisy": "rounding leaves it in doubt",
    "random": "random",
    "labels": "the labels contradict the referee",
}


def wrong_today(report: Report) -> list[str]:
    """Each with what mends it, of all that was run."""
    wrong = (cell for cell, kind in wording.findings(report) if is_wrong_today(cell, kind))
    return [f"{wording.sentence(cell, 'mismatch')} {_mend(report, cell)}" for cell in wrong]


def is_wrong_today(cell: Cell, kind: Kind) -> bool:
    return kind == "mismatch" and is_baseline(cell) and truth_of(cell) == "wrong"


def _mend(report: Report, cell: Cell) -> str:
    advice = (found.advice for kind in cell.kinds if (found := explanation_for(cell, kind, report)))
    if advised := next(filter(None, advice), None):
        return f"Advice: {advised}."
    right = [answer.target for answer in report.answers if cell.model in answer.fixes]
    if right:
        return f"It is right on {', '.join(right[:3])}."
    shown = [cell.accuracy, *(probe.finding.accuracy for probe in shown_by_probes(cell, "mismatch") if probe.finding)]
    seconder = next((accuracy.seconded_by for accuracy in shown if accuracy and accuracy.seconded_by), None)
    search = f"`{wording.command(report, 'pin')}` looks for a release that is right."
    if seconder is None:
        return search
    how = f" with {described(seconder.settings)}" if seconder.settings else ""
    return f"That sample is right on {seconder.target}{how}; {search}"


def why_no_truth(cells: Sequence[Cell]) -> dict[str, list[str]]:
    """The models, under each reason."""
    models = defaultdict(list)
    for cell in cells:
        if cell.status == "ok" and cell.accuracy and cell.accuracy.no_truth:
            models[_NO_TRUTH[cell.accuracy.no_truth]].append(cell.model)
    return models
