"""The commented matrix that `orchestrate init` writes."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from onnx_matrix._envs.pin_files import in_full
from onnx_matrix._envs.project_files import read_project
from onnx_matrix._inputs.dimensions import Dimensions
from onnx_matrix._models.graph import read_graph
from onnx_matrix._models.sources import BUILTINS
from onnx_matrix._plan.model_files import data_sets_of, model_files
from onnx_matrix._runtimes import DEFAULT_RUNTIME, runtimes
from onnx_matrix._system.errors import BadInput, MatrixError
from onnx_matrix._system.text import as_unicode, one_line
from onnx_matrix._system.toml_text import toml_value

_MOST_ENTRIES = 20
_HEAD = """\
# Run it:  orchestrate matrix.toml

fail_on = ["broken", "mismatch", "slower", "leaks"]  # these make the exit code 1
# baseline = "onnxruntime-{series}"  # default: the first target

[measure]
latency = true  # false: only load, run and compare
probe = true    # also try other sizes, threads, sequences of calls and edge values
threads = 1
margin = 0.05   # the smallest change in latency that matters

[[runtime]]
name = "onnxruntime"
versions = {versions}  # {whence}, then those that you might move to

# [[runtime]]
# name = "openvino"
# versions = ["latest"]
# devices = ["cpu"]
"""
_TESTS = """
# The project's tests, run with its own packages on each release. Remove this if they do not use the runtime.
[[app]]
name = "tests"
command = ["pytest"]
"""


def starter_matrix(models: Path, matrix: Path) -> tuple[str, int]:
    """The text, and how many models it found."""
    files, folder = list(model_files(str(models.absolute()), Path.cwd())), matrix.absolute().parent
    tests = _TESTS if _has_tests(folder) else ""
    if not files and tests:
        entries = []
    elif not files:
        entries = [f'path = "builtin:{name}"  # replace with your own .onnx file\n' for name in BUILTINS]
    elif len(files) > _MOST_ENTRIES:
        entries = [f"path = {_relative(models, folder)}  # every .onnx file under this folder\n"]
    else:
        entries = [f"path = {_relative(file, folder)}\n{_hints(file)}" for file in files]
    return _head(models) + "".join(f"\n[[model]]\n{entry}" for entry in entries) + tests, len(files)


def _has_tests(folder: Path) -> bool:
    return any(any(folder.glob(f"{place}test_*.py")) for place in ("", "test/**/", "tests/**/"))


def _head(folder: Path) -> str:
    packaging, pinned = runtimes()[DEFAULT_RUNTIME].packaging, None
    with contextlib.suppress(MatrixError):
        pinned = read_project(folder, packaging.rivals).release_of(packaging.rivals)
    shipped, whence = "1.24", "put the release that you ship first"
    if pinned and pinned.exact:
        shipped, whence = in_full(pinned.exact), "the release that the project pins"
    return _HEAD.format(
        series=".".join(shipped.split(".")[:2]), versions=toml_value([shipped, "latest"]), whence=whence
    )


def _relative(path: Path, folder: Path) -> str:
    try:
        return toml_value(as_unicode(Path(os.path.relpath(path, folder)).as_posix()))
    except ValueError:  # On another drive.
        return toml_value(path.absolute().as_posix())


def _hints(file: Path) -> str:
    try:
        graph = read_graph(file)
    except BadInput as error:
        return f"# {one_line(str(error))}\n"
    if data_sets_of(file):
        return "# Its inputs and expected outputs are the test data sets beside it.\n"
    dimensions = Dimensions(graph, {})
    shapes = ", ".join(f"{port.name} {dimensions.shape(port)}" for port in graph.inputs)
    named = {name: size for name, size in dimensions.chosen.items() if not name.endswith("]")}
    dims = f"dims = {toml_value(named)}  # a list sweeps a dimension\n" if named else ""
    return f'{dims}# inputs = "inputs.npz"  # otherwise generated: {one_line(shapes, 200)}\n'
