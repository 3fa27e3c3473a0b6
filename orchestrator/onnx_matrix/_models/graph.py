"""Reads a model's structure without keeping its weights, and refuses files that are not models."""

from __future__ import annotations

import contextlib
import functools
import logging
import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx_ir as ir
from google.protobuf.message import DecodeError, Message
from onnx import AttributeProto, ModelProto, TensorProto, TypeProto, ValueInfoProto, inliner

from onnx_matrix._models.tensors import Array
from onnx_matrix._system.errors import BadInput
from onnx_matrix._system.text import one_line

Stamp = tuple[int, int, int]
_LARGEST_KEPT_TENSOR = 1024
# It warns of each flaw in a model. Whether one matters is for the runtimes to say.
logging.getLogger("onnx_ir").setLevel(logging.ERROR)


@dataclass(frozen=True, eq=False)
class Graph:
    proto: ModelProto
    """Large tensors keep their shape and lose their data."""
    external_files: dict[str, int]
    """Each file of external data, and the size that it must have at least."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Graph, (self.proto, self.external_files)

    @functools.cached_property
    def model(self) -> ir.Model:
        return walkable(self.proto)

    @functools.cached_property
    def inlined(self) -> Graph:
        """With each call of a local function replaced by its body, so that a value can be followed through it."""
        with contextlib.suppress(Exception):  # onnx raises many kinds; the plain graph will do.
            if self.proto.functions:
                return Graph(inliner.inline_local_functions(self.proto), self.external_files)
        return self

    @functools.cached_property
    def nodes(self) -> list[ir.Node]:
        """Those of subgraphs and functions too."""
        return list(all_nodes(self.model))

    @functools.cached_property
    def inputs(self) -> list[ValueInfoProto]:
        # Old models list their initializers as inputs.
        graph = self.proto.graph
        constants = {tensor.name for tensor in graph.initializer} | {t.values.name for t in graph.sparse_initializer}
        return [port for port in graph.input if port.name not in constants]

    @functools.cached_property
    def overridable(self) -> list[ValueInfoProto]:
        """Inputs with an initializer as their default. Before IR 4 every initializer was listed, and is constant."""
        needed = {port.name for port in self.inputs}
        return [port for port in self.proto.graph.input if port.name not in needed and self.proto.ir_version >= 4]

    @property
    def outputs(self) -> list[ValueInfoProto]:
        return list(self.proto.graph.output)


def walkable(proto: ModelProto) -> ir.Model:
    """A view whose tensors are the proto's own. It is never written back, which would mend flaws that are faults."""
    try:
        return ir.serde.deserialize_model(proto)
    except (ir.serde.SerdeError, NotImplementedError):
        with _hidden(_maps_and_sparse_tensors(proto)):
            return ir.serde.deserialize_model(proto)


def _maps_and_sparse_tensors(message: Message) -> Iterator[TypeProto | AttributeProto]:
    """onnx-ir refuses a model that has either, as every ZipMap does."""
    if isinstance(message, TypeProto):
        yield from [message] if "map_type" in str(message) else []
    elif isinstance(message, AttributeProto) and (message.HasField("sparse_tensor") or message.sparse_tensors):
        yield message
    elif not isinstance(message, TensorProto):
        for field, value in message.ListFields():
            if isinstance(value, Message):
                yield from _maps_and_sparse_tensors(value)
            elif field.message_type is not None:
                for inner in value:
                    yield from _maps_and_sparse_tensors(inner)


@contextlib.contextmanager
def _hidden(messages: Iterable[TypeProto | AttributeProto]) -> Iterator[None]:
    saved = [(message, message.SerializeToString()) for message in messages]
    for message, _ in saved:
        if isinstance(message, AttributeProto):
            message.type = AttributeProto.INT
        else:
            message.Clear()
    try:
        yield
    finally:
        for message, content in saved:
            message.ParseFromString(content)


def all_nodes(model: ir.Model) -> Iterator[ir.Node]:
    for body in (model.graph, *(function.graph for function in model.functions.values())):
        yield from body.all_nodes()


def all_tensors(model: ir.Model) -> Iterator[ir.TensorProtocol]:
    graphs = [*model.graphs(), *(graph for function in model.functions.values() for graph in function.subgraphs())]
    yield from (
        value.const_value for graph in graphs for value in graph.initializers.values() if value.const_value is not None
    )
    for attribute in (attribute for node in all_nodes(model) for attribute in node.attributes.values()):
        if attribute.type == ir.AttributeType.TENSOR and not attribute.is_ref():
            yield attribute.as_tensor()


def attribute_of(node: ir.Node, name: str) -> Any:
    found = node.attributes.get(name)
    return None if found is None else found.value


def bodies_of(node: ir.Node) -> list[ir.Graph]:
    return [graph for attribute in node.attributes.values() for graph in graphs_in(attribute)]


def graphs_in(attribute: ir.Attr) -> list[ir.Graph]:
    if attribute.is_ref() or attribute.type not in (ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS):
        return []
    return [attribute.as_graph()] if attribute.type == ir.AttributeType.GRAPH else list(attribute.as_graphs())


def captured_by(graph: ir.Graph) -> set[str]:
    """The outer tensors that a subgraph uses. By name: a function's default graph has no outer scope to link to."""
    scopes, nodes = [graph, *graph.subgraphs()], list(graph.all_nodes())
    own = [
        *(v for scope in scopes for v in (*scope.inputs, *scope.initializers.values())),
        *(v for n in nodes for v in n.outputs),
    ]
    used = [*(v for node in nodes for v in node.inputs), *(v for scope in scopes for v in scope.outputs)]
    return set(names_of(used)) - set(names_of(own))


def used_by(node: ir.Node) -> list[str]:
    return [*names_of(node.inputs), *(name for body in bodies_of(node) for name in sorted(captured_by(body)))]


def names_of(values: Iterable[ir.Value | None]) -> list[str]:
    return [value.name for value in values if value is not None and value.name]


def constant_of(value: ir.Value | None) -> Array | None:
    """The numbers of a constant that is small enough to have been kept."""
    tensor = None if value is None else constant_tensor(value)
    if tensor is None or isinstance(tensor, ir.ExternalTensor) or tensor.size > _LARGEST_KEPT_TENSOR:
        return None
    return tensor.numpy()


def constant_tensor(value: ir.Value) -> ir.TensorProtocol | None:
    try:
        return ir.convenience.get_const_tensor(value)
    except ValueError:  # A sparse constant.
        return None


def node_label(node: ir.Node) -> str:
    """A node's name, or for an unnamed one its type and what it makes."""
    return node.name or f"{node.op_type}({next(iter(names_of(node.outputs)), '')})"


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


def _parsed(path: Path, size: int) -> ModelProto:
    proto = ModelProto()
    try:
        _refuse_pointer(path)
        if size >= 2**31:
            raise BadInput(f"{path}: an ONNX file cannot pass 2 GiB; save the model with external data")
        if not proto.ParseFromString(path.read_bytes()):
            raise BadInput(f"{path}: the file is empty; export or download it again")
    except OSError as error:
        raise BadInput(f"{path}: cannot be read ({error.strerror})") from error
    except DecodeError:
        proto.Clear()
    if not proto.graph.output or (proto.ir_version >= 3 and not proto.opset_import):
        raise BadInput(f"{path}: cut short, or not an ONNX model; export or download it again")
    return proto


@functools.lru_cache(maxsize=32)
def _read(path: Path, stamp: Stamp) -> Graph:
    graph = Graph(_parsed(path, stamp[0]), {})
    try:
        tensors = list(all_tensors(graph.model))
    except (ir.serde.SerdeError, ValueError) as error:
        while error.__cause__:
            error = error.__cause__  # type: ignore[assignment]
        raise BadInput(f"{path}: not a valid ONNX model ({one_line(str(error), 200)}); export it again") from None
    stripped = False
    for tensor in tensors:
        if isinstance(tensor, ir.ExternalTensor):
            location, end = str(tensor.location), (tensor.offset or 0) + (tensor.length or 0)
            graph.external_files[location] = max(end, graph.external_files.get(location, 0))
        elif isinstance(tensor.raw, TensorProto) and math.prod(tensor.raw.dims) > _LARGEST_KEPT_TENSOR:
            stripped = True
            for data in ("raw_data", "float_data", "int32_data", "int64_data", "double_data"):
                tensor.raw.ClearField(data)
    # Protobuf frees memory only with the whole message.
    return Graph(ModelProto.FromString(graph.proto.SerializeToString()), graph.external_files) if stripped else graph
