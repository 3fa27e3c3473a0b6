"""Runs the command in a fork of a process that has done its imports, which take longer than most commands do.

It is still a process of its own, with the real entry point. The tests of the docs, of signals and of installs start
the command from nothing.
"""

import contextlib
import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

_IMPORTED = ["_cli", "_cli.show", "_commands.run", "_commands.explain.explain", "_commands.gate.gate"]


def can_fork(environment):
    """Not where the interpreter or the loader would have to read a variable as it starts."""
    changed = {name for name, value in environment.items() if os.environ.get(name) != value} - {"PYTHONUTF8"}
    return sys.platform == "linux" and not any(name.startswith(("PYTHON", "LD_")) for name in changed)


def run_forked(arguments, folder, environment, timeout):
    """Returns the exit code, stdout and stderr."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([f"onnx_matrix.{name}" for name in _IMPORTED])
    with tempfile.TemporaryDirectory() as scratch:
        files = [Path(scratch, name) for name in ("out", "err")]
        process = context.Process(target=_command, args=(arguments, folder, environment, files))
        process.start()
        try:
            process.join(timeout)
            assert process.exitcode is not None, f"no end within {timeout} s"
        finally:
            process.kill()
        return process.exitcode, *(file.read_text(encoding="utf-8") for file in files)


def _command(arguments, folder, environment, files):
    from onnx_matrix._cli import main

    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    with contextlib.ExitStack() as stack:
        for descriptor, file in enumerate(files, 1):
            os.dup2(stack.enter_context(file.open("wb")).fileno(), descriptor)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8")
    sys.argv = ["orchestrate", *arguments]
    main()
