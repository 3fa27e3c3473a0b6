"""What the page's script is given, as JSON."""

from __future__ import annotations

import bisect
import functools
import json
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any

from packaging.version import InvalidVersion, Version

from onnx_matrix._compare.latency import percentile, samples_of
from onnx_matrix._compare.weights import typical_costs
from onnx_matrix._reports import explanations, wording
from onnx_matrix._reports.page_answers import MARKS
from onnx_matrix._store.explained import explanation_for
from onnx_matrix._store.history import History
from onnx_matrix._store.summary import line_of
from onnx_matrix._system.text import printable
from onnx_matrix._verdict.verdicts import VERDICTS, deciding_verdict, distinct_kinds, open_kinds
from onnx_matrix_schemas.cells import ERROR_EDGES, Cell
from onnx_matrix_schemas.results import Explanation, Report

_SHOWN_NODES, _BINS = 15, 30
_BULK: Any = {
    "latency": {"blocks"},
    **dict.fromkeys(
        (
            "profile",
            "packages",
            "host",
            "model_info",
            "probes",
            "fingerprint",
            "symptoms",
            "ledger",
            "remarks",
            "run",
            "finished",
        ),
        True,
    ),
}


def moment(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M} UTC"


def page_data(report: Report, history: History) -> str:
    index = {(cell.model, cell.target): number for number, cell in enumerate(report.cells)}
    changes = report.changes
    since = {"new": changes.new, "fixed": changes.fixed, "still": changes.still_failing} if changes.previous_run else {}
    flags = defaultdict(list)
    for flag, listed in since.items():
        for change in listed:
            flags[change.model, change.target].append(flag)
    for answer in report.answers:
        for model in answer.fixes:
            flags[model, answer.target].append("fix")
    texts: dict[str, int] = {}
    cells = []
    for cell in report.cells:
        other = index.get((cell.model, (cell.latency and cell.latency.baseline) or cell.baseline or ""))
        data = _cell_data(report, cell, None if other is None else report.cells[other])
        data |= {"flags": flags[cell.model, cell.target], "probes": _probe_names(cell, texts)}
        if cell.examples and history.folder:
            data["show"] = wording.show_command(history.folder.path, cell)
        cells.append(data)
    data = {
        "margin": report.margin,
        "verdicts": VERDICTS,
        "marks": MARKS,
        "edges": ERROR_EDGES,
        "cells": cells,
        "texts": list(texts),
        "baselines": [answer.target for answer in report.answers if answer.is_baseline],
        "explain": wording.explain_command(report),
        "models": [[name, info] for name, info in _models(report).items()],
        "nights": [moment(report.started), *(moment(item.started) for item in history.earlier)],
        "trends": {index[key]: vars(trend) for key, trend in history.trends().items() if key in index},
        "releases": _release_lines(report),
    }
    return json.dumps(_plain(data, functools.cache(printable)), separators=(",", ":"))


def _models(report: Report) -> dict[str, Any]:
    infos = {cell.model: cell.model_info for cell in report.cells if cell.model_info}
    return {name: info.model_dump(include={"path", "sha256", "dims", "inputs"}) for name, info in infos.items()}


def _plain(value: Any, spelled: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {spelled(str(key)): _plain(item, spelled) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, spelled) for item in value]
    if isinstance(value, float):
        return float(f"{value:.7g}") if abs(value) < 1e308 else None
    return value if value is None or isinstance(value, int) else spelled(str(value))


def _probe_names(cell: Cell, texts: dict[str, int]) -> dict[str, int]:
    """Most cells have the same lists, so each is kept once."""
    names = defaultdict(list)
    for probe in (probe for probe in cell.probes if not probe.finding):
        names[probe.verdict].append(probe.name)
    return {verdict: texts.setdefault(" · ".join(listed), len(texts)) for verdict, listed in names.items()}


def _cell_data(report: Report, cell: Cell, baseline: Cell | None) -> dict[str, Any]:
    data = cell.model_dump(exclude=_BULK, exclude_none=True)
    data["word"], data["figure"] = wording.short_label(cell, report.fail_on)
    data["verdict"] = deciding_verdict(cell, report.fail_on)
    data["said"] = [[kind, wording.predicate(cell, kind)] for kind in distinct_kinds(cell)]
    data["is_known"] = bool(cell.kinds) and not open_kinds(cell)
    data["doubts"], data["task"] = wording.doubts(cell), wording.task_figures(cell)
    data["rerun"] = wording.rerun_command(report, cell)
    data["explained"] = [
        _told(found) for kind in distinct_kinds(cell) if (found := explanation_for(cell, kind, report))
    ]
    data["provoked"] = [probe.model_dump(exclude_none=True) for probe in cell.probes if probe.finding]
    if baseline:
        names = sorted({*cell.packages, *baseline.packages})
        pairs = [(name, baseline.packages.get(name), cell.packages.get(name)) for name in names]
        data["packages"] = [pair for pair in pairs if pair[1] != pair[2]]
    if cell.latency:
        beside = [baseline] if baseline and baseline is not cell else []
        data["times"] = _histograms([samples_of(item.latency.blocks) for item in (cell, *beside) if item.latency])
        theirs = beside[0].latency if beside else None
        data["costs"] = typical_costs(cell.latency.blocks, theirs.blocks if theirs else cell.latency.blocks)
    if cell.profile:
        data["nodes"] = [row.model_dump(exclude_none=True) for row in cell.profile.nodes[:_SHOWN_NODES]]
        data |= cell.profile.model_dump(
            include={"launch_times", "accelerator_us", "change_ms", "rest_ms"}, exclude_none=True
        )
    return data


def _told(found: Explanation) -> dict[str, Any]:
    told = found.model_dump(include={"kind", "tried", "workaround_details", "pin"}, exclude_none=True)
    return {**told, "lines": [line for line in explanations.lines(found) if line[0] != "Tried"]}


def _histograms(sides: Sequence[Sequence[float]]) -> dict[str, Any] | None:
    """Per cent of each side's calls, in bins that they share, on a log scale. The last bin takes the slowest few."""
    ordered = [sorted(side) for side in sides if side and min(side) > 0]
    if not ordered:
        return None
    low, high = min(side[0] for side in ordered) / 1.01, max(percentile(side, 0.98) for side in ordered) * 1.01
    edges = [low * math.exp(math.log(high / low) * step / _BINS) for step in range(1, _BINS)]
    shares = []
    for side in ordered:
        below = [0, *(bisect.bisect(side, edge) for edge in edges), len(side)]
        shares.append([math.ceil(100 * (below[step + 1] - below[step]) / len(side)) for step in range(_BINS)])
    return {"low": low, "high": high, "shares": shares}


def _release_lines(report: Report) -> list[list[int]]:
    """The cells of one model, oldest release first, that differ only in release."""
    lines = defaultdict(list)
    for number, cell in enumerate(report.cells):
        try:
            lines[cell.model, line_of(cell)].append((Version(cell.version), number))
        except InvalidVersion:
            continue
    return [[number for _, number in sorted(line)] for line in lines.values() if len(line) > 1]
