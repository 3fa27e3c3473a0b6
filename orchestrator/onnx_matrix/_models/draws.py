"""Writes a copy of a model in which each random operator reads its numbers from a table, so all targets draw alike."""

from __future__ import annotations

import itertools
import os
import shutil
import uuid
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

from onnx_matrix._models.file import ModelFile
from onnx_matrix._system.files import cache_folder

# A prime, so that no row or channel repeats the one before.
_TABLE = 65_521
_FIRST_OPSET_WITH_RANGE = 11
_REPLACED = {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli", "Multinomial"}


def same_draws(model: ModelFile) -> ModelFile | None:
    """None if it has no such operator, or cannot be copied."""
    opset = next((item.version for item in model.graph.proto.opset_import if item.domain in ("", "ai.onnx")), 0)
    beside = list(model.graph.external_files)
    is_copyable = opset >= _FIRST_OPSET_WITH_RANGE and not model.as_onnx and not any(".." in name for name in beside)
    if not (is_copyable and any(node.op_type in _REPLACED for node in model.graph.nodes)):
        return None
    folder = cache_folder("draws") / f"2-{model.sha256[:32]}"
    if not (folder / "model.onnx").exists():
        for name in beside:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            os.replace(shutil.copyfile(model.path.parent / name, folder / uuid.uuid4().hex), folder / name)
        proto, numbers = onnx.load(model.path, load_external_data=False), itertools.count()
        bodies: list[onnx.GraphProto | onnx.FunctionProto] = [proto.graph, *proto.functions]
        for body in bodies:
            _rewrite(body, numbers, _types_in(model), opset)
        folder.mkdir(exist_ok=True)
        (scratch := folder / uuid.uuid4().hex).write_bytes(proto.SerializeToString())
        scratch.replace(folder / "model.onnx")
    os.utime(folder)
    return ModelFile.read(model.name, folder / "model.onnx")


def _types_in(model: ModelFile) -> dict[str, int]:
    graph = onnx.shape_inference.infer_shapes(model.graph.proto).graph
    return {port.name: port.type.tensor_type.elem_type for port in (*graph.input, *graph.value_info, *graph.output)}


def _rewrite(
    body: onnx.GraphProto | onnx.FunctionProto, numbers: Iterator[int], types: dict[str, int], opset: int
) -> None:
    nodes = []
    for node in body.node:
        for attribute in (item for item in node.attribute if item.HasField("g")):
            _rewrite(attribute.g, numbers, types, opset)
        is_replaced = node.op_type in _REPLACED and not any(item.ref_attr_name for item in node.attribute)
        nodes += _Draw(node, next(numbers), types, opset).nodes if is_replaced else [node]
    del body.node[:]
    body.node.extend(nodes)


class _Draw:
    def __init__(self, node: NodeProto, number: int, types: dict[str, int], opset: int) -> None:
        self.nodes, self._prefix = list[NodeProto](), f"draw{number}"
        self._reshaping = {"allowzero": 1} if opset >= 14 else {}
        given = {item.name: helper.get_attribute_value(item) for item in node.attribute}
        random, like = np.random.default_rng(number), node.input[0] if node.input else ""
        shape = self._add("Shape", like) if like else self._constant(np.array(given["shape"], np.int64))
        if node.op_type == "Multinomial":
            # The largest of the scores with Gumbel noise added is a draw from their softmax.
            table, count = random.gumbel(size=_TABLE), given.get("sample_size", 1)
            scores = self._add("Cast", like, to=TensorProto.FLOAT)
            noisy = (self._add("Add", scores, self._drawn(np.roll(table, 7919 * n), shape)) for n in range(count))
            drawn = self._add("Concat", *(self._add("ArgMax", item, axis=1) for item in noisy), axis=1)
            given.setdefault("dtype", TensorProto.INT32)
        elif node.op_type == "Bernoulli":
            drawn = self._add(
                "Less", self._drawn(random.random(_TABLE), shape), self._add("Cast", like, to=TensorProto.FLOAT)
            )
        elif "Normal" in node.op_type:
            drawn = self._drawn(random.normal(given.get("mean", 0), given.get("scale", 1), _TABLE), shape)
        else:
            drawn = self._drawn(random.uniform(given.get("low", 0), given.get("high", 1), _TABLE), shape)
        element_type = given.get("dtype") or types.get(like) or types.get(node.output[0])
        if like and not element_type and opset >= 15:
            self._add("CastLike", drawn, like)
        else:
            self._add("Cast", drawn, to=element_type or TensorProto.FLOAT)
        self.nodes[-1].output[0] = node.output[0]

    def _drawn(self, table: Any, shape: str) -> str:
        zero, one, length = (self._constant(np.array(number, np.int64)) for number in (0, 1, _TABLE))
        places = self._add("Range", zero, self._add("ReduceProd", shape, keepdims=0), one)
        drawn = self._add("Gather", self._constant(table.astype(np.float32)), self._add("Mod", places, length))
        return self._add("Reshape", drawn, shape, **self._reshaping)

    def _constant(self, array: Any) -> str:
        return self._add("Constant", value=numpy_helper.from_array(array))

    def _add(self, op: str, *inputs: str, **attributes: Any) -> str:
        name = f"{self._prefix}/{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name
