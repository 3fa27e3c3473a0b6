"""Can we move to this target? One answer for each, from its cells."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Literal

from onnx_matrix._judge.verdicts import (
    gap_in,
    is_baseline,
    is_unchecked,
    is_undecided,
    kinds_of,
    open_kinds,
    was_compared,
)
from onnx_matrix_schemas.results import Answer, Cell, Gap, Reason, Reservation, Seen


def answers(cells: Sequence[Cell], targets: Sequence[str], fail_on: Collection[str], margin: float) -> list[Answer]:
    by_target: dict[str, list[Cell]] = {target: [] for target in targets}
    for cell in cells:
        by_target.setdefault(cell.target, []).append(cell)
    return [_answer(target, own, fail_on, margin) for target, own in by_target.items() if own]


def _answer(target: str, cells: list[Cell], fail_on: Collection[str], margin: float) -> Answer:
    compared = [cell for cell in cells if cell.status == "ok" and was_compared(cell.accuracy)]
    samples = sum(cell.workload.compared if cell.workload else 1 for cell in compared)
    answer = Answer(
        target=target, answer="yes", evidence=Seen(models=len(cells), compared=len(compared), samples=samples)
    )
    if all(cell.status == "skipped" for cell in cells):
        return answer.model_copy(update={"answer": "skipped"})
    gaps = []
    for cell in cells:
        failing = [kind for kind in open_kinds(cell) if kind in fail_on]
        answer.reasons += [Reason(model=cell.model, kind=kind) for kind in failing]
        lesser = [*(kind for kind in kinds_of(cell) if kind not in failing), *_reservations(cell, margin)]
        answer.caveats += [Reason(model=cell.model, kind=kind) for kind in lesser]
        if (gap := gap_in(cell, margin)) and not (gap == "not_run" and failing):
            gaps.append(Reason(model=cell.model, kind=gap))
    ran = [cell for cell in cells if cell.status == "ok"]
    if answer.reasons or (ran and all(map(is_baseline, ran))):
        answer.answer = "no" if answer.reasons else "baseline"
        answer.caveats += gaps
    elif gaps:
        answer.answer, answer.reasons = "unknown", gaps
    return answer


def _reservations(cell: Cell, margin: float) -> Iterator[Literal[Gap, Reservation]]:
    if cell.status != "ok":
        return
    if is_unchecked(cell) and was_compared(cell.accuracy):
        yield "partly_compared"
    if is_undecided(cell) and gap_in(cell, margin) != "speed_undecided":
        yield "speed_undecided"
    if cell.workload and cell.workload.rejected:
        yield "samples_rejected"
    if cell.simulated:
        yield "simulated"
    if cell.unknown_optimizers:
        yield "unknown_optimizer"
