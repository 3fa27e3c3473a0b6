"""Compares two float tensors of one shape: by element, by each row's cosine, or by each row's best classes."""

from __future__ import annotations

import functools
import itertools
import math
from dataclasses import dataclass

import numpy as np

from onnx_matrix._compare import tolerance
from onnx_matrix._compare.tolerance import Precision
from onnx_matrix._models.tensors import Array
from onnx_matrix._system.pieces import pieces
from onnx_matrix_schemas.cells import ERROR_EDGES, OutputAccuracy, OutputCause, WorstElement
from onnx_matrix_schemas.matrix import Limits
from onnx_matrix_schemas.secrets import redact

_LARGEST = float(np.finfo(np.float64).max)
# State that is off by more than this part of its own size is no longer the same state.
_STATE_ERROR = 0.5
_THINNED_BY = 16


@dataclass(frozen=True)
class Rules:
    precision: Precision
    limits: Limits
    least_atol: float = 0
    is_state: bool = False
    """It has no classes to rank, so a model-wide top_k asks only that it is not lost."""
    largest: float | None = None
    """The whole tensor's largest value, where only a piece of it is compared."""
    cuts_rows: bool = False
    """A row is longer than a piece, so its cosine is taken apart from the pieces."""


class Pair:
    """Two tensors with their NaNs and infinities set to zero, in a type wide enough to subtract in."""

    def __init__(self, got: Array, wanted: Array) -> None:
        wide = np.result_type(got.dtype, np.float32) if got.dtype.kind in "fc" else np.float64
        self.raw = got, wanted = tuple(np.atleast_1d(side.astype(wide, copy=False)) for side in (got, wanted))
        finite = np.isfinite(got) & np.isfinite(wanted)
        self.misplaced = None
        if not finite.all():
            self.misplaced = ~finite & (got != wanted) & ~(np.isnan(got) & np.isnan(wanted))
            got, wanted = np.where(finite, got, 0), np.where(finite, wanted, 0)
        self.got, self.wanted, self.has_numbers = got, wanted, bool(finite.any())
        self.error, self.reference = np.abs(got - wanted), np.abs(wanted)
        self.columns = next((size for size in reversed(got.shape) if size > 1), 1)

    @functools.cached_property
    def sizes(self) -> Array:
        return np.asarray(np.maximum(np.abs(self.got), self.reference))

    def record_figures(self, result: OutputAccuracy) -> None:
        if not self.has_numbers:
            return
        result.max_abs_error = min(float(self.error.max()), _LARGEST)
        if not result.max_abs_error:
            result.max_rel_error, result.rms_error, result.cosine = 0, 0, 1 if self.reference.any() else None
            return
        relative = np.divide(self.error, self.reference, out=np.zeros_like(self.error), where=self.reference > 0)
        result.max_rel_error, result.rms_error = min(float(relative.max()), _LARGEST), rms(self.error)
        cosines = self.cosines(self.got, self.wanted)
        result.cosine = float(np.nanmin(cosines)) if not np.isnan(cosines).all() else None

    def cosines(self, got: Array, wanted: Array) -> Array:
        """Each row's. NaN where a side is all zero."""
        rows = [side.reshape(-1, self.columns) for side in (got, wanted)]
        one, other = (side / np.abs(side).max(axis=1, keepdims=True) for side in rows)
        # Not a dot product: BLAS would leave threads spinning into a timed turn.
        products = [
            (a * np.conj(b)).real.sum(axis=1, dtype=np.float64) for a, b in ((one, other), (one, one), (other, other))
        ]
        return np.asarray(np.clip(products[0] / np.sqrt(products[1] * products[2]), -1, 1))


def rms(sizes: Array) -> float:
    largest = min(float(sizes.max(initial=0)), _LARGEST)
    return min(largest * math.sqrt(float(np.mean(np.square(sizes / largest)))), largest) if largest else 0.0


def whole_rms(array: Array) -> float:
    return math.hypot(
        *(rms(Pair(part, part).reference) * math.sqrt(part.size / array.size) for _, [part] in pieces(array))
    )


def error_counts(errors: Array) -> list[int]:
    beyond = [errors.size, *(int(np.count_nonzero(errors > edge)) for edge in ERROR_EDGES), 0]
    return [more - fewer for more, fewer in itertools.pairwise(beyond)]


def worst_element(got: Array, wanted: Array, flat_index: int) -> WorstElement:
    index = tuple(int(position) for position in np.unravel_index(flat_index, got.shape))
    actual, reference = (redact(str(side[index]))[:200] for side in (got, wanted))
    return WorstElement(index=list(index), actual=actual, reference=reference)


def compare_floats(name: str, got: Array, wanted: Array, rules: Rules) -> OutputAccuracy:
    result = OutputAccuracy(name=name, verdict="match", size=got.size, wrong=0)
    if not got.size:
        return result
    pair = Pair(got, wanted)
    pair.record_figures(result)
    test = _Test(pair, rules)
    place = pair.error
    if failed := test.first_failed(result):
        result.verdict, (result.cause, result.wrong, place) = "mismatch", failed
    if failed or rules.largest is not None:
        result.error_counts = error_counts(pair.error)
    worst = int(place.argmax())
    result.worst = worst_element(got, wanted, worst)
    given = {key: value for key in Limits.model_fields if (value := getattr(rules.limits, key)) is not None}
    result.tolerance = {**(test.limits_at(worst) if test.by_element else {}), **given}
    return result


def long_row_cosine(got: Array, wanted: Array, rules: Rules) -> float:
    """The lowest of its bands. Those are found in a thinned copy that keeps each piece's largest values."""
    floor = max(tolerance.residue(rules.largest or 0, rules.precision.share), rules.least_atol)
    sizes = (np.sort(Pair(*parts).sizes) for _, parts in pieces(got, wanted))
    thinned = np.concatenate([np.r_[part[::_THINNED_BY], part[-_THINNED_BY:]] for part in sizes])
    edges = tolerance.band_edges(thinned, floor)
    sums = np.zeros((4, len(edges)))
    for _, parts in pieces(got, wanted):
        pair = Pair(*parts)
        band = np.searchsorted(edges, pair.sizes, "right")
        for place, (one, other) in enumerate(
            ((pair.got, pair.wanted), (pair.got, pair.got), (pair.wanted, pair.wanted))
        ):
            sums[place] += np.bincount(band, np.multiply(one, other, dtype=np.float64), len(edges))
        sums[3] += np.bincount(band[pair.error > floor], minlength=len(edges))
    cosines = np.nan_to_num(sums[0] / np.sqrt(sums[1]) / np.sqrt(sums[2]))
    return float(np.where(sums[3] > 0, cosines, 1).min())


def overshoot(got: Array, wanted: Array, rules: Rules) -> float:
    """The largest error, in units of what is allowed in its place. Up to 1, the test by element passes."""
    pair = Pair(got, wanted)
    allowed = pair.error - _Test(pair, rules).excess
    return float(np.divide(pair.error, allowed, out=np.zeros(allowed.shape), where=pair.error > 0).max(initial=0))


def beyond_tolerance(got: Array, wanted: Array, rules: Rules) -> Array:
    """Which values fail the test by element."""
    with np.errstate(all="ignore"):
        pair = Pair(got, wanted)
        is_off = _Test(pair, rules).excess > 0
    return np.asarray(is_off if pair.misplaced is None else is_off | pair.misplaced)


class _Test:
    def __init__(self, pair: Pair, rules: Rules) -> None:
        self._pair, self._precision, self._limits = pair, rules.precision, rules.limits
        largest = tolerance.largest_counted(pair.reference) if rules.largest is None else rules.largest
        self._floor = max(tolerance.residue(largest, rules.precision.share), rules.least_atol)
        self._rtol = rules.precision.rtol if rules.limits.rtol is None else rules.limits.rtol
        self._atol: Array | None = None
        self._cuts_rows = rules.cuts_rows
        limits, self._is_state = rules.limits, rules.is_state
        # A top k of no more than k entries could never differ.
        self._top_k = limits.top_k if limits.top_k and (limits.top_k < pair.columns or rules.is_state) else None
        self.by_element = limits.rtol is not None or limits.atol is not None or not (limits.cosine or self._top_k)

    def first_failed(self, result: OutputAccuracy) -> tuple[OutputCause, int, Array] | None:
        """The cause, how many values or rows fail, and a tensor that is largest at the worst place."""
        pair, cosine = self._pair, self._limits.cosine
        if pair.misplaced is not None and (wrong := int(pair.misplaced.sum())):
            return "not_finite", wrong, pair.misplaced
        if self.by_element and (wrong := self.wrong_values()):
            return "values", wrong, self.excess
        if cosine and not self._cuts_rows and (wrong := self.wrong_cosines(cosine, result)):
            return "cosine", wrong, pair.error
        if self._top_k and self._is_state:
            is_lost = rms(pair.error) > _STATE_ERROR * rms(pair.reference)
            return ("values", int(np.count_nonzero(pair.error)), pair.error) if is_lost else None
        if self._top_k and (wrong := self.wrong_rankings(self._top_k)):
            return "top_k", wrong, pair.error
        return None

    @functools.cached_property
    def _defaults(self) -> tuple[Array, Array]:
        """Each value's atol without the tail, and with it."""
        pair, precision = self._pair, self._precision
        if not precision.share:
            return np.zeros(pair.error.shape), np.zeros(pair.error.shape)
        return tolerance.absolute_tolerances(
            pair.sizes, pair.error, pair.error - precision.rtol * pair.reference, precision, self._floor
        )

    @functools.cached_property
    def excess(self) -> Array:
        pair, (plain, with_tail) = self._pair, self._defaults
        relative, usual_relative = self._rtol * pair.reference, self._precision.rtol * pair.reference
        allowed = (plain if self._limits.atol is None else self._limits.atol) + relative
        # Limits that are no tighter than the defaults keep the tail, or loosening them could fail what passed.
        allowed = np.where(allowed >= plain + usual_relative, np.maximum(allowed, with_tail + usual_relative), allowed)
        self._atol = allowed - relative
        return np.asarray(pair.error - allowed)

    def wrong_values(self) -> int:
        least = self._floor if self._limits.atol is None else self._limits.atol
        if not (self._pair.error > least + self._rtol * self._pair.reference).any():
            return 0
        return int(np.count_nonzero(self.excess > 0))

    def limits_at(self, flat_index: int) -> dict[str, float]:
        if self._atol is not None and self.excess.flat[flat_index] > 0:
            return {"rtol": self._rtol, "atol": max(0, float(self._atol.flat[flat_index]))}
        sizes = self._pair.reference
        return {"rtol": self._rtol, "atol": max(self._floor, self._precision.share * tolerance.usual(sizes[sizes > 0]))}

    def wrong_cosines(self, least: float, result: OutputAccuracy) -> int:
        """Band by band: beside a mask's fill, any two rows point the same way."""
        pair, lowest = self._pair, np.ones(self._pair.error.size // self._pair.columns)
        for band in tolerance.bands(pair.sizes, self._floor):
            moved = (band & (pair.error > self._floor)).reshape(-1, pair.columns).any(axis=1)
            cosines = np.nan_to_num(pair.cosines(pair.got * band, pair.wanted * band))
            lowest = np.minimum(lowest, np.where(moved, cosines, 1))
        if wrong := int(np.count_nonzero(lowest < least)):
            result.cosine = float(lowest.min())
        return wrong

    def wrong_rankings(self, k: int) -> int:
        pair = self._pair
        got, wanted = (
            np.nan_to_num(side.real, nan=-np.inf, posinf=np.inf, neginf=-np.inf).reshape(-1, pair.columns)
            for side in pair.raw
        )
        if not (differing := _best_left_out(got, wanted, k, 0)).any():
            return 0
        # Classes that rounding could swap, on both sides, are tied. A tie can go either way.
        allowed = (self._defaults[1] + self._precision.rtol * pair.reference).reshape(wanted.shape)
        decisive = _best_left_out(got, wanted, k, allowed) | _best_left_out(wanted, got, k, allowed)
        return int(np.count_nonzero(differing & decisive))


def _best_left_out(chooser: Array, scores: Array, k: int, allowed: Array | float) -> Array:
    """The rows in which the chooser's best k leave out a class that scores clearly higher than one of them."""
    picked = np.argpartition(chooser, -k, axis=1)[:, -k:]
    left_out = scores - allowed
    np.put_along_axis(left_out, picked, -np.inf, axis=1)
    return np.asarray(left_out.max(axis=1) > np.take_along_axis(scores + allowed, picked, axis=1).min(axis=1))
