"""Decides how often an application runs on each target: until each difference is confirmed, or put down to chance."""

from __future__ import annotations

import fnmatch
import os
from collections.abc import Sequence
from typing import Any

from onnx_matrix._apps.application import Application, Side
from onnx_matrix._apps.timing import timed
from onnx_matrix._compare.evidence import Failure
from onnx_matrix._envs.emulator import SLOWER_BY
from onnx_matrix._execute.cells import unavailable_cell, unrun_cell
from onnx_matrix._plan.targets import Target, can_run
from onnx_matrix._sessions.lab import EMULATED_PATIENCE, Lab
from onnx_matrix._system import host
from onnx_matrix._system.files import digest
from onnx_matrix._system.process import in_parallel
from onnx_matrix._verdict.app_runs import AppRun, failure_in
from onnx_matrix._verdict.applications import AppComparison
from onnx_matrix_schemas.cells import AppInfo, Cell, Remark
from onnx_matrix_schemas.matrix import Limits

_TO_CONFIRM, _WHERE_UNSTEADY = 3, 7
# A candidate hangs once it takes so many times as long as the baseline did, and at least measure.timeout.
_HANG = 10
_OF_THE_COMMAND = ("app_failed_early", "app_lacks_module")


class AppCheck:
    """One baseline and its candidates."""

    def __init__(self, app: Application, lab: Lab, baseline: Target, others: Sequence[Target]) -> None:
        self._app, self._lab, self._targets = app, lab, [baseline, *others]
        self._sides = in_parallel(lambda target: app.side(target, target is baseline), self._targets, host.cores())
        self._baseline, *self._others = self._sides

    def cells(self, comparisons: int = 1) -> list[Cell]:
        with self._app.guard:
            self._check()
            facts: dict[str, dict[str, Any]] = {}
            if (
                self._lab.settings.latency
                and self._is_sound(self._baseline)
                and not self._baseline.target.info.emulated
            ):
                sound = [side for side in self._others if self._is_sound(side) and not side.target.info.emulated]
                facts = timed(self._lab, self._run, self._baseline, sound, comparisons)
                self._confirm()
        return [self._cell(side, facts.get(side.target.id, {})) for side in self._sides]

    def _check(self) -> None:
        """The baseline goes first and last, so that whatever moves with the clock is seen to vary."""
        new = [side for side in self._sides if side.python and not side.runs]
        for side in new:
            self._run(side)
        if self._baseline in new and self._can_go_on(self._baseline):
            self._run(self._baseline)
        self._confirm()

    def _confirm(self) -> None:
        baseline = self._baseline
        while doubted := [side for side in self._others if self._is_in_doubt(side)]:
            for side in doubted:
                self._run(side)
            if self._is_sound(baseline) and any(not failure_in(side.runs) for side in doubted):
                # A time that is printed in coarse steps may never vary, until a run is made slower.
                self._run(baseline, is_held_back=not baseline.was_held_back)

    def _is_in_doubt(self, side: Side) -> bool:
        if not (side.python and self._can_go_on(side)):
            return False
        found = self._comparison(side)
        wanted = 2 if found.failed else _WHERE_UNSTEADY if found.is_unsteady else _TO_CONFIRM
        return found.differs and len(side.runs) < wanted

    def _can_go_on(self, side: Side) -> bool:
        """Not where the entry itself is at fault."""
        failure = side.runs[-1].failure if side.runs else None
        return not (failure and failure.status == "bad_input" and (side is self._baseline or failure.stage is None))

    def _is_sound(self, side: Side) -> bool:
        return bool(side.python and side.runs) and not failure_in(side.runs)

    def _run(self, side: Side, is_held_back: bool = False) -> AppRun:
        app, baseline = self._app, self._baseline
        self._lab.progress.status(f"running {app.spec.name} on {side.target.id}")
        seconds = app.spec.entry.timeout or self._patience(side)
        run = app.run(side, seconds, is_held_back)
        if side is baseline and not run.failure and (unwritten := self._unwritten(run)):
            run.failure, run.problem = Failure("bad_input", ""), Remark.of("app_no_output", unwritten)
        elif run.failure and run.problem and run.problem.kind in _OF_THE_COMMAND and self._is_sound(baseline):
            # The baseline shows that the command is right.
            run.failure.status, run.problem = "run_error", Remark.of("app_failed", run.exit_code)
        elif run.exit_code and not run.failure and baseline.runs and _hides_failed_tests(baseline.runs[0]):
            run.failure = Failure("run_error", "no test accounts for that")
            run.problem = Remark.of("app_failed", run.exit_code)
        side.was_held_back |= is_held_back
        # What goes wrong only when it is slowed down says nothing about the release.
        if not (is_held_back and (run.failure or run.exit_code != side.runs[0].exit_code)):
            side.runs.append(run)
        return run

    def _patience(self, side: Side) -> float:
        first, most_s = self._baseline.runs[:1], self._app.timeout
        usual_s = max((run.wall_ms / 1e3 for run in first if not run.failure), default=most_s)
        if side.target.info.emulated:
            most_s *= EMULATED_PATIENCE
            usual_s *= 1 if first and self._baseline.target.info.emulated else SLOWER_BY
        return min(most_s, max(self._lab.settings.timeout, _HANG * usual_s))

    def _unwritten(self, run: AppRun) -> str | None:
        def is_met(pattern: str) -> bool:
            plain = os.path.normpath(pattern.replace("\\", "/")).replace(os.sep, "/").replace("**/", "*")
            return any(fnmatch.fnmatch(name, plain) or fnmatch.fnmatch(name, f"{plain}/*") for name in run.parts)

        return next((pattern for pattern in self._app.spec.entry.outputs if not is_met(pattern)), None)

    def _comparison(self, side: Side) -> AppComparison:
        tolerance = Limits(**(given.model_dump() if (given := self._app.spec.entry.tolerance) else {}))
        baseline = self._baseline
        show_data, may_lose_cases = self._lab.show_data, self._app.spec.has_lost_files
        return AppComparison(side.runs, baseline.runs, baseline.target.id, tolerance, show_data, may_lose_cases)

    def _cell(self, side: Side, facts: dict[str, Any]) -> Cell:
        spec, target, baseline = self._app.spec, side.target, self._baseline
        criteria = digest(spec.entry.model_dump(include={"ignore", "tolerance", "outputs"}))[:12]
        info = AppInfo(command=spec.entry.command, criteria=criteria)
        if not can_run(target):
            # If the baseline cannot be installed either, it may be the project's own packages that do not fit.
            is_shared = target.info.is_uninstallable and all(s.target.info.is_uninstallable for s in self._sides)
            cell = unrun_cell(spec.name, target, "env_error", target.info.error) if is_shared else None
            return (cell or unavailable_cell(spec.name, target)).model_copy(
                update={"app": info, "baseline": baseline.target.id}
            )
        fields = self._comparison(side).fields(info)
        fields["remarks"] = [*{repr(item): item for item in (*side.remarks, *fields.get("remarks", ()))}.values()]
        if fields["status"] == "ok":
            fields |= facts | {"device_unproven": not fields["device_used"]}
        return unrun_cell(spec.name, target, "missing").model_copy(update={**fields, "baseline": baseline.target.id})


def _hides_failed_tests(run: AppRun) -> bool:
    """A script that goes on past pytest exits with a code of its own."""
    return run.exit_code == 0 and any(outcome == "failed" for outcome, _ in (run.tests or {}).values())
