"""Refuses a float16 conversion that would leave a function's graph attribute at odds with its surroundings.

The converter skips a graph that a blocked node passes to a local function, and every default of a function's
attributes. That graph stays float32 while the outer tensors that it captures become float16. Some releases load such
a model and others reject it, even when the function never uses the attribute, so it is refused for all.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator

from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto, shape_inference

from onnx_matrix._models.graph import all_graphs, captured_by, graphs_in


def stranded_attribute(original: ModelProto, converted: ModelProto, keep: Iterable[str]) -> str | None:
    """Say what is wrong with the converted model, naming the node, the attribute and the tensor."""
    if not original.functions:
        return None
    before, after = _types(original), _types(converted)
    for node, attribute, tensor in _Skipped(original, set(keep)).captures(original.graph.node, skipped=False):
        if before.get(tensor) == TensorProto.FLOAT and after.get(tensor) == TensorProto.FLOAT16:
            return (
                f'the node "{node.name or node.op_type}" has a graph attribute "{attribute}" that would stay float32,'
                f' while the tensor "{tensor}" that it captures becomes float16; remove the attribute from the model,'
                " or, if the node passes it, take the node out of keep_fp32"
            )
    return None


class _Skipped:
    def __init__(self, model: ModelProto, keep: set[str]) -> None:
        self._functions = {(function.domain, function.name): function for function in model.functions}
        self._keep = keep

    def captures(
        self, nodes: Iterable[NodeProto], skipped: bool, calling: tuple[str, ...] = ()
    ) -> Iterator[tuple[NodeProto, str, str]]:
        for node in nodes:
            blocked = skipped or bool({node.name, node.op_type} & self._keep)
            function = self._functions.get((node.domain, node.op_type))
            if function is not None and function.name not in calling:
                passed = {attribute.name for attribute in node.attribute}
                defaults = [attribute for attribute in function.attribute_proto if attribute.name not in passed]
                for attribute in [*(node.attribute if blocked else []), *defaults]:
                    yield from ((node, attribute.name, tensor) for tensor in _captured(attribute))
                own = {*function.input, *(name for inner in function.node for name in inner.output)}
                inside = self.captures(function.node, True, (*calling, function.name))
                yield from (found for found in inside if found[2] not in own)
            for graph in graphs_in(node.attribute):
                inside = self.captures(graph.node, blocked, calling)
                yield from (found for found in inside if not (blocked and _defines(graph, found[2])))


def _captured(attribute: AttributeProto) -> list[str]:
    return [tensor for graph in graphs_in([attribute]) for tensor in sorted(captured_by(graph))]


def _defines(graph: GraphProto, tensor: str) -> bool:
    made = [name for node in graph.node for name in node.output]
    return tensor in (*made, *(port.name for port in graph.input), *(item.name for item in graph.initializer))


def _types(model: ModelProto) -> dict[str, int]:
    """Each tensor's type in the graph that defines it: a stale declaration inside a subgraph is the fault itself."""
    with contextlib.suppress(shape_inference.InferenceError):
        model = shape_inference.infer_shapes(model)
    types = {}
    for graph in all_graphs(model):
        declared = {
            port.name: port.type.tensor_type.elem_type for port in (*graph.value_info, *graph.input, *graph.output)
        }
        own = [*(port.name for port in graph.input), *(name for node in graph.node for name in node.output)]
        types.update({name: declared[name] for name in own if name in declared})
        types.update({tensor.name: tensor.data_type for tensor in graph.initializer})
    return types
