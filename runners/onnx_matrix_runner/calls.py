"""Makes a sample's calls on a session."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from onnx_matrix_runner import values
from onnx_matrix_runner.adapters import DeviceAbsent, NotStarted, Session, UnsupportedType
from onnx_matrix_schemas import wire

if TYPE_CHECKING:
    from onnx_matrix_runner.caller_pool import CallerPool

Outputs = list[list[wire.Value]]
_REPEATS_WITHIN_S, _PLAINLY_DIFFERENT = 0.5, 0.05
_ERROR_KINDS = {
    DeviceAbsent: "absent",
    NotStarted: "not_started",
    UnsupportedType: "unsupported",
    MemoryError: "memory",
}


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
        self._pool: CallerPool | None = None

    def pool(self, callers: int) -> CallerPool:
        if self._pool is None or self._pool.callers != callers:
            from onnx_matrix_runner.caller_pool import CallerPool  # Slow to import, and seldom needed.

            self._close_pool()
            self._pool = CallerPool(self._session, callers, self._heartbeat)
        return self._pool

    def _close_pool(self) -> None:
        if self._pool:
            self._pool.close()
        self._pool = None

    def make(self, sample: wire.Calls) -> wire.Ran:
        """An error costs only its own sample."""
        before = self._last if sample["continues"] else None
        try:
            if sample["reuses_buffers"]:
                return self._in_one_buffer(sample)
            first, ms = self._once(sample, before)
            again = (
                self._from_concurrent_callers(sample, first)
                if sample["callers"]
                else self._furthest_repeat(sample, before, first)
            )
        except Exception as error:
            self._last = before
            self._close_pool()
            with contextlib.suppress(Exception):
                self._session.recover()
            return refusal(error)
        return {"outputs": first, "ms": ms, "again": again} if again else {"outputs": first, "ms": ms}

    def _furthest_repeat(self, sample: wire.Calls, before: list[Any] | None, first: Outputs) -> Outputs | None:
        """Threads may add up in another order each time, so one that differs a little is no reason to stop."""
        furthest, distance, until = None, 0.0, time.monotonic() + _REPEATS_WITHIN_S
        for _ in range(sample["repeats"]):
            if (again := self._once(sample, before)[0]) != first:
                pairs = (pair for calls in zip(again, first, strict=True) for pair in zip(*calls, strict=False))
                if (now := max(values.distance(*pair) for pair in pairs)) >= distance:
                    furthest, distance = again, now
            if distance > _PLAINLY_DIFFERENT or time.monotonic() > until:
                break
        return furthest

    def _from_concurrent_callers(self, sample: wire.Calls, first: Outputs) -> Outputs | None:
        furthest, distances = list(first), [0.0] * len(first)

        def take(number: int, outputs: list[Any]) -> None:
            place = number % len(first)
            if (got := _wanted(outputs, sample)) != first[place]:
                now = max(values.distance(*pair) for pair in zip(got, first[place], strict=False))
                if now >= distances[place]:
                    furthest[place], distances[place] = got, now

        feeds = [sample["feeds"][index] for index in sample["order"]]
        self.pool(sample["callers"]).answer(feeds, sample["repeats"] * len(feeds), take)
        return None if furthest == first else furthest

    def _in_one_buffer(self, sample: wire.Calls) -> wire.Ran:
        buffers, held, at_once, last = dict[str, Any](), [], [], None
        for index in sample["order"]:
            self._heartbeat()
            # A feed that is given again is not written again, so that a runtime that wrote into it is seen.
            written = values.feed_from_wire(sample["feeds"][index]) if index != last else {}
            for name, value in written.items():
                if isinstance(value, np.ndarray) and getattr(buffers.get(name), "shape", None) == value.shape:
                    buffers[name][...] = value
                else:
                    buffers[name] = value
            held.append(self._session.outputs(self._session.bind(buffers)()))
            at_once.append(_wanted(held[-1], sample))
            last = index
        for buffer in buffers.values():
            if isinstance(buffer, np.ndarray):
                buffer[...] = "" if buffer.dtype.kind == "O" else buffer == 0
        later = [_wanted(outputs, sample) for outputs in held]
        return {"outputs": at_once, "ms": []} if later == at_once else {"outputs": at_once, "ms": [], "again": later}

    def _once(self, sample: wire.Calls, last: list[Any] | None) -> tuple[Outputs, list[float]]:
        results, ms = [], []
        for index in sample["order"]:
            self._heartbeat()
            feed = values.feed_from_wire(sample["feeds"][index])
            if last is not None:
                feed.update({name: last[output] for name, output in sample["feedback"].items()})
            infer, started = self._session.bind(feed), time.perf_counter()
            returned = infer()
            ms.append((time.perf_counter() - started) * 1e3)
            last = self._session.outputs(returned)
            results.append(_wanted(last, sample))
        self._last = last if sample["feedback"] else None
        return results, ms


def _wanted(outputs: list[Any], sample: wire.Calls) -> list[wire.Value]:
    wanted = sample["wanted"]
    return [values.to_wire(output) for place, output in enumerate(outputs) if wanted is None or place in wanted]
