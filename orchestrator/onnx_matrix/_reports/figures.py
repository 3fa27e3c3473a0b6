"""Times, ratios and lists as they are shown."""

from __future__ import annotations

import math
from collections.abc import Sequence

from onnx_matrix_schemas.cells import Aspect, Comparison


def milliseconds(ms: float) -> str:
    if ms < 1:
        return f"{ms * 1e3:.3g} us" if ms < 0.9995 else "1 ms"
    return f"{ms:.3g} ms" if ms < 999.5 else f"{ms / 1e3:.3g} s"


def times(ratio: float) -> str:
    return f"{_digits(ratio)}x"


def _digits(ratio: float) -> str:
    """Two significant ones at the least, so that a large gain is not rounded to nothing."""
    return f"{ratio:.{0 if ratio >= 100 else max(2, 1 - math.floor(math.log10(ratio)))}f}"


def with_interval(comparison: Comparison) -> str:
    low_high = " ({} to {})".format(*map(_digits, comparison.interval)) if comparison.interval else ""
    return times(comparison.ratio or 1) + low_high


def first_few(names: Sequence[str], most: int) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def aspect_name(aspect: Aspect) -> str:
    return aspect.replace("_", " ").replace("cpu", "CPU")
