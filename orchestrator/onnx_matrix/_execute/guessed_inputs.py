"""Keeps inputs that we made up, or that are invalid, from counting for or against a runtime."""

from __future__ import annotations

from collections.abc import Mapping

from onnx_matrix._inputs.subject import Subject
from onnx_matrix._reports import causes
from onnx_matrix._runtimes.errors import is_about_inputs, is_about_parameters, is_unsupported
from onnx_matrix._sessions.lab import Lab
from onnx_matrix._sessions.observe import Observation, observe
from onnx_matrix._sessions.session import Case
from onnx_matrix_schemas.cells import Cell, InputInfo


def blame_guessed_inputs(
    lab: Lab, subject: Subject, seen: Mapping[str, Observation], cells: Mapping[str, Cell]
) -> None:
    """An error at run time on every release, optimised or not, says nothing about any of them."""
    reached = [seen[name] for name, cell in cells.items() if cell.stage == "run" or cell.status in ("ok", "fallback")]
    # A runtime that runs on with an index out of range does not clear the inputs by its success.
    strict = [item for item in reached if item.case.target.kind.checks_indices and not item.case.target.info.provider]
    if not (said := _refusal(strict or reached, reached)):
        return
    suspects = _suspects(subject, reached[0], said)
    # The user's own samples are to blame only where nothing takes them.
    if not (suspects or (subject.entry.samples and _refusal(reached, reached))):
        return
    if (
        strict
        and (plain := strict[0].case.target.unoptimised())
        and not observe(lab, Case(subject.model, plain), strict[0].sample).evidence.failure
    ):
        return
    for cell in (cells[item.case.target.id] for item in reached):
        if cell.status in ("ok", "fallback", "run_error"):
            cell.status, cell.accuracy, cell.workload, cell.notes = "bad_input", None, None, list(subject.notes)
            cell.message = (
                causes.unsuited_inputs(suspects, said)
                if suspects
                else causes.refused_samples(reached[0].sample.source, said)
            )


def _refusal(judges: list[Observation], everyone: list[Observation]) -> str | None:
    """What the runtime said, if all the judges refused and it may have been about the inputs."""

    def refused(item: Observation) -> bool:
        return bool(item.evidence.failure and item.evidence.failure.status == "run_error")

    if not judges or not all(map(refused, judges)) or is_unsupported(said := str(judges[0].evidence.failure)):
        return None
    return said if all(map(refused, everyone)) or is_about_inputs(said) else None


def _suspects(subject: Subject, seen: Observation, said: str) -> list[InputInfo]:
    """The likeliest first. Plain floats of a fixed shape are valid, unless the error says otherwise."""
    tensors = {port.name: port.type.tensor_type for port in subject.model.graph.inputs}
    fixed = {
        name
        for name, kind in tensors.items()
        if kind.HasField("shape") and all(d.dim_value > 0 for d in kind.shape.dim)
    }
    cleared = set() if is_about_parameters(said) else fixed
    guessed = [item for item in subject.info.inputs if item.name in seen.sample.guessed]
    suspects = [item for item in guessed if not (item.name in cleared and "float" in item.dtype)]
    suspects = [item for item in suspects if f"'{item.name}'" in said] or suspects
    return sorted(suspects, key=lambda item: item.name not in subject.workload.arbitrary)
