"""Cells for any release: the stored ones whose basis is unchanged, or else new ones, which are stored in turn."""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from onnx_matrix._commands.run import Options, new_run
from onnx_matrix._execute.cells import conclude
from onnx_matrix._plan.model_files import ModelSpec
from onnx_matrix._plan.plan import Plan
from onnx_matrix._plan.targets import Target
from onnx_matrix._reports.publish import UNFINISHED, publish, withdraw
from onnx_matrix._sessions.lab import Lab
from onnx_matrix._sessions.variants import prepared
from onnx_matrix._store.folder import ResultsFolder
from onnx_matrix._store.recorder import Recorder
from onnx_matrix._sweep.basis import cell_basis, subject_basis
from onnx_matrix._sweep.sweep import Sweep
from onnx_matrix._system.errors import Error, StoreError
from onnx_matrix._verdict.verdicts import is_undecided
from onnx_matrix_schemas.cells import Cell
from onnx_matrix_schemas.results import Pin

_SUBJECTS_KEPT = 64
Cells = dict[str, list[Cell]]
"""Each target's, in the order of the models."""


class OutOfTime(Exception):
    pass


def folder_in(results: Path) -> Path:
    """Apart from the runs of the matrix, whose history and reports stay as they are."""
    return results / "pin"


class Trials:
    def __init__(self, lab: Lab, plan: Plan, options: Options, deadline: float, reuses: bool = True) -> None:
        self.lab, self.plan, self.deadline = lab, plan, deadline
        self.folder, self._results = ResultsFolder(folder_in(options.out)), ResultsFolder(options.out)
        self._stored: dict[tuple[str, str], Cell] = {}
        for cell in self._stored_cells() if reuses else ():
            self._remember(cell)
        run = new_run(plan, {}, options)
        run.incidental, run.targets = True, []
        self._recorder = Recorder(self.folder, run)
        withdraw(self.folder, UNFINISHED)
        self._prepared = functools.lru_cache(_SUBJECTS_KEPT)(lambda spec: prepared(spec, lab))
        self._bases: dict[str, str | None] = {}
        self._used: dict[tuple[str, str], Cell] = {}
        self.targets: dict[str, Target] = {}
        self.reused = 0

    def _stored_cells(self) -> Iterator[Cell]:
        for folder in (self._results, self.folder):
            # A run that was killed may hold cells that were never merged.
            for read in (folder.everything, folder.newest):
                with contextlib.suppress(StoreError):
                    yield from read().cells

    def _remember(self, cell: Cell) -> None:
        if cell.basis and (cell.latency or (cell.model, cell.basis) not in self._stored):
            self._stored[cell.model, cell.basis] = cell

    def close(self, pins: Sequence[Pin] | None) -> None:
        """None where the search was stopped."""
        run = self._recorder.run
        run.targets, run.pins = [target.info for target in self.targets.values()], list(pins or ())
        place = {name: index for index, name in enumerate(self.targets)}
        for model, target in self._used:
            run.planned.setdefault(model, []).append(place[target])
        run = self._recorder.close(complete=pins is not None)
        if pins is not None:
            publish(run, self.folder)

    def cells(self, baseline: Target, others: Sequence[Target], timed: bool = False) -> Cells:
        """Raises OutOfTime between two models."""
        targets, work = [baseline, *others], list[tuple[ModelSpec, list[Target]]]()
        self.targets.update({target.id: target for target in targets})
        found: dict[tuple[str, str], Cell] = {}

        def store(cells: list[Cell], feeds: Mapping[str, bytes]) -> None:
            found.update({(cell.model, cell.target): cell for cell in cells})
            self._keep(cells, feeds)
            if work and time.monotonic() > self.deadline and len(found) < len(targets) * len(self.plan.models):
                raise OutOfTime

        for spec in self.plan.models:
            kept = {target.id: self._reusable(spec, target, baseline, timed) for target in targets}
            store([cell for cell in kept.values() if cell], {})
            if not all(kept.values()):
                work.append((spec, [baseline, *(target for target in others if not kept[target.id])]))
        if work:
            baselines = dict.fromkeys(self.targets, baseline.id)
            lab, count = self.lab if timed else self.lab.untimed(), len(self.plan.models)
            sweep = Sweep(lab, baselines, self.plan.matrix.known, count, prepare=lambda spec, _: self._prepared(spec))
            sweep.run(work, store)
            self._recorder.run.warnings = list(dict.fromkeys([*self._recorder.run.warnings, *sweep.warnings]))
        return {target.id: [found[spec.name, target.id] for spec in self.plan.models] for target in targets}

    def _keep(self, cells: list[Cell], feeds: Mapping[str, bytes]) -> None:
        def is_news(cell: Cell) -> bool:
            before = self._used.get((cell.model, cell.target))
            return not (before and before.basis == cell.basis and before.latency and not cell.latency)

        if news := [*filter(is_news, cells)]:
            self._used.update({(cell.model, cell.target): cell for cell in news})
            self._recorder.add(news, feeds)
        for cell in news:
            self._remember(cell)

    def _reusable(self, spec: ModelSpec, target: Target, baseline: Target, timed: bool) -> Cell | None:
        of_subject = self._basis_of(spec)
        cell = self._stored.get((spec.name, cell_basis(of_subject, target, baseline))) if of_subject else None
        if cell is None:
            return None
        if timed and cell.status == "ok" and target is not baseline and (not cell.latency or is_undecided(cell)):
            return None
        if not self.folder.take_feeds([cell], [self.folder, self._results]):
            return None
        self.reused += (cell.model, cell.target) not in self._used
        return conclude(cell, target, self.plan.matrix.known)

    def _basis_of(self, spec: ModelSpec) -> str | None:
        if spec.name not in self._bases:
            try:
                self._bases[spec.name] = subject_basis(self._prepared(spec)[0], self.lab.settings)
            except (Error, OSError):  # The sweep meets it again, and reports it.
                self._bases[spec.name] = None
        return self._bases[spec.name]
