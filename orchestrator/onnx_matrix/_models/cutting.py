"""Cuts some nodes out of a model. What they take from the others is replaced by its recorded value.

onnx-ir says what each node uses. The part is put together from the file's own messages, flaws and all, since a flaw
may be the fault.
"""

from __future__ import annotations

import dataclasses
import uuid
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from onnx_matrix._models.file import ModelFile
from onnx_matrix._models.graph import all_tensors, bodies_of, names_of, used_by, walkable
from onnx_matrix._models.samples import Sample
from onnx_matrix._models.tensors import Array, Value, Values, element_type_of, holds_floats

# Smaller constants are shapes, axes, pads, scales and exponents: part of the graph's meaning, not of its training.
_SMALLEST_WEIGHT, _SMALLEST_INDEX_TABLE = 8, 17


class Piece(NamedTuple):
    """A model, or a part of one, with its feeds."""

    model: ModelFile
    sample: Sample


class Cutter:
    def __init__(self, piece: Piece, scratch: Path) -> None:
        self._name, self._sample, self._scratch = piece.model.name, piece.sample, scratch
        self._whole = onnx.load(piece.model.unlinked_path())
        self.nodes = list(piece.model.graph.model.graph)
        self._uses = [used_by(node) for node in self.nodes]
        self.protos = list(self._whole.graph.node)
        self._inputs = set(piece.sample.calls[0])
        self._weights = {item.name: item for item in self._whole.graph.initializer if item.name not in self._inputs}
        self._recorded = {first: dict(piece.sample.calls[first]) for first in piece.sample.first_uses}
        self._varying = set(self._inputs)
        for _ in range(2):  # Some exporters leave nodes out of order.
            for node, uses in zip(self.nodes, self._uses, strict=True):
                if self._varying.intersection(uses):
                    self._varying.update(names_of(node.outputs))

    def whole(self) -> Piece:
        return self._saved(self._whole, self._sample)

    def with_every_tensor_exposed(self) -> Piece:
        exposed = ModelProto()
        exposed.CopyFrom(self._whole)
        present = {port.name for port in exposed.graph.output}
        made = (name for node in self.nodes for name in names_of(node.outputs))
        exposed.graph.output.extend(ValueInfoProto(name=name) for name in made if name not in present)
        return self._saved(exposed, _with_feeds(self._sample, self._sample.calls.__getitem__))

    def record(self, calls: Sequence[Values]) -> None:
        for first, values in self._recorded.items():
            values.update(calls[first])

    def values_for(self, feed: Values) -> Values:
        """Every tensor of the top graph that is known for this feed, less the large weights."""
        small = {name: numpy_helper.to_array(item) for name, item in self._weights.items() if item.ByteSize() < 1 << 20}
        return small | next(values for first, values in self._recorded.items() if self._sample.calls[first] is feed)

    @property
    def weight_names(self) -> set[str]:
        return set(self._weights)

    def as_piece(self, graph: GraphProto, outer: Collection[str], feeds: Sequence[Values]) -> Piece:
        """A subgraph as a model of its own. ``outer`` names what it takes from the scopes around it."""
        part, fed = GraphProto(), list(feeds[0])
        part.CopyFrom(graph)
        part.initializer.extend(self._weights[name] for name in outer if name in self._weights)
        del part.input[:]
        part.input.extend(_declared(name, [feed[name] for feed in feeds], exact=True) for name in fed)
        whole = self._whole
        model = helper.make_model(
            part, ir_version=max(4, whole.ir_version), opset_imports=whole.opset_import, functions=whole.functions
        )
        return self._saved(
            model, dataclasses.replace(self._sample, calls=tuple(feeds), expected={}, only=(), feedback={})
        )

    def cut(self, kept: Sequence[int]) -> Piece | None:
        """None if a value that the nodes need was not recorded."""
        graph, values = self._whole.graph, self._recorded[0]
        made = dict.fromkeys(name for index in kept for name in names_of(self.nodes[index].outputs))
        used = dict.fromkeys(name for index in kept for name in self._uses[index])
        outside = [name for name in used if name not in made and name not in self._weights]
        if not all(name in self._inputs or isinstance(values.get(name), np.ndarray) for name in outside):
            return None
        fed = [name for name in outside if name in self._varying or self._whole.ir_version < 4]
        part = self._part([graph.node[index] for index in kept], made, used, fed)
        part.initializer.extend(
            numpy_helper.from_array(np.asarray(values[name]), name) for name in outside if name not in fed
        )
        sample = _with_feeds(self._sample, lambda call: {name: self._recorded[call][name] for name in fed})
        return self._saved(self._as_model(part, kept), sample)

    def _part(self, nodes: list[NodeProto], made: Collection[str], used: Collection[str], fed: list[str]) -> GraphProto:
        graph = self._whole.graph
        weights = {name: tensor for name, tensor in self._weights.items() if name in used}
        # Old models must list their initializers as inputs.
        inputs = [
            *(port for port in graph.input if port.name in weights),
            *(self._port(name, graph.input, exact=True) for name in fed),
        ]
        # Only loose ends become outputs: exposing a tensor between two nodes would stop their fusion.
        own = {port.name for port in graph.output}
        outputs = [self._port(name, graph.output, exact=False) for name in made if name not in used or name in own]
        hints = [port for port in graph.value_info if port.name in made and port.name in used]
        return helper.make_graph(nodes, "reproduction", inputs, outputs, list(weights.values()), value_info=hints)

    def _as_model(self, part: GraphProto, kept: Sequence[int]) -> ModelProto:
        nodes, whole = [self.nodes[index] for index in kept], self._whole
        nodes += [inner for node in nodes for body in bodies_of(node) for inner in body.all_nodes()]
        called = {(node.domain, node.op_type) for node in nodes}
        has_calls = any((function.domain, function.name) in called for function in whole.functions)
        functions = whole.functions if has_calls else []
        return helper.make_model(
            part, ir_version=whole.ir_version, opset_imports=whole.opset_import, functions=functions
        )

    def randomised(self, piece: Piece) -> Piece:
        random, proto = np.random.default_rng(0), onnx.load(piece.model.path)
        for tensor in (item.raw for item in all_tensors(walkable(proto)) if isinstance(item.raw, TensorProto)):
            smallest = _SMALLEST_INDEX_TABLE if tensor.data_type == TensorProto.INT64 else _SMALLEST_WEIGHT
            if (array := numpy_helper.to_array(tensor)).size >= smallest:
                tensor.CopyFrom(numpy_helper.from_array(_like(array, random), tensor.name))

        def drawn(value: Value) -> Value:
            return _like(value, random) if isinstance(value, np.ndarray) else value

        calls = piece.sample.calls
        sample = _with_feeds(piece.sample, lambda call: {name: drawn(value) for name, value in calls[call].items()})
        return self._saved(proto, sample)

    def _saved(self, proto: ModelProto, sample: Sample) -> Piece:
        path = self._scratch / f"{uuid.uuid4().hex[:12]}.onnx"
        onnx.save(proto, path)
        return Piece(ModelFile.read(self._name, path), sample)

    def _port(self, name: str, declared: Sequence[ValueInfoProto], exact: bool) -> ValueInfoProto:
        if own := next((port for port in declared if port.name == name), None):
            return own
        return _declared(name, [recorded.get(name) for recorded in self._recorded.values()], exact)


def _declared(name: str, seen: Sequence[Value], exact: bool) -> ValueInfoProto:
    values = [value for value in seen if isinstance(value, np.ndarray)]
    if not values:
        return ValueInfoProto(name=name)
    shape = [
        sizes[0] if exact and len(set(sizes)) == 1 else None for sizes in zip(*(v.shape for v in values), strict=False)
    ]
    return helper.make_tensor_value_info(name, element_type_of(values[0].dtype), shape)


def _with_feeds(sample: Sample, feed_for: Callable[[int], Values]) -> Sample:
    """A feed that the sample repeats is still repeated. Nothing is expected of other feeds."""
    changed = {first: feed_for(first) for first in sample.first_uses}
    return dataclasses.replace(sample, calls=tuple(changed[first] for first in sample.first_uses), expected={}, only=())


def _like(array: Array, random: np.random.Generator) -> Array:
    """Random values over the same range."""
    if array.dtype.kind == "O":
        return np.full(array.shape, "text", object)
    finite, is_float = array.astype(np.float64)[np.isfinite(array.astype(np.float64))], holds_floats(array)
    low, high = (finite.min(), finite.max()) if finite.size else (0, 1)
    if low == high and is_float:
        low, high = sorted((low / 2, high * 1.5))
    drawn = np.asarray(random.uniform(low, high, array.shape))
    return np.asarray(drawn if is_float else np.rint(drawn)).astype(array.dtype)
