"""Operators of the standard that the reference evaluator lacks, gets wrong, or computes a value at a time."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from onnx import NodeProto, helper
from onnx.reference.op_run import OpRun
from onnx.reference.ops import op_average_pool, op_max_pool

# Past 6, erf is 1 in float64. Within a step of this table, three terms of its series are off by under 1e-16.
_ERF_STEPS = 4096
_ERF_TABLE = np.array([math.erf(step / _ERF_STEPS) for step in range(6 * _ERF_STEPS + 1)])


def erf(x: Any) -> Any:
    size = np.minimum(np.abs(x, dtype=np.float64), 6)
    place = np.rint(np.nan_to_num(size) * _ERF_STEPS)
    at = place / _ERF_STEPS
    step = size - at
    rise = 2 / math.sqrt(math.pi) * np.exp(-at * at) * step * (1 - at * step + (2 * at * at - 1) / 3 * step * step)
    return np.copysign(_ERF_TABLE[place.astype(np.intp)] + rise, x).astype(x.dtype)


class Operator(OpRun):
    """A subclass is named after its operator, and has ``compute``, which takes the inputs and the attributes."""

    compute: Any

    def _run(self, *inputs: Any, **attributes: Any) -> tuple[Any, ...]:
        outputs = self.compute(*inputs, **attributes)
        return outputs if isinstance(outputs, tuple) else (outputs,)


class Erf(Operator):
    def compute(self, x: Any) -> Any:
        return erf(x)


class MatMulInteger(Operator):
    def compute(self, a: Any, b: Any, a_zero: Any = None, b_zero: Any = None) -> Any:
        return integer_product(a, b, a_zero, b_zero).astype(np.int32)


def integer_product(a: Any, b: Any, a_zero: Any, b_zero: Any) -> Any:
    """In float64, which holds each sum exactly, and has a fast product."""
    a, b = a.astype(np.float64), b.astype(np.float64)
    if a_zero is not None:
        a -= a_zero[:, None] if a_zero.ndim == 1 and a.ndim > 1 else a_zero
    return a @ (b if b_zero is None else b - b_zero)


def _windows(x: Any, fill: float, given: dict[str, Any]) -> Any:
    """None unless the pooling is of the plainest kind."""
    kernel = given["kernel_shape"]
    rank = len(kernel)
    is_dilated = any(step != 1 for step in given.get("dilations") or ())
    if given["ceil_mode"] or given["auto_pad"] != "NOTSET" or is_dilated or x.dtype.kind != "f":
        return None
    pads = given["pads"] or [0] * 2 * rank
    padded = np.pad(x, [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)], constant_values=fill)
    windows = sliding_window_view(padded, kernel, tuple(range(2, 2 + rank)))
    taken = windows[(slice(None), slice(None), *(slice(None, None, step) for step in given["strides"] or ()))]
    return np.stack([taken[(..., *place)] for place in np.ndindex(*kernel)])


class MaxPool(op_max_pool.MaxPool):
    def _run(self, x: Any, **given: Any) -> Any:  # type: ignore[override]
        windows = _windows(x, -np.inf, given) if len(self.output) == 1 else None
        return super()._run(x, **given) if windows is None else (windows.max(axis=0),)  # type: ignore[no-untyped-call]


class AveragePool(op_average_pool.AveragePool_19):
    def _run(self, x: Any, **given: Any) -> Any:  # type: ignore[override]
        if (windows := _windows(x, 0, given)) is None:
            return super()._run(x, **given)  # type: ignore[no-untyped-call]
        counts = _windows(np.ones_like(x[:1, :1]), given["count_include_pad"], given).sum(axis=0)
        return (windows.sum(axis=0) / counts,)


class Loop(Operator):
    def need_context(self) -> bool:
        return True

    def compute(self, most: Any, going: Any, *state: Any, body: Any, context: Any, **_: Any) -> Any:
        scanned: list[list[Any]] = [[] for _ in body.output_names[1 + len(state) :]]
        for step in itertools.count() if most is None else range(most.item()):
            if going is not None and not going:
                break
            given = (np.array(step, np.int64), np.array(True) if going is None else going, *state)
            goes_on, *outputs = body.run(None, {**context, **dict(zip(body.input_names, given, strict=True))})
            going, state = None if going is None else goes_on, tuple(outputs[: len(state)])
            for steps, value in zip(scanned, outputs[len(state) :], strict=True):
                steps.append(value)
        return *state, *map(np.stack, scanned)


class ZipMap(Operator):
    op_domain = "ai.onnx.ml"

    def compute(self, scores: Any, classlabels_int64s: Any = None, classlabels_strings: Any = None) -> Any:
        rows = np.atleast_2d(scores).astype(np.float32).tolist()
        return [dict(zip(classlabels_int64s or classlabels_strings, row, strict=True)) for row in rows]


class CategoryMapper(Operator):
    op_domain = "ai.onnx.ml"

    def compute(self, x: Any, cats_int64s: Any, cats_strings: Any, default_int64: int, default_string: str) -> Any:
        if x.dtype.kind == "i":
            texts = dict(zip(cats_int64s, cats_strings, strict=True))
            return np.array([texts.get(item, default_string) for item in x.flat], object).reshape(x.shape)
        numbers = dict(zip(cats_strings, cats_int64s, strict=True))
        return np.array([numbers.get(item, default_int64) for item in x.flat], np.int64).reshape(x.shape)


def refuse_what_is_ignored(node: NodeProto, inputs: Sequence[Any]) -> None:
    """The evaluator takes these for a recurrent layer, and computes as if they were not given."""
    if node.op_type not in ("LSTM", "GRU", "RNN"):
        return
    given = {item.name: helper.get_attribute_value(item) for item in node.attribute}
    usual = {"LSTM": [b"Sigmoid", b"Tanh", b"Tanh"], "GRU": [b"Sigmoid", b"Tanh"]}.get(node.op_type)
    has_other_gates = usual and given.get("activations", usual) not in (usual, usual * 2)
    lengths = inputs[4] if len(inputs) > 4 else None
    is_ragged = lengths is not None and (lengths != inputs[0].shape[given.get("layout", 0)]).any()
    if given.get("clip") or given.get("input_forget") or has_other_gates or is_ragged:
        raise NotImplementedError(f"this form of {node.op_type}")


OPERATORS: list[type[OpRun]] = [Erf, MatMulInteger, MaxPool, AveragePool, Loop, ZipMap, CategoryMapper]
