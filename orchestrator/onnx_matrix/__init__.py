"""Run a matrix and load its results. The names in ``__all__`` are the whole public API."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from onnx_matrix._errors import Error, MatrixError, StoreError

__all__ = ["Error", "MatrixError", "StoreError", "load", "run"]


def run(
    matrix: str | os.PathLike[str],
    *,
    out: str | os.PathLike[str] | None = None,
    select: Sequence[str] = (),
    resume: bool = False,
) -> dict[str, Any]:
    """Run a matrix file, store its results and reports, and return the document that ``--json`` prints.

    Findings are in the document and its ``exit_code``. Raises MatrixError when the matrix is wrong, and StoreError
    when results cannot be written.
    """
    from pathlib import Path

    from onnx_matrix._commands.run import Options, execute, plan_for
    from onnx_matrix._plan.matrix_file import read_matrix
    from onnx_matrix._progress import Progress

    file = read_matrix(Path(matrix))
    folder = file.folder / "results" if out is None else Path(out)
    options = Options(
        folder, [select] if isinstance(select, str) else select, resume=resume, command=[os.fspath(matrix)]
    )
    return execute(plan_for(file, Progress()), options, Progress()).model_dump(mode="json")


def load(folder: str | os.PathLike[str], *, run: str | None = None) -> dict[str, Any]:
    """Return the document of the newest run in a results folder, or of the run with this id. Raises StoreError."""
    from pathlib import Path

    from onnx_matrix._reports.publish import publish
    from onnx_matrix._store.folder import ResultsFolder

    results = ResultsFolder(Path(folder))
    return publish(results.read_run(run) if run else results.newest(), results, formats=()).model_dump(mode="json")
