"""Runs the application with the recording hook on its path."""

from __future__ import annotations

import contextlib
import functools
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path

from onnx_matrix._apps.hook import install_hook, with_hook
from onnx_matrix._runtimes import RECORDED_MODULES
from onnx_matrix._system.errors import MatrixError
from onnx_matrix._system.locks import held
from onnx_matrix._system.process import run_in_front
from onnx_matrix._system.variables import users_variables

_NOTHING = (
    "no call was recorded. The command must run an ONNX model through the Python API of ONNX Runtime or OpenVINO, "
    "in a Python that reads PYTHONPATH (not with -I, -E or -S)"
)


@dataclass
class Recorded:
    code: int
    matrix: Path | None = None
    calls: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def record_application(command: Sequence[str], out: Path) -> Recorded:
    # Inside the folder, so that the user's data goes nowhere else.
    scratch = out.resolve() / ".recording"
    was_stopped = scratch.is_dir() and not (out / "matrix.toml").exists()
    if out.exists() and not was_stopped and (not out.is_dir() or any(out.iterdir())):
        raise MatrixError(f"{out} exists and is not an empty folder; give --out a new one, or remove it")
    if not (program := shutil.which(command[0])):
        raise MatrixError(f"{command[0]}: no such program; name one after --, as in -- python app.py")
    with _alone_in(scratch):
        hook, spool = scratch / "hook", scratch / "spool"
        shutil.rmtree(hook, ignore_errors=True)
        install_hook(hook, RECORDED_MODULES, spool)
        earlier = list(spool.glob("*/*.call"))
        # Importing onnx takes a second, which the application should not wait for at either end.
        importing = functools.partial(import_module, "onnx_matrix._commands.record.replay")
        done = Recorded(run_in_front([program, *command[1:]], with_hook(users_variables(), hook), importing))
        from onnx_matrix._commands.record.replay import write_replay

        done.notes = sorted({note.read_text("utf-8") for note in spool.glob("*.note")})
        if earlier:
            done.notes.append(f"{out} held a recording that was stopped; its calls are kept with these")
        try:
            done.calls = write_replay(spool, scratch / "staged", out, done.notes)
        except OSError as error:
            done.notes.append(f"the recording could not be written: {error}; its calls wait for the next one in {out}")
            return done
    shutil.rmtree(scratch, ignore_errors=True)
    if (out / "matrix.toml").exists():
        done.matrix = out / "matrix.toml"
    elif not done.notes:
        done.notes.append(_NOTHING)
    return done


@contextlib.contextmanager
def _alone_in(scratch: Path) -> Iterator[None]:
    def refuse() -> None:
        raise MatrixError(f"{scratch.parent}: another recording is being made there; give --out a new folder")

    scratch.mkdir(parents=True, exist_ok=True)
    with held(scratch / "lock", refuse):
        yield
