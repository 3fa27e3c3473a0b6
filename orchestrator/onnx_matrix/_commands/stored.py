"""The stored run that explain and tune build on."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from onnx_matrix._commands.run import Options, execute
from onnx_matrix._execute.cells import conclude
from onnx_matrix._plan.model_files import ModelSpec
from onnx_matrix._plan.plan import Plan
from onnx_matrix._reports.publish import publish
from onnx_matrix._sessions.lab import Lab
from onnx_matrix._store.folder import ResultsFolder
from onnx_matrix._store.join import newest_of_each
from onnx_matrix._store.recorder import merge_into_latest
from onnx_matrix._sweep.resume import is_current
from onnx_matrix._system.progress import Progress
from onnx_matrix._verdict.verdicts import kinds_of
from onnx_matrix_schemas.results import Report

_RUNS_SEARCHED = 20


def stored_run(plan: Plan, options: Options, specs: Sequence[ModelSpec], progress: Progress) -> Report:
    """The newest run of this matrix that has these models as they are now, or else a new one."""
    folder, fingerprint = ResultsFolder(options.out), plan.fingerprint()
    needed = {(spec.name, target.id) for spec in specs for target in plan.targets}
    with Lab(plan.matrix.measure, progress) as lab:
        for summary in itertools.islice(folder.summaries(), _RUNS_SEARCHED):
            if (summary.matrix_sha256, summary.state) != (fingerprint, "complete") or not needed <= {
                row[:2] for row in summary.rows
            }:
                continue
            run = folder.read_run(summary.id)
            cells = {(cell.model, cell.target): cell for cell in run.cells}
            # A run without timings says nothing of slowdowns, but its own findings stand.
            enough = not plan.matrix.measure.latency or any(cell.latency or kinds_of(cell) for cell in run.cells)
            rows = [(spec, [cells[spec.name, target.id] for target in plan.targets]) for spec in specs]
            if enough and all(is_current(spec, row, plan, lab) for spec, row in rows):
                for model, target in needed:
                    conclude(cells[model, target], plan.target(target), plan.matrix.known)
                return publish(run, folder, formats=())
            break
    progress.notice("No stored run has these results, so the matrix runs first.")
    select = [f"{spec.name}::" for spec in specs] if len(specs) < len(plan.models) else []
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
