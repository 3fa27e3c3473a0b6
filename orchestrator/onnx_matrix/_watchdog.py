"""Kills our children's process groups if we die without the chance to, as by SIGKILL."""

from __future__ import annotations

import contextlib
import subprocess
import threading

# Each line lists all the groups. Its input ends only when this process does, or when none is left.
_SCRIPT = 'while read -r line; do groups=$line; done; [ -z "$groups" ] || kill -s KILL -- $groups'


class Watchdog:
    def __init__(self) -> None:
        self._groups: set[int] = set()
        self._guard = threading.Lock()
        self._shell: subprocess.Popen[bytes] | None = None

    def watch(self, group: int) -> None:
        with self._guard:
            self._groups.add(group)
            self._tell()

    def forget(self, group: int) -> None:
        with self._guard:
            self._groups.discard(group)
            self._tell()
            if self._shell and not self._groups:
                self._shell.communicate()
                self._shell = None

    def _tell(self) -> None:
        with contextlib.suppress(OSError):  # With no shell, runners still die with us, by their own means.
            quiet = subprocess.DEVNULL
            self._shell = self._shell or subprocess.Popen(
                ["/bin/sh", "-c", _SCRIPT], 0, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True
            )
            assert self._shell.stdin
            self._shell.stdin.write(" ".join(f"-{group}" for group in self._groups).encode() + b"\n")
