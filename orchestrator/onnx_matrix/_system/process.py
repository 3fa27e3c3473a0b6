"""The one place where processes are started and killed."""

from __future__ import annotations

import contextlib
import os
import queue
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import IO, NamedTuple, TypeVar

if sys.platform == "win32":
    from onnx_matrix._system.windows_job import Job
else:
    from onnx_matrix._system.watchdog import GROUPS, TREES, Watchdog

    _watchdog = Watchdog(GROUPS)

Item = TypeVar("Item")
Result = TypeVar("Result")

_WINDOWS_CRASHES = {
    0xC0000005: "ACCESS_VIOLATION",
    0xC000001D: "ILLEGAL_INSTRUCTION",
    0xC0000094: "INTEGER_DIVIDE_BY_ZERO",
    0xC00000FD: "STACK_OVERFLOW",
    0xC0000374: "HEAP_CORRUPTION",
    0xC0000409: "FAIL_FAST",
}
_CREATE_SUSPENDED = 0x4
_alive: set[Child] = set()
_stopping = threading.Event()


class Child:
    """A process and everything that it starts."""

    stdin: IO[bytes]
    stdout: IO[bytes]
    stderr: IO[bytes]

    def __init__(self, command: Sequence[str], environment: Mapping[str, str], folder: Path | None = None) -> None:
        self._ended = threading.Event()
        started: queue.SimpleQueue[Exception | None] = queue.SimpleQueue()
        # Linux sends the parent-death signal when the spawning thread ends, so that thread stays with the child.
        threading.Thread(target=self._own, args=(command, environment, folder, started), daemon=True).start()
        if error := started.get():
            raise error
        if _stopping.is_set():
            self.kill()
            raise KeyboardInterrupt

    def _own(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        folder: Path | None,
        started: queue.SimpleQueue[Exception | None],
    ) -> None:
        try:
            self._spawn(command, environment, folder)
        except Exception as error:
            started.put(error)
            return
        _alive.add(self)
        started.put(None)
        self._process.wait()
        # Its own children may still hold our pipes open.
        self.kill()
        if sys.platform != "win32":
            _watchdog.forget(self.pid)
        _alive.discard(self)
        self._ended.set()

    def _spawn(self, command: Sequence[str], environment: Mapping[str, str], folder: Path | None) -> None:
        flags = 0
        if sys.platform == "win32":
            # Suspended, so that a venv's launcher cannot start the real Python outside the job.
            flags = _CREATE_SUSPENDED | subprocess.CREATE_NEW_PROCESS_GROUP
        pipe = subprocess.PIPE
        process = subprocess.Popen(
            command,
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            env=environment,
            cwd=folder,
            start_new_session=True,
            creationflags=flags,
        )
        assert process.stdin and process.stdout and process.stderr
        self._process, self.stdin, self.stdout, self.stderr = process, process.stdin, process.stdout, process.stderr
        if sys.platform == "win32":
            self._job = Job(process.pid)
        else:
            _watchdog.watch(process.pid)

    @property
    def pid(self) -> int:
        return self._process.pid

    def kill(self) -> None:
        if self._ended.is_set():
            return
        if sys.platform == "win32":
            self._job.close()
        else:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def hold(self, seconds: float) -> None:
        """Stops it for so long, where the system can."""
        if sys.platform != "win32" and not self._ended.is_set():
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGSTOP)
                self._ended.wait(seconds)
                os.killpg(self.pid, signal.SIGCONT)

    def wait(self, seconds: float) -> int | None:
        """The exit code, or None if it still runs."""
        return self._process.returncode if self._ended.wait(seconds) else None


def kill_strays(name: str, value: str, folder: Path) -> int:
    """Kills the descendants that left their process group, and returns how many.

    They have this variable; or they work in a folder that was made for them, and have no terminal.
    """
    import psutil

    count = 0
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            is_there = sys.platform != "win32" and Path(process.cwd()).is_relative_to(folder) and not process.terminal()
            if is_there or process.environ().get(name) == value:
                process.kill()
                count += 1
    return count


def signal_name(exit_code: int) -> str | None:
    if sys.platform == "win32" or exit_code >= 0:
        return _WINDOWS_CRASHES.get(exit_code & 0xFFFFFFFF)
    try:
        return signal.Signals(-exit_code).name
    except ValueError:
        return f"signal {-exit_code}"


class Ended(NamedTuple):
    code: int
    out: bytes
    err: str


def run_to_end(
    command: Sequence[str], environment: Mapping[str, str], folder: Path, data: bytes, seconds: float
) -> Ended:
    child = Child(command, environment, folder)
    try:
        out, err = child._process.communicate(data, seconds)
    except subprocess.TimeoutExpired:
        return Ended(-1, b"", f"no answer within {seconds:.0f} seconds")
    finally:
        child.kill()
        child.wait(5)
    check_not_stopping()
    return Ended(child._process.returncode, out, err.decode(errors="replace"))


def run_into(
    command: Sequence[str], environment: Mapping[str, str], folder: Path, data: bytes, file: IO[bytes]
) -> Ended:
    """Its output goes to the file, however large. ``data`` must fit in a pipe."""
    child = Child(command, environment, folder)
    with child.stdout, child.stderr, ThreadPoolExecutor(1) as pool:
        try:
            said = pool.submit(child.stderr.read)
            with contextlib.suppress(BrokenPipeError), child.stdin:
                child.stdin.write(data)
            shutil.copyfileobj(child.stdout, file)
            code = child.wait(60)
        finally:
            child.kill()
        return Ended(-1 if code is None else code, b"", said.result().decode(errors="replace"))


def run_in_front(command: Sequence[str], environment: Mapping[str, str], meanwhile: Callable[[], object]) -> int:
    """Run it with our own terminal, stdin and stdout. Return its exit code as a shell would give it."""
    with subprocess.Popen(command, env=environment, close_fds=False) as process, contextlib.ExitStack() as stack:
        if sys.platform != "win32":
            watchdog = Watchdog(TREES)
            watchdog.watch(process.pid)
            stack.callback(watchdog.forget, process.pid)
        # The terminal sends Ctrl-C to it as well, and what that means is for it to decide.
        handlers = {signal.SIGINT: lambda *_: None, signal.SIGTERM: lambda *_: process.terminate()}
        before = {number: signal.signal(number, handler) for number, handler in handlers.items()}
        try:
            meanwhile()
            code = process.wait()
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
    return code if code >= 0 else 128 - code


def check_not_stopping() -> None:
    """Ends a worker thread's task once the main thread has been interrupted."""
    if _stopping.is_set():
        raise KeyboardInterrupt


@contextlib.contextmanager
def supervised(*pools: ThreadPoolExecutor) -> Iterator[None]:
    """Shut the pools down on the way out. On Ctrl-C, first kill every process that their threads wait for."""
    interrupted = False
    try:
        yield
    except KeyboardInterrupt:
        interrupted = threading.current_thread() is threading.main_thread()
        if interrupted:
            _stopping.set()
            for child in list(_alive):
                child.kill()
        raise
    finally:
        for pool in pools:
            pool.shutdown(cancel_futures=True)
        if interrupted:
            _stopping.clear()


def result_of(future: Future[Result]) -> Result:
    # On Windows, Ctrl-C does not break a wait that has no timeout.
    while True:
        with contextlib.suppress(TimeoutError):
            future.exception(0.5)
            break
    return future.result()


def in_parallel(work: Callable[[Item], Result], items: Iterable[Item], workers: int) -> list[Result]:
    pool = ThreadPoolExecutor(max(1, workers))
    with supervised(pool):
        return [result_of(future) for future in [pool.submit(work, item) for item in items]]
