"""Follows an input's values through all that is computed from them, to learn what a probe may do to it."""

from __future__ import annotations

import functools
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Literal

import onnx_ir as ir
from onnx import TensorProto, defs

from onnx_matrix._models.graph import Graph, attribute_of, bodies_of
from onnx_matrix._models.tensors import dtype_of, is_float

Hazard = Literal["cast", "computed_cast", "order", "ties", "overflow", "scatter"]
"""What the standard leaves open: a float that its integer type cannot hold, whether fed or computed; where NaN sorts;
which of equal values is picked; integers that overflow; and which of two updates of one place wins."""

# What these give is valid whatever they are given.
_BOUNDED = {"Shape", "Size", "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN", "IsInf", "NonZero"}
_BOUNDED |= {"ArgMax", "ArgMin", "NonMaxSuppression", "EyeLike", "RandomNormalLike", "RandomUniformLike"}
_LOOKUPS = {"Gather", "GatherElements", "GatherND", "GatherBlockQuantized", "ArrayFeatureExtractor"}
_SCATTERS = {"Scatter", "ScatterElements", "ScatterND"}
_LOSSES = {"NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"}
_NO_DATA = {"Range", "ConstantOfShape", "HannWindow", "HammingWindow", "BlackmanWindow", "MelWeightMatrix"}
_NO_DATA |= {"Bernoulli", "Multinomial"}
_SIZED_BY_FLOATS = {"Resize", "Upsample", "Range", "RoiAlign", "MaxRoiPool", "OneHot"}
_PARAMETER = re.compile("rois?$|var$|_scale$|zero_point|threshold|mask|ratio|_cache$")
_SORTS = {"ArgMax", "ArgMin", "TopK", "Hardmax", "Unique", "NonMaxSuppression"}
_ARITHMETIC = {"Add", "Sub", "Mul", "Neg", "Abs", "Pow", "Sum", "CumSum", "CumProd", "MatMul", "Gemm", "Einsum"}
_ARITHMETIC |= {"ReduceSum", "ReduceProd", "ReduceSumSquare", "ReduceL1", "ReduceL2", "ReduceMean", *_SCATTERS}

Place = tuple[ir.Node, int]


@dataclass
class Reach:
    steers: bool = False
    """Its values can become a size, a divisor or another parameter, for which most values are invalid."""
    is_index: bool = False
    hazards: dict[Hazard, set[ir.Node]] = field(default_factory=dict)


def reach_of(graph: Graph, name: str, element_type: int, unchanged: Collection[Place]) -> Reach:
    """``unchanged`` holds the places that get the input's values as they are."""
    owners = {body: node for node in graph.nodes for body in bodies_of(node)}
    found, seen = Reach(), set[ir.Value]()
    pending = [(value, element_type) for value in graph.model.graph.inputs if value.name == name]
    while pending:
        value, element_type = pending.pop()
        if value in seen:
            continue
        seen.add(value)
        if value.is_graph_output() and (owner := owners.get(value.graph)):  # type: ignore[arg-type]
            pending += [(result, element_type) for result in owner.outputs]
        for node, position in value.uses():
            is_fed = (node, position) in unchanged
            for hazard in _hazards(node, position, element_type, is_fed):
                found.hazards.setdefault(hazard, set()).add(node)
            if is_fed and _is_index(node, position):
                found.is_index = True
            else:
                found.steers |= _steers(node, position, element_type, is_fed)
                pending += [(result, _type_after(node, element_type)) for result in _onward(node, position)]
    return found


def _is_index(node: ir.Node, position: int) -> bool:
    op = node.op_type
    if op.endswith("EmbedLayerNormalization"):
        return position < 2
    return position == 0 if op == "OneHot" else position == 1 and (op in _LOOKUPS or op in _SCATTERS or op in _LOSSES)


def _steers(node: ir.Node, position: int, element_type: int, is_fed: bool) -> bool:
    op, is_whole = node.op_type, not is_float(element_type)
    if op in ("Div", "Mod", "BitShift") and position == 1:
        return is_whole
    if op in ("Where", "CastLike", "Scan", "Compress", "Loop"):
        return op == "Loop" and position < 2
    is_data = op not in _NO_DATA and (position == 0 or _is_like_the_first(op, node.domain, position))
    # What the graph itself computes for a float parameter, such as a quantisation's scale, is valid.
    return not is_data and (is_fed or is_whole or op in _SIZED_BY_FLOATS)


@functools.cache
def _is_like_the_first(op: str, domain: str, position: int) -> bool:
    if not defs.has(op, domain):
        return False
    formal = defs.get_schema(op, domain).inputs
    own = formal[min(position, len(formal) - 1)] if formal else None
    return own is not None and own.type_str == formal[0].type_str and not _PARAMETER.search(own.name)


def _onward(node: ir.Node, position: int) -> list[ir.Value]:
    op = node.op_type
    if op in _BOUNDED or (op, position) in (("Where", 0), ("If", 0), ("CastLike", 1), ("Compress", 1)):
        return []
    if op in ("Loop", "Scan"):
        return [*node.outputs, *(port for body in bodies_of(node) for port in body.inputs[position : position + 1])]
    return list(node.outputs[:1] if op in ("TopK", "Unique", "MaxPool") else node.outputs)


def _type_after(node: ir.Node, element_type: int) -> int:
    if node.op_type == "DequantizeLinear":
        return TensorProto.FLOAT
    return cast_target(node) or element_type


def cast_target(node: ir.Node) -> int | None:
    like = node.inputs[1] if node.op_type == "CastLike" and node.inputs[1:] else None
    target = attribute_of(node, "to") if node.op_type == "Cast" else like.dtype if like is not None else None
    return int(target) if isinstance(target, int) and target in TensorProto.DataType.values()[1:] else None


def is_integer(element_type: int | None) -> bool:
    return element_type is not None and "int" in dtype_of(element_type).name


def _hazards(node: ir.Node, position: int, element_type: int, is_fed: bool) -> Iterator[Hazard]:
    op = node.op_type
    if is_float(element_type) and position == 0 and is_integer(cast_target(node)):
        yield "cast" if is_fed else "computed_cast"
    picks_a_place = op == "NonMaxSuppression" or (op == "MaxPool" and len(node.outputs) > 1)
    if op in _SORTS or picks_a_place or op.endswith("QuantizeLinear"):
        yield "order"
    if picks_a_place:
        yield "ties"
    if op in _SCATTERS and position == 1 and attribute_of(node, "reduction") in (None, "none"):
        yield "scatter"
    is_computed_on = op in _ARITHMETIC and is_integer(element_type) and not _is_index(node, position)
    if is_computed_on and (dtype_of(element_type).kind == "u" or dtype_of(element_type).itemsize < 4):
        yield "overflow"
