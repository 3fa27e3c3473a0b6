"""How far a float may be from its reference by default. docs/reference/judging.md gives each rule with its reason."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from onnx_matrix._models.tensors import Array


class Precision(NamedTuple):
    rtol: float
    share: float
    """atol, as a share of the scale."""
    tail: float = 30
    """How many times the usual error a few values may be off by."""


_PRECISIONS: dict[int, Precision] = {
    TensorProto.FLOAT: Precision(1e-4, 2e-4),
    TensorProto.DOUBLE: Precision(1e-5, 1e-5),
    TensorProto.COMPLEX64: Precision(1e-4, 2e-4),
    TensorProto.COMPLEX128: Precision(1e-5, 1e-5),
    TensorProto.FLOAT16: Precision(1e-2, 1e-2),
    TensorProto.BFLOAT16: Precision(4e-2, 4e-2),
}
_USUAL = 0.9
# Bands: sizes at least ten times apart, and more so than chance would make them once in a thousand tensors.
_GAP, _GAP_ODDS = 10, 1000
# Groups: one counts as smaller than the rest by what chance would not make it once in a hundred tensors.
_GROUP_ODDS = 100
# Residue: a part of the tolerance of the largest value. That counts as 64 at most, and a mask's fill not at all.
_RESIDUE, _LARGEST_COUNTED, _FILL = 1 / 32, 64, 9900
# Tail: never a hundredth of the scale. Probes are many, and far from what a model was trained on, so theirs is longer.
_TAIL_AT_MOST, PROBE_TAIL = 1e-2, 1000


def precision_of(element_type: int, half_type: int | None) -> Precision:
    """Eight-bit floats and smaller are compared exactly: one step is already a large error."""
    own = _PRECISIONS.get(element_type, Precision(0, 0))
    return max(own, _PRECISIONS[half_type]) if own.rtol and half_type else own


def usual(sizes: Array) -> float:
    """The size that nine in ten do not pass."""
    place = int(_USUAL * (sizes.size - 1))
    return float(np.partition(sizes, place, axis=None)[place]) if sizes.size else 0.0


def largest_counted(reference: Array) -> float:
    return float(reference.max(initial=0, where=reference < _FILL))


def residue(largest: float, share: float) -> float:
    """What rounding leaves where values cancel. No tolerance is smaller."""
    return share * _RESIDUE * min(largest or 1, _LARGEST_COUNTED)


def bands(sizes: Array, floor: float) -> Iterator[Array]:
    """Masks of the values that are of one kind by their size. Zeros go with the smallest."""
    for low, high in itertools.pairwise(band_edges(sizes, floor)):
        yield (sizes >= low) & (sizes < high)


def band_edges(sizes: Array, floor: float) -> list[float]:
    ordered, edges, start = np.sort(sizes[sizes > floor]), [0.0], 0
    for index in np.flatnonzero(ordered[1:] >= _GAP * ordered[:-1]).tolist():
        # k values lie a factor r under the next by a chance of 1 in r to the k.
        if (index + 1 - start) * (math.log(ordered[index + 1]) - math.log(ordered[index])) >= math.log(_GAP_ODDS):
            edges.append(ordered[index + 1])
            start = index + 1
    return [*edges, math.inf]


def absolute_tolerances(
    sizes: Array, error: Array, beyond_rtol: Array, precision: Precision, floor: float
) -> tuple[Array, Array]:
    """Each value's atol, and the same with the tail that the errors beside it allow."""
    atol, with_tail = np.full(sizes.shape, floor), np.full(sizes.shape, floor)
    for band in bands(sizes, floor):
        scales = _scales(np.where(band & (sizes > floor), sizes, 0), band & (beyond_rtol > floor))
        atol[band] = own = np.maximum(precision.share * scales[band], floor)
        with_tail[band] = own * _tail(error[band] / own, np.maximum(beyond_rtol[band], 0) / own, precision)
    return atol, with_tail


def _scales(sizes: Array, in_doubt: Array) -> Array:
    """The usual size of the band, or of a value's own channel, column or row where that is smaller."""
    scales = np.full(sizes.shape, usual(sizes[sizes > 0]))
    kept = [size for size in sizes.shape if size > 1]
    views = [array.reshape(kept) for array in (sizes, in_doubt, scales)]
    for axis in range(len(kept)):
        _narrow(*(np.moveaxis(view, axis, 0) for view in views))
    if len(kept) > 2:
        _narrow(*(view.reshape(-1, kept[-1]) for view in views))
    return scales


def _narrow(sizes: Array, in_doubt: Array, scales: Array) -> None:
    """Each index of the first axis is a group. Only those with a value in doubt are worth sorting."""
    doubted = np.flatnonzero(in_doubt.any(axis=tuple(range(1, in_doubt.ndim))))
    if not doubted.size:
        return
    ordered = np.sort(sizes[doubted].reshape(doubted.size, -1))
    counts = np.maximum(np.count_nonzero(ordered, axis=1), 1)
    own = ordered[np.arange(doubted.size), ordered.shape[1] - 1 - ((1 - _USUAL) * counts).astype(int)]
    # n values are all r times too small by a chance of about 1 in r to the n, and every group has that chance.
    bounds = own * (_GROUP_ODDS * len(sizes)) ** (1 / counts)
    scales[doubted] = np.minimum(scales[doubted], bounds.reshape(-1, *[1] * (sizes.ndim - 1)))


def _tail(errors: Array, excesses: Array, precision: Precision) -> float:
    """In a deep model nearly every value is a little off, and a few are further. A fault stands alone, or is broad."""
    if not errors.size or math.sqrt(float(np.mean(excesses**2))) > 1 / 2:
        return 1
    return max(1, min(precision.tail * usual(errors), _TAIL_AT_MOST / precision.share))
