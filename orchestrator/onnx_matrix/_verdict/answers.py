"""Can we move to this target? One answer for each, from its cells."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Literal

from onnx_matrix._verdict.verdicts import (
    gap_in,
    is_baseline,
    is_unchecked,
    is_undecided,
    kinds_of,
    open_kinds,
    unconfirmed_probes,
    was_compared,
)
from onnx_matrix_schemas.cells import Cell, Kind
from onnx_matrix_schemas.results import Answer, Gap, Reason, Reservation, Seen


def answers(cells: Sequence[Cell], targets: Sequence[str], fail_on: Collection[str], margin: float) -> list[Answer]:
    by_target: dict[str, list[Cell]] = {target: [] for target in targets}
    for cell in cells:
        by_target.setdefault(cell.target, []).append(cell)
    return [_answer(target, own, fail_on, margin) for target, own in by_target.items() if own]


def _answer(target: str, cells: list[Cell], fail_on: Collection[str], margin: float) -> Answer:
    if all(cell.status == "skipped" for cell in cells):
        return Answer(target=target, answer="skipped", evidence=_seen(cells))
    failing, gaps, caveats = (list[Reason]() for _ in range(3))
    for cell in cells:
        fails = [kind for kind in open_kinds(cell) if kind in fail_on]
        failing += _reasons(cell, fails)
        caveats += _reasons(
            cell, [*(kind for kind in kinds_of(cell) if kind not in fails), *_reservations(cell, margin)]
        )
        if (gap := gap_in(cell, margin)) and "broken" not in fails:
            gaps += _reasons(cell, [gap])
    if failing or _is_the_baseline(cells):
        return Answer(
            target=target,
            answer="no" if failing else "baseline",
            reasons=failing,
            caveats=caveats + gaps,
            evidence=_seen(cells),
        )
    return Answer(
        target=target, answer="unknown" if gaps else "yes", reasons=gaps, caveats=caveats, evidence=_seen(cells)
    )


def _reasons(cell: Cell, kinds: Iterable[Literal[Kind, Gap, Reservation]]) -> list[Reason]:
    return [Reason(model=cell.model, kind=kind) for kind in kinds]


def _is_the_baseline(cells: list[Cell]) -> bool:
    ran = [cell for cell in cells if cell.status == "ok"]
    return bool(ran) and all(map(is_baseline, ran))


def _seen(cells: list[Cell]) -> Seen:
    compared = [cell for cell in cells if cell.status == "ok" and was_compared(cell.accuracy)]
    samples = sum(cell.workload.compared if cell.workload else 1 for cell in compared)
    probes = sum(probe.verdict not in ("unchecked", "unconfirmed") for cell in cells for probe in cell.probes)
    return Seen(models=len(cells), compared=len(compared), samples=samples, probes=probes)


def _reservations(cell: Cell, margin: float) -> Iterator[Literal[Gap, Reservation]]:
    if cell.status != "ok":
        return
    if is_unchecked(cell) and was_compared(cell.accuracy):
        yield "partly_compared"
    if is_undecided(cell) and gap_in(cell, margin) != "speed_undecided":
        yield "speed_undecided"
    if cell.workload and cell.workload.rejected:
        yield "samples_rejected"
    if cell.generation and cell.generation.differing and all(item.near_tie for item in cell.generation.divergences):
        yield "near_tie"
    marks: dict[Reservation, object] = {
        "simulated": cell.simulated,
        "lower_precision": cell.lower_precision,
        "device_unproven": cell.device_unproven,
        "unknown_optimizer": cell.unknown_optimizers,
        "probe_unconfirmed": unconfirmed_probes(cell),
    }
    yield from (name for name, holds in marks.items() if holds)
