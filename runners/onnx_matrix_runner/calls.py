"""Makes a sample's calls on a session."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable

from onnx_matrix_runner import values
from onnx_matrix_runner.adapters import DeviceAbsent, Session, UnsupportedType
from onnx_matrix_schemas import wire

_REPEATS_WITHIN_S = 0.5
_ERROR_KINDS = {DeviceAbsent: "absent", UnsupportedType: "unsupported", MemoryError: "memory"}


def refusal(error: Exception) -> wire.Ran:
    kind = next((name for cls, name in _ERROR_KINDS.items() if isinstance(error, cls)), "failed")
    if "No corresponding Numpy type" in str(error):
        return refusal(UnsupportedType("an output of a type that numpy lacks"))
    return {"error": kind, "message": str(error).strip() or type(error).__name__}


def make(session: Session, sample: wire.Calls, heartbeat: Callable[[], None]) -> wire.Ran:
    """An error costs only its own sample."""
    try:
        first, until = _once(session, sample, heartbeat), time.monotonic() + _REPEATS_WITHIN_S
        for _ in range(sample["repeats"]):
            if (again := _once(session, sample, heartbeat)) != first:
                return {"outputs": first, "again": again}
            if time.monotonic() > until:
                break
    except Exception as error:
        with contextlib.suppress(Exception):
            session.recover()
        return refusal(error)
    return {"outputs": first}


def _once(session: Session, sample: wire.Calls, heartbeat: Callable[[], None]) -> list[list[wire.Value]]:
    results = []
    for index in sample["order"]:
        heartbeat()
        outputs = session.outputs(session.bind(values.feed_from_wire(sample["feeds"][index]))())
        results.append([values.to_wire(output) for output in outputs])
    return results
