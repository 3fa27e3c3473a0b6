"""Markdown that fits a pull-request comment or a step summary."""

from __future__ import annotations

import re
from collections.abc import Sequence

from onnx_matrix._reports import answers, doubts, explanations, truth, wording
from onnx_matrix._system.text import one_line
from onnx_matrix._verdict.verdicts import KINDS, VERDICTS
from onnx_matrix_schemas.results import CellChange, Report

# GitHub refuses a comment of more than 65,536 characters.
_LONGEST, _ITEMS, _ROWS, _COLUMNS = 60_000, 20, 30, 10


def markdown(report: Report) -> str:
    changes = report.changes
    blocks = [f"## onnx-matrix: {wording.outcome(report)}"]
    blocks += [f"**{extent}**"] if (extent := wording.extent(report)) else []
    blocks += bullets(truth.WRONG_TODAY, truth.wrong_today(report))
    blocks += answer_table(answers.worded(report))
    blocks += bullets("To resolve what is unknown", doubts.steps(report))
    blocks += [f"{doubts.ACCEPT}:", indented(accepted)] if (accepted := doubts.acceptance(report)) else []
    blocks += bullets("Warnings", report.warnings)
    for title, listed in wording.changes_listed(changes):
        blocks += bullets(title, [_change(item) for item in listed])
    blocks += bullets("Arrived since the last run", changes.arrivals)
    blocks += bullets("Findings", [wording.sentence(cell, kind) for cell, kind in wording.findings(report)])
    blocks += bullets("On your task", wording.measures(report))
    blocks += bullets("As served", wording.served(report))
    for found in report.findings[:10]:
        what = {"mismatch": "differs", "leaks": "leaks"}.get(found.kind, f"is {found.kind}")
        title = f"Why {escaped(found.model)} {what} on {escaped(found.target)}"
        blocks += bullets(title, [f"{name}: {text}" for name, text in explanations.lines(found)])
    blocks += bullets("Not run", wording.gaps(report))
    blocks += bullets("Precisions against float32", wording.precisions(report))
    blocks += bullets("Recommendations", [f"{item.model}: {item.message}" for item in report.recommendations])
    blocks += matrix_table(report, _ROWS)
    return _fitted(blocks)


def answer_table(worded: Sequence[answers.Worded]) -> list[str]:
    rows = [[escaped(item.name), f"**{item.headline}**", escaped(item.why)] for item in worded]
    return _table(["Target", "Can we upgrade?", "Why"], rows, 70)


def _fitted(blocks: list[str]) -> str:
    kept, size = [], 0
    for block in blocks:
        if (size := size + len(block.encode()) + 2) > _LONGEST:
            kept.append("The rest is in report.html.")
            break
        kept.append(block)
    return "\n\n".join(kept) + "\n"


def escaped(text: str) -> str:
    """Entities, not backslashes: those would not stop an @mention or a bare link."""
    special = r"[\\`*\[\]<>|&~$@#!]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|:(?=//|\w+:)|^[-+=]|(?<=www)\."
    return re.sub(special, lambda found: f"&#{ord(found[0])};", one_line(text, 900))


def indented(code: str) -> str:
    """An indented block has no end that a name could hold."""
    return "\n".join(f"    {one_line(line)}" for line in code.splitlines())


def _change(change: CellChange) -> str:
    return f"{change.model} on {change.target}: {', '.join(change.kinds)}"


def _more(total: int, shown: int) -> list[str]:
    return [f"{total - shown:,} more are in report.html."] if total > shown else []


def bullets(title: str, items: Sequence[str], most: int = _ITEMS) -> list[str]:
    lines = "\n".join(f"- {escaped(item)}" for item in items[:most])
    return [f"### {title}\n\n{lines}", *_more(len(items), most)] if items else []


def _table(header: list[str], rows: list[list[str]], most: int) -> list[str]:
    lines = ["| " + " | ".join(row) + " |" for row in (header, ["---"] * len(header), *rows[:most])]
    return ["\n".join(lines), *_more(len(rows), most)] if rows else []


def matrix_table(report: Report, most: int) -> list[str]:
    cells = {(cell.model, cell.target): cell for cell in report.cells}
    targets = list(dict.fromkeys(cell.target for cell in report.cells if cell.status != "skipped"))
    if not 0 < len(targets) <= _COLUMNS:
        return []
    worst_first = sorted(report.cells, key=lambda cell: VERDICTS.index(cell.verdict))
    rows = []
    for model in dict.fromkeys(cell.model for cell in worst_first):
        row = [cells.get((model, target)) for target in targets]
        labels = [" ".join(wording.short_label(cell, report.fail_on)).strip() if cell else "" for cell in row]
        marks = ["**" if cell and cell.verdict in KINDS else "" for cell in row]
        rows.append([escaped(model), *(f"{mark}{label}{mark}" for label, mark in zip(labels, marks, strict=True))])
    return ["### Matrix", *_table(["Model", *map(escaped, targets)], rows, most)]
