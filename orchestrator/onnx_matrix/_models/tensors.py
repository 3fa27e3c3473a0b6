"""Values as the parent holds them, for every ONNX element type, and their form on the wire."""

from __future__ import annotations

import functools
import hashlib
import itertools
from collections.abc import Mapping
from typing import Any, TypeAlias, TypeGuard

import msgpack
import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from onnx_matrix._system.pieces import in_a_file
from onnx_matrix_schemas import wire

Array = NDArray[Any]
Value: TypeAlias = "Array | list[Value] | dict[str | int, float | int | str] | None"
"""A tensor, a sequence, a map or an empty optional. Strings are in arrays of objects."""
Values: TypeAlias = Mapping[str, Value]
"""One call's inputs or outputs, by name and in the graph's order."""


def type_name(element_type: int) -> str:
    if element_type == wire.STRING:
        return "string"
    return wire.NUMPY_TYPES.get(element_type) or str(TensorProto.DataType.Name(element_type)).lower()


def dtype_of(element_type: int) -> np.dtype[Any]:
    return np.dtype(helper.tensor_dtype_to_np_dtype(element_type))


@functools.cache
def element_type_of(dtype: np.dtype[Any]) -> int:
    if dtype.kind in "OUS":
        return wire.STRING
    return wire.TYPE_OF_NUMPY.get(dtype.name) or int(helper.np_dtype_to_tensor_dtype(dtype))


@functools.cache
def is_float(element_type: int) -> bool:
    return any(word in type_name(element_type) for word in ("float", "complex"))


def holds_floats(value: Value) -> TypeGuard[Array]:
    return isinstance(value, np.ndarray) and is_float(element_type_of(value.dtype))


def kind_of(value: Value) -> str:
    return {list: "sequence", dict: "map", type(None): "none"}.get(type(value), "tensor")


def bytes_in(value: Value) -> int:
    if isinstance(value, np.ndarray):
        return value.nbytes
    return sum(map(bytes_in, value)) if isinstance(value, list) else 16 * len(value or ())


def from_wire(value: wire.Value) -> Value:
    if value["kind"] == "sequence":
        return [from_wire(item) for item in value["items"]]
    if value["kind"] == "map":
        return dict(zip(value["keys"], value["values"], strict=True))
    if value["kind"] == "none":
        return None
    if value["type"] == wire.STRING:
        return np.array(value["data"], dtype=object).reshape(value["shape"])
    if value["type"] in wire.NUMPY_TYPES:
        return np.frombuffer(value["data"], wire.NUMPY_TYPES[value["type"]]).reshape(value["shape"])
    raw = bytes(value["data"])
    return numpy_helper.to_array(TensorProto(data_type=value["type"], dims=value["shape"], raw_data=raw))


def to_wire(value: Value) -> wire.Value:
    if value is None:
        return {"kind": "none"}
    if isinstance(value, list):
        return {"kind": "sequence", "items": [to_wire(item) for item in value]}
    if isinstance(value, dict):
        return {"kind": "map", "keys": list(value), "values": [np.asarray(item).item() for item in value.values()]}
    element_type = element_type_of(value.dtype)
    if element_type == wire.STRING:
        texts = [item.decode(errors="surrogateescape") if isinstance(item, bytes) else str(item) for item in value.flat]
        return wire.tensor(wire.STRING, value.shape, texts)
    if element_type in wire.NUMPY_TYPES:
        native = value.astype(value.dtype.newbyteorder("="), copy=False)
        return wire.tensor(
            element_type, value.shape, native.tobytes() if value.nbytes < wire.BULK_BYTES else _raw(native)
        )
    return wire.tensor(element_type, value.shape, numpy_helper.from_array(value).raw_data)


def _raw(array: Array) -> memoryview:
    return array.ravel().view(np.uint8).data


def put_aside(value: Value) -> Value:
    """The same value, in a file if it is large."""
    if not isinstance(value, np.ndarray) or value.nbytes < wire.BULK_BYTES or value.dtype.kind == "O":
        return value
    return np.frombuffer(in_a_file([_raw(value)]), value.dtype).reshape(value.shape)


def values_to_wire(values: Values) -> dict[str, wire.Value]:
    return {name: to_wire(value) for name, value in values.items()}


def values_from_wire(values: Mapping[str, wire.Value]) -> dict[str, Value]:
    return {name: from_wire(value) for name, value in values.items()}


def values_sha256(values: Values) -> str:
    """Of their msgpack form, which is never made whole."""
    packer, total = msgpack.Packer(unicode_errors="surrogateescape"), hashlib.sha256()

    def add(item: object) -> None:
        if isinstance(item, dict):
            total.update(packer.pack_map_header(len(item)))
            for part in itertools.chain.from_iterable(item.items()):
                add(part)
        elif isinstance(item, memoryview):
            total.update(b"\xc6" + len(item).to_bytes(4))
            total.update(item)
        else:
            total.update(packer.pack(item))

    add(values_to_wire(values))
    return total.hexdigest()


def texts_in(value: Value) -> list[str]:
    if isinstance(value, list):
        return [text for item in value for text in texts_in(item)]
    if isinstance(value, dict):
        return [item for item in (*value, *value.values()) if isinstance(item, str)]
    is_text = isinstance(value, np.ndarray) and value.dtype.kind in "OUS"
    return [*map(str, np.asarray(value).flat)] if is_text else []
