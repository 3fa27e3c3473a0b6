"""A sample: the calls that a session is given in a row, and what is known about them."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import msgpack

from onnx_matrix._models.tensors import Values, bytes_in, texts_in, to_wire, values_from_wire, values_to_wire
from onnx_matrix_schemas import wire

_VERSION = 1

RECORDING_MARK = "recording.json"
"""A file that says that the samples beside it were recorded."""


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
    labels: Sequence[str] = ()
    """The true answer for each of its rows."""
    feedback: Mapping[str, str] = field(default_factory=dict)
    """Inputs that each later call takes from the call before, and the output that each takes."""
    continues: bool = False
    """In a stream its first call takes them too. Alone, it starts from the state in its feed."""
    only: Sequence[str] = ()
    """The outputs to look at, if not all."""
    is_probe: bool = False
    """It was made to provoke a fault. Its ``guessed`` inputs are those whose last bits do not matter."""
    reuses_buffers: bool = False
    """Each feed is written over the one before, and the outputs that the caller holds must not change."""
    repeats: int = 0
    """How often to make the calls again, for a fault that comes by chance."""
    callers: int = 0
    """The threads that make those repeats at once."""
    text: str = ""
    """What a tokenizer made it from."""

    def unchained(self, outputs: Sequence[Values], before: Values | None = None) -> Sample:
        """With the state that these outputs carried written into each feed, so that any call stands alone."""
        if not self.feedback:
            return self
        earlier = [before if self.continues else None, *outputs]
        calls = tuple(
            {**feed, **{name: last[output] for name, output in self.feedback.items()}} if last else feed
            for feed, last in zip(self.calls, earlier, strict=False)
        )
        return dataclasses.replace(self, calls=calls, feedback={}, continues=False)

    @property
    def first_uses(self) -> list[int]:
        """For each call, the first that takes the same feed: itself, unless it is a repeat."""
        firsts: dict[int, int] = {}  # A feed cannot be hashed, and a chain is too long to search for each call.
        return [firsts.setdefault(id(feed), index) for index, feed in enumerate(self.calls)]

    @property
    def size(self) -> int:
        return sum(bytes_in(value) for values in (*self.calls, self.expected) for value in values.values())

    def given_texts(self) -> Iterator[str]:
        """The strings that it holds, less those that were generated."""
        for feed in self.calls:
            yield from (text for name, value in feed.items() if name not in self.guessed for text in texts_in(value))

    def feeds_on_wire(self, leave_out: Collection[str] = ()) -> tuple[list[dict[str, wire.Value]], list[int]]:
        """Each distinct feed, and which one each call takes."""
        firsts = self.first_uses
        places = {first: place for place, first in enumerate(dict.fromkeys(firsts))}
        feeds = [
            {name: to_wire(value) for name, value in self.calls[first].items() if name not in leave_out}
            for first in places
        ]
        return feeds, [places[first] for first in firsts]

    def packed(self) -> bytes:
        facts = {name: value for name, value in vars(self).items() if value and name not in ("calls", "expected")}
        content = [_VERSION, *self.feeds_on_wire(), values_to_wire(self.expected), facts]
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
