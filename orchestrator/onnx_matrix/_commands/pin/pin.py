"""One search for each runtime and device of a matrix."""

from __future__ import annotations

import contextlib
import dataclasses
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.version import InvalidVersion, Version

from onnx_matrix._commands.run import Options, new_run
from onnx_matrix._inputs.names import check_named_models
from onnx_matrix._plan.model_files import model_specs
from onnx_matrix._plan.plan import Plan, sized_for
from onnx_matrix._plan.targets import Target
from onnx_matrix._reports.pins import with_obstacle
from onnx_matrix._reports.publish import UNFINISHED, publish, withdraw
from onnx_matrix._search.newest import Search, lines_of
from onnx_matrix._search.suits import CellSupply
from onnx_matrix._search.workarounds import Workarounds
from onnx_matrix._sessions.lab import Lab
from onnx_matrix._store.folder import ResultsFolder
from onnx_matrix._store.recorder import Recorder
from onnx_matrix._system.errors import MatrixError, StoreError
from onnx_matrix._system.progress import Progress
from onnx_matrix_schemas.cells import Cell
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
        return int(
            any(pin.version is None or pin.faults or (pin.is_baseline and pin.baseline_reasons) for pin in searched)
        )

    def document(self) -> dict[str, object]:
        pins = [pin.model_dump(mode="json") for pin in self.pins]
        return {"pins": pins, "reused": self.reused, "exit_code": self.exit_code}


def pin_matrix(plan: Plan, options: Options, wanted: Wanted, progress: Progress) -> Pinned:
    try:
        Version(wanted.up_to or "0")
    except InvalidVersion:
        raise MatrixError(f'--up-to: "{wanted.up_to}" is not a version; write one such as 1.27 or 1.27.0') from None
    check_named_models(plan.models, plan, progress)
    with Lab(plan.matrix.measure, progress, plan.matrix.show_data) as lab:
        return pin_lines(lab, plan, options, wanted, lines_of(plan))


def pin_lines(lab: Lab, plan: Plan, options: Options, wanted: Wanted, lines: Sequence[Sequence[Target]]) -> Pinned:
    plan = dataclasses.replace(
        plan, models=sized_for(model_specs(plan.matrix.model, plan.file.folder, 2), plan.targets)
    )
    # Apart from the runs of the matrix, whose history and reports stay as they are.
    folder, results = ResultsFolder(options.out / "pin"), ResultsFolder(options.out)
    stored = [
        cell
        for cell in _stored_cells(results, folder)
        if wanted.reuses and folder.take_feeds([cell], [folder, results])
    ]
    run = new_run(plan, {}, options)
    run.incidental, run.targets, run.matrix_cells = True, [], 0
    withdraw(folder, UNFINISHED)
    recorder = Recorder(folder, run)
    supply = CellSupply(lab, plan, stored, recorder.add, time.monotonic() + wanted.budget_s)
    try:
        searches = [Search(supply, line, _bound_for(line, lines, wanted.up_to)) for line in lines]
        for search in searches:
            search.run()
        if wanted.workarounds:
            for search in searches:
                Workarounds(search, folder.path).find()
        run.pins = [with_obstacle(search.pin, search.obstacle) for search in searches]
    finally:
        run.targets = [target.info for target in supply.targets.values()]
        run.warnings = [*dict.fromkeys([*run.warnings, *supply.warnings])]
        for model, target in supply.used:
            run.planned.setdefault(model, []).append(list(supply.targets).index(target))
        recorder.close(complete=bool(run.pins))
    publish(run, folder)
    return Pinned(run.pins, folder.path, supply.reused)


def _stored_cells(*folders: ResultsFolder) -> Iterator[Cell]:
    for folder in folders:
        # A run that was killed may hold cells that were never merged.
        for read in (folder.everything, folder.newest):
            with contextlib.suppress(StoreError):
                yield from read().cells


def _bound_for(line: Sequence[Target], lines: Sequence[Sequence[Target]], up_to: str | None) -> str | None:
    """Runtimes number their releases differently, so the bound is for the first runtime's."""
    return up_to if line[0].kind.implementation == lines[0][0].kind.implementation else None
