"""What a probe's evidence is worth before it is confirmed."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from onnx_matrix._compare.evidence import Evidence, Policy
from onnx_matrix._compare.outputs import as_table
from onnx_matrix._compare.rounding import could_be_rounding
from onnx_matrix._models.samples import Sample
from onnx_matrix._models.tensors import Value, Values, holds_floats
from onnx_matrix._system.pieces import pieces
from onnx_matrix._verdict.judge import Ruling, judge
from onnx_matrix_schemas.cells import Accuracy

_SAME = Ruling("ok", accuracy=Accuracy(verdict="match"))
_NOT_COMPARED = Ruling("ok", accuracy=Accuracy(verdict="unchecked"))


def first_ruling(
    evidence: Evidence, reference: Evidence | None, sample: Sample, policy: Policy, excused: Collection[str]
) -> Ruling:
    """``excused`` names the outputs whose difference is no news."""
    firsts = {id(feed): outputs for feed, outputs in zip(sample.calls, evidence.calls, strict=False)}
    usual = reference.calls if reference else [firsts.get(id(feed)) for feed in sample.calls]
    if not evidence.failure and evidence.again is None and _same(evidence.calls, usual):
        return _SAME
    ruling = judge(evidence, reference, sample, policy)
    if not (accuracy := ruling.accuracy) or accuracy.cause == "no_reference":
        return _SAME if accuracy else ruling
    wrong = {item.name for item in accuracy.outputs if item.verdict == "mismatch"}
    is_excused = wrong <= set(excused) or (policy.is_by_agreement and could_be_rounding(accuracy))
    return _NOT_COMPARED if wrong and is_excused else ruling


def leaves_the_domain(outputs: Sequence[Values], ordinary: Values) -> bool:
    """Whether the reference itself answers with NaN or infinity, as it did not on the ordinary sample."""
    return any(
        _is_finite(ordinary.get(name)) and not _is_finite(value) for call in outputs for name, value in call.items()
    )


def _is_finite(value: Value) -> bool:
    value = as_table(value)
    if isinstance(value, list):
        return all(map(_is_finite, value))
    return not holds_floats(value) or all(np.isfinite(part).all() for _, [part] in pieces(value))


def _same(one: object, other: object) -> bool:
    """To the last bit. Most probes of two releases are, and need no judge."""
    if isinstance(one, np.ndarray) and isinstance(other, np.ndarray):
        if (one.dtype, one.shape) != (other.dtype, other.shape):
            return False
        if one.dtype.kind == "O":
            return bool((one == other).all())
        return all(a.tobytes() == b.tobytes() for _, (a, b) in pieces(one, other))
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_same, one, other))
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_same(value, other[key]) for key, value in one.items())
    return type(one) is type(other) and one == other
