"""Whether the standard settles what a node gives, for the very values that it was given."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, helper

from onnx_matrix_runner.reference.rounding import is_one_of

_FLOATS = ("float16", "bfloat16", "float32", "float64")
_SORTS = {"ArgMax", "ArgMin", "TopK", "Hardmax", "Unique", "NonMaxSuppression"}
# The standard defines these by a comparison, and does not say which way one with NaN goes. Min and Max pass it on.
_COMPARES = {"Relu", "LeakyRelu", "PRelu", "ThresholdedRelu", "Elu", "Selu", "Celu", "Clip", "Sign", "Shrink"}
_COMPARES |= {"HardSigmoid", "HardSwish", "MaxPool", "GlobalMaxPool", "ReduceMax", "ReduceMin", "Binarizer"}
_COMPARES |= {"LinearClassifier", "SVMClassifier", "Normalizer"}
_OVERFLOWS: dict[str, Any] = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "MatMul": np.matmul}
_OVERFLOWS |= {"Neg": np.negative, "Abs": np.abs, "Pow": np.power}
_SUMS = {"Sum", "CumSum", "Gemm", "Einsum", "ReduceSum", "ReduceMean", "ReduceL1", "ReduceL2", "ReduceSumSquare"}


def is_open(node: NodeProto, inputs: Sequence[Any], outputs: Sequence[Any]) -> Any:
    """Of the whole result, or of each of its values."""
    op, result = node.op_type, outputs[0]
    picks_a_place = op == "NonMaxSuppression" or (op == "MaxPool" and len(node.output) > 1)
    if (op in _SORTS or picks_a_place or op.endswith("QuantizeLinear")) and any(map(_holds_nan, inputs)):
        return True
    if op in ("Resize", "GridSample") and _interpolates_integers(node, inputs[0]):
        return True
    if op == "Normalizer":
        return _has_two_maxima(node, inputs[0])
    if op in ("Resize", "MaxUnpool", "AveragePool"):
        return _has_had_two_meanings(node, inputs)
    if op == "NonMaxSuppression":
        return any(np.unique(row).size < row.size for row in inputs[1].reshape(-1, inputs[1].shape[-1] or 1))
    if picks_a_place:
        return bool(np.unique(inputs[0]).size < inputs[0].size)
    if op in ("Scatter", "ScatterElements", "ScatterND"):
        return _writes_twice(node, *inputs[:2])
    if not (isinstance(result, np.ndarray) and "int" in result.dtype.name and result.size):
        return False
    return _leaves_its_type(op, inputs, result)


def leaves_the_domain(node: NodeProto, inputs: Sequence[Any], outputs: Sequence[Any]) -> Any:
    """It makes NaN or infinity from finite values, or compares a NaN. Runtimes may do either in their own way."""
    if node.op_type in _COMPARES and any(map(_holds_nan, inputs)):
        return True
    has_floats = any(is_one_of(value, _FLOATS) for value in inputs)
    if not has_floats or all(map(_is_finite, outputs)) or not all(map(_is_finite, inputs)):
        return False
    return ~np.isfinite(outputs[0]) if len(outputs) == 1 else True


def _has_had_two_meanings(node: NodeProto, inputs: Sequence[Any]) -> bool:
    """For these, the standard's test data and its evaluator have given other results in other releases."""
    given = {item.name: helper.get_attribute_value(item) for item in node.attribute}
    if node.op_type == "MaxUnpool":
        return len(inputs) > 2
    if node.op_type == "AveragePool":
        # Whether the part of a window that hangs over the padded edge is counted.
        return bool(given.get("ceil_mode") and given.get("count_include_pad"))
    scales = inputs[2] if len(inputs) > 2 else None
    if given.get("coordinate_transformation_mode") != b"align_corners" or scales is None or not scales.size:
        return False
    sizes = [inputs[0].shape[axis] for axis in given.get("axes", range(inputs[0].ndim))]
    return bool((scales * np.array(sizes, scales.dtype) % 1).any())


def _interpolates_integers(node: NodeProto, values: Any) -> bool:
    """The standard does not say whether the result is rounded or cut."""
    default = b"nearest" if node.op_type == "Resize" else b"linear"
    mode = next((item.s for item in node.attribute if item.name == "mode"), default)
    return values.dtype.kind in "iu" and mode != b"nearest"


def _has_two_maxima(node: NodeProto, values: Any) -> bool:
    """The standard's text divides by the largest value, and its evaluator by the largest magnitude."""
    is_by_max = all(item.s == b"MAX" for item in node.attribute if item.name == "norm")
    return is_by_max and bool(values.size and (values.max(-1) < np.abs(values).max(-1)).any())


def _holds_nan(value: Any) -> bool:
    return is_one_of(value, _FLOATS) and bool(np.isnan(value).any())


def _is_finite(value: Any) -> bool:
    return not is_one_of(value, _FLOATS) or bool(np.isfinite(value).all())


def _leaves_its_type(op: str, inputs: Sequence[Any], result: Any) -> Any:
    if op in ("Cast", "CastLike") and is_one_of(inputs[0], _FLOATS):
        return np.trunc(inputs[0].astype(np.float64)) != result.astype(np.float64)
    if op in ("Div", "Mod"):
        return inputs[1] == 0
    if op == "DynamicQuantizeLinear":
        return not inputs[0].any()  # Its scale is then 0, and is divided by.
    if result.dtype.kind not in "iu" or not (op in _OVERFLOWS or op in _SUMS or op in ("ReduceProd", "CumProd")):
        return False
    values = [value.astype(np.float64) for value in inputs if value is not None]
    limits = np.iinfo(result.dtype)
    if op in _OVERFLOWS:
        exact = _OVERFLOWS[op](*values)
        return (exact < limits.min) | (exact > limits.max)
    # A bound will do: a sum that comes so near to the limit is rare in real data.
    sizes = np.abs(values[0])
    if op in ("ReduceProd", "CumProd"):
        return bool(np.maximum(sizes, 1).prod() > limits.max)
    is_product = op in ("Gemm", "Einsum", "ReduceL2", "ReduceSumSquare")
    largest = max(np.abs(value).max(initial=0) for value in values)
    return bool(sizes.sum() * (largest if is_product else 1) + largest * len(values) > limits.max)


def _writes_twice(node: NodeProto, data: Any, indices: Any) -> bool:
    settings = {item.name: item for item in node.attribute}
    if ("reduction" in settings and settings["reduction"].s != b"none") or not indices.size:
        return False
    if node.op_type == "ScatterND":
        places = indices.reshape(-1, indices.shape[-1]) % data.shape[: indices.shape[-1]]
        return len(np.unique(places, axis=0)) < len(places)
    axis = settings["axis"].i if "axis" in settings else 0
    return not np.diff(np.sort(indices % data.shape[axis], axis), axis=axis).all()
