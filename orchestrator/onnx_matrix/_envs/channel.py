"""The parent's end of one runner: it sends requests, owns the deadlines, and names each way of dying."""

from __future__ import annotations

import contextlib
import functools
import os
import queue
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

from onnx_matrix._compare.evidence import Failure
from onnx_matrix._runtimes import runtimes, telemetry_off
from onnx_matrix._runtimes.errors import is_out_of_memory, loader_complaints
from onnx_matrix._system import host, limits
from onnx_matrix._system.files import cache_folder, cache_root, digest, runner_folder, write_atomic
from onnx_matrix._system.pieces import in_a_file, release_pages
from onnx_matrix._system.process import Child, check_not_stopping, signal_name
from onnx_matrix._system.text import scrub, without_data
from onnx_matrix_schemas import wire
from onnx_matrix_schemas.cells import Status
from onnx_matrix_schemas.secrets import is_secret_name

_SHORTEST_START_S = 60
_DOING = {"import": "importing the runtime", "load": "loading", "run": "running", "unload": "unloading"}


class NotStarted(Failure):
    """A provider did not start."""


@dataclass(frozen=True)
class Environment:
    python: Path
    side_folder: Path | None = None
    variables: dict[str, str] = field(default_factory=dict)
    launcher: tuple[str, ...] = ()
    """The command that starts its Python, where that is not the file itself."""


class Launch(NamedTuple):
    command: list[str]
    variables: Mapping[str, str]
    folder: Path | None = None


def runner_launch(environment: Environment) -> Launch:
    command = [
        *(environment.launcher or [str(environment.python)]),
        "-I",
        "-X",
        "utf8",
        str(runner_copy() / "onnx_matrix_runner" / "__main__.py"),
        str(os.getpid()),
    ]
    command += [str(environment.side_folder)] if environment.side_folder else []
    # A native library may print its environment when it fails.
    variables = {name: value for name, value in os.environ.items() if not is_secret_name(name)}
    return Launch(command, {**variables, **telemetry_off(), "OPENBLAS_NUM_THREADS": "1", **environment.variables})


class Channel:
    """The protocol is described in the runner's server.py."""

    def __init__(self, launch: Callable[[], Launch], timeout: float, memory_limit_mb: float | None = None) -> None:
        self._timeout, self._memory_limit_mb = timeout, memory_limit_mb
        self.log_limit = limits.LOG_BYTES
        self.alive, self.show_data = True, False
        self._withheld: set[str] | None = None
        self.parts: list[Any] = []
        """What has come of the last request, also if it then failed."""
        self._stage, self._log = "import", b""
        self._requests: queue.SimpleQueue[wire.Message | None] = queue.SimpleQueue()
        self._replies: queue.SimpleQueue[wire.Message | wire.WireError | None] = queue.SimpleQueue()
        try:
            self._child = Child(*launch())
        except OSError as error:
            raise Failure("env_error", f"the runner did not start: {error}", "import") from error
        self.pid = self._child.pid
        self._log_reader = threading.Thread(target=self._read_log, daemon=True)
        self._log_reader.start()
        threading.Thread(target=self._converse, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.alive = False
        self._child.kill()
        self._requests.put(None)
        self._child.wait(5)

    def log(self) -> str | None:
        # Scrubbed before the last cut, which could otherwise split a secret and leave half.
        return scrub(self._log.decode(errors="replace"))[-self.log_limit :] or None

    def withhold(self, texts: Iterable[str]) -> None:
        """The text that is about to be fed. A runtime may quote it in an error, and in its log from then on."""
        if not self.show_data and (found := set(texts)):
            self._withheld = found

    def shown_log(self) -> str | None:
        return None if self._withheld else self.log()

    def final_log(self) -> str | None:
        """End the runner, and return all that it wrote."""
        self.close()
        self._log_reader.join(1)
        return self.log()

    def peak_memory_mb(self) -> float | None:
        return host.peak_memory_mb(self.pid)

    def _call(self, op: str, patience: float = 1, **arguments: Any) -> wire.Message:
        self._send(op, **arguments)
        return self._answer(op, patience)

    def _send(self, op: str, **arguments: Any) -> None:
        self._stage = {
            "start": "import",
            "bind": "run",
            "warm": "run",
            "steady": "run",
            "turn": "run",
            "idle": "run",
            "opinion": "run",
        }.get(op, op)
        if op == "load":
            self._log, self._withheld = b"", None
        self.parts = []
        self._requests.put({"op": op, **arguments})

    def _answer(self, op: str, patience: float = 1) -> wire.Message:
        """``patience`` scales the timeout, which each stage and part starts again."""
        seconds = self._timeout * patience
        if op in ("start", "packages", "fork", "leave"):
            seconds = max(seconds, _SHORTEST_START_S)
        while not _is_last(reply := self._next_reply(seconds, watch_memory=op != "turn")):
            self._stage = str(reply.get("stage", self._stage))
            if "part" in reply:
                self.parts.append(reply["part"])
        self._check_memory()
        if "error" in reply:
            raise self.refusal(reply["error"], reply["message"])
        result: wire.Message = reply["result"]
        self.pid = result.get("pid", self.pid)
        return result

    def _next_reply(self, seconds: float, watch_memory: bool) -> wire.Message:
        deadline = time.monotonic() + seconds
        watching = watch_memory and self._memory_limit_mb is not None
        while (left := deadline - time.monotonic()) > 0:
            try:
                # In slices, because on Windows Ctrl-C does not break a wait.
                reply = self._replies.get(timeout=min(left, 0.05 if watching else 0.5))
            except queue.Empty:
                check_not_stopping()
                if watching:
                    self._check_memory()
                if self._child.wait(0) is None:
                    continue
                reply = None
            if reply is None:
                raise self._death()
            if isinstance(reply, wire.WireError):
                raise self._ended("crashed", f"the runner's answer could not be used: {reply}")
            return reply
        raise self._ended("timeout", f"no answer within {seconds:g} s while {self._doing()}; see measure.timeout")

    def _check_memory(self) -> None:
        if self._memory_limit_mb and (used := self.peak_memory_mb() or 0) > self._memory_limit_mb:
            message = f"used {used:,.0f} MB while {self._doing()}; memory_limit_mb is {self._memory_limit_mb:g}"
            raise self._ended("out_of_memory", message)

    def _doing(self) -> str:
        return _DOING.get(self._stage, f"at the stage {self._stage}")

    def refusal(self, kind: str, message: str) -> Failure:
        message = without_data(str(message), self._withheld) if self._withheld else str(message)
        message = scrub(message)[: limits.MESSAGE_CHARACTERS]
        status: Status = "load_error" if self._stage == "load" else "run_error"
        if kind == "not_started":
            # The runtime only logs why, and goes on without its provider.
            log = self.final_log() or ""
            said = ": ".join([message, *loader_complaints(log)])[: limits.MESSAGE_CHARACTERS]
            return NotStarted(status, said, self._stage, log=log or None)
        if kind in ("absent", "unsupported"):
            status = "skipped"
        elif kind == "memory" or is_out_of_memory(message):
            status = "out_of_memory"
        elif self._stage == "import":
            status = "env_error"
        return Failure(status, message, self._stage, log=self.shown_log(), absent=kind == "absent")

    def _death(self) -> Failure:
        code = self._child.wait(2)
        check_not_stopping()
        signal = signal_name(code) if code else None
        how = f"died of {signal}" if signal else f"exited with code {code} and no result"
        hint = "; the system may have run out of memory" if signal == "SIGKILL" else ""
        failure = self._ended("crashed", f"the runner {how} while {self._doing()}{hint}")
        failure.signal = signal
        if is_out_of_memory(self.log() or ""):
            failure.status = "out_of_memory"
        return failure

    def _ended(self, status: Status, message: str) -> Failure:
        self.final_log()
        return Failure(status, message, self._stage, log=self.shown_log())

    def _converse(self) -> None:
        # On a thread, because a hung runner would block a large write for ever.
        last: wire.WireError | None = None
        try:
            while (request := self._requests.get()) is not None:
                wire.send(self._child.stdin, request)
                release_pages()
                while (reply := wire.receive(self._child.stdout, _kept)) and not _is_last(reply):
                    self._replies.put(reply)
                if not reply:
                    break
                self._replies.put(reply)
                del request, reply
        except wire.WireError as error:
            last = error
        except OSError:
            pass
        self._replies.put(last)
        for stream in (self._child.stdin, self._child.stdout):
            with contextlib.suppress(OSError):
                stream.close()

    def _read_log(self) -> None:
        with self._child.stderr as stream:
            while chunk := os.read(stream.fileno(), 1 << 16):
                # Windows builds of ONNX Runtime log in UTF-16.
                self._log = (self._log + chunk.replace(b"\0", b""))[-2 * self.log_limit :]


def _is_last(reply: wire.Message) -> bool:
    return "stage" not in reply and "part" not in reply


def _kept(chunks: Iterable[bytes]) -> memoryview:
    try:
        return in_a_file(chunks)
    except OSError as error:
        raise wire.WireError(f"no room for a large output in {cache_root()} ({error.strerror})") from error


@functools.cache
def _runner_sources() -> tuple[str, dict[str, bytes]]:
    runner, schemas = runner_folder(), Path(wire.__file__).parent
    files = {path.relative_to(runner.parent).as_posix(): path.read_bytes() for path in runner.rglob("*.py")}
    files.update(
        {f"{schemas.name}/{name}": (schemas / name).read_bytes() for name in ("__init__.py", "wire.py", "setups.py")}
    )
    for kind in (kind for kind in runtimes().values() if not kind.problem):
        files[f"{runner.name}/adapters/{kind.name}.py"] = kind.adapter.read_bytes()
    return digest(files)[:16], files


def runner_digest() -> str:
    return _runner_sources()[0]


def runner_copy() -> Path:
    """A copy outside our site-packages, which must never be on the runner's path."""
    name, files = _runner_sources()
    folder = cache_folder("runner") / name
    for relative, content in files.items():
        path = folder / relative
        if not path.exists() or path.read_bytes() != content:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomic(path, content)
    return folder
