"""Kills our children if we die without the chance to, as by SIGKILL."""

from __future__ import annotations

import contextlib
import subprocess
import sys
import threading

# Each line lists all that are watched. Its input ends only when this process does, or when none is left.
_SCRIPT = "while read -r line; do pids=$line; done; for pid in $pids; do {}; done"
GROUPS = 'kill -s KILL -- "-$pid"'
TREES = '"$0" -P -m onnx_matrix._system.watchdog "$pid"'
"""For a child that shares our process group, as one that uses the terminal must."""


class Watchdog:
    def __init__(self, killing: str) -> None:
        self._command = ["/bin/sh", "-c", _SCRIPT.format(killing), sys.executable]
        self._pids: set[int] = set()
        self._guard = threading.Lock()
        self._shell: subprocess.Popen[bytes] | None = None

    def watch(self, pid: int) -> None:
        with self._guard:
            self._pids.add(pid)
            self._tell()

    def forget(self, pid: int) -> None:
        with self._guard:
            self._pids.discard(pid)
            self._tell()
            if self._shell and not self._pids:
                self._shell.communicate()
                self._shell = None

    def _tell(self) -> None:
        with contextlib.suppress(OSError):  # With no shell, runners still die with us, by their own means.
            quiet = subprocess.DEVNULL
            self._shell = self._shell or subprocess.Popen(
                self._command, 0, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True
            )
            assert self._shell.stdin
            self._shell.stdin.write(" ".join(map(str, self._pids)).encode() + b"\n")


def _kill_tree(pid: int) -> None:
    import psutil

    with contextlib.suppress(psutil.Error):
        process = psutil.Process(pid)
        process.suspend()  # So that it starts no more.
        for child in process.children():
            _kill_tree(child.pid)
        process.kill()


if __name__ == "__main__":
    _kill_tree(int(sys.argv[1]))
