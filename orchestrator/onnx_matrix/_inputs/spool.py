"""Samples kept in a nameless temporary file, so that memory does not grow with their number."""

from __future__ import annotations

import hashlib
import tempfile
import threading
from array import array
from collections.abc import Iterable, Sequence
from typing import Any, overload

from onnx_matrix._models.samples import Sample
from onnx_matrix._system.files import cache_folder

_IN_MEMORY_BYTES = 1024**2


class Spool(Sequence[Sample]):
    def __init__(self, packed: Iterable[bytes] = ()) -> None:
        # Not the system's temporary folder, which is often memory.
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES, dir=str(cache_folder("spool")))  # noqa: SIM115
        self._ends, self._hash, self._guard = array("q", [0]), hashlib.sha256(), threading.Lock()
        for content in packed:
            self.append(content)

    def __del__(self) -> None:
        self._file.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return Spool, ([self.packed(index) for index in range(len(self))],)

    def append(self, content: bytes, hashed: bytes | None = None) -> None:
        self._file.write(content)
        self._hash.update(hashed or content)
        self._ends.append(self._ends[-1] + len(content))

    @property
    def size(self) -> int:
        return self._ends[-1]

    @property
    def sha256(self) -> str:
        return self._hash.hexdigest()

    def packed(self, index: int) -> bytes:
        with self._guard:
            self._file.seek(self._ends[index])
            return self._file.read(self._ends[index + 1] - self._ends[index])

    def __len__(self) -> int:
        return len(self._ends) - 1

    @overload
    def __getitem__(self, index: int) -> Sample: ...

    @overload
    def __getitem__(self, index: slice) -> Spool: ...

    def __getitem__(self, index: int | slice) -> Sample | Spool:
        if isinstance(index, slice):
            return Spool(map(self.packed, range(len(self))[index]))
        return Sample.unpacked(self.packed(range(len(self))[index]))
