"""Takes chance out of a process's memory: what unwritten memory holds, and where a timed input lies."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import sys
from typing import Any

import numpy as np

_M_PERTURB = -6
# New memory then reads 0x5a5a...: far from any right value, and finite in every type, so that a kernel
# that multiplies its padding by zero stays right.
_GARBAGE = 0xA5
# From this size on, a new process gets a block so far into fresh pages.
_FRESH_FROM, _OFFSET = 128 * 1024, 16
# From this size on, numpy asks for huge pages.
_HUGE_FROM = 4 * 1024**2


def poison(is_on: bool) -> None:
    """As MALLOC_PERTURB_ does, which only glibc has. Turning it off overrides that variable too."""
    if sys.platform == "linux":
        with contextlib.suppress(AttributeError):
            ctypes.CDLL(None).mallopt(_M_PERTURB, _GARBAGE if is_on else 0)


def in_fresh_pages(value: Any) -> Any:
    """A large array, where a new process would have it.

    In reused memory its alignment and page size are down to chance. Each moves a memory-bound kernel by up to a fifth.
    """
    is_large = isinstance(value, np.ndarray) and value.dtype.kind != "O" and value.nbytes >= _FRESH_FROM
    if sys.platform != "linux" or not is_large:
        return value
    pages = mmap.mmap(-1, _OFFSET + value.nbytes, flags=mmap.MAP_PRIVATE)
    if value.nbytes >= _HUGE_FROM:
        with contextlib.suppress(OSError):
            pages.madvise(mmap.MADV_HUGEPAGE)
    placed = np.frombuffer(pages, value.dtype, value.size, _OFFSET).reshape(value.shape)
    placed[...] = value
    return placed
