"""Turns the documents of each released format into those of the next. What they hold is validated afterwards."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

Document = dict[str, Any]


def _mark_stand_ins(document: Document) -> Document:
    """Format 1 said only in a note that a cell stood in for the baseline."""
    cells = document.get("cells")
    for cell in cells if isinstance(cells, list) else [document.get("cell")]:
        if isinstance(cell, dict) and isinstance(cell.get("notes"), list):
            ending = f"could not run this model; {cell.get('target')} stands in"
            if any(isinstance(note, str) and note.endswith(ending) for note in cell["notes"]):
                cell["stands_in"] = True
    return document


MIGRATIONS: dict[int, Callable[[Document], Document]] = {1: _mark_stand_ins}
"""The function under N turns format N into N + 1."""
