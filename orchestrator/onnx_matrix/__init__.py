"""Run a matrix, find a release to pin, and judge a change. The names in ``__all__`` are the whole public API."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from onnx_matrix._system.errors import Error, MatrixError, StoreError

if TYPE_CHECKING:
    from onnx_matrix._commands.run import Options
    from onnx_matrix._plan.plan import Plan
    from onnx_matrix_schemas.results import Report

__all__ = ["Error", "MatrixError", "StoreError", "check", "gate", "load", "pin", "run"]
_Path = str | os.PathLike[str]


def run(
    matrix: _Path,
    *,
    out: _Path | None = None,
    select: Sequence[str] = (),
    resume: bool = False,
    versions: Sequence[str] = (),
) -> dict[str, Any]:
    """Run a matrix file, store its results and reports, and return the document that ``--json`` prints.

    ``versions``, such as ``["1.24", "openvino@latest"]``, take the place of the matrix's; with them, ``matrix`` may be
    a model. Findings are in the document and its ``exit_code``. Raises MatrixError when the matrix is wrong, and
    StoreError when results cannot be written.
    """
    return _run(matrix, out, versions, select, resume).model_dump(mode="json")


def check(matrix: _Path, *, out: _Path | None = None, versions: Sequence[str] = ()) -> dict[str, Any]:
    """As ``run``, for a test: raises AssertionError, with the findings, where the command would not exit with 0."""
    __tracebackhide__ = True
    from onnx_matrix._reports.answers import as_failure

    report = _run(matrix, out, versions, (), False)
    if report.exit_code:
        raise AssertionError(as_failure(report))
    return report.model_dump(mode="json")


def pin(
    matrix: _Path,
    *,
    out: _Path | None = None,
    versions: Sequence[str] = (),
    up_to: str | None = None,
    workarounds: bool = True,
) -> dict[str, Any]:
    """Find the newest release that suits every model, and return the document that ``pin --json`` prints."""
    from onnx_matrix._commands.pin.pin import Wanted, pin_matrix
    from onnx_matrix._system.progress import Progress

    plan, options = _planned(matrix, out, versions)
    return pin_matrix(plan, options, Wanted(up_to=up_to, workarounds=workarounds), Progress()).document()


def gate(matrix: _Path, base: str, *, out: _Path | None = None, pins: Sequence[_Path] = ()) -> dict[str, Any]:
    """Judge the working tree against the git revision ``base``, and return the document that ``gate --json`` prints."""
    from pathlib import Path

    from onnx_matrix._commands.gate.gate import Change, default_folder, gate_change
    from onnx_matrix._commands.run import Options
    from onnx_matrix._plan.matrix_file import read_matrix
    from onnx_matrix._system.progress import Progress

    path, change = Path(matrix), Change(base, [*map(Path, [pins] if isinstance(pins, str | os.PathLike) else pins)])
    options = Options(default_folder(path) if out is None else Path(out), command=[os.fspath(matrix)])
    return gate_change(read_matrix(path), change, options, Progress()).model_dump(mode="json")


def load(folder: _Path, *, run: str | None = None) -> dict[str, Any]:
    """Return the document of the newest run in a results folder, or of the run with this id. Raises StoreError."""
    from pathlib import Path

    from onnx_matrix._reports.publish import publish
    from onnx_matrix._store.folder import ResultsFolder

    results = ResultsFolder(Path(folder))
    return publish(results.read_run(run) if run else results.newest(), results, formats=()).model_dump(mode="json")


def _run(matrix: _Path, out: _Path | None, versions: Sequence[str], select: Sequence[str], resume: bool) -> Report:
    import dataclasses

    from onnx_matrix._commands.run import execute
    from onnx_matrix._store.folder import ResultsFolder
    from onnx_matrix._system.progress import Progress

    plan, options = _planned(matrix, out, versions)
    report = execute(plan, dataclasses.replace(options, select=_listed(select), resume=resume), Progress())
    ResultsFolder(options.out).mark_reported(report.id)
    return report


def _planned(matrix: _Path, out: _Path | None, versions: Sequence[str]) -> tuple[Plan, Options]:
    from pathlib import Path

    from onnx_matrix._commands.run import Options, plan_for
    from onnx_matrix._plan.overrides import matrix_of
    from onnx_matrix._store.folder import ResultsFolder
    from onnx_matrix._system.progress import Progress

    if not all(isinstance(version, str) for version in _listed(versions)):
        raise MatrixError("versions: put each in quotes; unquoted, 1.20 is the number 1.2")
    file = matrix_of([os.fspath(matrix)], _listed(versions))
    command = [os.fspath(matrix), *(word for version in _listed(versions) for word in ("-r", version))]
    folder = ResultsFolder.default_in(file.folder, bool(file.matrix.app)).path if out is None else Path(out)
    return plan_for(file, Progress()), Options(folder, command=command)


def _listed(given: Sequence[str]) -> Sequence[str]:
    return [given] if isinstance(given, str) else given
