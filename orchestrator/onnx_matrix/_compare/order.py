"""Puts outputs whose order the standard leaves open into one order, so that they can be compared."""

from __future__ import annotations

import numpy as np

from onnx_matrix._models.tensors import Array, Value, Values, holds_floats
from onnx_matrix._models.traits import OpenOrder


def in_one_order(outputs: Values, order: OpenOrder) -> dict[str, Value]:
    """Values move with their indices, so that a value beside the wrong index is still seen."""
    tensors = {name: value for name, value in outputs.items() if isinstance(value, np.ndarray) and value.ndim}
    keys = [value for name, value in tensors.items() if name in order.along and -value.ndim <= order.axis < value.ndim]
    # Indices are exact, and floats that nearly tie could sort differently on the two sides.
    key = min(keys, key=holds_floats, default=None)
    return {**outputs, **{name: _sorted(value, key, order.axis) for name, value in tensors.items()}}


def _sorted(value: Array, key: Array | None, axis: int) -> Array:
    if key is None or value.shape[: key.ndim] != key.shape:
        return np.sort(value, axis=None).reshape(value.shape)
    places = np.argsort(key, axis=axis, kind="stable").reshape(key.shape + (1,) * (value.ndim - key.ndim))
    return np.take_along_axis(value, places, axis % key.ndim)
