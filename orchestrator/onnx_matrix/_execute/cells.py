"""Builds each cell, once, from its ledger and its measurements."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from onnx_matrix._compare.evidence import Evidence
from onnx_matrix._plan.plan import names_model
from onnx_matrix._plan.targets import Target
from onnx_matrix._system.host import this_host
from onnx_matrix._verdict.conclusion import cell_fields
from onnx_matrix._verdict.judge import where_it_ran
from onnx_matrix._verdict.ledger import Ledger
from onnx_matrix._verdict.verdicts import KINDS, VERDICTS, kinds_of, verdict_of, with_verdict
from onnx_matrix_schemas.cells import Cell, Origin, Remark, Status
from onnx_matrix_schemas.matrix import Known


@dataclass
class Draft:
    blank: Cell
    """Says only which model and target it is."""
    ledger: Ledger
    origin: Origin
    facts: dict[str, Any] = field(default_factory=dict)
    """The fields that decide nothing about its outputs: where it ran, and what was measured."""

    def cell(self) -> Cell:
        fields = cell_fields(self.ledger, self.origin)
        return self.blank.model_copy(update={**fields, **self.facts, "log": fields["log"] or self.facts.get("log")})


def unrun_cell(model: str, target: Target, status: Status, message: str | None = None) -> Cell:
    settings = target.settings.redacted().document()
    return target.info.cell(model, status, message).model_copy(update={"settings": settings, "host": this_host()})


def unavailable_cell(model: str, target: Target) -> Cell:
    """Of a target that has no environment."""
    info = target.info
    if info.is_uninstallable:
        cell = unrun_cell(model, target, "load_error", info.error)
        return cell.model_copy(update={"stage": "install", "problem": Remark.of("uninstallable")})
    return unrun_cell(model, target, "skipped" if info.skipped else "env_error", info.skipped or info.error)


def facts_of(evidence: Evidence, target: Target) -> dict[str, Any]:
    if evidence.failure:
        return {}
    facts, cause = evidence.facts, where_it_ran(evidence).cause
    is_on_cpu = cause == "inner_fallback" or (cause == "no_node" and facts.nodes_on_cpu)
    return {
        "device_used": None if cause == "placement_unproven" else "cpu" if is_on_cpu else facts.device_used,
        "simulated": facts.simulated,
        "compute_precision": facts.compute_precision,
        "placement": facts.placement,
        "lower_precision": bool(facts.lower_precision),
        "device_unproven": not facts.proves_device,
        "packages": {**target.info.packages, **facts.versions},
        "log": evidence.log if cause == "inner_fallback" else None,
    }


def remarks_on(evidence: Evidence) -> list[Remark]:
    facts = evidence.facts
    found = {
        "simulated": facts.simulated,
        "nodes_on_cpu": where_it_ran(evidence).status == "ok" and facts.nodes_on_cpu,
        "lower_precision": facts.lower_precision,
        "device_unproven": not facts.proves_device and facts.provider,
    }
    return [*evidence.remarks, *(Remark.of(kind, detail) for kind, detail in found.items() if detail)]


def conclude(cell: Cell, target: Target, known: Sequence[Known]) -> Cell:
    """With its verdict, and what today's matrix accepts of it."""
    marks = [mark for mark in known if names_model(mark, cell.model) and target.is_called(mark.target)]
    marks.sort(key=lambda mark: mark.verdict not in (None, *kinds_of(cell)))
    # Only in so many words is it accepted that a cell was not run at all.
    anything = KINDS if verdict_of(cell) == "incomplete" else (*KINDS, "unknown")
    kinds = {kind for mark in marks for kind in ([mark.verdict] if mark.verdict else anything)}
    accepted = {"known": marks[0].reason if marks else None, "known_kinds": sorted(kinds, key=VERDICTS.index)}
    return with_verdict(cell.model_copy(update=accepted))
