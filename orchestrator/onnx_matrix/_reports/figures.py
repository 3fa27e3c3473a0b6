"""Times and ratios as they are shown."""

from __future__ import annotations

from onnx_matrix_schemas.cells import Comparison


def milliseconds(ms: float) -> str:
    if ms < 1:
        return f"{ms * 1e3:.3g} us" if ms < 0.9995 else "1 ms"
    return f"{ms:.3g} ms" if ms < 999.5 else f"{ms / 1e3:.3g} s"


def times(ratio: float) -> str:
    return f"{ratio:.2f}x" if ratio < 100 else f"{ratio:.0f}x"


def with_interval(comparison: Comparison) -> str:
    low_high = " ({:.2f} to {:.2f})".format(*comparison.interval) if comparison.interval else ""
    return times(comparison.ratio or 1) + low_high
