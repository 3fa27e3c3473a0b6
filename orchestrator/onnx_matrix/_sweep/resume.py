"""Keeps the stored cells whose fingerprints still hold."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterable, Sequence

from onnx_matrix._execute.cells import conclude
from onnx_matrix._plan.plan import Plan, RowSpec
from onnx_matrix._plan.targets import Target
from onnx_matrix._sessions.lab import Lab
from onnx_matrix._store.folder import ResultsFolder
from onnx_matrix._sweep.fingerprints import of_row, of_targets
from onnx_matrix._sweep.sweep import Work
from onnx_matrix._system.errors import MatrixError, StoreError
from onnx_matrix._system.text import counted
from onnx_matrix._verdict.fingerprint import CIRCUMSTANCES, holds
from onnx_matrix._verdict.verdicts import can_be_timed, verdict_of
from onnx_matrix_schemas.cells import Cell
from onnx_matrix_schemas.results import OtherCell, Run


class StoredCells:
    def __init__(
        self, cells: Iterable[Cell], plan: Plan, lab: Lab, apart_from: Collection[str] = CIRCUMSTANCES
    ) -> None:
        self.cells = {(cell.model, cell.target): cell for cell in cells}
        self._plan, self._lab, self._apart_from = plan, lab, apart_from

    def holding(self, spec: RowSpec, targets: Sequence[Target]) -> list[Cell]:
        plan = self._plan
        pairs = [(cell, target) for target in targets if (cell := self.cells.get((spec.name, target.id)))]
        subject = of_row(spec, self._lab) if pairs else {}
        return [
            conclude(cell, target, plan.matrix.known)
            for cell, target in pairs
            if subject
            and holds(
                cell.fingerprint, subject | of_targets(target, plan.target(plan.baselines[target.id])), self._apart_from
            )
        ]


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
    stored, left = StoredCells(before.cells, plan, lab, apart_from=("effort", "host")), []
    for spec, targets in work:
        # A model's cells are compared with each other, so they are kept or redone together.
        kept = [cell for cell in stored.holding(spec, targets) if _is_finished(cell, lab.settings.latency)]
        if len(kept) == len(targets):
            run.cells += kept
        else:
            left.append((spec, targets))
    kept_cells = {(cell.model, cell.target) for cell in run.cells}
    run.findings = [found for found in before.findings if (found.model, found.target) in kept_cells]
    lab.progress.notice(
        f"Resuming {run.id}: {counted(len(run.cells), 'cell')} kept, {counted(len(left), 'model')} to go."
    )
    return left


def _is_finished(cell: Cell, timed: bool) -> bool:
    return verdict_of(cell) != "incomplete" and not (timed and can_be_timed(cell) and cell.latency is None)


def rest_of_the_matrix(
    own: Collection[tuple[str, str]], folder: ResultsFolder, plan: Plan, lab: Lab
) -> list[OtherCell]:
    """The cells that this part leaves to other runs in the folder."""
    cells, rest = list[Cell](), list[OtherCell]()
    with contextlib.suppress(StoreError):
        cells = [cell for cell in folder.everything().cells if (cell.model, cell.target) not in own]
    # Each part may be run from another shell or job, with other variables.
    stored = StoredCells(cells, plan, lab, apart_from=(*CIRCUMSTANCES, "variables"))
    for spec in plan.rows:
        runs = {cell.target: cell.run for cell in stored.holding(spec, plan.targets)}
        names = [target.id for target in plan.targets if (spec.name, target.id) in stored.cells]
        rest += [OtherCell(model=spec.name, target=name, run=runs.get(name)) for name in names]
    return rest
