"""The top of the page: each target's answer, what blocks it, and counts that add up to its models."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from onnx_matrix._reports import answers, applications, doubts, explanations, wording
from onnx_matrix._store.explained import explanation_for
from onnx_matrix._system.text import one_line
from onnx_matrix._verdict.verdicts import KINDS
from onnx_matrix_schemas.cells import Cell
from onnx_matrix_schemas.results import Answer, Reason, Report

MARKS = {"broken": "✕", "mismatch": "≠", "slower": "▲", "leaks": "◆", "heavier": "■", "fragile": "~", "incomplete": "?"}
MARKS |= {"unknown": "?", "pass": "✓", "skipped": "–", "faster": "▼", "yes": "✓", "no": "✕", "baseline": "●"}
_BLOCKERS_SHOWN = 3
_LAST = ("baseline", "skipped")


class Blocker(NamedTuple):
    model: str
    tone: str
    said: str
    cause: str


class Row(NamedTuple):
    words: answers.Worded
    baseline: str | None
    blockers: list[Blocker]
    more: list[str]
    """The names of the other models that block."""
    counts: list[tuple[str, int, str]]
    """A tone, a number of models and what they have in common."""
    total: str


def answer_rows(report: Report) -> list[Row]:
    cells: defaultdict[str, dict[str, Cell]] = defaultdict(dict)
    for cell in report.cells:
        cells[cell.target][cell.model] = cell
    rows = []
    for answer, words in zip(report.answers, answers.worded(report), strict=True):
        own = cells[answer.target]
        reasons = sorted(answer.reasons, key=lambda reason: (*KINDS, reason.kind).index(reason.kind))
        blockers = [_blocker(report, reason, own[reason.model]) for reason in reasons[:_BLOCKERS_SHOWN]]
        baselines = {cell.baseline for cell in own.values() if cell.baseline and not cell.stands_in} - {answer.target}
        baseline = baselines.pop() if len(baselines) == 1 else None
        more = [*dict.fromkeys(reason.model for reason in reasons[_BLOCKERS_SHOWN:])]
        apps = sum(bool(cell.app) for cell in own.values())
        rows.append(
            Row(words, baseline, blockers, more, _counts(answer, [*own]), applications.rows(len(own) - apps, apps))
        )
    return sorted(rows, key=lambda row: (row.words.answer in _LAST, row.words.answer == "skipped"))


def _blocker(report: Report, reason: Reason, cell: Cell) -> Blocker:
    kind = next((kind for kind in KINDS if kind == reason.kind), None)
    if kind is None and cell.status == "ok":
        said = f"{answers.PHRASES[reason.kind]}: {doubts.why(reason, cell)}."
        return Blocker(
            cell.model, "unknown", one_line(said, 220), "" if reason.known else doubts.remedy(report, reason, cell)
        )
    found = kind and explanation_for(cell, kind, report)
    said = one_line(wording.predicate(cell, kind, width=140, lists_probes=False), 260)
    return Blocker(cell.model, kind or "unknown", said, explanations.in_brief(found) if found else "")


def _counts(answer: Answer, models: Sequence[str]) -> list[tuple[str, int, str]]:
    """Each model is counted once, under the worst that is said of it."""
    blocking = {reason.model for reason in answer.reasons if answer.answer == "no"}
    unseen = {reason.model for reason in answer.reasons}
    unseen |= {
        reason.model
        for reason in answer.caveats
        if reason.kind in ("not_run", "not_compared", "samples_not_run", "no_baseline")
    }
    reserved = {reason.model for reason in answer.caveats} - unseen - blocking
    counts = [
        ("no", len(blocking), "blocking"),
        ("unknown", len(unseen - blocking), "not seen"),
        ("slower", len(reserved), "with caveats"),
        ("yes", len(set(models) - blocking - unseen - reserved), "ran" if answer.answer == "baseline" else "passing"),
    ]
    return [count for count in counts if count[1] and answer.answer != "skipped"]
