"""Takes samples from a user's Python code. It runs in a process of its own, so a hang or a crash can be named."""

from __future__ import annotations

import io
import os
import pickle
import sys
from collections.abc import Generator
from pathlib import Path

from onnx_matrix._compare.evidence import Failure
from onnx_matrix._envs.channel import Channel, Launch, runner_copy
from onnx_matrix._envs.venvs import own_interpreter
from onnx_matrix._system.errors import BadInput, EnvError
from onnx_matrix._system.text import one_line, printable
from onnx_matrix_schemas import wire

# No __pycache__ may appear beside the user's files: a gate leaves the working tree as it is.
_NO_BYTECODE = {"PYTHONDONTWRITEBYTECODE": "1"}


def loaded(path: Path, function: str, timeout: float, python: str | None) -> Generator[object, None, None]:
    count, result = 0, wire.Message()
    launch = _launch_with(python, path, function) if python else _launch(path, function)
    with _Loader(lambda: launch, timeout) as loader:
        while not result:
            try:
                result = loader.next_batch()
            except Failure as failure:
                number = count + len(loader.parts) + 1
                raise BadInput(f"{path}, sample {number}: the loader {loader.fate(failure)}") from None
            count += len(loader.parts)
            yield from (pickle.loads(part["data"]) for part in loader.parts)
    if "absent" in result:
        raise BadInput(
            f"{path}: there is no function {function} that yields samples; write one, or name it as {path.name}:NAME"
        )
    if "raised" in result:
        line, kind, message = result["raised"]
        mend = f"; install it for {python}" if python else '; to use your own packages, add loader_python = ".venv"'
        mend = mend if kind == "ModuleNotFoundError" else ""
        place = f"{path}, line {line}" if line else path
        raise BadInput(f"{place}: the loader raised {kind}: {one_line(message, 300)}{mend}")


def _launch(path: Path, function: str) -> Launch:
    command = [sys.executable, "-P", "-m", f"{__package__}.loader_process", str(path.absolute()), function]
    search = os.pathsep.join(map(os.path.abspath, sys.path))
    return Launch(command, {**os.environ, **_NO_BYTECODE, "PYTHONPATH": search}, path.parent)


def _launch_with(python: str, path: Path, function: str) -> Launch:
    """Of our packages, that Python sees only the protocol's module and msgpack."""
    try:
        side_folder = own_interpreter(python).side_folder
    except EnvError as error:
        raise BadInput(f"loader_python: {python} cannot be used ({one_line(str(error), 200)})") from None
    search = [str(runner_copy()), str(side_folder), *filter(None, [os.environ.get("PYTHONPATH")])]
    command = [python, str(Path(__file__).with_name("loader_process.py")), str(path.absolute()), function]
    return Launch(command, {**os.environ, **_NO_BYTECODE, "PYTHONPATH": os.pathsep.join(search)}, path.parent)


class _Loader(Channel):
    def __exit__(self, *_: object) -> None:
        self.final_log()

    def next_batch(self) -> wire.Message:
        """Empty while there is more."""
        return self._call("next")

    def fate(self, failure: Failure) -> str:
        if failure.status == "timeout":
            return f"gave nothing within {self._timeout:g} s; mend it, or raise measure.timeout"
        how = f"died of {failure.signal}" if failure.signal else f"exited with code {self._child.wait(0)}"
        return f"{how}; run it alone to see why"

    def _read_log(self) -> None:
        # By whole lines, so that no secret is split before it is blanked.
        with io.TextIOWrapper(self._child.stderr, errors="replace") as lines:
            for line in lines:
                sys.stderr.write(printable(line))
