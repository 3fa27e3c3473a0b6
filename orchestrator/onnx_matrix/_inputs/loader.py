"""Takes samples from a user's Python code. It runs in a process of its own, so a hang or a crash can be named."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import pickle
import sys
import threading
import time
from collections.abc import Generator
from pathlib import Path
from typing import Any

from onnx_matrix._system.errors import BadInput
from onnx_matrix._system.process import Child, check_not_stopping, signal_name
from onnx_matrix._system.text import one_line, printable


def loaded(path: Path, function: str, timeout: float) -> Generator[object, None, None]:
    with contextlib.closing(_Loader(path, function, timeout)) as loader:
        for number in itertools.count(1):
            kind, content = loader.step(number)
            if kind == "end":
                return
            if kind != "item":
                raise BadInput(_raised(path, *content) if content else _absent(path, function))
            yield content


def _absent(path: Path, function: str) -> str:
    return f"{path}: there is no function {function} that yields samples; write one, or name it as {path.name}:NAME"


def _raised(path: Path, line: int | None, kind: str, message: str) -> str:
    mend = "; install it beside onnx-matrix" if kind == "ModuleNotFoundError" else ""
    return f"{path}{f', line {line}' if line else ''}: the loader raised {kind}: {one_line(message, 300)}{mend}"


class _Loader:
    def __init__(self, path: Path, function: str, timeout: float) -> None:
        self._path, self._timeout, self._deadline, self._hung = path, timeout, math.inf, False
        command = [sys.executable, "-P", "-m", f"{__package__}.loader_process", str(path.absolute()), function]
        search = os.pathsep.join(map(os.path.abspath, sys.path))
        # No __pycache__ may appear beside the user's files: a gate leaves the working tree as it is.
        variables = {**os.environ, "PYTHONPATH": search, "PYTHONDONTWRITEBYTECODE": "1"}
        self._child = Child(command, variables, path.parent)
        self._child.stdin.close()
        self._echo = threading.Thread(target=self._pass_on_what_it_prints, daemon=True)
        self._echo.start()
        threading.Thread(target=self._watch, daemon=True).start()

    def close(self) -> None:
        self._child.kill()
        self._echo.join(1)
        self._child.stdout.close()

    def step(self, number: int) -> Any:
        self._deadline = time.monotonic() + self._timeout
        try:
            return pickle.load(self._child.stdout)
        except (EOFError, pickle.UnpicklingError):
            code = self._child.wait(5) or 0
            check_not_stopping()
        finally:
            self._deadline = math.inf
        if self._hung:
            problem = f"gave nothing within {self._timeout:g} s; mend it, or raise measure.timeout"
        else:
            how = f"died of {signal}" if (signal := signal_name(code)) else f"exited with code {code}"
            problem = f"{how}; run it alone to see why"
        raise BadInput(f"{self._path}, sample {number}: the loader {problem}")

    def _watch(self) -> None:
        while self._child.wait(0.2) is None:
            if time.monotonic() > self._deadline:
                self._hung = True
                self._child.kill()

    def _pass_on_what_it_prints(self) -> None:
        with self._child.stderr as stream:
            while chunk := os.read(stream.fileno(), 1 << 16):
                sys.stderr.write(printable(chunk.decode(errors="replace").replace("\r", "\n")))
