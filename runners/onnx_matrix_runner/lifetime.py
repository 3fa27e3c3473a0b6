"""Ties the runner's life to its parent's."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import sys
import threading
import time

_PR_SET_PDEATHSIG = 1
_NO_ERROR_DIALOGS = 0x8003


def die_with_parent(parent: int) -> None:
    if sys.platform == "win32":
        # The parent's Job Object ends us. A crash dialog would turn a crash into a hang.
        ctypes.windll.kernel32.SetErrorMode(_NO_ERROR_DIALOGS)
        return
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    started_by = os.getppid()
    if sys.platform == "linux":
        # A watchdog thread could not act while native code holds the GIL.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    else:
        threading.Thread(target=_watch, args=(started_by,), daemon=True).start()
    try:
        os.kill(parent, 0)
    except ProcessLookupError:
        os._exit(1)
    except PermissionError:
        pass


def _watch(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def fork_and_wait() -> bool:
    """Return True in a new child, and False here once it has left. If it dies, die in the same way."""
    if sys.platform == "win32":
        raise OSError("Windows cannot fork")
    parent = os.getpid()
    child = os.fork()
    if child == 0:
        die_with_parent(parent)
        return True
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if code == LEFT:
        return False
    if code < 0:
        with contextlib.suppress(OSError):
            signal.signal(-code, signal.SIG_DFL)
        os.kill(parent, -code)
    os._exit(code)


# The exit code of a forked child that was told to leave; native code that calls exit(0) must not look like it.
LEFT = 97
