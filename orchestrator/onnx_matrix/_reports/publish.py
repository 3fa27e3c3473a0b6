"""Writes a run's reports."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterable
from pathlib import Path

from pydantic_core import PydanticSerializationError

from onnx_matrix._reports import causes, explanations
from onnx_matrix._reports.junit import junit
from onnx_matrix._reports.markdown import markdown
from onnx_matrix._reports.page import page
from onnx_matrix._reports.spreadsheet import spreadsheet
from onnx_matrix._store.documents import as_stored, write_file
from onnx_matrix._store.folder import ResultsFolder
from onnx_matrix._store.history import History
from onnx_matrix._system.errors import MatrixError, StoreError
from onnx_matrix._system.files import write_atomic
from onnx_matrix_schemas.results import Report, Run

UNFINISHED = "A run has begun and has not finished. If it was stopped, --resume finishes it."


def as_json(report: Report) -> str:
    try:
        return report.model_dump_json()
    except PydanticSerializationError as error:
        raise StoreError(
            f"the run {report.id} holds a value that is not JSON ({error}); remove it from runs/"
        ) from None


FORMATS: dict[str, tuple[str, Callable[[Report, History], bytes]]] = {
    "json": ("report.json", lambda report, _: as_json(report).encode()),
    "html": ("report.html", lambda report, history: page(report, history).encode()),
    "md": ("report.md", lambda report, _: markdown(report).encode()),
    "csv": ("report.csv", lambda report, _: spreadsheet(report)),
    "junit": ("junit.xml", lambda report, _: junit(report)),
}


def check_replaceable(folder: ResultsFolder) -> None:
    """Raises MatrixError if publishing there would overwrite the reports of another tool."""
    for path in (folder.path / name for name, _ in FORMATS.values()):
        if os.path.isfile(path) and os.path.getsize(path) and not folder.is_in_use:
            raise MatrixError(
                f"{path}: no run wrote this file, and one would replace it; move it, or give another --out"
            )


def withdraw(folder: ResultsFolder, notice: str) -> None:
    """Sets the earlier reports aside, so that none looks current if this command is killed."""
    check_replaceable(folder)
    there = [name for name, _ in FORMATS.values() if os.path.isfile(folder.path / name)]
    if "report.json" not in there:
        return
    aside, has_moved = folder.path / "reports" / "previous", False
    for name in there:
        try:
            aside.mkdir(parents=True, exist_ok=True)
            (folder.path / name).replace(aside / name)
            has_moved = True
        except OSError:
            _blank(folder.path / name)
    notice += " The earlier reports are in reports/previous." * has_moved
    # Where that fails, so will the results, with a message.
    with contextlib.suppress(OSError):
        write_atomic(folder.path / "report.md", f"{notice}\n".encode())
        write_atomic(folder.path / "report.html", f"<!doctype html><title>onnx-matrix</title><p>{notice}".encode())


def _blank(report: Path) -> None:
    """Neither needs room on the disk, and the second no right to the folder. It can be made again from its run."""
    with contextlib.suppress(OSError):
        report.unlink()
        return
    with contextlib.suppress(OSError):
        os.truncate(report, 0)


def report_of(run: Run, folder: ResultsFolder) -> Report:
    return _in_words(History(as_stored(run), folder), folder)


def publish(run: Run, folder: ResultsFolder, formats: Iterable[str] = FORMATS, into: Path | None = None) -> Report:
    """A part of the matrix is shown with the other cells that the folder has."""
    history = History(as_stored(folder.with_the_rest(run)), folder)
    report = _in_words(history, folder)
    for name, render in (FORMATS[name] for name in formats):
        write_file((into or folder.path) / name, render(report, history))
    return report


def _in_words(history: History, folder: ResultsFolder) -> Report:
    report = history.report()
    report.cells = [*map(causes.worded, report.cells)]
    report.findings = [*map(explanations.with_advice, report.findings)]
    report.warnings = list(dict.fromkeys([*report.warnings, *folder.warnings]))
    return report
