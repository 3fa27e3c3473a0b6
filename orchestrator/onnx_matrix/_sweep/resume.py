"""Decides which stored cells still stand."""

from __future__ import annotations

from collections.abc import Sequence

from onnx_matrix._execute.cells import conclude
from onnx_matrix._plan.model_files import ModelSpec
from onnx_matrix._plan.plan import Plan
from onnx_matrix._plan.targets import Target
from onnx_matrix._sessions.lab import Lab
from onnx_matrix._sessions.variants import prepared
from onnx_matrix._store.folder import ResultsFolder
from onnx_matrix._sweep.basis import cell_basis, library_hashes, subject_basis
from onnx_matrix._sweep.sweep import Work
from onnx_matrix._system.errors import Error, MatrixError
from onnx_matrix._system.text import counted
from onnx_matrix._verdict.verdicts import verdict_of
from onnx_matrix_schemas.cells import Cell, ModelInfo
from onnx_matrix_schemas.results import Run


def resumed(run: Run, work: Work, folder: ResultsFolder, plan: Plan, lab: Lab) -> Work:
    """Continue the newest run of this matrix under its own id, and return what is left to do."""
    same = (run.matrix_sha256, run.shard, run.select, run.merged_from)
    alike = (old for old in folder.summaries() if (old.matrix_sha256, old.shard, old.select, old.merged_from) == same)
    last = next(alike, None)
    if last is None:
        lab.progress.notice("There is no run of this matrix to resume, so this is a new one.")
        return work
    if folder.is_running(last.id):
        raise MatrixError(f"{folder.path}: the run {last.id} is still going; wait for it, or stop it first")
    before = folder.read_run(last.id)
    run.id, run.started = before.id, before.started
    stored = {(cell.model, cell.target): cell for cell in before.cells}
    left = []
    for spec, targets in work:
        # A model's cells are compared with each other, so they are kept or redone together.
        pairs = [(stored[spec.name, target.id], target) for target in targets if (spec.name, target.id) in stored]
        whole = len(pairs) == len(targets) and all(_still_holds(*pair, lab.settings.latency) for pair in pairs)
        if whole and is_current(spec, [cell for cell, _ in pairs], plan, lab):
            run.cells += [conclude(cell, target, plan.matrix.known) for cell, target in pairs]
        else:
            left.append((spec, targets))
    lab.progress.notice(
        f"Resuming {run.id}: {counted(len(run.cells), 'cell')} kept, {counted(len(left), 'model')} to go."
    )
    return left


def _still_holds(cell: Cell, target: Target, timed: bool) -> bool:
    unfinished = verdict_of(cell) == "incomplete" or (timed and cell.status == "ok" and cell.latency is None)
    return not unfinished and target.info.packages.items() <= cell.packages.items()


def _content(info: ModelInfo) -> tuple[str | None, ...]:
    return info.sha256, info.inputs_sha256, info.expected_sha256, info.against_sha256, info.before_sha256


def is_current(spec: ModelSpec, cells: Sequence[Cell], plan: Plan, lab: Lab) -> bool:
    """Whether the cells were made from the model, inputs, expected outputs and operators as they are now."""
    hashes = {_content(info) for cell in cells if (info := cell.model_info)}
    try:
        subject = prepared(spec, lab)[0]
    except Error:
        return not hashes
    for cell in cells:
        # Only a cell's basis records which build of a library made it.
        target = plan.target(cell.target)
        if library_hashes(target):
            baseline = plan.target(plan.baselines[target.id])
            if cell.basis != cell_basis(subject_basis(subject, lab.settings), target, baseline):
                return False
    return hashes <= {_content(subject.info)} and all(cell.status != "bad_input" or hashes for cell in cells)
