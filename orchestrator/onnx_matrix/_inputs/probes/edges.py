"""The values at which a graph's behaviour changes, read from the nodes that get an input unchanged."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir
from onnx import TensorProto

from onnx_matrix._inputs.demands import Use, numbers_of
from onnx_matrix._inputs.generate import integer_range
from onnx_matrix._inputs.probes.reach import cast_target, is_integer
from onnx_matrix._models.graph import attribute_of
from onnx_matrix._models.tensors import is_float

_COMPARISONS = {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"}
_ROUNDINGS = {"Round", "Floor", "Ceil", "Sign"}
_CHOOSERS = {"ArgMax", "ArgMin", "TopK", "Hardmax", "Unique"}
_HALVES = (-2.5, -1.5, -1, -0.5, 0, 0.5, 1, 1.5, 2.5)
# Each with its default.
_THRESHOLDS = {"Binarizer": ("threshold", 0), "ThresholdedRelu": ("alpha", 1), "Shrink": ("lambd", 0.5)}
_KEYS = ("keys_floats", "keys_int64s", "cats_int64s", "replaced_value_float", "replaced_value_int64")
# A bound this large only says that there is none.
_UNBOUNDED = 1e30


@dataclass
class Edges:
    by_column: dict[int | None, set[float]] = field(default_factory=dict)
    """Under None, those of all columns."""
    decides: bool = False
    """A node jumps at some of the input's values, so their last bits matter."""
    low: float = -math.inf
    high: float = math.inf
    """Beyond these, a cast has no defined result."""


def edges_of(uses: Sequence[Use], element_type: int) -> Edges:
    found = Edges()
    for use in uses:
        node, target = use.node, cast_target(use.node) if use.position == 0 else None
        jumps = [*_tree_splits(use), *((None, value) for value in _jumps(use, element_type, target))]
        found.decides |= bool(jumps) or node.op_type in _CHOOSERS or node.op_type in _COMPARISONS
        for column, value in (*jumps, *((None, value) for value in _bends(node))):
            if not abs(value) < _UNBOUNDED:
                continue
            own = [column] if column is not None or use.columns is None else set(use.columns)
            for place in own:
                found.by_column.setdefault(place, set()).add(value - use.offset[0])
        if target and is_integer(target) and is_float(element_type):
            low, high = integer_range(target)
            # A float holds the power of two above the limit, and not the limit.
            found.low, found.high = max(found.low, low), min(found.high, high if high < 2**11 else high * 0.99)
    return found


def _jumps(use: Use, element_type: int, cast_to: int | None) -> Iterable[float]:
    node, op = use.node, use.node.op_type
    if op in _COMPARISONS:
        return _numeric(numbers_of(node.inputs[1 - use.position]))
    if op in _ROUNDINGS or cast_to == TensorProto.BOOL:
        return _HALVES
    if op in _THRESHOLDS:
        name, default = _THRESHOLDS[op]
        return [sign * _attribute(node, name, default) for sign in (1, -1)]
    if cast_to and is_integer(cast_to):
        return _cast_range(element_type, cast_to)
    if op == "QuantizeLinear" and (scales := numbers_of(node.inputs[1])) and abs(math.frexp(scales[0])[0]) == 0.5:
        # Only with a power of two is a half step the same number however it is computed.
        return [half * scales[0] for half in _HALVES]
    return [value for key in _KEYS for value in _numeric(_listed(attribute_of(node, key)))]


def _cast_range(source: int, target: int) -> list[float]:
    low, high = integer_range(target)
    if is_float(source):
        return [*_HALVES, low, high, *([2**31, -(2**33)] if high > 2**32 else [])]
    is_narrower = is_integer(source) and not low <= integer_range(source)[0] < integer_range(source)[1] <= high
    return [low, high, high + high // 2] if is_narrower else []


def _bends(node: ir.Node) -> Iterable[float]:
    """Bounds beyond which a node saturates, and a value well past each."""
    bounds: list[float] = []
    if node.op_type in ("Clip", "Min", "Max"):
        constants = [number for value in node.inputs for number in numbers_of(value)[:16]]
        bounds = _numeric([*constants, attribute_of(node, "min"), attribute_of(node, "max")])
    elif node.op_type == "QuantizeLinear" and (scales := numbers_of(node.inputs[1])):
        zero = node.inputs[2] if node.inputs[2:] else None
        quantised = int(zero.dtype or 0) if zero is not None else TensorProto.UINT8
        shift = next(iter(numbers_of(zero)), 0)
        bounds = (
            [(end - shift) * scales[0] for end in integer_range(quantised)]
            if quantised and is_integer(quantised)
            else []
        )
    return [*bounds, *(2 * bound for bound in bounds)]


def _tree_splits(use: Use) -> Iterator[tuple[int | None, float]]:
    node, columns = use.node, use.columns
    if not node.op_type.startswith("TreeEnsemble"):
        return
    stored = (attribute_of(node, key) for key in ("nodes_values", "nodes_values_as_tensor", "nodes_splits"))
    splits = next(filter(None, map(_listed, stored)), [])
    modes = _listed(attribute_of(node, "nodes_modes"))
    for feature, value, mode in zip(attribute_of(node, "nodes_featureids") or (), splits, modes, strict=False):
        if mode != "LEAF" and (columns is None or (0 <= feature < len(columns) and columns[feature] is not None)):
            yield (columns[feature] if columns else None), value
    yield from ((None, value) for value in _listed(attribute_of(node, "membership_values")))


def _attribute(node: ir.Node, name: str, default: float) -> float:
    return next(iter(_numeric([attribute_of(node, name)])), default)


def _listed(value: Any) -> list[Any]:
    if isinstance(value, ir.TensorProtocol):
        with contextlib.suppress(ValueError):  # A large tensor's data was not kept.
            return list(value.numpy().ravel().tolist())
        return []
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


def _numeric(values: Iterable[Any]) -> list[float]:
    return [value for value in values if type(value) in (int, float)]
