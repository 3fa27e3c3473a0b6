"""What crosses between the parent and a runner: msgpack maps, each behind its length.

A value is a map with a ``kind``:

    tensor    type (ONNX's element type number), shape, data (ONNX's raw layout, or a list of strings)
    sequence  items
    map       keys, values
    none      an empty optional

A large tensor's data follows the map, where an extension value with its length stands for it.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import IO, Any, TypedDict

import msgpack

Message = dict[str, Any]

MAX_MESSAGE_BYTES = 2 * 1024**3
BULK_BYTES = 8 * 1024**2
STRING = 8
# The element types that numpy has; all others travel as bits.
NUMPY_TYPES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    9: "bool",
    10: "float16",
    11: "float64",
    12: "uint32",
    13: "uint64",
    14: "complex64",
    15: "complex128",
}
TYPE_OF_NUMPY = {name: number for number, name in NUMPY_TYPES.items()}
_LENGTH = struct.Struct("<Q")


class Value(TypedDict, total=False):
    kind: str
    type: int
    shape: list[int]
    data: Any
    items: list[Value]
    keys: list[Any]
    values: list[Any]


@dataclass
class Job:
    """A model to load, and how. It holds no inputs."""

    path: str
    output_types: list[int]
    """The declared element type of each output; 0 for anything but a tensor."""
    device: str = "cpu"
    provider: str | None = None
    plugin: str | None = None
    setups: dict[str, Any] = field(default_factory=lambda: {"": {}})
    """The fields of the runtime's setup: under "", and under a provider's name where that changes them."""
    input_names: list[str] = field(default_factory=list)
    """In the graph's order, without the initializers."""
    overrides: list[str] = field(default_factory=list)
    """The initializers that a feed may replace."""
    allow_download: bool = False
    cache_dir: str | None = None
    """For what is slow to compile. It is this model's, environment's and setup's alone, and may not exist yet."""
    profile_dir: str | None = None
    save_graph: str | None = None
    verbose: bool = False
    poisons_heap: bool = False

    @property
    def setup(self) -> Any:
        return self.setups[""]


class Loaded(TypedDict, total=False):
    load_ms: float
    device_used: str
    simulated: bool
    compute_precision: str
    provider: str
    """Set where it is not the CPU's own."""
    nodes: dict[str, int]
    """How many each provider was assigned."""
    versions: dict[str, str]


class Calls(TypedDict):
    """Inferences to make in order."""

    feeds: list[dict[str, Value]]
    order: list[int]
    """Each call's feed. One that is used twice is sent once."""
    feedback: dict[str, int]
    """Inputs that each later call takes from the call before, with the index of the output."""
    continues: bool
    """The first call takes them too, from the session's last."""
    wanted: list[int] | None
    """The outputs to send back. None for all."""
    repeats: int
    """How often to make all the calls again, at most, while they give much the same outputs."""
    callers: int
    """If any, the repeats are all made, as new requests from so many threads at once."""
    reuses_buffers: bool
    """Write each feed over the one before. Outputs that then change are sent as a repeat's."""


class Ran(TypedDict, total=False):
    outputs: list[list[Value]]
    """For each call, in the graph's order."""
    ms: list[float]
    again: list[list[Value]]
    """Those of the repeat that differed most."""
    error: str
    message: str


class Turn(TypedDict):
    ms: list[float]
    cpu_ms: float
    queued_ms: float
    wall_ms: float
    quiet: bool


class ProfileFiles(TypedDict, total=False):
    path: str
    qnn_csv: str | None


class WireError(Exception):
    """The stream does not hold a message."""


def tensor(element_type: int, shape: Any, data: bytes | memoryview | list[str]) -> Value:
    return {"kind": "tensor", "type": element_type, "shape": [int(size) for size in shape], "data": data}


def send(stream: IO[bytes], message: Message) -> None:
    bulk: list[bytes] = []
    body = msgpack.packb(_without_bulk(message, bulk), unicode_errors="surrogateescape")
    _check_size(len(body) + sum(map(len, bulk)))
    for part in (_LENGTH.pack(len(body)), body, *bulk):
        stream.write(part)
    stream.flush()


def _without_bulk(item: Any, bulk: list[bytes]) -> Any:
    if isinstance(item, dict):
        data = item.get("data") if item.get("kind") == "tensor" else ()
        if not isinstance(data, bytes | memoryview):
            return {key: _without_bulk(value, bulk) for key, value in item.items()}
        if len(data) < BULK_BYTES:
            return item
        bulk.append(item["data"])
        return {**item, "data": msgpack.ExtType(0, _LENGTH.pack(len(data)))}
    is_nested = isinstance(item, list) and item and isinstance(item[0], dict | list)
    return [_without_bulk(part, bulk) for part in item] if is_nested else item


def _chunks(stream: IO[bytes], size: int) -> Iterator[bytes]:
    _check_size(size)
    while size:
        if not (chunk := stream.read(min(size, BULK_BYTES))):
            raise EOFError
        size -= len(chunk)
        yield chunk


def receive(stream: IO[bytes], keep: Callable[[Iterable[bytes]], object] = b"".join) -> Message | None:
    """The next message, or None when the other side has gone, even in the middle of one. ``keep`` takes large data."""
    header = stream.read(_LENGTH.size)
    if len(header) < _LENGTH.size:
        return None
    (size,) = _LENGTH.unpack(header)
    _check_size(size)
    body = stream.read(size)
    if len(body) < size:
        return None
    try:
        message = msgpack.unpackb(
            body,
            unicode_errors="surrogateescape",
            ext_hook=lambda _, length: keep(_chunks(stream, *_LENGTH.unpack(length))),
        )
    except EOFError:
        return None
    except (ValueError, TypeError, struct.error, msgpack.UnpackException) as error:
        raise WireError(f"unreadable message: {error}") from error
    if not isinstance(message, dict):
        raise WireError("a message must be a map")
    return message


def _check_size(size: int) -> None:
    if size > MAX_MESSAGE_BYTES:
        raise WireError(f"a message of {size:,} bytes is past the limit of 2 GiB; use smaller inputs or outputs")
