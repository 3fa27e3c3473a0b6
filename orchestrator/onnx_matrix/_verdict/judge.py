"""The one judge: from what a case did on a sample, and what its reference did, to a ruling."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from onnx_matrix._compare.evidence import Evidence, Policy
from onnx_matrix._compare.outputs import as_table, compare, worst_of
from onnx_matrix._compare.rounding import allow_for_rounding, differs_in_values
from onnx_matrix._models.samples import Sample
from onnx_matrix._models.tensors import Value, Values, holds_floats, kind_of
from onnx_matrix._system.pieces import pieces
from onnx_matrix._verdict.truth import Truth, under_truth
from onnx_matrix._verdict.verdicts import BROKEN
from onnx_matrix_schemas.cells import (
    EXPECTED,
    ITSELF,
    REFEREE,
    Accuracy,
    AccuracyCause,
    Difference,
    OutputAccuracy,
    Status,
    StatusCause,
)


@dataclass(frozen=True)
class Ruling:
    status: Status
    cause: StatusCause | None = None
    accuracy: Accuracy | None = None

    @property
    def verdict(self) -> str:
        """Of the outputs, or the status where there are none."""
        return self.accuracy.verdict if self.accuracy else self.status

    @property
    def is_finding(self) -> bool:
        return self.status in BROKEN or self.verdict == "mismatch"

    @property
    def wrong_outputs(self) -> list[OutputAccuracy]:
        return [item for item in self.accuracy.outputs if item.verdict == "mismatch"] if self.accuracy else []


def judge(
    evidence: Evidence, reference: Evidence | None, sample: Sample, policy: Policy, truth: Truth | None = None
) -> Ruling:
    """``reference`` ran the same sample. It is None, or the evidence itself, where there is no other."""
    if reference is evidence or (reference and where_it_ran(reference).status != "ok"):
        reference = None
    if (ruling := where_it_ran(evidence, reference)).status != "ok":
        return ruling
    policy = policy.for_sides(sample.is_probe, evidence, reference)
    return Ruling("ok", accuracy=_accuracy(evidence, reference, sample, policy, truth))


def where_it_ran(evidence: Evidence, reference: Evidence | None = None) -> Ruling:
    """A ruling that leaves the outputs aside."""
    asked, facts, failure = evidence.asked, evidence.facts, evidence.failure
    if failure and failure.absent and reference and asked.needs_the_same_as(reference.asked):
        # The reference shows that the device is there.
        return Ruling("load_error", "did_not_start")
    if failure:
        return Ruling("env_error" if failure.absent and asked.require_device else failure.status)
    if facts.provider is None:
        return Ruling("ok") if asked.device in ("auto", facts.device_used) else Ruling("fallback", "other_device")
    if facts.placement is None:
        return Ruling("env_error", "placement_unproven")
    if facts.provider not in [item.provider for item in facts.placement]:
        return Ruling("fallback", "no_node")
    if facts.fell_back_inside:
        return Ruling("fallback", "inner_fallback")
    return Ruling("fallback", "partial_offload") if facts.nodes_on_cpu and not asked.allow_partial else Ruling("ok")


def after_the_first(evidence: Evidence, reference: Evidence, sample: Sample, policy: Policy) -> Policy:
    """Only the first sample is given twice, so what that shows of random and unsteady outputs holds for the rest."""
    theirs = frozenset(_against_itself(reference, sample, policy))
    is_random = policy.traits.random & {*theirs, *_against_itself(evidence, sample, policy)}
    return replace(policy, random=policy.traits.random if is_random else frozenset(), unsteady=theirs)


def _accuracy(
    evidence: Evidence, reference: Evidence | None, sample: Sample, policy: Policy, truth: Truth | None
) -> Accuracy:
    unsteady = _against_itself(evidence, sample, policy)
    theirs = (
        {*policy.unsteady, *_against_itself(reference, sample, policy)} - {*sample.expected} if reference else set()
    )
    # A label that is drawn at random can come out the same twice, so one random output gives all of them away.
    random = policy.traits.random if policy.traits.random & {*unsteady, *theirs} else policy.random
    outputs, open_ones = [], policy.open
    if truth and reference and reference.asked.processor != evidence.asked.processor:
        # Each processor settles what is open in its own way, and no release is to blame for that.
        open_ones |= truth.open - {*sample.expected}
    for output in _against_references(evidence, reference, sample, policy):
        if output.name in random and not _is_no_draw(output, reference, policy):
            output = OutputAccuracy(name=output.name, verdict="unchecked", cause="random")
        elif output.name in unsteady and output.name not in random:
            output = unsteady[output.name]
        elif output.name in theirs - random and output.verdict == "mismatch":
            output = OutputAccuracy(name=output.name, verdict="unchecked", cause="unsteady_reference")
        elif output.name in open_ones and output.verdict == "mismatch":
            output = OutputAccuracy(name=output.name, verdict="unchecked", cause="open")
        is_hollow = truth and output.cause == "no_reference" and _is_all_nan(evidence.calls[-1][output.name])
        output = under_truth(output, evidence, reference, None if is_hollow else truth, policy)
        if output.name in policy.covered and differs_in_values(output):
            output.verdict = "match"
        outputs.append(output)
    if not sample.is_probe:
        _discount_hollow(outputs, evidence.calls, sample)
    accuracy = _summed_up(outputs, reference.asked.target if reference else None)
    if accuracy.cause == "unrepeatable" and sample.reuses_buffers and evidence.again:
        accuracy.cause = "changed_later"
    accuracy.seconded_by = truth.seconder if truth and accuracy.truth == "wrong" else None
    accuracy.deterministic = not (unsteady or random)
    accuracy.draws_random = any(item.verdict == "mismatch" and item.name in policy.traits.random for item in outputs)
    return allow_for_rounding(accuracy, reference.noise or [], sample, policy) if reference else accuracy


def _is_no_draw(output: OutputAccuracy, reference: Evidence | None, policy: Policy) -> bool:
    """Whether it differs in a way that other random numbers would not bring about."""
    if output.cause == "structure":
        return policy.traits.keeps_shapes
    return output.cause == "not_finite" and bool(
        reference and all(is_finite(call[output.name]) for call in reference.calls)
    )


def is_finite(value: Value) -> bool:
    value = as_table(value)
    if isinstance(value, list):
        return all(map(is_finite, value))
    return not holds_floats(value) or all(np.isfinite(part).all() for _, [part] in pieces(value))


def _against_references(
    evidence: Evidence, reference: Evidence | None, sample: Sample, policy: Policy
) -> list[OutputAccuracy]:
    """``expected`` judges the outputs that it gives, and the reference all the others."""
    found: dict[str, list[OutputAccuracy]] = {name: [] for name in evidence.calls[-1]}
    for index, outputs in enumerate(evidence.calls):
        expected = sample.expected if index == len(evidence.calls) - 1 else {}
        sides: list[tuple[str, Values]] = [(EXPECTED, expected)] if expected else []
        if reference:
            sides.append(
                (reference.asked.target, {k: v for k, v in reference.calls[index].items() if k not in expected})
            )
        for against, values in sides:
            for result in compare(outputs, values, policy, sample.from_data_set and against == EXPECTED):
                result.against, result.call = against, index + 1 if len(evidence.calls) > 1 else None
                found[result.name].append(result)
            for name in (name for name in values if name not in outputs and not sample.only):
                lost = Difference(aspect="kind", actual="missing output", reference=kind_of(values[name]))
                found[name] = [
                    OutputAccuracy(name=name, verdict="mismatch", cause="structure", difference=lost, against=against)
                ]
    return [
        # A difference that an agreement may cover must not hide one in another call that it may not.
        worst_of(sorted(parts, key=differs_in_values) if name in policy.covered else parts)
        if parts
        else OutputAccuracy(name=name, verdict="unchecked", cause="no_reference")
        for name, parts in found.items()
    ]


def _against_itself(evidence: Evidence, sample: Sample, policy: Policy) -> dict[str, OutputAccuracy]:
    """The outputs that came out otherwise when the same feed was given again."""
    firsts = sample.first_uses
    found: dict[str, OutputAccuracy] = {}
    for index, outputs in enumerate([*evidence.calls, *(evidence.again or ())]):
        before = evidence.calls[firsts[index % len(firsts)]]
        if outputs is before:
            continue
        for result in compare(outputs, before, policy):
            if result.verdict == "mismatch":
                result.against, result.call = ITSELF, index + 1
                found.setdefault(result.name, result)
    return found


def _discount_hollow(outputs: list[OutputAccuracy], calls: list[Values], sample: Sample) -> None:
    """Agreeing on nothing but NaN, or on an empty result of generated inputs, proves nothing."""
    # Beside real scores, an empty output is by design, as in a merged decoder.
    has_scores = any(holds_floats(value) and value.size > 1 for value in calls[-1].values())
    for output in (item for item in outputs if item.verdict == "match" and item.against != EXPECTED and not item.fixed):
        if output.size == 0 and sample.guessed and not has_scores:
            output.verdict, output.cause, output.truth = "unchecked", "empty", None
        elif output.max_abs_error is None and all(_is_all_nan(call[output.name]) for call in calls):
            output.verdict, output.cause, output.truth = "unchecked", "all_nan", None


def _is_all_nan(value: Value) -> bool:
    value = as_table(value)
    if isinstance(value, list):
        return bool(value) and all(map(_is_all_nan, value))
    return holds_floats(value) and bool(value.size) and all(np.isnan(part).all() for _, [part] in pieces(value))


def _summed_up(outputs: list[OutputAccuracy], reference: str | None) -> Accuracy:
    compared = [item for item in outputs if item.cause != "no_reference"]
    if not compared:
        return Accuracy(verdict="unchecked", cause="no_reference")
    worst = worst_of(compared)
    # What a label agrees on is worth nothing beside scores that are all NaN, so those come first.
    doubts = sorted((item for item in compared if item.verdict == "unchecked"), key=lambda item: item.cause == "random")
    lead = worst if worst.verdict == "mismatch" or not doubts else doubts[0]
    cause: AccuracyCause | None = "unrepeatable" if lead.against == ITSELF else lead.cause
    usual = next((side for side in (EXPECTED, REFEREE) if any(item.against == side for item in outputs)), reference)
    is_wrong = any(item.truth == "wrong" and item.verdict == "mismatch" for item in outputs)
    is_right = all(item.truth == "right" for item in outputs if item.cause != "random")
    truth = "wrong" if is_wrong else "right" if is_right and worst.verdict == "match" else None
    against = lead.against if lead.verdict == "mismatch" else usual
    figures = {"max_abs_error": worst.max_abs_error, "max_rel_error": worst.max_rel_error, "cosine": worst.cosine}
    return Accuracy(verdict=lead.verdict, cause=cause, reference=against, truth=truth, outputs=outputs, **figures)  # type: ignore[arg-type]
