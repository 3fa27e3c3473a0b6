"""Makes memory that was never written hold the same garbage in every process. Only glibc can."""

from __future__ import annotations

import contextlib
import ctypes
import sys

_M_PERTURB = -6
# New memory then reads 0x5a5a...: far from any right value, and finite in every type, so that a kernel
# that multiplies its padding by zero stays right.
_GARBAGE = 0xA5


def poison(is_on: bool) -> None:
    """As MALLOC_PERTURB_ does. Turning it off overrides that variable too."""
    if sys.platform == "linux":
        with contextlib.suppress(AttributeError):
            ctypes.CDLL(None).mallopt(_M_PERTURB, _GARBAGE if is_on else 0)
