"""Cuts some nodes out of a model. What they take from the others is replaced by its recorded value."""

from __future__ import annotations

import uuid
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import ModelProto, ValueInfoProto, helper, numpy_helper

from onnx_matrix._models.graph import all_tensors, bodies_of, used_by, walkable
from onnx_matrix._tensors import Array, from_array, is_float, to_array
from onnx_matrix._workloads.prepare import Prepared
from onnx_matrix_schemas.wire import Value

# Smaller constants are shapes, axes, pads, scales and exponents: part of the graph's meaning, not of its training.
_SMALLEST_WEIGHT, _SMALLEST_INDEX_TABLE = 8, 17


class Cutter:
    def __init__(self, model: Prepared, scratch: Path) -> None:
        self._model, self._scratch = model, scratch
        self.whole = onnx.load(model.path)
        self.values = dict(model.inputs)
        graph = self.whole.graph
        self._nodes = list(model.graph.model.graph)
        self._uses = [used_by(node) for node in self._nodes]
        self._varying = set(model.inputs)
        for _ in range(2):  # Some exporters leave nodes out of order.
            for node, uses in zip(graph.node, self._uses, strict=True):
                if self._varying.intersection(uses):
                    self._varying.update(node.output)

    def with_every_tensor_exposed(self) -> Prepared:
        exposed = ModelProto()
        exposed.CopyFrom(self.whole)
        present = {port.name for port in exposed.graph.output}
        needed = dict.fromkeys(
            name for node in exposed.graph.node for name in node.output if name and name not in present
        )
        exposed.graph.output.extend(ValueInfoProto(name=name) for name in needed)
        return self.saved(exposed, self._model.inputs)

    def cut(self, kept: Sequence[int]) -> Prepared | None:
        """None if a value that the nodes need was not recorded."""
        graph = self.whole.graph
        nodes = [graph.node[index] for index in kept]
        made = dict.fromkeys(name for node in nodes for name in node.output if name)
        used = dict.fromkeys(name for index in kept for name in self._uses[index])
        weights = [tensor for tensor in graph.initializer if tensor.name in used]
        outside = [name for name in used if name not in made and name not in {tensor.name for tensor in weights}]
        declared = {port.name: port for port in (*graph.input, *graph.output)}
        if any(
            name not in self._model.inputs and self.values.get(name, {}).get("kind") != "tensor" for name in outside
        ):
            return None
        # Old models must list their initializers as inputs.
        inputs = [declared[tensor.name] for tensor in weights if tensor.name in {port.name for port in graph.input}]
        fed = {name: self.values[name] for name in outside if name in self._varying or self.whole.ir_version < 4}
        inputs += [declared[name] if name in self._model.inputs else self._port(name, exact=True) for name in fed]
        weights += [numpy_helper.from_array(to_array(self.values[name]), name) for name in outside if name not in fed]
        # Only loose ends become outputs: exposing a tensor between two nodes would stop their fusion.
        outputs = [
            declared.get(name) or self._port(name, exact=False) for name in made if name in declared or name not in used
        ]
        hints = [port for port in graph.value_info if port.name in made and port.name in used]
        walked = [self._nodes[index] for index in kept]
        walked += [inner for node in walked for body in bodies_of(node) for inner in body.all_nodes()]
        called = {(node.domain, node.op_type) for node in walked}
        has_calls = any((function.domain, function.name) in called for function in self.whole.functions)
        small = helper.make_model(
            helper.make_graph(nodes, "reproduction", inputs, outputs, weights, value_info=hints),
            ir_version=self.whole.ir_version,
            opset_imports=self.whole.opset_import,
            functions=self.whole.functions if has_calls else [],
        )
        return self.saved(small, fed)

    def randomised(self, model: Prepared) -> Prepared:
        random, proto = np.random.default_rng(0), onnx.load(model.path)
        for tensor in (item.raw for item in all_tensors(walkable(proto))):
            smallest = _SMALLEST_INDEX_TABLE if tensor.data_type == onnx.TensorProto.INT64 else _SMALLEST_WEIGHT
            if (array := numpy_helper.to_array(tensor)).size >= smallest:
                tensor.CopyFrom(numpy_helper.from_array(_like(array, tensor.data_type, random), tensor.name))
        inputs = {
            name: from_array(_like(to_array(value), value["type"], random)) for name, value in model.inputs.items()
        }
        return self.saved(proto, inputs)

    def saved(self, proto: ModelProto, inputs: dict[str, Value]) -> Prepared:
        path = self._scratch / f"{uuid.uuid4().hex[:12]}.onnx"
        onnx.save(proto, path)
        return self._model.with_file(path, inputs=inputs, expected={}, stamps={})

    def _port(self, name: str, exact: bool) -> ValueInfoProto:
        value = self.values.get(name)
        if not value or value["kind"] != "tensor":
            return ValueInfoProto(name=name)
        return helper.make_tensor_value_info(
            name, value["type"], value["shape"] if exact else [None] * len(value["shape"])
        )


def _like(array: Array, element_type: int, random: np.random.Generator) -> Array:
    """Random values over the same range."""
    if array.dtype.kind == "O":
        return np.full(array.shape, "text", object)
    finite = array.astype(np.float64)[np.isfinite(array.astype(np.float64))]
    low, high = (finite.min(), finite.max()) if finite.size else (0, 1)
    if low == high and is_float(element_type):
        low, high = sorted((low / 2, high * 1.5))
    drawn = np.asarray(random.uniform(low, high, array.shape))
    return np.asarray(drawn if is_float(element_type) else np.rint(drawn)).astype(array.dtype)
