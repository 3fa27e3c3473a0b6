"""Small seeded models that need no download. Their IR version and opset load on every supported release."""

from __future__ import annotations

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from onnx_matrix._system.files import cache_folder, write_atomic

FLOAT, INT64, BOOL = TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL
_port = helper.make_tensor_value_info


class _Graph:
    def __init__(self, name: str) -> None:
        self._name = name
        self._nodes: list[NodeProto] = []
        self._weights: list[TensorProto] = []
        self._random = np.random.RandomState(0)  # The one generator whose stream numpy never changes.

    def constant(self, value: Any, dtype: type = np.float32) -> str:
        self._weights.append(numpy_helper.from_array(np.asarray(value, dtype), f"{self._name}/w{len(self._weights)}"))
        return str(self._weights[-1].name)

    def weight(self, *shape: int, scale: float = 0.1, around: float = 0) -> str:
        return self.constant(around + scale * self._random.standard_normal(shape))

    def op(self, op_type: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        name = f"{self._name}/{op_type}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(op_type, inputs, [output or f"{name}_out"], name, **attributes))
        return str(self._nodes[-1].output[0])

    def dense(self, x: str, inner: int, outer: int) -> str:
        return self.op("Add", self.op("MatMul", x, self.weight(inner, outer, scale=inner**-0.5)), self.weight(outer))

    def graph(self, inputs: list[ValueInfoProto], outputs: list[ValueInfoProto]) -> GraphProto:
        return helper.make_graph(self._nodes, self._name, inputs, outputs, self._weights)

    def model(self, inputs: list[ValueInfoProto], outputs: list[ValueInfoProto]) -> ModelProto:
        return helper.make_model(self.graph(inputs, outputs), ir_version=8, opset_imports=[helper.make_opsetid("", 14)])


def encoder() -> ModelProto:
    g, width, heads = _Graph("encoder"), 128, 4

    def normalised(x: str, output: str = "") -> str:
        # Spelled out, as exporters do, so that the runtimes' fusions are exercised.
        centred = g.op("Sub", x, g.op("ReduceMean", x, axes=[-1]))
        variance = g.op("ReduceMean", g.op("Pow", centred, g.constant(2)), axes=[-1])
        unit = g.op("Div", centred, g.op("Sqrt", g.op("Add", variance, g.constant(1e-5))))
        return g.op("Add", g.op("Mul", unit, g.weight(width, around=1)), g.weight(width), output=output)

    def per_head(x: str, order: list[int]) -> str:
        split = g.op("Reshape", g.dense(x, width, width), g.constant([0, 0, heads, width // heads], np.int64))
        return g.op("Transpose", split, perm=order)

    mask = g.op("Cast", g.op("Unsqueeze", "attention_mask", g.constant([1, 2], np.int64)), to=FLOAT)
    penalty = g.op("Mul", g.op("Sub", g.constant(1), mask), g.constant(-10000))
    x = normalised(g.op("Gather", g.weight(1000, width, scale=1), "input_ids"))
    for output in ("", "hidden_state"):
        scores = g.op("MatMul", per_head(x, [0, 2, 1, 3]), per_head(x, [0, 2, 3, 1]))
        scores = g.op("Add", g.op("Div", scores, g.constant((width // heads) ** 0.5)), penalty)
        mixed = g.op("MatMul", g.op("Softmax", scores, axis=-1), per_head(x, [0, 2, 1, 3]))
        joined = g.op("Reshape", g.op("Transpose", mixed, perm=[0, 2, 1, 3]), g.constant([0, 0, width], np.int64))
        x = normalised(g.op("Add", x, g.dense(joined, width, width)))
        wide = g.dense(x, width, 4 * width)
        gate = g.op("Add", g.op("Erf", g.op("Div", wide, g.constant(2**0.5))), g.constant(1))
        activated = g.op("Mul", g.op("Mul", wide, gate), g.constant(0.5))
        x = normalised(g.op("Add", x, g.dense(activated, 4 * width, width)), output)
    shape: list[str | int] = ["batch_size", "sequence_length"]
    inputs = [_port("input_ids", INT64, shape), _port("attention_mask", INT64, shape)]
    return g.model(inputs, [_port(x, FLOAT, [*shape, width])])


def cnn() -> ModelProto:
    g, x, channels = _Graph("cnn"), "image", 3
    for width in (16, 32, 64):
        x = g.op("Conv", x, g.weight(width, channels, 3, 3, scale=(4.5 * channels) ** -0.5), pads=[1] * 4)
        statistics = [g.weight(width, around=centre) for centre in (1, 0, 0, 1)]
        x = g.op("Relu", g.op("BatchNormalization", x, *statistics))
        x, channels = g.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]), width
    g.op("Gemm", g.op("Flatten", g.op("GlobalAveragePool", x)), g.weight(channels, 10), g.weight(10), output="logits")
    return g.model([_port("image", FLOAT, ["batch_size", 3, 64, 64])], [_port("logits", FLOAT, ["batch_size", 10])])


def control_flow() -> ModelProto:
    g, body, shape = _Graph("control_flow"), _Graph("body"), [32, 64]
    step = _port(body.op("Tanh", body.dense("state", 64, 64)), FLOAT, shape)
    carried = [_port("index", INT64, []), _port("go_on", BOOL, []), _port("state", FLOAT, shape)]
    loop = body.graph(carried, [_port(body.op("Identity", "go_on"), BOOL, []), step])
    state = g.op("Loop", g.constant(4, np.int64), g.constant(True, np.bool_), "x", body=loop)
    branches: dict[str, Any] = {}
    for name, op_type in (("then_branch", "Relu"), ("else_branch", "Sigmoid")):
        branch = _Graph(name)
        branches[name] = branch.graph([], [_port(branch.op(op_type, state), FLOAT, shape)])
    g.op("If", g.op("Greater", g.op("ReduceMax", "x", keepdims=0), g.constant(0)), output="y", **branches)
    return g.model([_port("x", FLOAT, shape)], [_port("y", FLOAT, shape)])


def negation() -> ModelProto:
    g = _Graph("proof")
    return g.model([_port("x", FLOAT, [1])], [_port(g.op("Neg", "x"), FLOAT, [1])])


def builtin_path(name: str) -> Path:
    content = {"encoder": encoder, "cnn": cnn, "control_flow": control_flow}[name]().SerializeToString()
    path = cache_folder("builtin") / f"{name}-{hashlib.sha256(content).hexdigest()[:8]}.onnx"
    if not path.exists() or path.stat().st_size != len(content):
        write_atomic(path, content)
    return path
