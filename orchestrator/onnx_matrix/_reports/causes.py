"""The sentence for each typed cause. No code reads one back."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING

from onnx_matrix._reports import applications
from onnx_matrix._reports.figures import milliseconds, with_interval
from onnx_matrix._reports.remarks import in_words, message_of
from onnx_matrix._runtimes.errors import gist
from onnx_matrix._system.text import counted
from onnx_matrix._system.toml_text import toml_value
from onnx_matrix._verdict.conclusion import problem_of
from onnx_matrix._verdict.verdicts import speeds_of, weighings_of
from onnx_matrix_schemas.cells import (
    ITSELF,
    REFEREE,
    Accuracy,
    Agreed,
    Cell,
    Comparison,
    Generation,
    OutputAccuracy,
    ProbeFinding,
    SampleNote,
    Weight,
)

if TYPE_CHECKING:
    from onnx_matrix._compare.evidence import Evidence
    from onnx_matrix._verdict.judge import Ruling

_UNCHECKED = {
    "no_reference": "there is nothing to compare it with",
    "random": "it is drawn at random",
    "unsteady_reference": "the baseline does not repeat its own result",
    "all_nan": "every value is NaN on both sides",
    "empty": "it is empty on both sides",
    "open": "the standard leaves it open",
    "wrong_baseline": "it differs from the baseline's, which is wrong, and its truth is not known",
}
_NOISE_FROM = {"unoptimised": "without its optimisers", "nudged": "when the last bits of its inputs change"}
_WEIGHTS = {
    "load": "loading takes",
    "first_call": "the first call takes",
    "memory": "peak memory is",
    "address_space": "the address space that it reserves and never touches is",
    "cpu_time": "the CPU time of a call is",
    "idle_cpu": "after each call, its idle threads burn",
}
_GIVE_INPUTS = 'with inputs = "inputs.npz" under [[model]]'


def worded(cell: Cell) -> Cell:
    """With a sentence for each cause and remark. Cells are stored without them."""
    # Only what may be given a sentence is copied. Most cells of a sweep have none.
    causes = [cell.accuracy.cause, *(item.cause for item in cell.accuracy.outputs)] if cell.accuracy else []
    is_plain = not (cell.app or any(causes))
    parts = ["against_original", "serving", *([] if is_plain else ["accuracy"])]
    parts += ["workload"] if cell.workload and (cell.workload.worst or cell.workload.first_rejected) else []
    update = {name: copy.deepcopy(part) for name in parts if (part := getattr(cell, name))}
    update["probes"] = [copy.deepcopy(probe) if probe.finding else probe for probe in cell.probes]
    update["latency"] = cell.latency and cell.latency.model_copy(update={"large": copy.copy(cell.latency.large)})
    notes = [*cell.notes, *map(in_words, cell.remarks)]
    notes += applications.notes_on(cell.app) if cell.app else []
    notes += [_MAY_BE_ROUNDING] if cell.accuracy and cell.accuracy.suggested else []
    cell = cell.model_copy(
        update=update | {"notes": [*dict.fromkeys(notes)], "message": message_of(cell), "problem": None}
    )
    if cell.app and cell.accuracy:
        cell.accuracy.reason = applications.reason_of(cell.accuracy, cell.app)
        for output in cell.accuracy.outputs:
            output.reason = applications.reason_of_part(output, cell.app)
    for accuracy in filter(None, (cell.accuracy, cell.against_original)):
        for output in accuracy.outputs:
            if output.cause and not output.reason:
                output.reason = of_output(output)
        if accuracy.cause and not accuracy.reason:
            accuracy.reason = _unreferenced(cell) if accuracy.cause == "no_reference" else of_accuracy(accuracy)
    samples = [*cell.workload.worst, *cell.workload.first_rejected] if cell.workload else []
    findings = [probe.finding for probe in cell.probes if probe.finding]
    for found in list[SampleNote | ProbeFinding]([*samples, *findings]):
        found.reason = found.reason or (of_accuracy(found.accuracy) if found.accuracy else gist(found.message or ""))
    for comparison in (*speeds_of(cell), *weighings_of(cell)):
        comparison.reason = comparison.reason or of_speed(comparison)
    return cell


_MAY_BE_ROUNDING = "the difference may be only rounding; judge it by your task, with an agreement"


def _unreferenced(cell: Cell) -> str:
    if cell.stands_in:
        return "the baseline did not run this model, so nothing was compared; give its right outputs with expected"
    return "the other targets are compared with this one"


def of_output(output: OutputAccuracy) -> str | None:
    wrong, size = output.wrong or 0, output.size or 0
    if difference := output.difference:
        aspect, article = ("a", "a ") if difference.aspect == "kind" else (difference.aspect, "")
        return f"{aspect} {difference.actual} instead of {article}{difference.reference}"
    if output.cause == "values":
        by = f", by up to {output.max_abs_error:.3g}" if output.max_abs_error else ""
        return f"{wrong:,} of {size:,} values differ{by}" + ", by rounding" * output.by_rounding
    if output.cause == "not_finite":
        return f"NaN or infinity differs in {wrong:,} of {size:,} places"
    if output.cause == "cosine":
        return f"cosine {output.cosine or 0:.6f} is below {output.tolerance.get('cosine')} in {counted(wrong, 'row')}"
    if output.cause == "top_k":
        return f"the top {output.tolerance.get('top_k', 0):g} differ in {counted(wrong, 'row')}"
    return _UNCHECKED.get(output.cause or "")


def of_accuracy(accuracy: Accuracy) -> str | None:
    found = accuracy.agreement
    if accuracy.cause == "labels":
        better = accuracy.seconded_by.target if accuracy.seconded_by else "another target"
        return f"{better} gets more of the labels right" + (f", and here {of_agreement(found)}" if found else "")
    if found and accuracy.cause == "unmeasured":
        return f"{found.metric} could not be measured on {counted(found.count, 'sample')}; give more, and of one shape"
    if found and accuracy.cause == "agreement":
        return of_agreement(found, "truth" if accuracy.reference == REFEREE else "baseline")
    paste = (
        f". To accept it, add to the model: agreement = {_as_toml(accuracy.suggested)}" if accuracy.suggested else ""
    )
    return (said := _by_element(accuracy)) and said + paste


def _bounds(found: Agreed) -> str:
    bounds = (("at least", found.at_least), ("a drop of at most", found.most_drop))
    return " and ".join(f"{words} {bound:g}" for words, bound in bounds if bound is not None)


def _as_toml(agreement: Agreed) -> str:
    return toml_value(agreement.model_dump(exclude={"value", "count"}, exclude_defaults=True))


def of_agreement(found: Agreed, other: str = "baseline") -> str:
    name = f"neighbours (k = {found.k})" if found.k else found.metric
    value = "not measured" if found.value is None else f"{found.value:.{6 if found.metric == 'cosine' else 4}g}"
    before = "" if found.baseline_value is None else f", against the {other}'s {found.baseline_value:.4g}"
    noun = "label" if found.metric in ("accuracy", "label") else "sample"
    return f"{name} is {value} over {counted(found.count, noun)}{before}" + f"; the bound is {_bounds(found)}" * bool(
        _bounds(found)
    )


def of_generation(generation: Generation) -> str:
    said = [f"first token in {milliseconds(generation.first_token_ms)}"] if generation.first_token_ms else []
    said += [f"{generation.tokens_per_s:,.1f} tokens a second"] if generation.tokens_per_s else []
    if generation.divergences:
        first = generation.divergences[0]
        tie = "a near tie: the logits agree" if first.near_tie else "the logits differ too"
        said.append(
            f"{generation.differing:,} of {counted(generation.prompts, 'generation')} change, "
            f"as {first.source} does at token "
            f"{first.position}, where the baseline's margin is {first.margin:.2g} ({tie})"
        )
    return "; ".join(said)


def _by_element(accuracy: Accuracy) -> str | None:
    leading = [item for item in accuracy.outputs if item.verdict == accuracy.verdict and item.cause != "no_reference"]
    lead = next((item for item in leading if item.cause == accuracy.cause), leading[0] if leading else None)
    if lead is None or accuracy.verdict == "match":
        return None
    if accuracy.cause == "random":
        names = ", ".join(item.name for item in leading[:4])
        return f"non-deterministic: inferences on the same inputs disagree, so {names} cannot be compared"
    if accuracy.cause == "sensitive":
        mend = f"give real values for {', '.join(accuracy.sensitive_to[:4])} {_GIVE_INPUTS}"
        return f"outputs cannot be compared on generated inputs: {_size_beside_noise(lead, accuracy)}; {mend}"
    said = f"{lead.name}: {of_output(lead)}"
    if accuracy.cause in ("all_nan", "empty"):
        return f"{said}; give inputs that bring out real values, {_GIVE_INPUTS}"
    if accuracy.cause == "rounding":
        return f"{said}. That is the size of rounding: {_size_beside_noise(lead, accuracy)}"
    if accuracy.cause == "changed_later":
        return f"after the caller wrote over its input buffer, {said}"
    if lead.call:
        said = f"on call {lead.call}{', which repeats an earlier feed' * (lead.against == ITSELF)}, {said}"
    return said + " (the model draws random numbers, whose sequence may differ)" * (
        accuracy.draws_random and (accuracy.cosine or 0) < 0.99
    )


def _size_beside_noise(output: OutputAccuracy, accuracy: Accuracy) -> str:
    how = _NOISE_FROM[accuracy.noise_source or "nudged"]
    moved = f"{output.name} moves by {output.rms_error:.2g} (root mean square)"
    return f"{moved}, and the baseline's own by {output.noise:.2g} {how}"


def of_speed(comparison: Comparison) -> str | None:
    said = {
        "few_blocks": "too few blocks were finished",
        "noise": f"blocks vary by {comparison.spread or 0:.1%}, too much to decide",
        "near_margin": f"it differs by {(comparison.ratio or 1) - 1:+.1%}, too near the margin to call",
        "simulated": "a simulator's speed says nothing about hardware",
    }.get(comparison.cause or "")
    return f"the time budget ran out: {said}" if comparison.budget_spent else said


def of_weight(weight: Weight) -> str:
    if weight.aspect == "growth":
        return f"its memory keeps growing, by {weight.value:.3g} KB a call"
    shown = (lambda mb: f"{mb:,.0f} MB") if weight.aspect in ("memory", "address_space") else milliseconds
    what = _WEIGHTS[weight.aspect]
    ratio = with_interval(Comparison(ratio=weight.ratio, interval=weight.interval))
    return f"{what} {shown(weight.value)} against {shown(weight.baseline_value or 0)}, {ratio}"


def of_status(ruling: Ruling, evidence: Evidence) -> str | None:
    said = evidence.failure.message if evidence.failure else None
    return in_words(problem, said) if (problem := problem_of(ruling, evidence)) else said
