"""What a cell's results add up to, and what a run's cells add up to."""

from __future__ import annotations

from collections.abc import Iterable

from onnx_matrix_schemas.cells import Accuracy, Cell, Comparison, Kind, ProbeResult, Verdict
from onnx_matrix_schemas.results import Gap

BROKEN = ("load_error", "run_error", "crashed", "timeout", "out_of_memory", "fallback")
# The worst first.
KINDS: tuple[Kind, ...] = ("broken", "mismatch", "slower", "heavier", "fragile")
VERDICTS: tuple[Verdict, ...] = (*KINDS, "incomplete", "unknown", "pass", "skipped")


def kinds_of(cell: Cell) -> list[Kind]:
    """Every finding, not only the worst: a mismatch must not hide a slowdown from fail_on."""
    if cell.status != "ok":
        return ["broken"] if cell.status in BROKEN else []
    found: set[str | None] = {*(probe.verdict for probe in cell.probes), *(speed.verdict for speed in speeds_of(cell))}
    found |= {cell.accuracy.verdict if cell.accuracy else None, "heavier" if cell.heavier else None}
    if found & {"broken", "mismatch"}:
        found.discard("fragile")
    return [kind for kind in KINDS if kind in found]


def speeds_of(cell: Cell) -> list[Comparison]:
    """Of single inferences, and with each number of callers."""
    return [*([cell.latency] if cell.latency else []), *(cell.serving.callers if cell.serving else [])]


def weighings_of(cell: Cell) -> list[Comparison]:
    latency = cell.latency
    return [*filter(None, (latency.load, latency.first_call, latency.memory))] if latency else []


def shown_by_probes(cell: Cell, kind: Kind) -> list[ProbeResult]:
    return [probe for probe in cell.probes if probe.verdict == kind]


def is_only_by_probes(cell: Cell, kind: Kind) -> bool:
    return bool(shown_by_probes(cell, kind)) and not (cell.accuracy and cell.accuracy.verdict == kind)


def unconfirmed_probes(cell: Cell) -> list[ProbeResult]:
    """Beside a probe that was confirmed, they are no news."""
    is_news = not any(probe.finding for probe in cell.probes)
    return [probe for probe in cell.probes if is_news and probe.verdict == "unconfirmed"]


def open_kinds(cell: Cell) -> list[Kind]:
    """The findings that the matrix does not mark as known."""
    return [kind for kind in kinds_of(cell) if not (cell.known and kind in cell.known_kinds)]


def cleared_kinds(cell: Cell) -> list[Kind]:
    """The findings that this cell was shown not to have. An undecided night neither fixes nor renews one."""
    if cell.status != "ok":
        return []
    kinds: list[Kind] = ["broken"]
    is_match = bool(cell.accuracy and cell.accuracy.verdict == "match")
    if is_match or (cell.probes and not is_unchecked(cell)):
        kinds.append("mismatch")
    if cell.probes and {probe.verdict for probe in cell.probes} <= {"match", "unchecked"} and is_match:
        kinds.append("fragile")
    if cell.latency and cell.latency.verdict in ("same", "faster", "baseline"):
        kinds.append("slower")
    if cell.latency and cell.latency.verdict and not _may_be_heavier(cell):
        kinds.append("heavier")
    return [kind for kind in kinds if kind not in kinds_of(cell)]


def _may_be_heavier(cell: Cell) -> bool:
    return any(side.verdict == "inconclusive" and (side.ratio or 1) > 1.5 for side in weighings_of(cell))


def is_baseline(cell: Cell) -> bool:
    return cell.baseline == cell.target and not cell.stands_in


def was_compared(accuracy: Accuracy | None) -> bool:
    """Beside a random output, the others count. Beside one that is all NaN or empty, they do not."""
    if accuracy is None or accuracy.verdict != "unchecked":
        return accuracy is not None
    only_random = accuracy.cause in (None, "random") and not accuracy.deterministic
    return only_random and any(output.verdict == "match" for output in accuracy.outputs)


def is_unchecked(cell: Cell) -> bool:
    """A baseline needs no reference, unless it has shown that it cannot be one."""
    accuracy = cell.accuracy
    if accuracy and accuracy.verdict != "unchecked":
        return False
    return not is_baseline(cell) or bool(accuracy and (accuracy.outputs or not accuracy.deterministic))


def is_undecided(cell: Cell) -> bool:
    return any(speed.verdict == "inconclusive" for speed in speeds_of(cell))


def gap_in(cell: Cell, margin: float) -> Gap | None:
    """What keeps this cell from counting towards a yes, apart from its findings."""
    if cell.status != "ok":
        return "not_run"
    if is_unchecked(cell) and not was_compared(cell.accuracy):
        return "not_compared"
    return "speed_undecided" if any(_may_be_slower(speed, margin) for speed in speeds_of(cell)) else None


def _may_be_slower(speed: Comparison, margin: float) -> bool:
    is_near = speed.ratio is not None and 1 / (1 + margin) <= speed.ratio <= 1 + margin
    return speed.verdict == "inconclusive" and not (is_near or (speed.interval and speed.interval[1] <= 1 + margin))


def verdict_of(cell: Cell) -> Verdict:
    if kinds := kinds_of(cell):
        return kinds[0]
    if cell.status != "ok":
        return "skipped" if cell.status == "skipped" else "incomplete"
    return "unknown" if is_unchecked(cell) or is_undecided(cell) else "pass"


def exit_code(cells: Iterable[Cell], found: Iterable[str], fail_on: Iterable[str]) -> int:
    if set(found) & set(fail_on):
        return 1
    verdicts = {cell.verdict for cell in cells}
    return 3 if "incomplete" in verdicts or verdicts <= {"skipped"} else 0
