"""Looks inside an application: records its models on a good release, and replays them on the bad one."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import NamedTuple

from onnx_matrix._apps.application import application
from onnx_matrix._commands.record.replay import write_replay
from onnx_matrix._commands.run import Options, execute, plan_for
from onnx_matrix._plan.apps import AppSpec
from onnx_matrix._plan.overrides import matrix_of
from onnx_matrix._plan.plan import Plan
from onnx_matrix._plan.targets import Target
from onnx_matrix._sessions.lab import Lab, without_timing
from onnx_matrix._verdict.verdicts import is_as_on_baseline, is_fix, kinds_of
from onnx_matrix_schemas.cells import Cell, Kind, Remark


class Inner(NamedTuple):
    plan: Plan
    cell: Cell
    """The side that has the fault: the good release's, where the change is a fix."""
    kind: Kind
    is_fix: bool


def first_model_to_part(lab: Lab, spec: AppSpec, good: Target, bad: Target, scratch: Path) -> Inner | Remark:
    """In the order in which the application first used them. Results go to ``scratch``. A remark says why none."""
    lab.progress.status(f"recording {spec.name} on {good.id}")
    app, recording = application(spec, lab), scratch / "recording"
    if (side := app.side(good, True)).python:
        app.run(side, app.timeout, spool=scratch / "spool")
        recording.mkdir()
    if not (side.python and write_replay(scratch / "spool", scratch / "staged", recording, [])):
        return Remark.of("no_recording")
    releases = [f"{target.info.runtime}@{target.info.version}" for target in (good, bad)]
    file = matrix_of([str(recording / "matrix.toml")], releases)
    # A probe would find faults that the application never meets.
    measure = without_timing(lab.settings).model_copy(update={"probe": False, "serve": None})
    matrix = file.matrix.model_copy(update={"measure": measure, "show_data": lab.show_data})
    plan = plan_for(dataclasses.replace(file, matrix=matrix), lab.progress)
    cells = execute(plan, Options(scratch, incidental=True), lab.progress).cells
    by_key = {(cell.model, cell.target): cell for cell in cells}
    changed = [cell for cell in cells if cell.version == bad.info.version]
    for cell in changed:
        before = by_key[cell.model, plan.baselines[cell.target]]
        if is_fix(cell, before):
            return Inner(plan, before, "mismatch", True)
        if (kinds := kinds_of(cell)) and not is_as_on_baseline(cell) and before.status == "ok":
            return Inner(plan, cell, kinds[0], False)
    rounded = [cell.model for cell in changed if cell.ledger and cell.ledger.rounding]
    return Remark.of("only_rounding", ", ".join(rounded)) if rounded else Remark.of("models_agree", len(changed))
