"""Writes a run's reports."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from pathlib import Path

from pydantic_core import PydanticSerializationError

from onnx_matrix._errors import StoreError
from onnx_matrix._files import write_atomic
from onnx_matrix._reports.junit import junit
from onnx_matrix._reports.markdown import markdown
from onnx_matrix._reports.page import page
from onnx_matrix._reports.spreadsheet import spreadsheet
from onnx_matrix._store.documents import unwritable
from onnx_matrix._store.folder import ResultsFolder
from onnx_matrix._store.history import History
from onnx_matrix_schemas.results import Report, Run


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


def publish(run: Run, folder: ResultsFolder, formats: Iterable[str] = FORMATS, into: Path | None = None) -> Report:
    history = History(run, folder)
    report = history.report()
    report.warnings = list(dict.fromkeys([*report.warnings, *folder.warnings]))
    for name, render in (FORMATS[name] for name in formats):
        path = (into or folder.path) / name
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomic(path, render(report, history))
        except OSError as error:
            raise unwritable(path, error) from error
    return report
