"""One search for each runtime and device of a matrix."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.version import InvalidVersion, Version

from onnx_matrix._commands.pin.search import Search, lines_of
from onnx_matrix._commands.pin.trials import Trials
from onnx_matrix._commands.pin.workarounds import Workarounds
from onnx_matrix._commands.run import Options
from onnx_matrix._inputs.names import check_named_models
from onnx_matrix._plan.plan import Plan
from onnx_matrix._plan.targets import Target
from onnx_matrix._sessions.lab import Lab
from onnx_matrix._system.errors import MatrixError
from onnx_matrix._system.progress import Progress
from onnx_matrix_schemas.results import Pin


@dataclass(frozen=True)
class Wanted:
    budget_s: float = 3600
    up_to: str | None = None
    workarounds: bool = True
    reuses: bool = True


@dataclass(frozen=True)
class Pinned:
    pins: list[Pin]
    folder: Path
    reused: int

    @property
    def exit_code(self) -> int:
        searched = [pin for pin in self.pins if not pin.skipped]
        if not searched or any(pin.unfinished for pin in searched):
            return 3
        return int(any(pin.version is None or (pin.is_baseline and pin.baseline_reasons) for pin in searched))

    def document(self) -> dict[str, object]:
        pins = [pin.model_dump(mode="json") for pin in self.pins]
        return {"pins": pins, "reused": self.reused, "exit_code": self.exit_code}


def pin_matrix(plan: Plan, options: Options, wanted: Wanted, progress: Progress) -> Pinned:
    try:
        Version(wanted.up_to or "0")
    except InvalidVersion:
        raise MatrixError(f'--up-to: "{wanted.up_to}" is not a version; write one such as 1.27 or 1.27.0') from None
    check_named_models(plan.models, plan, progress)
    with Lab(plan.matrix.measure, progress) as lab:
        return pin_lines(lab, plan, options, wanted, lines_of(plan))


def pin_lines(lab: Lab, plan: Plan, options: Options, wanted: Wanted, lines: Sequence[Sequence[Target]]) -> Pinned:
    trials, pins = Trials(lab, plan, options, time.monotonic() + wanted.budget_s, wanted.reuses), None
    try:
        searches = [Search(trials, line, _bound_for(line, lines, wanted.up_to)) for line in lines]
        found = [search.run() for search in searches]
        for search in searches if wanted.workarounds else ():
            Workarounds(search).find()
        pins = found
    finally:
        trials.close(pins)
    return Pinned(pins, trials.folder.path, trials.reused)


def _bound_for(line: Sequence[Target], lines: Sequence[Sequence[Target]], up_to: str | None) -> str | None:
    """Runtimes number their releases differently, so the bound is for the first runtime's."""
    return up_to if line[0].kind.implementation == lines[0][0].kind.implementation else None
