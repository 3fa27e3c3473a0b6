"""What a graph's structure says about how its outputs may be judged."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass

import onnx_ir as ir
from onnx import TensorProto

from onnx_matrix._models.graph import Graph, all_tensors, attribute_of, bodies_of, names_of, used_by

_RANDOM = {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Multinomial", "Bernoulli"}
_RANDOM |= {"Sampling", "BiasDropout", "BitmaskDropout", "BitmaskBiasDropout"}
_VALUES_TO_SIZES = {"Cast", "CastLike", "NonZero", "Range", "Compress", "Unique", "NonMaxSuppression", "Resize", "If"}
_VALUES_TO_SIZES |= {"Loop", "Multinomial", "Bernoulli", "ArgMax", "ArgMin", "TopK", "Where", "Upsample"}
_QUANTISED = re.compile("Quantize|Integer|NBits|^QLinear|^QGemm|^QAttention")
# These treat each element alike, so an open order stays open, and on its axis.
_KEEP_AXES = {"Identity", "Cast", "CastLike", "Add", "Sub", "Mul", "Div", "Mod", "Pow", "Neg", "Abs", "Exp", "Log"}
_KEEP_AXES |= {"Sqrt", "Floor", "Ceil", "Round", "Sigmoid", "Tanh", "Relu", "Clip", "Min", "Max", "Softmax", "Where"}
_KEEP_AXES |= {"LogSoftmax", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal", "Not", "GatherElements"}
_MOVE_AXES = {"Gather", "GatherND", "Squeeze", "Unsqueeze", "Reshape", "Flatten", "Transpose", "Expand", "Tile"}
_MOVE_AXES |= {"Concat", "Split", "OneHot", "ArrayFeatureExtractor"}
_CLASSES = ("classlabels_int64s", "classlabels_ints", "classlabels_strings")
_STATE = re.compile(r"(^|[._/])(present|past|cache|kv_?cache)([._/\d]|$)", re.I)


@dataclass(frozen=True)
class OpenOrder:
    """Outputs whose entries the standard lets come in any order."""

    along: tuple[str, ...]
    """Those that have the entries along ``axis``, in one and the same order."""
    axis: int
    moved: tuple[str, ...] = ()
    """Those that have them somewhere else."""


@dataclass(frozen=True)
class Traits:
    half_type: int | None = None
    """The 16-bit float type that the graph computes in somewhere, if any."""
    quantised: bool = False
    random: frozenset[str] = frozenset()
    """The outputs that a random operator can reach."""
    keeps_shapes: bool = True
    """Whether a random value surely cannot become a size."""
    state: frozenset[str] = frozenset()
    """The outputs that are only there to be fed back, such as a decoder's cache."""
    open_orders: tuple[OpenOrder, ...] = ()
    classes: frozenset[int | str] = frozenset()
    """Those that its classifiers name."""


def traits_of(graph: Graph) -> Traits:
    operators, outputs = {node.op_type for node in graph.nodes}, [port.name for port in graph.outputs]
    unsorted = [node for node in graph.nodes if node.op_type == "TopK" and attribute_of(node, "sorted") == 0]
    state = frozenset(filter(_STATE.search, outputs))
    return Traits(
        half_type=_half_type(graph),
        quantised=any(map(_QUANTISED.search, operators)),
        random=frozenset(reached_outputs(graph, _draws)),
        keeps_shapes=not operators & _VALUES_TO_SIZES,
        state=state if len(state) < len(outputs) else frozenset(),
        classes=frozenset(label for node in graph.nodes for key in _CLASSES for label in attribute_of(node, key) or ()),
        open_orders=tuple(_open_order(graph, node) for node in unsorted),
    )


def _draws(node: ir.Node) -> bool:
    return node.op_type in _RANDOM or (node.op_type == "Dropout" and len(node.inputs) > 2)


def reached_outputs(graph: Graph, is_source: Callable[[ir.Node], bool], through: set[str] | None = None) -> list[str]:
    """The outputs that depend on such a node: by any path, or only ``through`` some operators."""
    if not any(map(is_source, graph.nodes)):
        return []
    reached = set[str]()
    for node in graph.model.graph:
        passes_on = (through is None or node.op_type in through) and reached.intersection(used_by(node))
        if passes_on or _holds(graph.model, node, is_source):
            reached.update(names_of(node.outputs))
    return [port.name for port in graph.outputs if port.name in reached]


def _holds(model: ir.Model, node: ir.Node, is_source: Callable[[ir.Node], bool], depth: int = 0) -> bool:
    function = model.functions.get(node.op_identifier()) if depth < 32 else None
    inner = [other for body in (*bodies_of(node), function or ()) for other in body]
    return is_source(node) or any(_holds(model, other, is_source, depth + 1) for other in inner)


def _open_order(graph: Graph, top_k: ir.Node) -> OpenOrder:
    is_top_level, axis = top_k.graph is graph.model.graph, attribute_of(top_k, "axis")
    along = reached_outputs(graph, lambda node: node is top_k, _KEEP_AXES) if is_top_level else []
    anywhere = reached_outputs(graph, lambda node: node is top_k, _KEEP_AXES | _MOVE_AXES)
    return OpenOrder(tuple(along), -1 if axis is None else axis, tuple(name for name in anywhere if name not in along))


def _half_type(graph: Graph) -> int | None:
    # A weight that is only stored in 16 bits, and widened before use, loosens nothing.
    weights = [value for scope in graph.model.graphs() for value in scope.initializers.values()]
    stored = {value.name for value in weights if all(node.op_type == "Cast" for node in value.consumers())}
    types = {int(tensor.dtype) for tensor in all_tensors(graph.model) if tensor.name not in stored}
    types |= {port.type.tensor_type.elem_type for port in graph.inputs}
    types |= {attribute_of(node, "to") for node in graph.nodes if node.op_type == "Cast"}
    return next((half for half in (TensorProto.BFLOAT16, TensorProto.FLOAT16) if half in types), None)
