"""Follows each input through the graph, to learn which values are valid for it."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from onnx import ModelProto, NodeProto, TensorProto, helper, inliner, numpy_helper, shape_inference

from onnx_matrix._models.graph import all_graphs, all_nodes, has_data

# These move the values of their first input without changing them.
_CARRY_FIRST = {"Cast", "CastLike", "Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Transpose", "Slice"}
_CARRY_FIRST |= {"Expand", "Tile", "Split", "Gather", "GatherElements", "Pad", "ArrayFeatureExtractor", "Abs", "Clip"}
_KEEP_SHAPE = {"Cast", "Identity", "DequantizeLinear", "QuantizeLinear"}
_INDEXED = {"Gather", "GatherElements", "GatherBlockQuantized", "ScatterElements", "Scatter"}
_CATEGORIES = ("cats_strings", "cats_int64s", "keys_strings", "keys_int64s", "classes_strings", "pool_strings")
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
    categories: dict[int | None, list[Any]] = field(default_factory=dict)
    """Allowed values by column, or under None for all columns."""


class Tracer:
    def __init__(self, model: ModelProto, input_shapes: dict[str, list[int]]) -> None:
        if model.functions:
            with contextlib.suppress(Exception):  # onnx raises many kinds; the plain graph will do.
                model = inliner.inline_local_functions(model)
        self._model, self._shapes = model, dict(input_shapes)
        self._inferred = False
        self._constants = {tensor.name: tensor for graph in all_graphs(model) for tensor in graph.initializer}
        self._users: defaultdict[str, list[NodeProto]] = defaultdict(list)
        self._makers: dict[str, NodeProto] = {}
        for node in all_nodes(model):
            self._makers.update(dict.fromkeys(node.output, node))
            for name in set(node.input):
                self._users[name].append(node)
            if node.op_type == "Constant" and isinstance(value := _attribute(node, "value"), TensorProto):
                self._constants[node.output[0]] = value

    def demands(self, name: str) -> Demands:
        found, shape = Demands(), self._shapes.get(name, [])
        columns: Columns = tuple(range(shape[1])) if len(shape) == 2 and shape[1] <= 4096 else None
        pending: list[tuple[str, Offset, Columns]] = [(name, (0, 0), columns)]
        seen = set()
        while pending:
            tensor, offset, columns = pending.pop()
            if (tensor, columns) in seen:
                continue
            seen.add((tensor, columns))
            for node in self._users[tensor]:
                for position in (index for index, used in enumerate(node.input) if used == tensor):
                    self._learn(found, node, position, offset, columns)
                    pending += self._onward(node, position, offset, columns)
        return found

    def _learn(self, found: Demands, node: NodeProto, position: int, offset: Offset, columns: Columns) -> None:
        own_columns: list[int | None] = [None] if columns is None else [item for item in columns if item is not None]
        if (size := self._table_size(node, position)) is not None:
            for column in own_columns:
                found.least[column] = max(found.least.get(column, 0), -offset[0])
                found.below[column] = max(1, min(size - offset[1], found.below.get(column, size - offset[1])))
        if node.op_type in ("LSTM", "GRU", "RNN") and position == 4:
            found.steps = self._size(node.input[0], _attribute(node, "layout") or 0)
        if node.op_type == "Add":
            found.added_to_scores |= any(user.op_type == "Softmax" for user in self._users[node.output[0]])
        found.positive |= node.op_type in _NEED_POSITIVE
        found.is_mask |= node.op_type == "Attention" and position == 3
        found.is_mask |= node.op_type == "Cast" and _attribute(node, "to") == TensorProto.BOOL
        for allowed in filter(None, (_attribute(node, key) for key in _CATEGORIES)):
            for column in own_columns:
                found.categories.setdefault(column, allowed)

    def _table_size(self, node: NodeProto, position: int) -> int | None:
        if node.op_type in _INDEXED and position == 1:
            axis = _attribute(node, "axis") or _attribute(node, "gather_axis") or 0
            # Where the table's size is unknown, 0 and 1 are the safest indices.
            return self._size(node.input[0], axis) or 2
        if node.op_type in ("GatherND", "ScatterND") and position == 1:
            return min(filter(None, self._shape(node.input[0])), default=1)
        if node.op_type == "ArrayFeatureExtractor" and position == 1:
            return self._size(node.input[0], -1) or 2
        if node.op_type in ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss") and position == 1:
            return self._size(node.input[0], 1) or 2
        if node.op_type.endswith("EmbedLayerNormalization") and position < 2:
            return self._size(node.input[2 + 2 * position], 0)
        if node.op_type == "OneHot" and position == 0:
            return next(map(int, self._numbers(node.input[1])), None)
        return None

    def _onward(
        self, node: NodeProto, position: int, offset: Offset, columns: Columns
    ) -> list[tuple[str, Offset, Columns]]:
        op = node.op_type
        if op == "Add" or (op == "Sub" and position == 0):
            added = [-number if op == "Sub" else number for number in self._numbers(node.input[1 - position])]
            if added and isinstance(added[0], int):
                return [(node.output[0], (offset[0] + min(added), offset[1] + max(added)), columns)]
        if op in ("Loop", "Scan") and position >= (2 if op == "Loop" else 0):
            ports = _attribute(node, "body").input
            return [(ports[position].name, offset, None)] if position < len(ports) else []
        if op in ("Concat", "Max", "Min") or (op == "Where" and position > 0) or (op in _CARRY_FIRST and position == 0):
            return [(name, offset, self._columns_after(node, position, columns)) for name in node.output]
        return []

    def _columns_after(self, node: NodeProto, position: int, columns: Columns) -> Columns:
        """Which of the input's columns each column of a node's result is. Table pipelines split and join them."""
        axis = _attribute(node, "axis")
        if columns is None or node.op_type in ("Cast", "Identity") or (len(columns) == 1 and node.op_type != "Concat"):
            return columns
        if node.op_type == "Concat" and axis in (1, -1):
            before = [self._size(name, -1) for name in node.input[:position]]
            return (None,) * sum(filter(None, before)) + columns if all(before) else None
        if node.op_type == "ArrayFeatureExtractor" or (node.op_type == "Gather" and axis in (1, -1)):
            picked = [int(index) for index in self._numbers(node.input[1])]
            return tuple(columns[index] if index < len(columns) else None for index in picked) or None
        return None

    def _numbers(self, name: str) -> list[Any]:
        tensor = self._constants.get(name)
        return numpy_helper.to_array(tensor).ravel().tolist() if tensor is not None and has_data(tensor) else []

    def _size(self, name: str, axis: int) -> int | None:
        shape = self._shape(name)
        return shape[axis] or None if -len(shape) <= axis < len(shape) else None

    def _shape(self, name: str) -> list[int]:
        while name in self._makers and self._makers[name].op_type in _KEEP_SHAPE:
            name = self._makers[name].input[0]
        if name in self._constants:
            return list(self._constants[name].dims)
        if name not in self._shapes and not self._inferred:
            self._inferred = True
            sized = ModelProto.FromString(self._model.SerializeToString())
            for port in sized.graph.input:
                for dim, size in zip(port.type.tensor_type.shape.dim, self._shapes.get(port.name, ()), strict=False):
                    dim.dim_value = size
            with contextlib.suppress(shape_inference.InferenceError):
                for graph in all_graphs(shape_inference.infer_shapes(sized, data_prop=True)):
                    for port in (*graph.value_info, *graph.output):
                        self._shapes.setdefault(port.name, [dim.dim_value for dim in port.type.tensor_type.shape.dim])
        return self._shapes.get(name, [])


def _attribute(node: NodeProto, name: str) -> Any:
    found = (item for item in node.attribute if item.name == name and not item.ref_attr_name)
    return next(map(helper.get_attribute_value, found), None)
