"""The runner's side of the protocol.

The parent sends ``{"op": NAME, ...}`` and gets any number of ``{"stage": NAME}`` and ``{"part": ...}``, then one
``{"result": {...}}`` or ``{"error": KIND, "message": TEXT}``. KIND is failed, absent, not_started, unsupported or
memory.

    start    adapter             import the runtime
    packages                     the versions of Python and of what is installed
    load     job                 load a model (see wire.Job)
    run      samples             each sample's calls (see wire.Calls); a part for each, with its outputs or error
    opinion  sample, rounding    the same for one sample, from the reference evaluator, with what is in doubt
    bind     feeds, callers      take the feeds to be timed, and how many threads call at once, if not this one
    warm     count, seconds      untimed inferences until both are reached, on each feed in turn
    steady                       the same, until their times have stopped falling
    turn     feed, settle_ms, turn_ms, count, waits
                                 timed inferences; with waits, replies once the runtime's threads are idle,
                                 and without, says how long they queued for a core (Linux only)
    idle                         the CPU time that the runtime's threads burn after an inference
    profile                      finish the profile of a job that was loaded with profile_dir
    optimizers                   the words in the runtime that may name an optimiser
    unload                       drop the model
    fork                         serve from a copy of this process, until "leave"
    convert  ...                 derive a precision variant (see convert.convert)
    as_onnx  source, destination write the graph of an .ort file as ONNX
"""

from __future__ import annotations

import importlib
import os
import platform
import time
from collections.abc import Callable
from typing import IO, Any

from onnx_matrix_runner import calls, heap, lifetime, timing, values
from onnx_matrix_runner.adapters import Adapter, Session
from onnx_matrix_schemas import wire
from onnx_matrix_schemas.wire import Job, Message

_HEARTBEAT_S = 0.05


class Server:
    _adapter: Adapter
    _session: Session
    _caller: calls.Caller

    def __init__(self, requests: IO[bytes], replies: IO[bytes]) -> None:
        self._requests, self._replies = requests, replies
        self._bound: list[Callable[[], Any]] = []
        self._last_sign = 0.0
        self._callers = 0

    def serve(self) -> None:
        while (request := wire.receive(self._requests)) is not None:
            handler = getattr(self, "_op_" + request.pop("op"))
            try:
                wire.send(self._replies, {"result": handler(**request)})
            except Exception as error:
                wire.send(self._replies, {**calls.refusal(error)})

    def _enter(self, stage: str) -> None:
        wire.send(self._replies, {"stage": stage})

    def _still_running(self) -> None:
        """The parent's timeout is for one inference, and starts again with each sign of life."""
        if (now := time.monotonic()) - self._last_sign > _HEARTBEAT_S:
            self._last_sign = now
            self._enter("run")

    def _op_start(self, adapter: str) -> Message:
        self._enter("import")
        self._adapter = importlib.import_module(f"onnx_matrix_runner.adapters.{adapter}").start()
        return {"pid": os.getpid(), "version": self._adapter.version}

    def _op_packages(self) -> Message:
        from importlib import metadata  # Slow to import, and a runner starts many times.

        installed = {item.metadata["Name"]: item.version for item in metadata.distributions()}
        return {"python": platform.python_version(), "packages": {k: v for k, v in installed.items() if k}}

    def _op_load(self, job: dict[str, Any]) -> Message:
        self._enter("load")
        self._drop()
        heap.poison(job["poisons_heap"])
        self._session, load_ms = timing.once(lambda: self._adapter.load(Job(**job)))
        self._caller = calls.Caller(self._session, self._still_running)
        return {"load_ms": load_ms, **self._session.describe()}

    def _op_run(self, samples: list[wire.Calls]) -> Message:
        # Each at once, so that a crash loses no result before it, and the parent knows which sample it came on.
        for sample in samples:
            wire.send(self._replies, {"part": self._caller.make(sample)})
        return {}

    def _op_opinion(self, sample: wire.Calls, rounding: str) -> Message:
        doubts = self._session.watch(rounding)  # type: ignore[attr-defined]
        # No sign of life is sent, so that the parent's deadline is for all of its calls.
        return {"ran": calls.Caller(self._session, lambda: None).make(sample), **doubts()}

    def _op_bind(self, feeds: list[dict[str, wire.Value]], callers: int) -> Message:
        arrays = [
            {name: heap.in_fresh_pages(values.from_wire(value)) for name, value in feed.items()} for feed in feeds
        ]
        self._callers = callers
        self._bound = [self._session.bind(feed) for feed in arrays]
        if callers:
            self._caller.pool(callers).bind(arrays)
        return {}

    def _op_warm(self, count: int, seconds: float) -> Message:
        return self._warmed(timing.warm(self._bound, count, seconds, self._still_running))

    def _op_steady(self) -> Message:
        return self._warmed(timing.warm_until_steady(self._bound, self._still_running))

    def _warmed(self, samples: list[float]) -> Message:
        if self._callers:
            self._caller.pool(self._callers).timed(self._callers * len(self._bound), 0)
        timing.wait_until_quiet()
        return {"ms": samples}

    def _op_turn(self, feed: int, settle_ms: float, turn_ms: float, count: int, waits: bool) -> Message:
        # No stage message here: it would wake the parent while the clock runs.
        if self._callers:
            samples, wall_ms = self._caller.pool(self._callers).timed(count, feed)
            turn = wire.Turn(ms=samples, cpu_ms=0, queued_ms=0, wall_ms=wall_ms, quiet=True)
        else:
            turn = timing.turn(self._bound[feed % len(self._bound)], settle_ms, turn_ms, count, watches_queue=not waits)
        return {**turn, "quiet": not waits or timing.wait_until_quiet()}

    def _op_idle(self) -> Message:
        return {"ms": timing.idle_cpu_ms(self._bound[0])}

    def _op_profile(self) -> Message:
        self._enter("profile")
        self._bound = []
        return {**self._session.end_profile()}

    def _op_optimizers(self) -> Message:
        return {"names": self._adapter.optimizer_names()}

    def _op_unload(self) -> Message:
        self._drop()
        return {}

    def _drop(self) -> None:
        self._bound = []
        if hasattr(self, "_session"):
            del self._session, self._caller

    def _op_fork(self) -> Message:
        lifetime.fork_and_wait()
        # The child answers "fork"; this process answers the child's "leave".
        return {"pid": os.getpid()}

    def _op_leave(self) -> Message:
        os._exit(lifetime.LEFT)

    def _op_as_onnx(self, source: str, destination: str) -> Message:
        from onnx_matrix_runner.convert import as_onnx

        self._enter("convert")
        as_onnx(source, destination)
        return {}

    def _op_convert(self, **request: Any) -> Message:
        from onnx_matrix_runner.convert import convert

        self._enter("convert")
        return convert(**request)
