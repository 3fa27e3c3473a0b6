"""Follows each input through the graph, to learn which values are valid for it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import onnx_ir as ir
from onnx import ModelProto, TensorProto, shape_inference

from onnx_matrix._models.graph import Graph, attribute_of, constant_of, constant_tensor, walkable

# These move the values of their first input without changing them.
_CARRY_FIRST = {"Cast", "CastLike", "Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Transpose", "Slice"}
_CARRY_FIRST |= {"Expand", "Tile", "Split", "Gather", "GatherElements", "Pad", "ArrayFeatureExtractor", "Abs", "Clip"}
_KEEP_SHAPE = {"Cast", "Identity", "DequantizeLinear", "QuantizeLinear"}
# These pass on the words of a text.
_CARRY_FIRST |= {"Tokenizer", "StringNormalizer", "StringSplit", "StringConcat"}
_INDEXED = {"Gather", "GatherElements", "GatherBlockQuantized", "ScatterElements", "Scatter"}
_CATEGORIES = (
    "cats_strings",
    "cats_int64s",
    "keys_strings",
    "keys_int64s",
    "classes_strings",
    "pool_strings",
    "pool_int64s",
)
_NEED_POSITIVE = {"Log", "Sqrt"}
Columns = tuple[int | None, ...] | None
# The least and the most that was added on the way.
Offset = tuple[int, int]


@dataclass
class Demands:
    below: dict[int | None, int] = field(default_factory=dict)
    """An index: the size of the smallest table that each column reaches, or under None that all of them do."""
    least: dict[int | None, int] = field(default_factory=dict)
    steps: int | None = None
    """The lengths of a recurrent layer's sequences: how many steps it is given."""
    added_to_scores: bool = False
    positive: bool = False
    is_mask: bool = False
    texts: set[int | None] = field(default_factory=set)
    """The columns that are split into words. Their categories are those words."""
    categories: dict[int | None, list[Any]] = field(default_factory=dict)
    """Allowed values by column, or under None for all columns."""


_Reach = tuple[ir.Value, Offset, Columns]


class Use(NamedTuple):
    """A node that is given an input's values as they are."""

    node: ir.Node
    position: int
    offset: Offset
    columns: Columns


class Tracer:
    def __init__(self, graph: Graph, input_shapes: dict[str, list[int]]) -> None:
        self._proto = graph.inlined.proto
        self._inputs = {value.name: value for value in graph.inlined.model.graph.inputs}
        self._shapes = dict(input_shapes)
        self._inferred = False

    def uses(self, name: str) -> Iterator[Use]:
        shape = self._shapes.get(name, [])
        columns: Columns = tuple(range(shape[1])) if len(shape) == 2 and shape[1] <= 4096 else None
        pending: list[_Reach] = [(self._inputs[name], (0, 0), columns)]
        seen = set()
        while pending:
            value, offset, columns = pending.pop()
            if (value, columns) in seen:
                continue
            seen.add((value, columns))
            for node, position in value.uses():
                yield Use(node, position, offset, columns)
                pending += self._onward(node, position, offset, columns)

    def demands(self, name: str) -> Demands:
        found = Demands()
        for use in self.uses(name):
            self._learn(found, *use)
        return found

    def _learn(self, found: Demands, node: ir.Node, position: int, offset: Offset, columns: Columns) -> None:
        own_columns: list[int | None] = [None] if columns is None else [item for item in columns if item is not None]
        if (size := self._table_size(node, position)) is not None:
            for column in own_columns:
                found.least[column] = max(found.least.get(column, 0), -offset[0])
                found.below[column] = max(1, min(size - offset[1], found.below.get(column, size - offset[1])))
        if node.op_type in ("LSTM", "GRU", "RNN") and position == 4:
            found.steps = self._size(node.inputs[0], attribute_of(node, "layout") or 0)
        if node.op_type == "Add":
            found.added_to_scores |= any(user.op_type == "Softmax" for user in node.outputs[0].consumers())
        if node.op_type in ("Tokenizer", "StringSplit"):
            found.texts.update(own_columns)
        found.positive |= node.op_type in _NEED_POSITIVE
        found.is_mask |= node.op_type == "Attention" and position == 3
        found.is_mask |= node.op_type == "Cast" and attribute_of(node, "to") == TensorProto.BOOL
        for allowed in filter(None, (attribute_of(node, key) for key in _CATEGORIES)):
            for column in own_columns:
                found.categories.setdefault(column, list(allowed))

    def _table_size(self, node: ir.Node, position: int) -> int | None:
        if node.op_type in _INDEXED and position == 1:
            axis = attribute_of(node, "axis") or attribute_of(node, "gather_axis") or 0
            # Where the table's size is unknown, 0 and 1 are the safest indices.
            return self._size(node.inputs[0], axis) or 2
        if node.op_type in ("GatherND", "ScatterND") and position == 1:
            return min(filter(None, self._shape(node.inputs[0])), default=1)
        if node.op_type == "ArrayFeatureExtractor" and position == 1:
            return self._size(node.inputs[0], -1) or 2
        if node.op_type in ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss") and position == 1:
            return self._size(node.inputs[0], 1) or 2
        if node.op_type.endswith("EmbedLayerNormalization") and position < 2:
            return self._size(node.inputs[2 + 2 * position], 0)
        if node.op_type == "OneHot" and position == 0:
            return next(map(int, numbers_of(node.inputs[1])), None)
        return None

    def _onward(self, node: ir.Node, position: int, offset: Offset, columns: Columns) -> list[_Reach]:
        op = node.op_type
        if op == "Add" or (op == "Sub" and position == 0):
            added = [-number if op == "Sub" else number for number in numbers_of(node.inputs[1 - position])]
            if added and isinstance(added[0], int):
                return [(node.outputs[0], (offset[0] + min(added), offset[1] + max(added)), columns)]
        if op in ("Loop", "Scan") and position >= (2 if op == "Loop" else 0):
            ports = attribute_of(node, "body").inputs
            return [(ports[position], offset, None)] if position < len(ports) else []
        if op in ("Concat", "Max", "Min") or (op == "Where" and position > 0) or (op in _CARRY_FIRST and position == 0):
            return [(value, offset, self._columns_after(node, position, columns)) for value in node.outputs]
        return []

    def _columns_after(self, node: ir.Node, position: int, columns: Columns) -> Columns:
        """Which of the input's columns each column of a node's result is. Table pipelines split and join them."""
        axis = attribute_of(node, "axis")
        if columns is None or node.op_type in ("Cast", "Identity") or (len(columns) == 1 and node.op_type != "Concat"):
            return columns
        if node.op_type == "Concat" and axis in (1, -1):
            before = [self._size(value, -1) for value in node.inputs[:position]]
            return (None,) * sum(filter(None, before)) + columns if all(before) else None
        if node.op_type == "ArrayFeatureExtractor" or (node.op_type == "Gather" and axis in (1, -1)):
            picked = [int(index) for index in numbers_of(node.inputs[1])]
            return tuple(columns[index] if index < len(columns) else None for index in picked) or None
        return None

    def _size(self, value: ir.Value | None, axis: int) -> int | None:
        shape = self._shape(value)
        return shape[axis] or None if -len(shape) <= axis < len(shape) else None

    def _shape(self, value: ir.Value | None) -> list[int]:
        while value is not None and (maker := value.producer()) and maker.op_type in _KEEP_SHAPE:
            value = maker.inputs[0]
        if value is None or value.name is None:
            return []
        if (tensor := constant_tensor(value)) is not None:
            return list(tensor.shape.numpy())
        if value.name not in self._shapes and not self._inferred:
            self._inferred = True
            with contextlib.suppress(shape_inference.InferenceError):
                self._infer_shapes()
        return self._shapes.get(value.name, [])

    def _infer_shapes(self) -> None:
        sized = ModelProto.FromString(self._proto.SerializeToString())
        for port in sized.graph.input:
            for dim, size in zip(port.type.tensor_type.shape.dim, self._shapes.get(port.name, ()), strict=False):
                dim.dim_value = size
        inferred = walkable(shape_inference.infer_shapes(sized, data_prop=True))
        for name, value in ir.convenience.create_value_mapping(inferred.graph).items():
            self._shapes.setdefault(name, [size if isinstance(size, int) else 0 for size in value.shape or ()])


def numbers_of(value: ir.Value | None) -> list[Any]:
    array = constant_of(value)
    return [] if array is None else array.ravel().tolist()
