"""CSV: one row for each cell."""

from __future__ import annotations

import csv
import io
from typing import Any

from onnx_matrix._system.text import one_line
from onnx_matrix_schemas.results import Report

_PLAIN = ("model", "target", "label", "runtime", "version", "device", "device_used", "simulated", "status", "verdict")
_COLUMNS: dict[str, tuple[str | int, ...]] = {
    **{name: (name,) for name in _PLAIN},
    "accuracy": ("accuracy", "verdict"),
    **{name: ("accuracy", name) for name in ("max_abs_error", "max_rel_error", "cosine")},
    "error_against_fp32": ("against_original", "max_abs_error"),
    "latency": ("latency", "verdict"),
    "ratio": ("latency", "ratio"),
    "ratio_low": ("latency", "interval", 0),
    "ratio_high": ("latency", "interval", 1),
    **{name: ("latency", name) for name in ("p50_ms", "p90_ms", "p99_ms", "throughput_per_s", "load_ms", "first_ms")},
    "peak_memory_mb": ("latency", "peak_memory_mb"),
    "top_operator": ("operators", 0, "op"),
    "top_operator_delta_ms": ("operators", 0, "delta_ms"),
    **{name: (name,) for name in ("baseline", "known", "message")},
    "cause": ("accuracy", "cause"),
    "agreement_metric": ("accuracy", "agreement", "metric"),
    "agreement": ("accuracy", "agreement", "value"),
    "samples": ("workload", "samples"),
    "failed_samples": ("workload", "failed"),
    "worst_sample": ("workload", "worst", 0, "source"),
    **{name: ("generation", name) for name in ("first_token_ms", "tokens_per_s")},
    "kinds": ("kinds",),
    "top_operator_explains": ("operators", 0, "explains"),
    **{f"{name}_ratio": ("latency", name, "ratio") for name in ("load", "first_call", "memory")},
    "growth_kb_per_call": ("serving", "growth_kb_per_call"),
    **{
        f"served_{name}": ("serving", "callers", -1, name)
        for name in ("callers", "throughput_per_s", "p99_ms", "ratio")
    },
    **{name: (name,) for name in ("processor", "emulated")},
    "truth": ("accuracy", "truth"),
}


def spreadsheet(report: Report) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(_COLUMNS)
    writer.writerows([_field(cell, path) for path in _COLUMNS.values()] for cell in report.cells)
    return text.getvalue().encode()


def _field(value: Any, path: tuple[str | int, ...]) -> Any:
    for step in path:
        value = (value[step] if isinstance(step, int) else getattr(value, step)) if value else None
    value = " ".join(value) if isinstance(value, list) else value
    if not isinstance(value, str):
        return value
    # A spreadsheet would run text that starts like a formula.
    text = one_line(value)
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text
