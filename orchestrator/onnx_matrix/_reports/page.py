"""The HTML report: one file, with nothing to fetch. The answers are plain HTML; a script draws the cells."""

from __future__ import annotations

import base64
import functools
import hashlib
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import jinja2
from markupsafe import Markup

from onnx_matrix._reports import comment, doubts, pins, truth, wording
from onnx_matrix._reports.page_answers import MARKS, answer_rows
from onnx_matrix._reports.page_data import moment, page_data
from onnx_matrix._store.history import History
from onnx_matrix._system.text import printable
from onnx_matrix_schemas.results import Report

_ASSETS = Path(__file__).parent / "assets"
_SCRIPTS = ("elements.js", "address.js", "charts.js", "speed.js", "detail.js", "matrix.js", "report.js")


@functools.cache
def _template() -> jinja2.Template:
    def spelled_out(value: Any) -> Any:
        return printable(value) if type(value) is str else value

    def address(**state: str) -> str:
        return "#" + urlencode({key: printable(value) for key, value in state.items()})

    loader = jinja2.FileSystemLoader(_ASSETS)
    environment = jinja2.Environment(
        loader=loader, autoescape=True, finalize=spelled_out, trim_blocks=True, lstrip_blocks=True
    )
    environment.globals.update(address=address, words=wording, pin_words=pins, gate_words=comment, marks=MARKS)
    return environment.get_template("report.html")


def page(report: Report, history: History) -> str:
    script = "\n".join((_ASSETS / name).read_text(encoding="utf-8") for name in _SCRIPTS)
    return _template().render(
        report=report,
        started=moment(report.started),
        hosts=sorted({f"{cell.host.processor}, {cell.host.platform}" for cell in report.cells if cell.host}),
        answers=answer_rows(report),
        wrong_today=truth.wrong_today(report),
        acceptance=doubts.acceptance(report),
        style=Markup((_ASSETS / "report.css").read_text(encoding="utf-8")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=Markup(page_data(report, history).replace("<", "\\u003c")),
    )
