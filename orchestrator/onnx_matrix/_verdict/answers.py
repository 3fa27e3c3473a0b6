"""Can we move to this target? One answer for each: a pure function of its cells' ledgers and of ``fail_on``."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Literal

from onnx_matrix._verdict.verdicts import (
    gaps_in,
    is_baseline,
    is_fix,
    is_known,
    is_undecided,
    kinds_of,
    may_be_slower,
    truth_of,
    unconfirmed_probes,
    verdict_of,
    was_compared,
)
from onnx_matrix_schemas.cells import Cell
from onnx_matrix_schemas.results import Answer, Gap, Reason, Reservation, Seen

Doubts = dict[tuple[str, str], list[Reason]]
"""By model and target."""


def answers(cells: Sequence[Cell], targets: Sequence[str], fail_on: Collection[str], margin: float) -> list[Answer]:
    by_target: dict[str, list[Cell]] = {target: [] for target in targets}
    for cell in cells:
        by_target.setdefault(cell.target, []).append(cell)
    doubts = doubts_about(cells, fail_on, margin)
    given = [_answer(target, own, doubts, fail_on) for target, own in by_target.items() if own]
    by_key = {(cell.model, cell.target): cell for cell in cells}
    for answer in given:
        own = by_target[answer.target]
        answer.fixes = [cell.model for cell in own if is_fix(cell, by_key.get((cell.model, cell.baseline or "")))]
        answer.is_baseline = _is_the_baseline(own)
    return given


def doubts_about(cells: Sequence[Cell], fail_on: Collection[str], margin: float) -> Doubts:
    """What keeps each cell from counting towards a yes, apart from its findings."""
    present = {cell.target for cell in cells if cell.status != "skipped"}
    running = {cell.target for cell in cells if cell.status == "ok"}
    gaps = {(cell.model, cell.target): gaps_in(cell) for cell in cells}
    # What a baseline shares with a candidate is told on the candidate.
    shared = {(c.model, c.baseline, gap) for c in cells if c.baseline != c.target for gap in gaps[c.model, c.target]}
    doubts: Doubts = {}
    for cell in (cell for cell in cells if cell.target in present):
        own = gaps[cell.model, cell.target]
        if is_baseline(cell) and cell.target in running and verdict_of(cell) != "incomplete":
            own = [gap for gap in own if gap != "not_run" and (cell.model, cell.target, gap) not in shared]
        if cell.status != "ok" and "broken" in kinds_of(cell) and "broken" in fail_on and not is_known(cell, "broken"):
            own = []
        if cell.status == "ok" and "slower" in fail_on and may_be_slower(cell, margin):
            own = [*own, "speed_undecided"]
        doubts[cell.model, cell.target] = [Reason(model=cell.model, kind=g, known=_is_accepted(cell, g)) for g in own]
    return doubts


def _is_accepted(cell: Cell, gap: Gap) -> bool:
    """One who accepts a finding accepts the doubt that comes of it, or that it may be there."""
    if gap == "not_run" and "broken" in kinds_of(cell) and is_known(cell, "broken"):
        return True
    return is_known(cell, "unknown") or (gap == "speed_undecided" and is_known(cell, "slower"))


def passes(answer: Answer) -> bool:
    return answer.answer != "no" and all(reason.known for reason in answer.reasons)


def _answer(target: str, cells: list[Cell], doubts: Doubts, fail_on: Collection[str]) -> Answer:
    if all(cell.status == "skipped" for cell in cells):
        return Answer(target=target, answer="skipped", evidence=seen_in(cells))
    failing, gaps, caveats = (list[Reason]() for _ in range(3))
    for cell in cells:
        for kind in kinds_of(cell):
            reason = Reason(model=cell.model, kind=kind, known=is_known(cell, kind))
            (failing if kind in fail_on and not reason.known else caveats).append(reason)
        own = doubts[cell.model, target]
        gaps += own
        told = {reason.kind for reason in own}
        caveats += [Reason(model=cell.model, kind=kind) for kind in _reservations(cell) if kind not in told]
    if failing:
        return Answer(target=target, answer="no", reasons=failing, caveats=caveats + gaps, evidence=seen_in(cells))
    word: Literal["unknown", "baseline", "yes"] = (
        "unknown" if gaps else "baseline" if _is_the_baseline(cells) else "yes"
    )
    return Answer(target=target, answer=word, reasons=gaps, caveats=caveats, evidence=seen_in(cells))


def _is_the_baseline(cells: list[Cell]) -> bool:
    ran = [cell for cell in cells if cell.status == "ok"]
    return bool(ran) and all(map(is_baseline, ran))


def seen_in(cells: list[Cell]) -> Seen:
    compared = [cell for cell in cells if cell.status == "ok" and was_compared(cell.accuracy)]
    samples = sum(cell.workload.compared if cell.workload else 1 for cell in compared)
    probes = sum(probe.verdict not in ("unchecked", "unconfirmed") for cell in cells for probe in cell.probes)
    return Seen(
        models=len(cells),
        compared=len(compared),
        samples=samples,
        probes=probes,
        truth_known=sum(bool(truth_of(cell)) for cell in cells),
    )


def _reservations(cell: Cell) -> Iterator[Literal[Gap, Reservation]]:
    if cell.status != "ok" or not (ledger := cell.ledger):
        return
    excused = {rule for counts in ledger.outputs.values() for rule in counts.excused} - {"baseline"}
    generation, app = cell.generation, cell.app
    marks: dict[Literal[Gap, Reservation], object] = {
        "partly_compared": excused and was_compared(cell.accuracy),
        "rounding": ledger.rounding,
        "same_draws": ledger.same_draws and not is_baseline(cell),
        "speed_undecided": is_undecided(cell),
        "samples_rejected": ledger.samples.rejected,
        "probes_left_out": ledger.probes.not_run and (is_known(cell, "mismatch") or "mismatch" not in kinds_of(cell)),
        "near_tie": generation and generation.differing and all(item.near_tie for item in generation.divergences),
        "simulated": cell.simulated,
        "emulated": cell.emulated,
        "lower_precision": cell.lower_precision,
        "device_unproven": cell.device_unproven,
        "unknown_optimizer": cell.unknown_optimizers,
        "probe_unconfirmed": unconfirmed_probes(cell) and not ledger.unconfirmed,
        "masked": app and not is_baseline(cell) and any(mask.kind not in ("time", "path") for mask in app.masked),
        "new_warnings": app and app.new_warnings,
        "failing_tests": app and app.tests and (app.tests.failing or app.tests.flaky),
        "skipped_tests": app and app.tests and app.tests.skipped and not is_baseline(cell),
    }
    yield from (name for name, holds in marks.items() if holds)
