"""Reads a model's structure without keeping its weights, and refuses files that are not models."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from google.protobuf.message import DecodeError
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto

from onnx_matrix._errors import BadInput

Stamp = tuple[int, int, int]
_LARGEST_KEPT_TENSOR = 1024
_RANDOM_OPS = {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Multinomial", "Bernoulli"}
_VALUES_TO_SIZES = {"Cast", "CastLike", "NonZero", "Range", "Compress", "Unique", "NonMaxSuppression", "Resize", "If"}
_VALUES_TO_SIZES |= {"Loop", "Multinomial", "Bernoulli", "ArgMax", "ArgMin", "TopK", "Where", "Upsample"}
_HALF_TYPES = (TensorProto.BFLOAT16, TensorProto.FLOAT16)


@dataclass(frozen=True)
class Graph:
    model: ModelProto
    """Large tensors keep their shape and lose their data."""
    external_files: dict[str, int]
    """Each file of external data, and the size that it must have at least."""

    @property
    def inputs(self) -> list[ValueInfoProto]:
        # Old models list their initializers as inputs.
        graph = self.model.graph
        constants = {tensor.name for tensor in graph.initializer} | {t.values.name for t in graph.sparse_initializer}
        return [port for port in graph.input if port.name not in constants]

    @functools.cached_property
    def random_outputs(self) -> set[str]:
        """The outputs that a random operator can reach."""
        if not any(map(_draws, all_nodes(self.model))):
            return set()
        functions, reached = {function.name for function in self.model.functions}, set[str]()
        for node in self.model.graph.node:
            if reached.intersection(used_by(node)) or any(_draws(n) or n.op_type in functions for n in nested([node])):
                reached.update(node.output)
        return reached & {port.name for port in self.model.graph.output}

    @property
    def is_quantised(self) -> bool:
        return any("Quantize" in node.op_type for node in all_nodes(self.model))

    @property
    def keeps_shapes(self) -> bool:
        """Whether a random value surely cannot become a size."""
        return not any(node.op_type in _VALUES_TO_SIZES for node in all_nodes(self.model))

    @property
    def half_type(self) -> int | None:
        """The 16-bit float type that the graph computes in somewhere, if any."""
        # A weight that is only stored in 16 bits, and widened before use, loosens nothing.
        computed = {name for node in all_nodes(self.model) if node.op_type != "Cast" for name in node.input}
        stored = {tensor.name for graph in all_graphs(self.model) for tensor in graph.initializer} - computed
        types = {tensor.data_type for tensor in all_tensors(self.model) if tensor.name not in stored}
        types |= {port.type.tensor_type.elem_type for port in self.model.graph.input}
        casts = [node for node in all_nodes(self.model) if node.op_type == "Cast"]
        types |= {attribute.i for node in casts for attribute in node.attribute if attribute.name == "to"}
        return next((half for half in _HALF_TYPES if half in types), None)


def _draws(node: NodeProto) -> bool:
    return node.op_type in _RANDOM_OPS or (node.op_type == "Dropout" and len(node.input) > 2)


def graphs_in(attributes: Iterable[AttributeProto]) -> Iterator[GraphProto]:
    for attribute in attributes:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def nested(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for graph in graphs_in(node.attribute):
            yield from nested(graph.node)


def all_nodes(model: ModelProto) -> Iterator[NodeProto]:
    yield from nested(model.graph.node)
    for function in model.functions:
        yield from nested(function.node)


def all_graphs(model: ModelProto) -> Iterator[GraphProto]:
    yield model.graph
    for node in all_nodes(model):
        yield from graphs_in(node.attribute)


def all_tensors(model: ModelProto) -> Iterator[TensorProto]:
    for graph in all_graphs(model):
        yield from graph.initializer
    for node in all_nodes(model):
        yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))


def captured_by(graph: GraphProto) -> set[str]:
    """The outer tensors that a subgraph uses."""
    own = {port.name for port in graph.input} | {tensor.name for tensor in graph.initializer}
    own |= {name for node in graph.node for name in node.output}
    return ({name for node in graph.node for name in used_by(node)} | {port.name for port in graph.output}) - own


def used_by(node: NodeProto) -> list[str]:
    captured = [name for graph in graphs_in(node.attribute) for name in sorted(captured_by(graph))]
    return [name for name in (*node.input, *captured) if name]


def stamp_of(path: Path) -> Stamp:
    try:
        stat = path.stat()
    except OSError:
        return (-1, -1, -1)
    return stat.st_size, stat.st_mtime_ns, stat.st_ino


def read_graph(path: Path) -> Graph:
    return _read(path, stamp_of(path))


def check_external_data(path: Path, graph: Graph) -> None:
    for location, size in graph.external_files.items():
        file = path.parent / location
        if not os.path.isfile(file):
            raise BadInput(f"{path}: its external data, {location}, is missing; put that file beside the model")
        if file.stat().st_size < size:
            _refuse_pointer(file)
            raise BadInput(f"{file}: this external data is cut short ({size:,} bytes are needed); copy it again")


def _refuse_pointer(path: Path) -> None:
    with path.open("rb") as file:
        if file.read(64).lstrip(b"\xef\xbb\xbf").startswith(b"version https://git-lfs"):
            raise BadInput(f"{path}: this is a Git LFS pointer, not the file itself; run `git lfs pull`")


@functools.lru_cache(maxsize=32)
def _read(path: Path, stamp: Stamp) -> Graph:
    model = ModelProto()
    try:
        _refuse_pointer(path)
        if stamp[0] >= 2**31:
            raise BadInput(f"{path}: an ONNX file cannot pass 2 GiB; save the model with external data")
        if not model.ParseFromString(path.read_bytes()):
            raise BadInput(f"{path}: the file is empty; export or download it again")
    except OSError as error:
        raise BadInput(f"{path}: cannot be read ({error.strerror})") from error
    except DecodeError:
        model.Clear()
    if not model.graph.output or (model.ir_version >= 3 and not model.opset_import):
        raise BadInput(f"{path}: cut short, or not an ONNX model; export or download it again")
    external: dict[str, int] = {}
    for tensor in all_tensors(model):
        if tensor.data_location == TensorProto.EXTERNAL:
            place = {entry.key: entry.value for entry in tensor.external_data}
            end = sum(int(place[key]) for key in ("offset", "length") if place.get(key, "").isdigit())
            external[place.get("location", "")] = max(end, external.get(place.get("location", ""), 0))
        elif math.prod(tensor.dims) > _LARGEST_KEPT_TENSOR:
            for data in ("raw_data", "float_data", "int32_data", "int64_data", "double_data"):
                tensor.ClearField(data)
    # Protobuf frees memory only with the whole message.
    return Graph(ModelProto.FromString(model.SerializeToString()), external)


def has_data(tensor: TensorProto) -> bool:
    return tensor.data_location != TensorProto.EXTERNAL and math.prod(tensor.dims) <= _LARGEST_KEPT_TENSOR


def node_label(node: NodeProto) -> str:
    """A node's name, or for an unnamed one its type and what it makes."""
    return str(node.name or f"{node.op_type}({next(filter(None, node.output), '')})")
