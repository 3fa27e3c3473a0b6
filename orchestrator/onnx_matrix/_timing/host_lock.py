"""A fair, host-wide queue for measuring: two runs that timed at once would spoil each other.

Each waiter holds a lock on a ticket file, and goes when no older ticket is still locked. A plain lock would let a run
that releases and retakes it starve the other.
"""

from __future__ import annotations

import contextlib
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock

from onnx_matrix._system.locks import held, is_held
from onnx_matrix._system.process import check_not_stopping
from onnx_matrix._system.progress import Progress

_FOR_EVERY_USER = 0o666


def _queue() -> Path:
    # Not TMPDIR, which differs between users and between CI jobs.
    shared = "/tmp" if os.access("/tmp", os.W_OK) else os.environ.get("PROGRAMDATA") or tempfile.gettempdir()
    folder = Path(os.environ.get("ONNX_MATRIX_QUEUE") or Path(shared, "onnx-matrix-queue"))
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(OSError):
        folder.chmod(0o777)
    return folder


@contextlib.contextmanager
def quiet_host(progress: Progress) -> Iterator[None]:
    folder = _queue()
    with held(folder / "gate", mode=_FOR_EVERY_USER):
        ahead = sorted(folder.glob("*.ticket"))
        ticket = FileLock(folder / f"{time.time_ns()}-{os.getpid()}.ticket", mode=_FOR_EVERY_USER)
        ticket.acquire()
    try:
        for other in reversed(ahead):
            if _is_still_ahead(other):
                process = other.stem.partition("-")[2]
                progress.notice(f"Waiting for another run (process {process}) to finish measuring on this machine.")
                while _is_still_ahead(other):
                    check_not_stopping()
                    time.sleep(0.1)
        yield
    finally:
        ticket.release()
        with contextlib.suppress(OSError):
            os.unlink(ticket.lock_file)


def _is_still_ahead(ticket: Path) -> bool:
    if is_held(ticket, _FOR_EVERY_USER):
        return True
    with contextlib.suppress(OSError):
        ticket.unlink()
    return False
