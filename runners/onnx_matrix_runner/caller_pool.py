"""Several threads that call one session at once."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import Any

import msgpack

from onnx_matrix_runner import values
from onnx_matrix_runner.adapters import Session
from onnx_matrix_schemas import wire


class CallerPool:
    """Its threads last as long as it does, as a server's do."""

    def __init__(self, session: Session, callers: int, heartbeat: Callable[[], None]) -> None:
        self.callers, self._heartbeat = callers, heartbeat
        self._views = [session, *(session.for_another_caller() for _ in range(callers - 1))]
        self._pool = ThreadPoolExecutor(callers)
        self._bound: list[list[Callable[[], Any]]] = []

    def close(self) -> None:
        self._pool.shutdown(wait=False)

    def bind(self, feeds: Sequence[dict[str, Any]]) -> None:
        self._bound = [[view.bind(feed) for feed in feeds] for view in self._views]

    def timed(self, count: int, first: int) -> tuple[list[float], float]:
        """Each request's milliseconds, and those of them all."""
        samples = [0.0] * count

        def request(caller: int, number: int) -> None:
            infers = self._bound[caller]
            infer, before = infers[(first + number) % len(infers)], time.perf_counter()
            infer()
            samples[number] = max((time.perf_counter() - before) * 1e3, 1e-6)

        started = time.perf_counter()
        self._share_out(count, request)
        return samples, (time.perf_counter() - started) * 1e3

    def answer(
        self, feeds: Sequence[dict[str, wire.Value]], count: int, take: Callable[[int, list[Any]], None]
    ) -> None:
        """``take`` is given each request's number and outputs, on its caller's thread."""
        packed = [msgpack.packb(feed, unicode_errors="surrogateescape") for feed in feeds]

        def request(caller: int, number: int) -> None:
            # New objects each time, as from a socket. A runtime that never lets go of one would hide behind reuse.
            feed = values.feed_from_wire(
                msgpack.unpackb(packed[number % len(packed)], unicode_errors="surrogateescape")
            )
            view = self._views[caller]
            take(number, view.outputs(view.bind(feed)()))

        self._share_out(count, request)

    def _share_out(self, count: int, request: Callable[[int, int], None]) -> None:
        waiting, seen = list(range(count))[::-1], count

        def call(caller: int) -> None:
            while True:
                try:
                    number = waiting.pop()
                except IndexError:
                    return
                request(caller, number)

        futures = [self._pool.submit(call, caller) for caller in range(self.callers)]
        while (found := wait(futures, 0.5, FIRST_EXCEPTION)).not_done:
            if any(future.exception() for future in found.done):
                waiting.clear()
            elif len(waiting) < seen:  # Only progress is a sign of life.
                seen = len(waiting)
                self._heartbeat()
        for future in futures:
            future.result()
