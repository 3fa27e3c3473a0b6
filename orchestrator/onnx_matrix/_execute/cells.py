"""Writes evidence and rulings down as cells."""

from __future__ import annotations

from collections.abc import Sequence

from onnx_matrix._compare.evidence import Evidence, Failure
from onnx_matrix._inputs.subject import Subject
from onnx_matrix._plan.plan import names_model
from onnx_matrix._plan.targets import Target
from onnx_matrix._reports import causes
from onnx_matrix._system.host import this_host
from onnx_matrix._verdict.judge import Ruling
from onnx_matrix._verdict.verdicts import KINDS, VERDICTS, kinds_of, verdict_of
from onnx_matrix_schemas.cells import Cell, Status
from onnx_matrix_schemas.matrix import Known


def unrun_cell(model: str, target: Target, status: Status, message: str | None) -> Cell:
    cell = target.info.cell(model, status, message)
    cell.settings, cell.host = target.settings.redacted().document(), this_host()
    return cell


def cell_of(subject: Subject, target: Target, evidence: Evidence, ruling: Ruling) -> Cell:
    cell = unrun_cell(subject.model.name, target, ruling.status, causes.of_status(ruling, evidence))
    facts = evidence.facts
    cell.cause, cell.accuracy = ruling.cause, ruling.accuracy
    cell.model_info, cell.notes = subject.info, [*subject.notes, *evidence.notes]
    if evidence.failure:
        record_failure(cell, evidence.failure)
        return cell
    cell.device_used, cell.simulated = _device_used(evidence, ruling), facts.simulated
    cell.compute_precision, cell.placement = facts.compute_precision, facts.placement
    cell.lower_precision, cell.device_unproven = bool(facts.lower_precision), not facts.proves_device
    cell.packages = {**cell.packages, **facts.versions}
    cell.log = evidence.log if ruling.cause == "inner_fallback" else None
    cell.notes += causes.placement_notes(ruling, facts)
    return cell


def record_failure(cell: Cell, failure: Failure) -> None:
    cell.stage, cell.signal, cell.log = failure.stage, failure.signal, failure.log


def _device_used(evidence: Evidence, ruling: Ruling) -> str | None:
    if ruling.cause == "placement_unproven":
        return None
    on_cpu = ruling.cause == "inner_fallback" or (ruling.cause == "no_node" and evidence.facts.nodes_on_cpu)
    return "cpu" if on_cpu else evidence.facts.device_used


def conclude(cell: Cell, target: Target, known: Sequence[Known]) -> Cell:
    cell.verdict, cell.kinds = verdict_of(cell), kinds_of(cell)
    marks = [mark for mark in known if names_model(mark, cell.model) and target.is_called(mark.target)]
    marks.sort(key=lambda mark: mark.verdict not in (None, *cell.kinds))
    kinds = {kind for mark in marks for kind in ([mark.verdict] if mark.verdict else KINDS)}
    cell.known, cell.known_kinds = marks[0].reason if marks else None, sorted(kinds, key=VERDICTS.index)
    causes.put_in_words(cell)
    return cell
