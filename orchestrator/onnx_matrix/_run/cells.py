"""Turns the attempts of one model on its targets into cells."""

from __future__ import annotations

import fnmatch
from collections.abc import Mapping, Sequence

from onnx_matrix._compare.accuracy import compare
from onnx_matrix._compare.verdicts import VERDICTS, kinds_of, verdict_of
from onnx_matrix._host import this_host
from onnx_matrix._models.prepare import Prepared
from onnx_matrix._plan.targets import Target
from onnx_matrix._profiles.events import CPU_PROVIDER
from onnx_matrix._run.lab import Attempt
from onnx_matrix._text import counted, redacted_settings
from onnx_matrix_schemas.matrix import Known
from onnx_matrix_schemas.results import Accuracy, Cell, Kind, Status
from onnx_matrix_schemas.wire import Value

EXPECTED = "expected"
_INNER_FALLBACK = "falling back to ov cpu"
_ANY_KIND: list[Kind] = ["broken", "mismatch", "slower"]


def unrun_cell(model: str, target: Target, status: Status, message: str | None) -> Cell:
    cell = target.info.cell(model, status, message)
    cell.settings, cell.host = redacted_settings(target.settings), this_host()
    return cell


def cell_of(model: Prepared, target: Target, attempt: Attempt) -> Cell:
    cell, facts = unrun_cell(model.name, target, "ok", None), attempt.facts
    cell.model_info, cell.notes = model.info, [*model.notes, *attempt.notes]
    if failure := attempt.failure:
        cell.status = "env_error" if failure.absent and target.entry.require_device else failure.status
        cell.message, cell.stage, cell.signal, cell.log = failure.message, failure.stage, failure.signal, failure.log
        return cell
    cell.device_used, cell.simulated = facts["device_used"], facts.get("simulated", False)
    cell.compute_precision, cell.placement = facts.get("compute_precision"), attempt.placement
    cell.packages = {**cell.packages, **facts.get("versions", {})}
    if cell.simulated:
        cell.notes.append("simulated on the CPU: its times say nothing about real hardware")
    if "provider" in facts:
        _judge_placement(cell, facts["provider"], target, attempt)
    elif target.info.device not in ("auto", cell.device_used):
        cell.status, cell.message = "fallback", f"ran on {cell.device_used}, not on {target.info.device}"
    return cell


def _judge_placement(cell: Cell, provider: str, target: Target, attempt: Attempt) -> None:
    if attempt.placement is None:
        cell.status, cell.device_used = "env_error", None
        cell.message = f"it ran, but nothing could prove that {provider} took any of it"
        return
    elsewhere = sum(item.nodes or 0 for item in attempt.placement if item.provider == CPU_PROVIDER)
    if provider not in [item.provider for item in attempt.placement]:
        used = " and ".join(item.provider for item in attempt.placement)
        cell.status, cell.message = "fallback", f"{provider} took no node; all of them ran on {used}"
        cell.device_used = "cpu" if used == CPU_PROVIDER else cell.device_used
    elif _INNER_FALLBACK in (attempt.log or "").lower():
        cell.status, cell.device_used, cell.log = "fallback", "cpu", attempt.log
        cell.message = f"{provider} could not compile for the {target.info.device}, and used OpenVINO's CPU"
    elif elsewhere and not target.entry.allow_partial:
        cell.status = "fallback"
        cell.message = f"{counted(elsewhere, 'node')} ran on the CPU provider, and allow_partial is false"
    elif elsewhere:
        cell.notes.append(f"partial offload: {counted(elsewhere, 'node')} ran on the CPU provider")


def named_outputs(model: Prepared, outputs: list[Value]) -> dict[str, Value]:
    return dict(zip(model.judging.outputs, outputs, strict=True))


def is_unstable(model: Prepared, attempt: Attempt) -> bool:
    if attempt.again is None:
        return False
    return compare(attempt.again, named_outputs(model, attempt.outputs), model.judging, "itself").verdict == "mismatch"


def reference_for(target: Target, baseline: str, targets: Sequence[Target], cells: Mapping[str, Cell]) -> str:
    """The baseline if it ran the model; else a stand-in, on the same device if there is one."""
    ran = [other for other in targets if cells[other.id].status == "ok"]
    best = min(ran, key=lambda other: (other.id != baseline, other.info.device != target.info.device), default=target)
    return best.id


def accuracy_of(model: Prepared, attempt: Attempt, reference: Attempt, name: str) -> Accuracy:
    """``reference`` is the attempt itself for a baseline."""
    unstable = is_unstable(model, attempt)
    random = unstable and model.graph.is_random
    if not model.expected:
        # Some runtimes seed their generators alike for every run, but not like each other.
        random = random or (unstable if reference is attempt else is_unstable(model, reference))
    if random:
        reason = "non-deterministic: two inferences on the same inputs disagree, so outputs cannot be compared"
        return Accuracy(verdict="unchecked", deterministic=False, reason=reason)
    references = {} if reference is attempt else named_outputs(model, reference.outputs)
    if not (references or model.expected):
        return Accuracy(verdict="unchecked", reason="the other targets are compared with this one")
    references, name = {**references, **model.expected}, EXPECTED if model.expected else name
    accuracy = compare(attempt.outputs, references, model.judging, name)
    if unstable and attempt.again and accuracy.verdict != "mismatch":
        accuracy = compare(attempt.again, references, model.judging, name)
        accuracy.reason = accuracy.reason and f"on a second inference, {accuracy.reason}"
    if accuracy.verdict == "mismatch" and model.graph.is_random:
        accuracy.reason = f"{accuracy.reason} (the model draws seeded random numbers, whose sequence may differ)"
    accuracy.deterministic = not unstable
    return accuracy


def blame_guessed_inputs(model: Prepared, cells: Sequence[Cell]) -> None:
    """An error at run time everywhere, on inputs that we made up, says nothing about any runtime."""
    reached = [cell for cell in cells if cell.stage == "run" or cell.status in ("ok", "fallback")]
    if not model.guessed or not reached or any(cell.status != "run_error" for cell in reached):
        return
    said = " ".join(cell.message or "" for cell in reached)
    suspects = [item for item in model.info.inputs if item.name in model.guessed]
    suspects = [item for item in suspects if f"'{item.name}'" in said] or suspects
    suspects.sort(key=lambda item: "integers from" not in item.source)
    listed = ", ".join(f"{item.name} ({item.dtype} {item.shape})" for item in suspects[:6])
    for cell in reached:
        cell.status = "bad_input"
        cell.message = (
            f"no target could run the generated inputs. Supply {listed} under [[model]], with "
            f'values = {{ "{suspects[0].name}" = ... }}, ranges, dims or inputs = "inputs.npz". '
            f"The runtime said: {cell.message}"
        )


def conclude(cell: Cell, target: Target, known: Sequence[Known]) -> Cell:
    cell.verdict = verdict_of(cell)
    marks = [
        mark
        for mark in known
        if (mark.model == cell.model or fnmatch.fnmatchcase(cell.model, mark.model)) and target.is_called(mark.target)
    ]
    marks.sort(key=lambda mark: mark.verdict not in (None, *kinds_of(cell)))
    kinds = {kind for mark in marks for kind in ([mark.verdict] if mark.verdict else _ANY_KIND)}
    cell.known, cell.known_kinds = marks[0].reason if marks else None, sorted(kinds, key=VERDICTS.index)
    return cell
