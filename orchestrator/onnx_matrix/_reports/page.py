"""The HTML report: one file, with nothing to fetch. The summary is plain HTML; a script draws each cell's detail."""

from __future__ import annotations

import base64
import functools
import hashlib
import json
import statistics
from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup
from packaging.version import InvalidVersion, Version

from onnx_matrix._judge.verdicts import kinds_of
from onnx_matrix._reports import answers, explanations, wording
from onnx_matrix._store.history import History
from onnx_matrix._text import printable
from onnx_matrix_schemas.cells import Cell
from onnx_matrix_schemas.results import Report

_ASSETS = Path(__file__).parent / "assets"
_SHOWN_NODES, _QUANTILES = 15, 40
_BULK: Any = {"latency": {"blocks"}, "profile": True, "packages": True, "host": True, "model_info": True}


@functools.cache
def _template() -> jinja2.Template:
    def spelled_out(value: Any) -> Any:
        return printable(value) if type(value) is str else value

    loader = jinja2.FileSystemLoader(_ASSETS)
    environment = jinja2.Environment(
        loader=loader, autoescape=True, finalize=spelled_out, trim_blocks=True, lstrip_blocks=True
    )
    return environment.get_template("report.html")


def page(report: Report, history: History) -> str:
    index = {(cell.model, cell.target): number for number, cell in enumerate(report.cells)}
    rows: defaultdict[str, dict[str, Cell]] = defaultdict(dict)
    for cell in report.cells:
        rows[cell.model][cell.target] = cell
    explained: defaultdict[int | None, dict[str, list[tuple[str, str]]]] = defaultdict(dict)
    for found in report.findings:
        explained[index.get((found.model, found.target))][found.kind] = explanations.lines(found)
    data = {
        "margin": report.margin,
        "cells": [_cell_data(report, cell, rows[cell.model].get(cell.baseline or "")) for cell in report.cells],
        "models": {cell.model: cell.model_info.model_dump() for cell in report.cells if cell.model_info},
        "explained": explained,
        "nights": [_moment(report.started), *(_moment(item.started) for item in history.earlier)],
        "trends": {index[key]: vars(trend) for key, trend in history.trends().items() if key in index},
        "releases": _release_lines(report, index),
    }
    script = "\n".join((_ASSETS / name).read_text(encoding="utf-8") for name in ("charts.js", "detail.js", "report.js"))
    return _template().render(
        report=report,
        started=_moment(report.started),
        hosts=sorted({f"{cell.host.processor}, {cell.host.platform}" for cell in report.cells if cell.host}),
        columns=list({cell.target: cell for cell in report.cells}.values()),
        rows=rows,
        index=index,
        new={(change.model, change.target) for change in report.changes.new if report.changes.previous_run},
        words=wording,
        answers=sorted(answers.worded(report), key=lambda item: item.answer == "skipped"),
        explanation_lines=explanations.lines,
        style=Markup((_ASSETS / "report.css").read_text(encoding="utf-8")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=Markup(json.dumps(_plain(data), separators=(",", ":")).replace("<", "\\u003c")),
    )


def _moment(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M} UTC"


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {printable(str(key)): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return float(f"{value:.7g}") if abs(value) < 1e308 else None
    return value if value is None or isinstance(value, int) else printable(str(value))


def _cell_data(report: Report, cell: Cell, baseline: Cell | None) -> dict[str, Any]:
    data = cell.model_dump(exclude=_BULK, exclude_none=True)
    data["said"] = [wording.sentence(cell, kind) for kind in kinds_of(cell)]
    data["doubts"] = wording.doubts(cell)
    data["task"] = wording.task_figures(cell)
    data["rerun"] = wording.rerun_command(report, cell)
    if baseline:
        names = sorted({*cell.packages, *baseline.packages})
        pairs = [(name, baseline.packages.get(name), cell.packages.get(name)) for name in names]
        data["packages"] = [pair for pair in pairs if pair[1] != pair[2]]
    if cell.latency:
        samples = [sample for block in cell.latency.blocks for turn in block.turns_ms for sample in turn]
        data["samples"] = samples if len(samples) <= _QUANTILES else statistics.quantiles(samples, n=_QUANTILES)
    if cell.profile:
        data["nodes"] = [row.model_dump(exclude_none=True) for row in cell.profile.nodes[:_SHOWN_NODES]]
        data |= cell.profile.model_dump(include={"accelerator_us", "change_ms", "rest_ms"}, exclude_none=True)
    return data


def _release_lines(report: Report, index: dict[tuple[str, str], int]) -> list[list[int]]:
    """The cells of one model, oldest release first, that differ only in release and share a baseline and a host."""
    lines = defaultdict(list)
    for cell in report.cells:
        if cell.latency and cell.latency.ratio:
            same = (cell.model, cell.runtime, cell.provider, cell.device, cell.label, cell.latency.baseline)
            try:
                lines[*same, cell.host and cell.host.id].append((Version(cell.version), index[cell.model, cell.target]))
            except InvalidVersion:
                continue
    return [[number for _, number in sorted(line)] for line in lines.values() if len(line) > 1]
