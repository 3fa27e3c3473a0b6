"""How an output stands to the truth, and what that makes of its comparison with the baseline.

A wrong truth is a false alarm on every release, so a wide band of doubt lies between right and wrong. An output in it
is left to the baseline.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from onnx_matrix._compare.evidence import Evidence, Policy
from onnx_matrix._compare.outputs import as_table, compare, largest_overshoot, worst_of
from onnx_matrix._compare.rounding import differs_in_values
from onnx_matrix._models.tensors import Values, holds_floats
from onnx_matrix_schemas.cells import EXPECTED, ITSELF, REFEREE, Accuracy, OutputAccuracy, Seconder

Rounding = Literal["plain", "wide", "up", "down"]
"""The runner's reference/rounding.py describes each."""
# An error of up to so many times the truth's own movement may be rounding.
_ABOUT = 4
# Sound kernels use approximations that the reference does not, so it takes so many tolerances to be wrong.
_SURELY = 10
_AS_NEAR = 2


class Standing(NamedTuple):
    place: Literal["right", "near", "doubt", "far"]
    result: OutputAccuracy
    """Against the truth."""

    @property
    def agrees(self) -> bool:
        return self.place in ("right", "near")


@dataclass
class Truth:
    """One witness's outputs for a sample. Each is the truth once another vote has agreed with it."""

    calls: list[Values]
    rounded: Callable[[Rounding], list[Values] | None] | None = None
    """The same with another rounding. Only the reference can give that."""
    open: frozenset[str] = frozenset()
    beyond_domain: frozenset[str] = frozenset()
    """The outputs behind a NaN or infinity that finite values made."""
    seconded: set[str] = field(default_factory=set)
    seconder: Seconder | None = None
    is_of_baseline: bool = True
    """False where the baseline runs another file, so that being right excuses no difference from it."""
    _standings: list[tuple[list[Values], str, Standing]] = field(default_factory=list)

    def standing(self, evidence: Evidence, name: str, policy: Policy) -> Standing:
        found = next(
            (item for calls, output, item in self._standings if calls is evidence.calls and output == name), None
        )
        if found is None:
            found = self._measured(evidence.calls, name, policy.at_the_precision_of(evidence))
            self._standings.append((evidence.calls, name, found))
        return found._replace(result=found.result.model_copy())

    def corrected(self, evidence: Evidence, name: str, policy: Policy) -> Evidence:
        """The evidence itself, unless that output is wrong."""
        if name not in self.seconded or self.standing(evidence, name, policy).place != "far":
            return evidence
        calls = [{**own, name: right[name]} for own, right in zip(evidence.calls, self.calls, strict=True)]
        return replace(evidence, calls=[*calls])

    def _measured(self, calls: list[Values], name: str, policy: Policy) -> Standing:
        result, plain = _compared(calls, self.calls, name, policy), policy.with_default_limits()
        if result.verdict == "match" or _compared(calls, self.calls, name, plain).verdict == "match":
            return Standing("right", result)
        if self.rounded is None:
            is_sure = not policy.traits.quantised and not self._within(calls, result, [], plain)
            return Standing("far" if is_sure else "doubt", result)
        if (wide := self.rounded("wide")) is None:
            return Standing("doubt", result)
        # More precision than the graph asks for is no fault.
        if _compared(calls, wide, name, plain).verdict == "match":
            return Standing("right", result)
        result.noise = _compared(wide, self.calls, name, plain).rms_error
        is_about = _is_rounding(result, calls) and (result.rms_error or 0) <= _ABOUT * (result.noise or 0)
        if is_about and self._overshoot(calls, name, plain) <= _ABOUT * self._overshoot(wide, name, plain):
            return Standing("near", result)
        if self._within(calls, result, [wide], plain):
            return Standing("doubt", result)
        up, down = self.rounded("up"), self.rounded("down")
        return Standing(
            "far" if up and down and not self._within(calls, result, [up, down], plain) else "doubt", result
        )

    def _within(
        self, calls: list[Values], result: OutputAccuracy, others: Sequence[list[Values]], policy: Policy
    ) -> bool:
        """Whether other roundings move the truth about as far as these outputs are from it."""
        name = result.name
        moved = [_compared(other, self.calls, name, policy) for other in others]
        if any(item.cause in ("structure", "not_finite") for item in moved):
            return True
        value = calls[0][name]
        is_narrow = isinstance(value, np.ndarray) and value.dtype.kind in "iu" and value.itemsize <= 2
        if result.cause == "values" and is_narrow and policy.traits.quantised:
            # These are steps of a scale, and no classes.
            return any((result.max_abs_error or 0) <= _ABOUT * (item.max_abs_error or 0) for item in moved)
        if not _is_rounding(result, calls):
            is_discrete = result.cause == "values"
            return is_discrete and any((result.wrong or 0) <= _ABOUT * (item.wrong or 0) for item in moved)
        reach = max((_ABOUT * self._overshoot(other, name, policy) for other in others), default=0)
        return self._overshoot(calls, name, policy) <= max(_SURELY, reach)

    def _overshoot(self, calls: list[Values], name: str, policy: Policy) -> float:
        pairs = zip(calls, self.calls, strict=True)
        return max(largest_overshoot(own[name], right[name], policy) for own, right in pairs)


def _compared(calls: list[Values], other: list[Values], name: str, policy: Policy) -> OutputAccuracy:
    # Entries in an open order are sorted together.
    group = {name}.union(*(order.along for order in policy.traits.open_orders if name in order.along))
    parts = []
    for number, (own, theirs) in enumerate(zip(calls, other, strict=True), 1):
        results = compare(own, {key: theirs[key] for key in group if key in theirs}, policy)
        parts += [
            item.model_copy(update={"call": number if calls[1:] else None}) for item in results if item.name == name
        ]
    return worst_of(parts, name).model_copy(update={"against": REFEREE})


def _is_rounding(result: OutputAccuracy, calls: list[Values]) -> bool:
    """Whether it could be: a changed class is not, nor is a shape or a NaN."""
    value = as_table(calls[0][result.name])
    parts = value if isinstance(value, list) else [value]
    return differs_in_values(result) and all(map(holds_floats, parts))


def under_truth(
    output: OutputAccuracy, evidence: Evidence, baseline: Evidence | None, truth: Truth | None, policy: Policy
) -> OutputAccuracy:
    """``output`` is its result against ``expected``, the baseline or itself. The truth may overturn that."""
    name = output.name
    if output.against == EXPECTED and output.verdict != "unchecked":
        output.truth = "right" if output.verdict == "match" else "wrong"
        if baseline and output.truth == "wrong" and all(name in side.calls[-1] for side in (evidence, baseline)):
            output.as_on_baseline = _compared(evidence.calls, baseline.calls, name, policy).verdict == "match"
        return output
    if output.against == ITSELF or (output.verdict == "unchecked" and output.cause != "no_reference"):
        return output
    if truth is None or name not in truth.seconded:
        return _by_precedent(output, evidence, policy)
    mine = truth.standing(evidence, name, policy)
    theirs = truth.standing(baseline, name, policy) if baseline and truth.is_of_baseline else None
    if mine.place == "doubt":
        return _by_precedent(output, evidence, policy)
    if mine.place == "far":
        if not (output.verdict == "mismatch" and (theirs is None or theirs.agrees)):
            mine.result.as_on_baseline = output.verdict == "match"
            output = mine.result
        output.truth = "wrong"
        return output
    is_fix = theirs is not None and theirs.place == "far" and output.verdict == "mismatch"
    if is_fix or output.cause == "no_reference":
        return mine.result.model_copy(update={"verdict": "match", "cause": None, "truth": "right", "fixed": is_fix})
    if output.verdict == "mismatch" and baseline and theirs and _is_rounding(output, evidence.calls):
        distance, usual = mine.result.rms_error or 0, max(theirs.result.rms_error or 0, mine.result.noise or 0)
        # Limits that are tighter than the defaults ask to hear of rounding.
        is_wanted = _compared(evidence.calls, baseline.calls, name, policy.with_default_limits()).verdict == "match"
        if not is_wanted and (mine.place == "right" or distance <= _AS_NEAR * usual):
            output.verdict, output.by_rounding, output.noise = "match", True, mine.result.noise
            output.magnitude = _magnitude(baseline, name)
    output.truth = "right" if output.verdict == "match" else None
    return output


def _by_precedent(output: OutputAccuracy, evidence: Evidence, policy: Policy) -> OutputAccuracy:
    """The referee sees the worst first, so what it found there speaks for the samples that it has no time for."""
    if output.verdict != "mismatch" or output.name not in evidence.calls[0]:
        return output
    precedents = policy.rounding.get(output.name, ()) if _is_rounding(output, evidence.calls) else ()
    magnitude = _magnitude(evidence, output.name) if precedents else 0
    if any(_is_no_larger(output, magnitude, other, _AS_NEAR) for other in precedents):
        output.verdict, output.by_rounding = "match", True
    elif output.name in policy.discredited:
        output.verdict, output.cause = "unchecked", "wrong_baseline"
    return output


def _is_no_larger(output: OutputAccuracy, magnitude: float, other: OutputAccuracy, slack: float) -> bool:
    """Both in itself and for the size of its values: what is rounding in a large output is all of a small one."""
    slack *= min(1, magnitude / (other.magnitude or math.inf))
    is_as_near = 0 < (output.rms_error or 0) <= slack * (other.rms_error or 0)
    return is_as_near and (output.max_abs_error or 0) <= slack * (other.max_abs_error or 0)


def _magnitude(evidence: Evidence, name: str) -> float:
    tables = (as_table(call[name]) for call in evidence.calls)
    arrays = [array for table in tables for array in (table if isinstance(table, list) else [table])]
    finite = [np.nan_to_num(array.astype(np.float64), posinf=0, neginf=0) for array in arrays if holds_floats(array)]
    return math.sqrt(sum(np.vdot(array, array) for array in finite) / max(1, sum(array.size for array in finite)))


def with_precedent(policy: Policy, accuracy: Accuracy | None) -> Policy:
    """With what the referee found on one sample."""
    if accuracy is None:
        return policy
    for output in accuracy.outputs:
        if output.fixed and output.name not in policy.covered | policy.discredited:
            policy = replace(policy, discredited=policy.discredited | {output.name})
        if output.by_rounding and output.truth:
            known = policy.rounding.get(output.name, ())
            if not any(_is_no_larger(output, output.magnitude or 0, other, 1) for other in known):
                policy = replace(policy, rounding={**policy.rounding, output.name: (*known, output)})
    return policy


def dispute_in(accuracy: Accuracy | None) -> float:
    """How far it is from the baseline where that is not accounted for, whether or not an agreement covers it."""
    if accuracy is None:
        return 0
    disputed = (
        item
        for item in accuracy.outputs
        if item.cause in ("structure", "not_finite", "values", "cosine", "top_k", "wrong_baseline")
        and item.against not in (EXPECTED, ITSELF)
        and not item.by_rounding
    )
    return max((item.max_abs_error or float("inf") for item in disputed), default=0)
