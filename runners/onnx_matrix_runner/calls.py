"""Makes a sample's calls on a session."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable
from typing import Any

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


class Caller:
    """Keeps a session's last outputs, so that state never has to travel to the parent and back."""

    def __init__(self, session: Session, heartbeat: Callable[[], None]) -> None:
        self._session, self._heartbeat = session, heartbeat
        self._last: list[Any] | None = None

    def make(self, sample: wire.Calls) -> wire.Ran:
        """An error costs only its own sample."""
        before = self._last if sample["continues"] else None
        try:
            first, ms = self._once(sample, before)
            until = time.monotonic() + _REPEATS_WITHIN_S
            for _ in range(sample["repeats"]):
                if (again := self._once(sample, before)[0]) != first:
                    return {"outputs": first, "ms": ms, "again": again}
                if time.monotonic() > until:
                    break
        except Exception as error:
            self._last = before
            with contextlib.suppress(Exception):
                self._session.recover()
            return refusal(error)
        return {"outputs": first, "ms": ms}

    def _once(self, sample: wire.Calls, last: list[Any] | None) -> tuple[list[list[wire.Value]], list[float]]:
        results, ms, wanted = [], [], sample["wanted"]
        for index in sample["order"]:
            self._heartbeat()
            feed = values.feed_from_wire(sample["feeds"][index])
            if last is not None:
                feed.update({name: last[output] for name, output in sample["feedback"].items()})
            infer, started = self._session.bind(feed), time.perf_counter()
            returned = infer()
            ms.append((time.perf_counter() - started) * 1e3)
            last = self._session.outputs(returned)
            results.append(
                [values.to_wire(output) for place, output in enumerate(last) if wanted is None or place in wanted]
            )
        self._last = last if sample["feedback"] else None
        return results, ms
