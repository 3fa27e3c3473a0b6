"""Loads and runs each model on each target, and compares the outputs."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

from onnx_matrix import _host
from onnx_matrix._check.cells import accuracy_of, cell_of, discount_hollow, reference_for
from onnx_matrix._check.guessed_inputs import blame_guessed_inputs
from onnx_matrix._check.sensitivity import weigh_rounding
from onnx_matrix._envs.runner import Failure, Runner
from onnx_matrix._lab.lab import Attempt, Lab
from onnx_matrix._plan.targets import Target
from onnx_matrix._process import result_of
from onnx_matrix._workloads.prepare import Prepared
from onnx_matrix_schemas.results import Cell

# Roughly: what an idle runner holds, and what a loaded model takes for each megabyte of its files.
_RUNNER_MB, _LOADED_PER_FILE_MB = 150, 3


@dataclass
class Checked:
    model: Prepared
    targets: Sequence[Target]
    attempts: dict[str, Attempt] = field(default_factory=dict)
    cells: dict[str, Cell] = field(default_factory=dict)


def _mismatched(checked: Checked) -> list[Cell]:
    return [cell for cell in checked.cells.values() if cell.accuracy and cell.accuracy.verdict == "mismatch"]


class Checker:
    """One long-lived runner and one thread for each target."""

    def __init__(self, lab: Lab, targets: Sequence[Target], baselines: Mapping[str, str]) -> None:
        self._lab, self._baselines = lab, baselines
        self.pools = {target.id: ThreadPoolExecutor(1) for target in targets}
        self._runners: dict[str, Runner] = {}
        self._used: set[Runner] = set()
        # Beside the cost of timing, a new process for each model is cheap, and needs no confirming.
        self._keep_runners = not lab.settings.latency and len(targets) * _RUNNER_MB < _host.free_memory_mb() / 2
        self._cores = threading.Semaphore(_host.cores())
        self._scarce = threading.Lock()

    def close(self) -> None:
        for runner in self._runners.values():
            runner.close()

    def warm_up(self, target: Target) -> Future[None]:
        """Build the environment and import the runtime while the parent is still reading models."""

        def start() -> None:
            with contextlib.suppress(Failure):
                self._runner(target)

        return self.pools[target.id].submit(start)

    def submit(self, model: Prepared, targets: Sequence[Target]) -> dict[str, Future[tuple[Attempt, bool]]]:
        return {target.id: self.pools[target.id].submit(self._attempt, target, model) for target in targets}

    def collect(
        self, model: Prepared, targets: Sequence[Target], futures: Mapping[str, Future[tuple[Attempt, bool]]]
    ) -> Checked:
        checked, fresh = Checked(model, targets), set()
        for name, future in futures.items():
            checked.attempts[name], was_fresh = result_of(future)
            fresh |= {name} if was_fresh else set()
        self._judge(checked)
        # An earlier model may have poisoned either side of a mismatch.
        wrong = _mismatched(checked)
        doubted = {name for cell in wrong for name in (cell.target, cell.baseline if not model.expected else None)}
        if again := [target for target in targets if target.id in doubted - fresh]:
            for target in again:
                checked.attempts[target.id] = self._lab.try_fresh(target, model)
            self._judge(checked)
        for target in targets if not model.expected else ():
            if differing := [cell for cell in _mismatched(checked) if cell.baseline == target.id]:
                weigh_rounding(self._lab, model, target, checked.attempts[target.id], differing)
        blame_guessed_inputs(self._lab, model, targets, checked.cells)
        return checked

    def _judge(self, checked: Checked) -> None:
        model, attempts = checked.model, checked.attempts
        checked.cells = {target.id: cell_of(model, target, attempts[target.id]) for target in checked.targets}
        for target in checked.targets:
            cell, wanted = checked.cells[target.id], self._baselines[target.id]
            if cell.status != "ok":
                cell.baseline = wanted
                continue
            cell.baseline = reference_for(target, wanted, checked.targets, checked.cells)
            if cell.baseline != wanted:
                cell.notes.append(f"the baseline, {wanted}, could not run this model; {cell.baseline} stands in")
            accuracy = accuracy_of(model, attempts[target.id], attempts[cell.baseline], cell.baseline)
            cell.accuracy = discount_hollow(accuracy, model, attempts[target.id])

    def _runner(self, target: Target) -> Runner:
        if target.id not in self._runners or not self._runners[target.id].alive:
            with self._cores:
                self._runners[target.id] = self._lab.start(target)
        return self._runners[target.id]

    def _attempt(self, target: Target, model: Prepared) -> tuple[Attempt, bool]:
        """Also says whether the process was fresh."""
        size_mb = sum(stamp[0] for stamp in model.stamps.values()) / _host.MEGABYTE
        large = size_mb > 100 and size_mb * _LOADED_PER_FILE_MB * _host.cores() > _host.free_memory_mb()
        try:
            runner = self._runner(target)
        except Failure as failure:
            return Attempt(failure), True
        with self._scarce if large or target.info.device != "cpu" else contextlib.nullcontext(), self._cores:
            fresh = runner not in self._used
            self._used.add(runner)
            attempt = self._lab.attempt(runner, target, model)
            # A memory limit is held against the process's peak, which a model must not inherit.
            if not self._keep_runners or size_mb > 500 or self._lab.settings.memory_limit_mb:
                runner.close()
            if attempt.failure is None or attempt.failure.status == "skipped" or fresh:
                return attempt, fresh
            confirmed = self._lab.try_fresh(target, model)
        if confirmed.failure is None:
            runner.close()
            confirmed.notes.append(f"it failed after other models in one process ({attempt.failure}), but not alone")
        return confirmed, True
