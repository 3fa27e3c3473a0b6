"""Wire values to and from what the runtimes' Python APIs take."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnx_matrix_runner.adapters import UnsupportedType
from onnx_matrix_schemas import wire


def needs_bits(element_type: int) -> bool:
    return element_type not in (0, wire.STRING, *wire.NUMPY_TYPES)


def from_wire(value: wire.Value) -> Any:
    kind = value["kind"]
    if kind == "sequence":
        return [from_wire(item) for item in value["items"]]
    if kind == "map":
        return dict(zip(value["keys"], value["values"], strict=True))
    if kind == "none":
        return None
    if value["type"] == wire.STRING:
        return np.array(value["data"], dtype=object).reshape(value["shape"])
    if needs_bits(value["type"]):
        raise UnsupportedType(f"element type {value['type']} inside a sequence")
    # A copy is writable and aligned as a user's own array would be.
    return np.frombuffer(value["data"], wire.NUMPY_TYPES[value["type"]]).reshape(value["shape"]).copy()


def to_wire(value: Any) -> wire.Value:
    if value is None:
        return {"kind": "none"}
    if isinstance(value, list):
        return {"kind": "sequence", "items": [to_wire(item) for item in value]}
    if isinstance(value, dict):
        return {"kind": "map", "keys": list(value), "values": list(value.values())}
    array = np.asarray(value)
    if array.dtype.kind in "OUS":
        texts = [item.decode(errors="surrogateescape") if isinstance(item, bytes) else item for item in array.flat]
        if not all(isinstance(text, str) for text in texts):
            raise UnsupportedType(f"a {type(value).__name__}")
        return wire.tensor(wire.STRING, array.shape, [str(text) for text in texts])
    return wire.tensor(wire.TYPE_OF_NUMPY[array.dtype.name], array.shape, array.tobytes())
