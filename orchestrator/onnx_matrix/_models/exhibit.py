"""One call that shows a finding: what was fed, and what each side gave."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import msgpack

from onnx_matrix._models.tensors import Values, bytes_in, values_from_wire, values_to_wire

INPUTS = "input"
_LARGEST_BYTES = 8 * 1024**2


@dataclass(frozen=True)
class Exhibit:
    parts: Mapping[str, Values]
    """The inputs, and then the outputs by side: a target's id, expected or referee."""
    text: str = ""
    """What a tokenizer made the inputs from."""
    labels: Sequence[str] = ()
    left_out: Sequence[str] = ()
    """The tensors that were too large to keep."""

    @classmethod
    def of(cls, parts: Mapping[str, Values], text: str, labels: Sequence[str]) -> Exhibit:
        large = {
            name for values in parts.values() for name, value in values.items() if bytes_in(value) > _LARGEST_BYTES
        }
        kept = {side: {name: values[name] for name in values if name not in large} for side, values in parts.items()}
        return cls(kept, text, labels, sorted(large))

    def packed(self) -> bytes:
        parts = {side: values_to_wire(values) for side, values in self.parts.items()}
        return bytes(msgpack.packb([parts, self.text, self.labels, self.left_out], unicode_errors="surrogateescape"))

    @classmethod
    def unpacked(cls, data: bytes) -> Exhibit:
        """Raises ValueError."""
        try:
            parts, *rest = msgpack.unpackb(data, unicode_errors="surrogateescape")
            return cls({side: values_from_wire(values) for side, values in parts.items()}, *rest)
        except (TypeError, LookupError, AttributeError, msgpack.UnpackException) as error:
            raise ValueError(str(error)) from error
