"""Runs a command once, to its end, and leaves none of its processes behind."""

from __future__ import annotations

import contextlib
import os
import threading
import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import psutil

from onnx_matrix._system import limits
from onnx_matrix._system.host import MEGABYTE
from onnx_matrix._system.process import Child, check_not_stopping, kill_strays

_MARK = "ONNX_MATRIX_RUN"
_KEPT_OF_STDERR = 1024**2
_POLL_S = 0.05
# A run that is held back goes on for the first of these, and is then stopped for the second.
_GOING_S, _HELD_S = 0.002, 0.006


@dataclass
class Finished:
    code: int
    stdout: bytes
    stderr: bytes
    wall_ms: float
    cpu_ms: float
    stopped_for: str | None
    """timeout, flood or out_of_memory."""


def run_once(
    command: Sequence[str],
    variables: Mapping[str, str],
    folder: Path,
    seconds: float,
    memory_limit_mb: float | None = None,
    is_held_back: bool = False,
) -> Finished:
    """``folder`` must be its own. ``is_held_back`` makes its durations about four times as long. Raises OSError."""
    mark, before, started = uuid.uuid4().hex, os.times(), time.perf_counter()
    child, stopped_for = Child(command, {**variables, _MARK: mark}, folder), None
    try:
        child.stdin.close()
        out, err = _Reader(child.stdout), _Reader(child.stderr, _KEPT_OF_STDERR)
        while not stopped_for and child.wait(_GOING_S if is_held_back else _POLL_S) is None:
            check_not_stopping()
            if is_held_back:
                child.hold(_HELD_S)
            if time.perf_counter() - started > seconds * (5 if is_held_back else 1):
                stopped_for = "timeout"
            elif out.is_flooded or err.is_flooded:
                stopped_for = "flood"
            elif memory_limit_mb and _memory_mb(child.pid) > memory_limit_mb:
                stopped_for = "out_of_memory"
        wall_ms = (time.perf_counter() - started) * 1e3
    finally:
        child.kill()
        code = child.wait(10)
        # One may start another as it is killed.
        for _ in range(5):
            if not kill_strays(_MARK, mark, folder):
                break
    check_not_stopping()
    after, stdout, stderr = os.times(), out.content(), err.content()
    cpu_s = after.children_user + after.children_system - before.children_user - before.children_system
    stopped_for = stopped_for or ("flood" if out.is_flooded or err.is_flooded else None)
    return Finished(-1 if code is None else code, stdout, stderr, wall_ms, cpu_s * 1e3, stopped_for)


class _Reader:
    def __init__(self, stream: IO[bytes], most_kept: int = limits.APP_OUTPUT_BYTES) -> None:
        self._kept, self.is_flooded = bytearray(), False
        self._thread = threading.Thread(target=self._read, args=(stream, most_kept), daemon=True)
        self._thread.start()

    def _read(self, stream: IO[bytes], most_kept: int) -> None:
        count = 0
        with stream:
            while chunk := os.read(stream.fileno(), 1 << 20):
                count += len(chunk)
                self.is_flooded = count > limits.APP_OUTPUT_BYTES
                self._kept += chunk
                del self._kept[:-most_kept]

    def content(self) -> bytes:
        self._thread.join(5)
        return b"" if self.is_flooded else bytes(self._kept)


def _memory_mb(pid: int) -> float:
    with contextlib.suppress(psutil.Error):
        top = psutil.Process(pid)
        return sum(int(process.memory_info().rss) for process in (top, *top.children(recursive=True))) / MEGABYTE
    return 0
