"""Computes a node with one of several roundings. How far the outputs move between them is the model's own noise.

plain     as the graph says; a 16-bit node computes in float32 and rounds its result
wide      in float64, and a quantiser rounds a few values the other way
up, down  the same, with half of a quantiser's values moved and each inexact result off by about eight steps of float32.
          The two move every value in opposite ways, so a tie is broken both ways
"""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto

_HALVES = ("float16", "bfloat16")
_NARROW = (*_HALVES, "float32")
_FEW_VALUES, _ERROR = 0.002, 1e-6
_QUANTISERS = re.compile("(?<!De)QuantizeLinear$|^QLinear|^QGemm")
# The types of their inputs are part of what they mean, or they only pass values on.
_TYPE_BOUND = re.compile("Cast|[Qq]uantize|^QLinear|^QGemm|Like$|Sequence|Optional|^(If|Loop|Scan|Identity)$")
# No two libraries compute these to the same last bit.
_INEXACT = re.compile(
    "MatMul|Gemm|Conv|Einsum|Norm|max$|Attention|Average|Reduce(Sum|Mean|Prod|L)|CumSum|LSTM|GRU|RNN|DFT|STFT|Resize"
    "|Exp$|Log|Pow|Erf|[GES]elu|Elu|Sigmoid|Soft|Mish|^A?(Sin|Cos|Tan|sin|cos|tan)|Classifier|Regressor"
)
# Fast kernels have these to within a step or two of 1, however small the result is.
_APPROXIMATED = re.compile(
    "Sigmoid|Tanh|Erf|[GS]elu|Elu|Celu|Softplus|Mish|Swish|Log|^Sin|^Cos|LSTM|GRU|RNN|Classifier"
)
_NEAR_ZERO = 0.1


def is_one_of(value: Any, types: Sequence[str]) -> bool:
    return isinstance(value, np.ndarray | np.generic) and _name_of(value.dtype) in types


@functools.cache
def _name_of(dtype: np.dtype[Any]) -> str:
    return dtype.name  # numpy takes longer to name a type than to add two small tensors.


class Rounding:
    def __init__(self, name: str) -> None:
        self.is_plain = name == "plain"
        self._sign = {"up": 1, "down": -1}.get(name, 0)
        self._random = np.random.default_rng(0)

    def run(self, node: NodeProto, run: Callable[..., Any], inputs: Sequence[Any]) -> tuple[Any, ...]:
        if self.is_plain:
            return tuple(run(*inputs)) if _TYPE_BOUND.search(node.op_type) else _by_float32(node, run, inputs)
        if _narrows_a_float(node, inputs):
            return (inputs[0].astype(np.float64),)
        if _QUANTISERS.search(node.op_type):
            first, *rest = run(*_as(inputs, ("float64",), np.float32))
            return self._stepped(first), *rest
        if _TYPE_BOUND.search(node.op_type):
            return tuple(run(*_as(inputs, ("float64",) * ("uantize" in node.op_type), np.float32)))
        outputs = run(*_as(inputs, _NARROW, np.float64))
        if not (self._sign and _INEXACT.search(node.op_type)):
            return tuple(outputs)
        return tuple(self._shaken(value, _APPROXIMATED.search(node.op_type) is not None) for value in outputs)

    def _stepped(self, value: Any) -> Any:
        if value.dtype.kind not in "iu" or not value.size:
            return value
        count = math.ceil(value.size * (0.5 if self._sign else _FEW_VALUES))
        moved, limits = value.astype(np.int64).ravel(), np.iinfo(value.dtype)
        places = self._random.choice(value.size, count, replace=False)
        moved[places] += self._random.choice((-1, 1), count) * (self._sign or 1)
        return moved.clip(limits.min, limits.max).astype(value.dtype).reshape(value.shape)

    def _shaken(self, value: Any, is_approximated: bool) -> Any:
        if not is_one_of(value, ("float32", "float64")):
            return value
        errors = self._random.standard_normal(value.shape, np.float32) * (self._sign * _ERROR)
        return np.asarray(value + (np.abs(value) + _NEAR_ZERO * is_approximated) * errors, value.dtype)


def _as(values: Sequence[Any], types: Sequence[str], wanted: Any) -> list[Any]:
    return [value.astype(wanted) if is_one_of(value, types) else value for value in values]


def _by_float32(node: NodeProto, run: Callable[..., Any], inputs: Sequence[Any]) -> tuple[Any, ...]:
    """numpy would round each term of a sum to 16 bits, which no runtime does, and take minutes over it."""
    half = next((value.dtype for value in inputs if is_one_of(value, _HALVES)), None)
    if half is None or node.domain == "ai.onnx.ml" or is_one_of(inputs[0], ("float32", "float64")):
        return tuple(run(*inputs))
    return tuple(_as(run(*_as(inputs, _HALVES, np.float32)), ("float32",), half))


def _narrows_a_float(node: NodeProto, inputs: Sequence[Any]) -> bool:
    floats = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16)
    is_to_float = node.op_type == "Cast" and any(item.name == "to" and item.i in floats for item in node.attribute)
    return is_to_float and is_one_of(inputs[0], (*_NARROW, "float64"))
