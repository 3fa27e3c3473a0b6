"""Turns the documents of each released format into those of the next. What they hold is validated afterwards."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable
from typing import Any, get_args

from onnx_matrix_schemas.cells import Excuse

Document = dict[str, Any]


def _cells(document: Document) -> list[Document]:
    cells = document.get("cells")
    return [cell for cell in (cells if isinstance(cells, list) else [document.get("cell")]) if isinstance(cell, dict)]


def _mark_stand_ins(document: Document) -> Document:
    """Format 1 said only in a note that a cell stood in for the baseline."""
    for cell in _cells(document):
        if isinstance(cell.get("notes"), list):
            ending = f"could not run this model; {cell.get('target')} stands in"
            if any(isinstance(note, str) and note.endswith(ending) for note in cell["notes"]):
                cell["stands_in"] = True
    return document


def _add_ledgers(document: Document) -> Document:
    """Format 2 had none. Its summaries are made again, as a leak has become a kind of its own."""
    document.pop("rows", None)
    for cell in _cells(document):
        with contextlib.suppress(LookupError, TypeError, AttributeError):  # Validation names what is damaged.
            if cell["status"] == "ok":
                cell["ledger"] = _ledger_of(cell)
    return document


def _ledger_of(cell: Document) -> Document:
    """It kept the counts of samples, and the outputs of the worst one, which here stand for those of all."""
    workload, accuracy = cell.get("workload") or {}, cell.get("accuracy") or {}
    planned, rejected = workload.get("samples", 1), workload.get("rejected", 0)
    unreferenced = (
        "baseline" if cell.get("baseline") == cell["target"] and not cell.get("stands_in") else "no_reference"
    )

    def counts(result: Document) -> Document:
        if result.get("verdict") in ("match", "mismatch"):
            differed = (workload.get("failed") or 1) if result["verdict"] == "mismatch" else 0
            return {"matched": planned - rejected - differed, "differed": differed, "rejected": rejected}
        rule = result.get("cause") or (None if accuracy.get("deterministic", True) else "random")
        rule = {None: unreferenced, "no_reference": unreferenced}.get(rule, rule)
        return {
            "excused": {rule if rule in get_args(Excuse) else "sensitive": planned - rejected},
            "rejected": rejected,
        }

    results = accuracy.get("outputs") or [{**accuracy, "name": ""}]
    against = {item["name"]: item.get("against") or accuracy.get("reference") for item in results}
    stand_ins = (re.fullmatch("the baseline, (.*), .* stands in", note) for note in cell.get("notes", ()))
    return {
        "planned": planned,
        "samples": counts(accuracy),
        "outputs": {
            item["name"]: {**counts(item), "against": [*filter(None, [against[item["name"]]])]} for item in results
        },
        "stand_in_for": next((found[1] for found in stand_ins if found), None),
    }


MIGRATIONS: dict[int, Callable[[Document], Document]] = {1: _mark_stand_ins, 2: _add_ledgers}
"""The function under N turns format N into N + 1."""
