"""Compares outputs: structure, type and shape first, then integers exactly and floats within a tolerance."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto

from onnx_matrix._tensors import Array, from_array, is_float, to_array, type_name
from onnx_matrix_schemas.matrix import Limits, Tolerance
from onnx_matrix_schemas.results import Accuracy, OutputAccuracy, WorstElement
from onnx_matrix_schemas.wire import Value

# rtol, and atol as a share of the tensor's scale.
_DEFAULTS: dict[int, tuple[float, float]] = {
    TensorProto.FLOAT: (1e-4, 2e-4),
    TensorProto.DOUBLE: (1e-5, 1e-5),
    TensorProto.COMPLEX64: (1e-4, 2e-4),
    TensorProto.COMPLEX128: (1e-5, 1e-5),
    TensorProto.FLOAT16: (1e-2, 1e-2),
    TensorProto.BFLOAT16: (4e-2, 4e-2),
}
# Masked scores are filled with values of at least this size.
_SENTINEL = 1e4
# A column of small values is held to a hundredth of its own size, but never to less than this part of atol.
_TIGHTEST_COLUMN, _FEWEST_IN_COLUMN = 30, 16
_LONGEST_TAIL, _SHARE_IN_TAIL, _FEWEST_FOR_TAIL = 100, 0.04, 10_000


@dataclass(frozen=True)
class Judging:
    outputs: list[str]
    tolerance: Tolerance
    half_type: int | None = None
    """A float32 output is no more exact than the 16-bit type that it was computed in."""
    least_rtol: float = 0

    def limits(self, output: str) -> Limits:
        own = self.tolerance.outputs.get(output, Limits()).model_dump(exclude_none=True)
        return Limits(**{**self.tolerance.model_dump(exclude={"outputs"}), **own})


def compare(actual: list[Value], references: Mapping[str, Value], judging: Judging, reference: str) -> Accuracy:
    """An output that ``references`` lacks is unchecked."""
    outputs = [
        _value(name, value, references[name], judging, judging.limits(name))
        if name in references
        else OutputAccuracy(name=name, verdict="unchecked", reason="there is nothing to compare it with")
        for name, value in zip(judging.outputs, actual, strict=True)
    ]
    worst = _joined("", outputs)
    reason = next((f"{item.name}: {item.reason}" for item in outputs if item.verdict == worst.verdict != "match"), None)
    figures = worst.model_dump(include={"verdict", "max_abs_error", "max_rel_error", "cosine"})
    return Accuracy(**figures, reference=reference, reason=reason, outputs=outputs)


def _joined(name: str, parts: list[OutputAccuracy]) -> OutputAccuracy:
    def known(figures: Iterable[float | None]) -> list[float]:
        return [figure for figure in figures if figure is not None]

    order = ("mismatch", "match", "unchecked")
    lead = min(parts, key=lambda part: order.index(part.verdict), default=OutputAccuracy(name=name, verdict="match"))
    figures = {
        "name": name,
        "max_abs_error": max(known(part.max_abs_error for part in parts), default=None),
        "max_rel_error": max(known(part.max_rel_error for part in parts), default=None),
        "cosine": min(known(part.cosine for part in parts), default=None),
    }
    return lead.model_copy(update=figures)


def _value(name: str, actual: Value, reference: Value, judging: Judging, limits: Limits) -> OutputAccuracy:
    def differs(what: str, got: object, wanted: object) -> OutputAccuracy:
        return OutputAccuracy(name=name, verdict="mismatch", reason=f"{what} {got} instead of {wanted}"[:300])

    kind = actual["kind"]
    if kind != reference["kind"]:
        return differs("a", kind, f"a {reference['kind']}")
    if kind == "none":
        return OutputAccuracy(name=name, verdict="match")
    if kind == "sequence":
        if len(actual["items"]) != len(reference["items"]):
            return differs("length", len(actual["items"]), len(reference["items"]))
        pairs = zip(actual["items"], reference["items"], strict=True)
        return _joined(name, [_value(name, one, other, judging, limits) for one, other in pairs])
    if kind == "map":
        if sorted(actual["keys"], key=str) != sorted(reference["keys"], key=str):
            return differs("keys", actual["keys"], reference["keys"])
        return _value(name, _map_values(actual), _map_values(reference), judging, limits)
    if actual["type"] != reference["type"]:
        return differs("type", type_name(actual["type"]), type_name(reference["type"]))
    if actual["shape"] != reference["shape"]:
        return differs("shape", actual["shape"], reference["shape"])
    with np.errstate(all="ignore"):
        got, wanted = to_array(actual), to_array(reference)
        if is_float(actual["type"]):
            return _floats(name, got, wanted, actual["type"], judging, limits)
        return _exact(name, got, wanted, judging.tolerance.outputs.get(name))


def _map_values(value: Value) -> Value:
    ordered = np.array([item for _, item in sorted(zip(map(str, value["keys"]), value["values"], strict=True))])
    return from_array(ordered.astype(np.float32) if ordered.dtype.kind == "f" else ordered)


def _exact(name: str, got: Array, wanted: Array, own: Limits | None) -> OutputAccuracy:
    wrong = np.asarray(got != wanted)
    result = OutputAccuracy(name=name, verdict="match", size=got.size, wrong=0)
    badness = wrong.astype(np.float64)
    if got.dtype.kind != "O" and got.size:
        # Float64 cannot tell large integers apart, so a difference counts as at least 1.
        badness = np.maximum(np.abs(got.astype(np.float64) - wanted.astype(np.float64)), wrong)
        _record_errors(result, got.astype(np.float64).ravel(), wanted.astype(np.float64).ravel(), badness.ravel())
        # A model-wide tolerance is meant for its floats; an integer output is loosened only by its name.
        if own and (own.atol or own.rtol):
            wrong = badness > (own.atol or 0) + (own.rtol or 0) * np.abs(wanted.astype(np.float64))
    if wrong.any():
        result.verdict, result.wrong = "mismatch", int(wrong.sum())
        result.worst = _element(got, wanted, int(badness.argmax()))
        result.reason = f"{result.wrong:,} of {got.size:,} values differ"
    return result


def _floats(
    name: str, got: Array, wanted: Array, element_type: int, judging: Judging, limits: Limits
) -> OutputAccuracy:
    result = OutputAccuracy(name=name, verdict="match", size=got.size, wrong=0)
    if not got.size:
        return result
    wide = np.complex128 if got.dtype.kind == "c" else np.float64
    one, other = got.astype(wide).ravel(), wanted.astype(wide).ravel()
    finite = np.isfinite(one) & np.isfinite(other)
    misplaced = ~finite & (one != other) & ~(np.isnan(one) & np.isnan(other))
    one[~finite] = other[~finite] = 0
    error = np.abs(one - other)
    if finite.any():
        _record_errors(result, one, other, error)
    rtol, atol = _tolerances(other, element_type, judging, limits)
    allowed = np.broadcast_to(atol, error.shape)
    if limits.atol is None and rtol < 1e-2 and (error > atol / _TIGHTEST_COLUMN).any():
        floor = atol / _TIGHTEST_COLUMN
        if limits.rtol is None:
            atol = _with_tail(error, atol)
        allowed = _by_column(np.maximum(np.abs(one), np.abs(other)).reshape(got.shape), atol, floor).ravel()
    excess = error - (allowed + rtol * np.abs(other))
    atol = float(allowed[excess.argmax()]) if (excess > 0).any() else atol
    # A top k of no more than k entries could never differ.
    classes = next((size for size in reversed(got.shape) if size > 1), 1)
    top_k = limits.top_k if limits.top_k and limits.top_k < classes else None
    by_element = limits.rtol is not None or limits.atol is not None or not (limits.cosine or top_k)
    result.tolerance = {**({"rtol": rtol, "atol": atol} if by_element else {}), **limits.model_dump(exclude_none=True)}
    if misplaced.any():
        result.wrong = int(misplaced.sum())
        result.reason = f"NaN or infinity differs in {result.wrong:,} of {got.size:,} places"
    elif by_element and (excess > 0).any():
        result.wrong = int((excess > 0).sum())
        result.reason = f"{result.wrong:,} of {got.size:,} values differ, by up to {result.max_abs_error:.3g}"
    elif limits.cosine and error.any() and (result.cosine or 0) < limits.cosine:
        result.reason = f"cosine {result.cosine or 0:.6f} is below {limits.cosine}"
    elif top_k and (rows := _rows_with_other_top(one.real, other.real, classes, top_k)):
        result.reason = f"the top {limits.top_k} differ in {rows:,} rows"
    if result.reason:
        result.verdict = "mismatch"
    place = misplaced if misplaced.any() else excess if (excess > 0).any() else error
    result.worst = _element(got, wanted, int(place.argmax()))
    return result


def _tolerances(reference: Array, element_type: int, judging: Judging, limits: Limits) -> tuple[float, float]:
    # Eight-bit floats and smaller are compared exactly: one step is already a large error.
    rtol, share = _DEFAULTS.get(element_type, (0.0, 0.0))
    if rtol and judging.half_type:
        rtol, share = max((rtol, share), _DEFAULTS[judging.half_type])
    atol = _absolute_tolerance(np.abs(reference), share) if limits.atol is None else limits.atol
    if judging.least_rtol and limits.atol is None:
        atol = max(atol, 1e-7)
    return max(rtol, judging.least_rtol) if limits.rtol is None else limits.rtol, atol


def _absolute_tolerance(sizes: Array, share: float) -> float:
    """Rounding errors follow the tensor's usual size, not each element's. A few huge values must not set it."""
    sizes = sizes[sizes > 0]
    if not sizes.size:
        return share * 1e-2
    if (ordinary := sizes[sizes < _SENTINEL * 0.99]).size >= 0.05 * sizes.size:
        sizes = ordinary
    cap = float(np.quantile(sizes, 0.9, method="lower"))
    scale = cap * math.sqrt(float(np.mean(np.minimum(sizes / cap, 1) ** 2)))
    return max(share * scale, share * 1e-3 * float(sizes.max()))


def _with_tail(error: Array, atol: float) -> float:
    """In a deep model nearly every value is a little off, and a few of very many are further. A fault stands alone."""
    if error.size < _FEWEST_FOR_TAIL or (error > atol).mean() > _SHARE_IN_TAIL:
        return atol
    usual = math.sqrt(float(np.mean(np.minimum(error, np.quantile(error, 0.9)) ** 2)))
    return max(atol, _LONGEST_TAIL * usual) if usual <= atol / 4 else atol


def _by_column(sizes: Array, atol: float, floor: float) -> Array:
    """A detector's scores sit beside its pixel coordinates, along the last axis or the channels."""
    allowed = np.full(sizes.shape, atol)
    for axis in {1, sizes.ndim - 1} if sizes.ndim > 1 else ():
        others = tuple(index for index in range(sizes.ndim) if index != axis)
        known = np.count_nonzero(sizes, others, keepdims=True) >= _FEWEST_IN_COLUMN
        own = np.maximum(sizes.max(others, keepdims=True) / 100, floor)
        allowed = np.minimum(allowed, np.where(known, own, atol))
    return allowed


def _record_errors(result: OutputAccuracy, one: Array, other: Array, error: Array) -> None:
    largest = np.finfo(np.float64).max
    result.max_abs_error = float(min(error.max(), largest))
    result.max_rel_error = float(min((error[other != 0] / np.abs(other[other != 0])).max(initial=0), largest))
    if one.any() and other.any():
        one, other = one / np.abs(one).max(), other / np.abs(other).max()
        # Not a dot product: BLAS would leave threads spinning into a timed turn.
        lengths = math.sqrt(np.sum(np.abs(one) ** 2) * np.sum(np.abs(other) ** 2))
        result.cosine = float(np.clip(np.sum(one * np.conj(other)).real / lengths, -1, 1))


def _rows_with_other_top(one: Array, other: Array, classes: int, k: int) -> int:
    one, other = (values.reshape(-1, classes) for values in (one, other))
    # By the reference's values, so that a tie at the k-th place can go either way.
    picked = np.take_along_axis(other, np.argsort(-one, axis=1, kind="stable")[:, :k], axis=1)
    return int((np.sort(picked, axis=1) != np.sort(other, axis=1)[:, -k:]).any(axis=1).sum())


def _element(got: Array, wanted: Array, flat_index: int) -> WorstElement:
    index = tuple(int(position) for position in np.unravel_index(flat_index, got.shape))
    return WorstElement(index=list(index), actual=str(got[index])[:200], reference=str(wanted[index])[:200])
