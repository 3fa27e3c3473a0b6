"""An application's finding, and the test of whether another release has it too."""

from __future__ import annotations

import dataclasses
import math
import threading
import time
from collections.abc import Sequence

from onnx_matrix._compare.evidence import Failure
from onnx_matrix._plan.plan import Plan
from onnx_matrix._plan.targets import Target
from onnx_matrix._runtimes.errors import same_failure
from onnx_matrix._search.fault import BAD, GOOD, State
from onnx_matrix._search.suits import CellSupply, Suits
from onnx_matrix._search.trial import trial
from onnx_matrix._sessions.lab import Lab
from onnx_matrix._verdict.verdicts import gaps_in, kinds_of
from onnx_matrix_schemas.cells import Cell, Comparison, Remark
from onnx_matrix_schemas.results import Explanation


class AppFault:
    def __init__(
        self, lab: Lab, plan: Plan, cell: Cell, found: Explanation, stored: Sequence[Cell], deadline: float
    ) -> None:
        self.found, self.deadline, self._cell, self._lab = found, deadline, cell, lab
        self.bad, reference = plan.target(cell.target), plan.target(plan.baselines[cell.target])
        theirs = next((c for c in stored if (c.model, c.target) == (cell.model, reference.id)), cell)
        self.baseline = self.good = reference if theirs is not cell and theirs.status == "ok" else None
        self.ratio = (cell.latency and cell.latency.ratio) or 1
        plan = dataclasses.replace(plan, models=[], apps=[spec for spec in plan.apps if spec.name == cell.model])
        supply = CellSupply(lab if found.kind == "heavier" else lab.untimed(), plan, stored, lambda *_: None, math.inf)
        self._question, self._guard = Suits(supply, reference), threading.Lock()
        self._timed = CellSupply(lab, plan, stored, lambda *_: None, math.inf)

    @property
    def kind(self) -> str:
        return self.found.kind

    def has_time(self) -> bool:
        return time.monotonic() < self.deadline

    def say(self, doing: str) -> None:
        self._lab.progress.status(f"{doing} ({self.found.model}, {self.kind})")

    def missed(self, what: str, *details: object) -> None:
        self.found.missed.append(Remark.of(what, *details))

    def cell_on(self, target: Target) -> Cell:
        with self._guard:
            return trial(self._question, target).found.cells[0]

    def state(self, target: Target) -> State:
        cell = self.cell_on(target)
        if cell.status != "ok":
            is_same = self.kind == "broken" and same_failure(_failure(cell), _failure(self._cell))
            return BAD if is_same else State("untestable", cell.status)
        if self.kind in kinds_of(cell):
            return BAD
        return State("untestable", "not comparable") if self.kind == "mismatch" and gaps_in(cell) else GOOD

    def race(self, baseline: Target, others: list[Target]) -> list[Comparison]:
        found = self._timed.cells(baseline, others, timed=True)
        return [found[target.id][0].latency or Comparison() for target in others]


def _failure(cell: Cell) -> Failure:
    return Failure(cell.status, cell.message or "", cell.stage, cell.signal)
