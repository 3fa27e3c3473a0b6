"""Large tensors are kept in files and looked at a piece at a time, so that the parent stays small."""

from __future__ import annotations

import math
import mmap
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from onnx_matrix._system.files import cache_folder

if TYPE_CHECKING:
    from numpy.typing import NDArray

PIECE = 2**21
"""In values. A comparison takes some sixty bytes for each."""
_mapped: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()
_guard = threading.Lock()


def in_a_file(chunks: Iterable[Any]) -> memoryview:
    # Not the system's temporary folder, which is often memory.
    with tempfile.TemporaryFile(dir=cache_folder("spool")) as file:
        file.writelines(chunks)
        file.flush()
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    with _guard:
        _mapped.add(mapping)
    return memoryview(mapping)


def release_pages() -> None:
    """Those that were read from such files. They are read again when they are needed."""
    if hasattr(mmap, "MADV_DONTNEED"):
        with _guard:
            for mapping in _mapped:
                mapping.madvise(mmap.MADV_DONTNEED)


def pieces(*arrays: NDArray[Any], whole_rows: bool = False) -> Iterator[tuple[int, list[NDArray[Any]]]]:
    """Like runs of each of these tensors, with all their axes, and the flat index at which they start."""
    shape = arrays[0].shape
    axis = next((axis for axis, size in enumerate(shape) if size > 1), 0)
    if arrays[0].size <= PIECE or (whole_rows and shape[axis] == arrays[0].size):
        yield 0, list(arrays)
        release_pages()
        return
    stride = math.prod(shape[axis + 1 :])
    count = math.ceil(shape[axis] / max(1, PIECE // stride))
    for number in range(count):
        first, last = (shape[axis] * end // count for end in (number, number + 1))
        cut = (array[(*[slice(None)] * axis, slice(first, last))] for array in arrays)
        for start, piece in pieces(*cut, whole_rows=whole_rows):
            yield first * stride + start, piece
