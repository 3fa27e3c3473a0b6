"""Refuses a float16 conversion that would leave a function's graph attribute at odds with its surroundings.

The converter skips a graph that a blocked node passes to a local function, and every default of a function's
attributes. That graph stays float32 while the outer tensors that it captures become float16. Some releases load such
a model and others reject it, even when the function never uses the attribute, so it is refused for all.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator

import onnx_ir as ir
from onnx import shape_inference

from onnx_matrix._models.graph import Graph, bodies_of, captured_by, graphs_in, walkable

_Capture = tuple[ir.Node, str, str]
"""A node, its attribute, and an outer tensor that the attribute's graph uses."""


def stranded_attribute(original: Graph, converted: Graph, keep: Iterable[str]) -> str | None:
    """Say what is wrong with the converted model, naming the node, the attribute and the tensor."""
    if not original.proto.functions:
        return None
    before, after = _types(original), _types(converted)
    for node, attribute, tensor in _Skipped(original.model, set(keep)).captures(original.model.graph, skipped=False):
        if before.get(tensor) == ir.DataType.FLOAT and after.get(tensor) == ir.DataType.FLOAT16:
            return (
                f'the node "{node.name or node.op_type}" has a graph attribute "{attribute}" that would stay float32,'
                f' while the tensor "{tensor}" that it captures becomes float16; remove the attribute from the model,'
                " or, if the node passes it, take the node out of keep_fp32"
            )
    return None


class _Skipped:
    def __init__(self, model: ir.Model, keep: set[str]) -> None:
        self._functions, self._keep = model.functions, keep

    def captures(self, nodes: Iterable[ir.Node], skipped: bool, calling: tuple[str, ...] = ()) -> Iterator[_Capture]:
        for node in nodes:
            blocked = skipped or bool({node.name, node.op_type} & self._keep)
            function = self._functions.get(node.op_identifier())
            if function is not None and function.name not in calling:
                yield from self._of_call(node, function, blocked, calling)
            for body in bodies_of(node):
                own = _defined_in(body) if blocked else set()
                yield from (found for found in self.captures(body, blocked, calling) if found[2] not in own)

    def _of_call(
        self, node: ir.Node, function: ir.Function, blocked: bool, calling: tuple[str, ...]
    ) -> Iterator[_Capture]:
        defaults = [
            item for item in function.attributes.values() if item.name not in node.attributes and item.value is not None
        ]
        passed = list(node.attributes.values()) if blocked else []
        for attribute in passed + defaults:
            for graph in graphs_in(attribute):
                yield from ((node, attribute.name, tensor) for tensor in sorted(captured_by(graph)))
        own = _defined_in(function.graph)
        yield from (found for found in self.captures(function, True, (*calling, function.name)) if found[2] not in own)


def _defined_in(graph: ir.Graph) -> set[str]:
    return set(ir.convenience.create_value_mapping(graph, include_subgraphs=False)) - captured_by(graph)


def _types(graph: Graph) -> dict[str, ir.DataType | None]:
    """Each tensor's type in the graph that defines it: a stale declaration inside a subgraph is the fault itself."""
    proto = graph.proto
    with contextlib.suppress(shape_inference.InferenceError):
        proto = shape_inference.infer_shapes(proto)
    types = {}
    for scope in walkable(proto).graphs():
        own = [*scope.inputs, *scope.initializers.values(), *(value for node in scope for value in node.outputs)]
        types.update({value.name: value.dtype for value in own if value.name})
    return types
