"""The runner's side of the protocol.

The parent sends ``{"op": NAME, ...}`` and gets any number of ``{"stage": NAME}``, then one ``{"result": {...}}``
or ``{"error": KIND, "message": TEXT}``. KIND is failed, absent, unsupported or memory.

    start    adapter             import the runtime
    load     job                 load a model and take its inputs (see adapters.Job)
    run      repeats             one inference and its outputs; those of the first repeat that differs, too
    warm     count, seconds      untimed inferences until both are reached
    turn     count, discard      timed inferences; replies once the runtime's threads are idle
    profile                      finish the profile of a job that was loaded with profile_dir
    unload                       drop the model
    fork                         serve from a copy of this process, until "leave"
    convert  ...                 derive a precision variant (see convert.convert)
"""

from __future__ import annotations

import importlib
import os
import platform
import time
from typing import IO, Any

from onnx_matrix_runner import lifetime, timing
from onnx_matrix_runner.adapters import Adapter, DeviceAbsent, Job, Session, UnsupportedType
from onnx_matrix_schemas import wire
from onnx_matrix_schemas.wire import Message

_REPEATS_WITHIN_S = 0.5
_ERROR_KINDS = {DeviceAbsent: "absent", UnsupportedType: "unsupported", MemoryError: "memory"}


class Server:
    _adapter: Adapter
    _session: Session

    def __init__(self, requests: IO[bytes], replies: IO[bytes]) -> None:
        self._requests, self._replies = requests, replies

    def serve(self) -> None:
        while (request := wire.receive(self._requests)) is not None:
            handler = getattr(self, "_op_" + request.pop("op"))
            try:
                wire.send(self._replies, {"result": handler(**request)})
            except Exception as error:
                kind = next((name for cls, name in _ERROR_KINDS.items() if isinstance(error, cls)), "failed")
                wire.send(self._replies, {"error": kind, "message": str(error).strip() or type(error).__name__})

    def _enter(self, stage: str) -> None:
        wire.send(self._replies, {"stage": stage})

    def _op_start(self, adapter: str) -> Message:
        self._enter("import")
        self._adapter = importlib.import_module(f"onnx_matrix_runner.adapters.{adapter}").start()
        return {"pid": os.getpid(), "python": platform.python_version(), "version": self._adapter.version}

    def _op_packages(self) -> Message:
        from importlib import metadata  # Slow to import, and a runner starts many times.

        installed = {item.metadata["Name"]: item.version for item in metadata.distributions()}
        return {"python": platform.python_version(), "packages": {k: v for k, v in installed.items() if k}}

    def _op_load(self, job: dict[str, Any]) -> Message:
        self._enter("load")
        self._op_unload()
        started = time.perf_counter()
        self._session = self._adapter.load(Job(**job))
        return {"load_ms": (time.perf_counter() - started) * 1e3, **self._session.describe()}

    def _op_run(self, repeats: int) -> Message:
        self._enter("run")
        result: Message = {"outputs": self._session.outputs(), "again": None}
        until = time.monotonic() + _REPEATS_WITHIN_S
        for _ in range(repeats):
            self._enter("run")
            if (again := self._session.outputs()) != result["outputs"]:
                return {**result, "again": again}
            if time.monotonic() > until:
                break
        return result

    def _op_warm(self, count: int, seconds: float) -> Message:
        self._enter("run")
        samples = timing.warm(self._session.infer, count, seconds, lambda: self._enter("run"))
        timing.wait_until_quiet()
        return {"ms": samples}

    def _op_turn(self, count: int, discard: int) -> Message:
        # No stage message here: it would wake the parent while the clock runs.
        samples, cpu_ms = timing.turn(self._session.infer, count, discard)
        return {"ms": samples, "cpu_ms": cpu_ms, "quiet": timing.wait_until_quiet()}

    def _op_profile(self) -> Message:
        self._enter("profile")
        return self._session.end_profile()

    def _op_optimizers(self) -> Message:
        return {"names": self._adapter.optimizer_names()}

    def _op_unload(self) -> Message:
        if hasattr(self, "_session"):
            del self._session
        return {}

    def _op_fork(self) -> Message:
        lifetime.fork_and_wait()
        # The child answers "fork"; this process answers the child's "leave".
        return {"pid": os.getpid()}

    def _op_leave(self) -> Message:
        os._exit(lifetime.LEFT)

    def _op_convert(self, **request: Any) -> Message:
        from onnx_matrix_runner.convert import convert

        self._enter("convert")
        return convert(**request)
