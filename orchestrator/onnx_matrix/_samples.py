"""A sample: the calls that a session is given in a row, and what is known about them."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field

import msgpack

from onnx_matrix._tensors import Values, bytes_in, values_from_wire, values_to_wire
from onnx_matrix_schemas import wire

_VERSION = 1


@dataclass(frozen=True, eq=False)
class Sample:
    calls: tuple[Values, ...]
    """A feed that is the same object as an earlier one must give the same outputs."""
    expected: Values = field(default_factory=dict)
    """Some or all of the last call's right outputs."""
    source: str = ""
    """Its file or row, for the user."""
    guessed: tuple[str, ...] = ()
    """The inputs whose values nobody gave."""
    from_data_set: bool = False

    @property
    def size(self) -> int:
        return sum(bytes_in(value) for values in (*self.calls, self.expected) for value in values.values())

    def on_wire(self, repeats: int = 0) -> wire.Calls:
        distinct = {id(feed): feed for feed in self.calls}
        order = [list(distinct).index(id(feed)) for feed in self.calls]
        return {"feeds": [values_to_wire(feed) for feed in distinct.values()], "order": order, "repeats": repeats}

    def packed(self) -> bytes:
        calls = self.on_wire()
        facts = {name: value for name, value in vars(self).items() if name not in ("calls", "expected")}
        content = [_VERSION, calls["feeds"], calls["order"], values_to_wire(self.expected), facts]
        return bytes(msgpack.packb(content, unicode_errors="surrogateescape"))

    @classmethod
    def unpacked(cls, data: bytes) -> Sample:
        """Raises ValueError."""
        try:
            _, on_wire, order, expected, facts = msgpack.unpackb(data, unicode_errors="surrogateescape")
            feeds = [values_from_wire(feed) for feed in on_wire]
            sample = cls(tuple(feeds[index] for index in order), values_from_wire(expected), **facts)
            return dataclasses.replace(sample, guessed=tuple(sample.guessed))
        except (TypeError, LookupError, AttributeError, msgpack.UnpackException) as error:
            raise ValueError(str(error)) from error
