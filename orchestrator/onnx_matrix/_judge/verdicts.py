"""What a cell's results add up to, and what a run's cells add up to."""

from __future__ import annotations

from collections.abc import Iterable

from onnx_matrix_schemas.results import Cell, Kind, Verdict

BROKEN = ("load_error", "run_error", "crashed", "timeout", "out_of_memory", "fallback")
# The worst first.
VERDICTS: tuple[Verdict, ...] = ("broken", "mismatch", "slower", "incomplete", "pass", "skipped")


def kinds_of(cell: Cell) -> list[Kind]:
    """Every finding, not only the worst: a mismatch must not hide a slowdown from fail_on."""
    if cell.status != "ok":
        return ["broken"] if cell.status in BROKEN else []
    kinds: list[Kind] = []
    if cell.accuracy and cell.accuracy.verdict == "mismatch":
        kinds.append("mismatch")
    if cell.latency and cell.latency.verdict == "slower":
        kinds.append("slower")
    return kinds


def open_kinds(cell: Cell) -> list[Kind]:
    """The findings that the matrix does not mark as known."""
    return [kind for kind in kinds_of(cell) if not (cell.known and kind in cell.known_kinds)]


def cleared_kinds(cell: Cell) -> list[Kind]:
    """The findings that this cell was shown not to have. An undecided night neither fixes nor renews one."""
    if cell.status != "ok":
        return []
    kinds: list[Kind] = ["broken"]
    if cell.accuracy and cell.accuracy.verdict == "match":
        kinds.append("mismatch")
    if cell.latency and cell.latency.verdict in ("same", "faster", "baseline"):
        kinds.append("slower")
    return kinds


def verdict_of(cell: Cell) -> Verdict:
    if kinds := kinds_of(cell):
        return kinds[0]
    return "pass" if cell.status == "ok" else "skipped" if cell.status == "skipped" else "incomplete"


def exit_code(cells: Iterable[Cell], found: Iterable[Kind], fail_on: Iterable[Kind]) -> int:
    if set(found) & set(fail_on):
        return 1
    verdicts = {cell.verdict for cell in cells}
    return 3 if "incomplete" in verdicts or verdicts <= {"skipped"} else 0
