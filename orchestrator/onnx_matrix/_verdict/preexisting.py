"""Which findings a change introduced, and which were there before it."""

from __future__ import annotations

from onnx_matrix._verdict.verdicts import kinds_of, shown_by_probes, truth_of
from onnx_matrix_schemas.cells import REFEREE, Accuracy, Cell, Kind, ProbeResult

# Two releases that are wrong in the same way still round differently.
_SAME_ERROR, _SAME_LEAK = 1.01, 1.5


def there_before(cell: Cell, old: Cell) -> list[Kind]:
    """A difference from the old cell itself is always the change's."""
    return [kind for kind in kinds_of(cell) if kind in kinds_of(old) and _is_old(kind, cell, old)]


def fails_given_answers(cell: Cell) -> bool:
    return bool(
        cell.accuracy
        and cell.accuracy.verdict == "mismatch"
        and cell.accuracy.cause != "unrepeatable"
        and cell.accuracy.reference != REFEREE
    )


def _is_old(kind: Kind, cell: Cell, old: Cell) -> bool:
    if cell.status != old.status:
        return False
    if kind == "slower":
        return not (cell.latency and cell.latency.baseline == old.target)
    if kind == "leaks":
        mine, theirs = (
            max(weight.value for weight in side.heavier if weight.aspect == "growth") for side in (cell, old)
        )
        return mine <= _SAME_LEAK * theirs
    if kind == "heavier":
        is_relative = cell.baseline == old.target
        aspects = {weight.aspect for weight in old.heavier}
        return all(weight.aspect in aspects and not (is_relative and weight.ratio) for weight in cell.heavier)
    # What does not repeat itself is never wrong in the same way twice.
    is_comparable = kind == "broken" or (kind == "mismatch" and truth_of(cell))
    if is_comparable and cell.ledger and cell.ledger.unlike_baseline:
        return False
    is_as_wrong = kind != "mismatch" or _is_no_worse(cell.accuracy, old.accuracy, old.target)
    return is_as_wrong and all(_was_shown(probe, old) for probe in shown_by_probes(cell, kind))


def _is_no_worse(accuracy: Accuracy | None, old: Accuracy | None, old_target: str) -> bool:
    if accuracy is None or accuracy.verdict != "mismatch":
        return True
    if old is None or old.verdict != "mismatch" or accuracy.reference == old_target:
        return False
    if accuracy.agreement and old.agreement and accuracy.cause == "agreement":
        return (accuracy.agreement.value or 0) >= (old.agreement.value or 0)
    before = {output.name: output for output in old.outputs if output.verdict == "mismatch"}
    return all(
        output.against != old_target
        and (was := before.get(output.name)) is not None
        and was.cause == output.cause
        and (accuracy.cause == "unrepeatable" or (output.max_abs_error or 0) <= (was.max_abs_error or 0) * _SAME_ERROR)
        for output in accuracy.outputs
        if output.verdict == "mismatch"
    )


def _was_shown(probe: ProbeResult, old: Cell) -> bool:
    accuracy = probe.finding.accuracy if probe.finding else None
    if accuracy and accuracy.reference == old.target:
        return False
    return any(other.name == probe.name and other.verdict in (probe.verdict, "unconfirmed") for other in old.probes)
