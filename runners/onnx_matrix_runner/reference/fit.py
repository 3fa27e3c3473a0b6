"""Loads a copy of a model in the form that the reference evaluator is known to compute rightly."""

from __future__ import annotations

import math
from collections.abc import Iterator

import onnx
from onnx import GraphProto, ModelProto, NodeProto, defs, helper, inliner, numpy_helper, version_converter

from onnx_matrix_runner.reference.evaluator import Evaluator
from onnx_matrix_runner.reference.microsoft import OPERATORS as MICROSOFT
from onnx_matrix_runner.reference.operators import OPERATORS

# The evaluator gives most operators their newest meaning, whatever the opset. Before this one, many had another.
_OPSET = 21
_LARGEST_KEPT_TENSOR = 1024
_KEPT_APART = "kept.apart"


def evaluator_for(model: ModelProto) -> Evaluator:
    """Raises if the model cannot be made fit."""
    if model.functions:
        model = inliner.inline_local_functions(model)
    for opset in model.opset_import:
        opset.domain = opset.domain.removesuffix("ai.onnx")
    version = next((opset.version for opset in model.opset_import if not opset.domain), _OPSET)
    if version >= _OPSET:
        return Evaluator(model, new_ops=[*OPERATORS, *MICROSOFT])
    weights = {item.name: item for item in model.graph.initializer if math.prod(item.dims) > _LARGEST_KEPT_TENSOR}
    evaluator = Evaluator(_converted(model, weights), new_ops=[*OPERATORS, *MICROSOFT])
    evaluator.rt_inits_ |= {name: numpy_helper.to_array(item) for name, item in weights.items()}
    return evaluator


def _converted(model: ModelProto, weights: dict[str, onnx.TensorProto]) -> ModelProto:
    """With the weights as inputs, since the converter would only copy them, and no shapes, which it would trust."""
    graph = model.graph
    listed = {port.name for port in graph.input}
    bare = helper.make_graph(
        graph.node,
        "bare",
        [*graph.input, *(_port(item) for name, item in weights.items() if name not in listed)],
        graph.output,
        [item for item in graph.initializer if item.name not in weights],
    )
    for node in _nodes(bare):
        # ONNX Runtime's own exporters put operators that the standard lacks into its domain.
        if not node.domain and (node.op_type in ("LayerNormalization", "Gelu") or not defs.has(node.op_type)):
            node.domain = _KEPT_APART
    opsets = [*model.opset_import, helper.make_opsetid(_KEPT_APART, 1)]
    converted = version_converter.convert_version(helper.make_model(bare, opset_imports=opsets), _OPSET)
    for node in _nodes(converted.graph):
        node.domain = node.domain.removesuffix(_KEPT_APART)
    return converted


def _port(tensor: onnx.TensorProto) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)


def _nodes(graph: GraphProto) -> Iterator[NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _nodes(attribute.g)
