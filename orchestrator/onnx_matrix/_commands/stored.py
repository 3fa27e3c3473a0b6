"""The stored run that explain and tune build on."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from onnx_matrix._commands.run import Options, execute
from onnx_matrix._plan.plan import Plan, RowSpec
from onnx_matrix._reports.publish import publish, report_of
from onnx_matrix._sessions.lab import Lab
from onnx_matrix._store.folder import ResultsFolder
from onnx_matrix._store.join import newest_of_each
from onnx_matrix._store.recorder import merge_into_latest
from onnx_matrix._sweep.resume import StoredCells
from onnx_matrix._system.progress import Progress
from onnx_matrix._verdict.verdicts import can_be_timed, kinds_of
from onnx_matrix_schemas.results import Report

_RUNS_SEARCHED = 20


def stored_run(plan: Plan, options: Options, specs: Sequence[RowSpec], progress: Progress) -> Report:
    """The newest run of this matrix that has these models as they are now, or else a new one."""
    folder = ResultsFolder(options.out)
    needed = {(spec.name, target.id) for spec in specs for target in plan.targets}
    summaries = itertools.islice(folder.summaries(), _RUNS_SEARCHED)
    alike = (item for item in summaries if (item.matrix_sha256, item.state) == (plan.identity(), "complete"))
    if newest := next((item for item in alike if needed <= {row[:2] for row in item.rows}), None):
        run = folder.read_run(newest.id)
        with Lab(plan.matrix.measure, progress, plan.matrix.show_data) as lab:
            stored = StoredCells(run.cells, plan, lab)
            holding = {(c.model, c.target): c for spec in specs for c in stored.holding(spec, plan.targets)}
        # A run without timings says nothing of slowdowns, but its own findings stand.
        wants_times = plan.matrix.measure.latency and any(map(can_be_timed, run.cells))
        is_enough = not wants_times or any(cell.latency or kinds_of(cell) for cell in run.cells)
        if is_enough and needed <= holding.keys():
            run.cells = list((stored.cells | holding).values())
            return report_of(run, folder)
    progress.notice("No stored run has these results, so the matrix runs first.")
    select = [f"{spec.name}::" for spec in specs] if len(specs) < len(plan.rows) else []
    return execute(plan, dataclasses.replace(options, select=select, incidental=True), progress)


def amend(out: Path, run_id: str, **additions: Sequence[Any]) -> None:
    """Store findings or tuned settings with a run, and write its reports again."""
    folder = ResultsFolder(out)
    with folder.locked():
        run = folder.read_run(run_id)
        for name, records in additions.items():
            setattr(run, name, newest_of_each([*getattr(run, name), *records]))
        folder.write_run(run)
        merge_into_latest(folder, run, [])
    publish(run, folder)
