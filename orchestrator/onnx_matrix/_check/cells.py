"""Turns the attempts of one model on its targets into cells."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from onnx_matrix._host import this_host
from onnx_matrix._judge.accuracy import compare
from onnx_matrix._judge.verdicts import VERDICTS, kinds_of, verdict_of
from onnx_matrix._lab.lab import Attempt
from onnx_matrix._plan.plan import names_model
from onnx_matrix._plan.targets import Target
from onnx_matrix._profiles.events import CPU_PROVIDER
from onnx_matrix._tensors import is_float, to_array
from onnx_matrix._text import counted
from onnx_matrix._workloads.prepare import Prepared
from onnx_matrix_schemas.matrix import Known
from onnx_matrix_schemas.results import Accuracy, Cell, Kind, Status
from onnx_matrix_schemas.wire import Value

EXPECTED = "expected"
_ANY_KIND: list[Kind] = ["broken", "mismatch", "slower"]


def unrun_cell(model: str, target: Target, status: Status, message: str | None) -> Cell:
    cell = target.info.cell(model, status, message)
    cell.settings, cell.host = target.settings.redacted().document(), this_host()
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
    elif target.kind.fell_back_inside(attempt.log or ""):
        cell.status, cell.device_used, cell.log = "fallback", "cpu", attempt.log
        cell.message = f"{provider} could not compile for the {target.info.device}, and used OpenVINO's CPU"
    elif elsewhere and not target.entry.allow_partial:
        cell.status = "fallback"
        cell.message = f"{counted(elsewhere, 'node')} ran on the CPU provider, and allow_partial is false"
    elif elsewhere:
        cell.notes.append(f"partial offload: {counted(elsewhere, 'node')} ran on the CPU provider")


def named_outputs(model: Prepared, outputs: list[Value]) -> dict[str, Value]:
    return dict(zip(model.judging.outputs, outputs, strict=True))


def _unstable_outputs(model: Prepared, attempt: Attempt) -> set[str]:
    if attempt.again is None:
        return set()
    outputs = compare(attempt.again, named_outputs(model, attempt.outputs), model.judging, "itself").outputs
    return {output.name for output in outputs if output.verdict == "mismatch"}


def reference_for(target: Target, baseline: str, targets: Sequence[Target], cells: Mapping[str, Cell]) -> str:
    """The baseline if it ran the model; else a stand-in, on the same device if there is one."""
    ran = [other for other in targets if cells[other.id].status == "ok"]
    best = min(ran, key=lambda other: (other.id != baseline, other.info.device != target.info.device), default=target)
    return best.id


def accuracy_of(model: Prepared, attempt: Attempt, reference: Attempt, name: str) -> Accuracy:
    """``reference`` is the attempt itself for a baseline."""
    unstable = _unstable_outputs(model, attempt)
    random = unstable & model.traits.random
    if not model.expected:
        # Some runtimes seed their generators alike for every run, but not like each other.
        random |= unstable if reference is attempt else _unstable_outputs(model, reference)
    if random:
        # A label that is drawn at random can come out the same twice.
        random |= model.traits.random
    references = {**({} if reference is attempt else named_outputs(model, reference.outputs)), **model.expected}
    name = EXPECTED if model.expected else name
    if random:
        outputs = compare(attempt.outputs, references, model.judging, name).outputs if model.traits.keeps_shapes else []
        misshapen = {item.name for item in outputs if item.verdict == "mismatch" and item.size is None}
        references = {key: value for key, value in references.items() if key not in random - misshapen}
    accuracy = Accuracy(verdict="unchecked", reason="the other targets are compared with this one")
    if references:
        accuracy = compare(attempt.outputs, references, model.judging, name)
    if references and unstable and attempt.again and accuracy.verdict != "mismatch":
        accuracy = compare(attempt.again, references, model.judging, name)
        accuracy.reason = accuracy.reason and f"on a second inference, {accuracy.reason}"
    if random and accuracy.verdict != "mismatch":
        accuracy.verdict = "unchecked"
        names = ", ".join(sorted(random)[:4])
        accuracy.reason = f"non-deterministic: inferences on the same inputs disagree, so {names} cannot be compared"
    elif (
        accuracy.cosine is not None
        and accuracy.cosine < 0.99
        and any(item.verdict == "mismatch" and item.name in model.traits.random for item in accuracy.outputs)
    ):
        accuracy.reason = f"{accuracy.reason} (the model draws random numbers, whose sequence may differ)"
    accuracy.deterministic = not (unstable or random)
    return accuracy


def _is_all_nan(value: Value) -> bool:
    if value["kind"] == "sequence":
        return bool(value["items"]) and all(map(_is_all_nan, value["items"]))
    if value["kind"] == "map":
        return bool(value["values"]) and all(item != item for item in value["values"])
    return (
        value["kind"] == "tensor"
        and is_float(value["type"])
        and bool(value["data"])
        and bool(np.isnan(to_array(value)).all())
    )


def discount_hollow(accuracy: Accuracy, model: Prepared, attempt: Attempt) -> Accuracy:
    """Agreeing on nothing but NaN, or on an empty result of generated inputs, proves nothing."""
    if accuracy.verdict != "match":
        return accuracy
    pairs = list(zip(accuracy.outputs, attempt.outputs, strict=True))
    # Beside real scores, an empty output is by design, as in a merged decoder.
    has_scores = any(
        (output.size or 0) > 1 and value["kind"] == "tensor" and is_float(value["type"]) for output, value in pairs
    )
    for output, value in pairs:
        if output.name in model.expected:
            continue
        if output.size == 0 and model.guessed and not has_scores:
            output.reason = "it is empty on both sides"
        elif _is_all_nan(value):
            output.reason = "every value is NaN on both sides"
        else:
            continue
        accuracy.verdict = output.verdict = "unchecked"
        accuracy.reason = (
            f'{output.name}: {output.reason}; give inputs that bring out real values, with inputs = "inputs.npz"'
        )
    return accuracy


def conclude(cell: Cell, target: Target, known: Sequence[Known]) -> Cell:
    cell.verdict = verdict_of(cell)
    marks = [mark for mark in known if names_model(mark, cell.model) and target.is_called(mark.target)]
    marks.sort(key=lambda mark: mark.verdict not in (None, *kinds_of(cell)))
    kinds = {kind for mark in marks for kind in ([mark.verdict] if mark.verdict else _ANY_KIND)}
    cell.known, cell.known_kinds = marks[0].reason if marks else None, sorted(kinds, key=VERDICTS.index)
    return cell
