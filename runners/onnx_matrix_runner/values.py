"""Wire values to and from what the runtimes' Python APIs take."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnx_matrix_runner.adapters import UnsupportedType
from onnx_matrix_schemas import wire


@dataclass
class Bits:
    """A tensor of a type that numpy lacks."""

    type: int
    shape: list[int]
    data: bytes


def needs_bits(element_type: int) -> bool:
    return element_type not in (0, wire.STRING, *wire.NUMPY_TYPES)


def from_wire(value: wire.Value) -> Any:
    kind = value["kind"]
    if kind == "sequence":
        items = [from_wire(item) for item in value["items"]]
        if any(isinstance(item, Bits) for item in items):
            raise UnsupportedType(f"element type {items[0].type} inside a sequence")
        return items
    if kind == "map":
        return dict(zip(value["keys"], value["values"], strict=True))
    if kind == "none":
        return None
    if value["type"] == wire.STRING:
        return np.array(value["data"], dtype=object).reshape(value["shape"])
    if needs_bits(value["type"]):
        return Bits(value["type"], value["shape"], value["data"])
    # A copy is writable and aligned as a user's own array would be.
    return np.frombuffer(value["data"], wire.NUMPY_TYPES[value["type"]]).reshape(value["shape"]).copy()


def feed_from_wire(feed: dict[str, wire.Value]) -> dict[str, Any]:
    return {name: from_wire(value) for name, value in feed.items()}


def to_wire(value: Any) -> wire.Value:
    if value is None:
        return {"kind": "none"}
    if isinstance(value, Bits):
        return wire.tensor(value.type, value.shape, value.data)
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
    return wire.tensor(_element_type(array.dtype), array.shape, array.tobytes())


@functools.cache
def _element_type(dtype: np.dtype[Any]) -> int:
    return wire.TYPE_OF_NUMPY[dtype.name]  # numpy takes longer to name a type than a small model takes to run.


def distance(one: wire.Value, other: wire.Value) -> float:
    """The largest difference, as a part of the largest value. It only picks which repeat the parent gets to judge."""
    dtype = wire.NUMPY_TYPES.get(one.get("type", 0), "")
    if one == other or "float" not in dtype or (one["type"], one["shape"]) != (other.get("type"), other.get("shape")):
        return float(one != other)
    a, b = (np.frombuffer(value["data"], dtype).astype(np.float64) for value in (one, other))
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(np.abs(a - b).max() / np.abs(b).max(), nan=1))
