"""Locks between processes. The system releases them when their holder dies."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from onnx_matrix._system.process import check_not_stopping


@contextlib.contextmanager
def held(path: Path, on_wait: Callable[[], None] = lambda: None, mode: int = 0o644) -> Iterator[None]:
    lock = FileLock(path, mode=mode)
    while True:
        try:
            lock.acquire(timeout=0.5, poll_interval=0.02)
            break
        except Timeout:
            check_not_stopping()
            on_wait()
    try:
        yield
    finally:
        lock.release()


def is_held(path: Path, mode: int = 0o644) -> bool:
    try:
        with FileLock(path, blocking=False, mode=mode):
            return False
    except Timeout:
        return True
    except OSError:
        return False
