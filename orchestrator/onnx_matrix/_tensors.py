"""Wire values to and from numpy, for every ONNX element type."""

from __future__ import annotations

import hashlib
from typing import Any

import msgpack
import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from onnx_matrix_schemas import wire
from onnx_matrix_schemas.wire import Value

Array = NDArray[Any]


def type_name(element_type: int) -> str:
    if element_type == wire.STRING:
        return "string"
    return wire.NUMPY_TYPES.get(element_type) or str(TensorProto.DataType.Name(element_type)).lower()


def dtype_of(element_type: int) -> np.dtype[Any]:
    return np.dtype(helper.tensor_dtype_to_np_dtype(element_type))


def is_float(element_type: int) -> bool:
    return any(word in type_name(element_type) for word in ("float", "complex"))


def to_array(value: Value) -> Array:
    if value["type"] == wire.STRING:
        return np.array(value["data"], dtype=object).reshape(value["shape"])
    if value["type"] in wire.NUMPY_TYPES:
        return np.frombuffer(value["data"], wire.NUMPY_TYPES[value["type"]]).reshape(value["shape"])
    return numpy_helper.to_array(TensorProto(data_type=value["type"], dims=value["shape"], raw_data=value["data"]))


def from_array(array: Array) -> Value:
    if array.dtype.kind in "OUS":
        texts = [item.decode(errors="surrogateescape") if isinstance(item, bytes) else str(item) for item in array.flat]
        return wire.tensor(wire.STRING, array.shape, texts)
    if array.dtype.name in wire.TYPE_OF_NUMPY:
        native = array.astype(array.dtype.newbyteorder("="), copy=False)
        return wire.tensor(wire.TYPE_OF_NUMPY[array.dtype.name], array.shape, native.tobytes())
    packed = numpy_helper.from_array(array)
    return wire.tensor(packed.data_type, array.shape, packed.raw_data)


def from_python(value: Any) -> Value:
    """An array, or the lists, dicts and None that stand for sequences, maps and empty optionals."""
    if value is None:
        return {"kind": "none"}
    if isinstance(value, list):
        return {"kind": "sequence", "items": [from_python(item) for item in value]}
    if isinstance(value, dict):
        return {"kind": "map", "keys": list(value), "values": [np.asarray(item).item() for item in value.values()]}
    return from_array(np.asarray(value))


def to_python(value: Value) -> Any:
    if value["kind"] == "sequence":
        return [to_python(item) for item in value["items"]]
    if value["kind"] == "map":
        return dict(zip(value["keys"], value["values"], strict=True))
    return to_array(value) if value["kind"] == "tensor" else None


def values_sha256(values: object) -> str:
    return hashlib.sha256(msgpack.packb(values, unicode_errors="surrogateescape")).hexdigest()
