"""What a probe's evidence is worth before it is confirmed."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from onnx_matrix._compare.agreement import Measurement, passes
from onnx_matrix._compare.evidence import Evidence, Policy
from onnx_matrix._compare.outputs import as_table
from onnx_matrix._compare.rounding import differs_in_values, is_about
from onnx_matrix._models.samples import Sample
from onnx_matrix._models.tensors import Value, Values
from onnx_matrix._system.pieces import pieces
from onnx_matrix._verdict.judge import Ruling, is_finite, judge
from onnx_matrix._verdict.ledger import Ledger
from onnx_matrix._verdict.truth import Truth
from onnx_matrix_schemas.cells import Accuracy, Agreed

_SAME = Ruling("ok", accuracy=Accuracy(verdict="match"))


def first_ruling(
    evidence: Evidence, reference: Evidence | None, sample: Sample, policy: Policy, truth: Truth | None = None
) -> Ruling:
    if not (evidence.failure or truth) and evidence.again is None:
        usual = reference.calls if reference else [evidence.calls[first] for first in sample.first_uses]
        if _same(evidence.calls, usual):
            return _SAME
    ruling = judge(evidence, reference, sample, policy, truth)
    return _SAME if not truth and ruling.accuracy and ruling.accuracy.cause == "no_reference" else ruling


def covered_under(ruling: Ruling, sample: Sample, sides: tuple[Evidence, Evidence], ledger: Ledger) -> frozenset[str]:
    """The outputs whose difference under a probe the user's agreement accepts.

    The probe must meet its bound, or differ by about as much as the samples do, on which that is measured.
    """
    measure, covered = ledger.policy.agreement, ledger.policy.covered
    wrong = {item.name: item for item in ruling.wrong_outputs}
    if measure is None or not covered:
        return frozenset()
    own = wrong.get(str(measure.output))
    if own is None or is_about(own, ledger.covered_rms):
        return covered
    if measure.metric == "neighbours" or not differs_in_values(own):
        return frozenset()
    # A probe has no labels, so the classes that change are taken for those that are lost.
    least = 1 - (measure.most_drop or 0) if measure.metric == "accuracy" else measure.at_least
    alone = Measurement(
        Agreed(metric="cosine" if measure.metric == "cosine" else "label", at_least=least, output=own.name)
    )
    alone.add(sample, sides[0].calls, sides[1].calls)
    return covered if passes(alone.result(True)) else frozenset()


def has_moved(outputs: Values, first: Values, random: Collection[str]) -> bool:
    """Whether other inputs gave other values. A constant that is repeated for more rows is the same."""

    def differs(one: Value, other: Value) -> bool:
        one, other = as_table(one), as_table(other)
        if isinstance(one, np.ndarray) and isinstance(other, np.ndarray) and one.shape != other.shape:
            return not _same(np.unique(one), np.unique(other))
        return not _same(one, other)

    return any(differs(value, first[name]) for name, value in outputs.items() if name not in random)


def leaves_the_domain(outputs: Sequence[Values], ordinary: Values) -> bool:
    """Whether the reference itself answers with NaN or infinity, as it did not on the ordinary sample."""
    return any(
        is_finite(ordinary.get(name)) and not is_finite(value) for call in outputs for name, value in call.items()
    )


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
