"""Takes each finding of a stored run through the searches, within a time budget."""

from __future__ import annotations

import functools
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from onnx_matrix._commands.explain.inner_model import first_model_to_part
from onnx_matrix._commands.explain.reproduction import fits_in_npz, write_reproduction
from onnx_matrix._commands.pin.pin import Wanted, pin_lines
from onnx_matrix._commands.run import Options
from onnx_matrix._commands.stored import amend, stored_run
from onnx_matrix._compare.evidence import Failure
from onnx_matrix._plan.plan import Plan
from onnx_matrix._reports import applications, causes, explanations, pins
from onnx_matrix._reports.wording import gaps
from onnx_matrix._runtimes.settings import Settings
from onnx_matrix._search.app_fault import AppFault
from onnx_matrix._search.culprit import faulty_pattern, fusion, slow_operator
from onnx_matrix._search.fault import BAD, Fault
from onnx_matrix._search.newest import lines_of
from onnx_matrix._search.releases import ReleaseSearch
from onnx_matrix._search.replay import is_own, replayed
from onnx_matrix._search.sequence import fewest_calls
from onnx_matrix._search.settings import search_settings
from onnx_matrix._search.shrink import Shown, Shrinker
from onnx_matrix._search.suits import passes_in_a_run
from onnx_matrix._search.witnesses import weigh
from onnx_matrix._sessions.lab import Lab
from onnx_matrix._store.explained import explanation_for, signature_of
from onnx_matrix._system.errors import Error, MatrixError, spelling_hint
from onnx_matrix._system.files import safe_name
from onnx_matrix._system.host import MEGABYTE
from onnx_matrix._system.progress import Progress
from onnx_matrix._verdict.applications import TESTS
from onnx_matrix._verdict.verdicts import distinct_kinds, is_baseline, is_known, truth_of
from onnx_matrix_schemas.cells import REFEREE, Cell, Kind, Remark
from onnx_matrix_schemas.results import Explanation, Reproduction, Testimony

_KEPT_FROM_RELEASES = 0.3
_LARGEST_SHRUNK = 1024 * MEGABYTE


@dataclass(frozen=True)
class Request:
    models: Sequence[str]
    target: str | None
    budget_s: float
    random_data: bool


def explain_findings(
    plan: Plan, options: Options, request: Request, progress: Progress
) -> tuple[list[Explanation], list[str]]:
    """Also returns why any cell could not be tested."""
    specs = plan.rows_called(request.models)
    targets = {target.id for target in plan.targets if target.is_called(request.target or "*")}
    if not targets:
        hint = spelling_hint(str(request.target), [target.id for target in plan.targets])
        raise MatrixError(f'no target is called "{request.target}"; {hint}')
    report = stored_run(plan, options, specs, progress)
    cells = [cell for cell in report.cells if cell.model in {spec.name for spec in specs} and cell.target in targets]
    # A known finding is explained only when its model is asked for.
    every = [(cell, kind) for cell in cells for kind in distinct_kinds(cell)]
    wanted = [(cell, kind) for cell, kind in every if request.models or not is_known(cell, kind)]
    with Lab(plan.matrix.measure, progress, plan.matrix.show_data) as lab:
        investigator = _Investigator(plan, lab, options.out, request, cells=report.cells)
        explained: list[Explanation] = []
        deadline = time.monotonic() + request.budget_s
        for index, (cell, kind) in enumerate(wanted):
            if not any(
                found.tried.get(cell.version) == str(BAD) and explanation_for(cell, kind, report, [found])
                for found in explained
            ):
                # Most findings need far less than their share, so each may take up to half of what is left.
                share = (deadline - time.monotonic()) / min(2, len(wanted) - index)
                explained.append(investigator.explain(cell, kind, time.monotonic() + share))
                explained[-1].signature = signature_of(cell, kind, report)
                amend(options.out, report.id, findings=explained[-1:])
        if _advised(lab, plan, options, explained, deadline):
            amend(options.out, report.id, findings=explained)
    unfinished = [cell for cell in cells if cell.verdict == "incomplete"]
    return explained, gaps(report.model_copy(update={"cells": unfinished}))


def _advised(lab: Lab, plan: Plan, options: Options, explained: list[Explanation], deadline: float) -> bool:
    """A release without one fault may have another, or break another model. So the advice is pin's."""
    searched = [found for found in explained if found.tried and not (found.is_fix or explanations.lacks_truth(found))]
    lines = [line for line in lines_of(plan) if any(plan.target(found.target) in line for found in searched)]
    if not lines or time.monotonic() > deadline:
        return False
    pinned = pin_lines(lab, plan, options, Wanted(deadline - time.monotonic(), workarounds=False), lines)
    for found in searched:
        target = plan.target(found.target)
        pin = next(pin for line, pin in zip(lines, pinned.pins, strict=True) if target in line)
        if move := pins.move(pin):
            found.pin = pin.version
            explanations.advise(found, move)
    return True


def _take_over(found: Explanation, inner: Explanation, is_fix: bool) -> None:
    """What was found of a model, for the application that runs it."""
    found.inner_model, found.is_fix = inner.model, is_fix
    names = ["operator", "passed_through", "nodes", "inside", "optimization_level", "optimizers", "reproduction"]
    names += ["workaround", "workaround_details"]
    names += ["witnesses", "wrong_side"] if inner.wrong_side else []
    if is_fix:  # The releases that the application changes on are then the good ones.
        names += ["last_good", "first_bad", "first_fixed", "back_in", "tried"]
        found.missed = []
    for name in names:
        setattr(found, name, getattr(inner, name))
    found.missed += [item for item in inner.missed if is_fix or "release" not in item.kind]


class _Investigator:
    def __init__(
        self, plan: Plan, lab: Lab, out: Path, request: Request, feeds: Path | None = None, cells: Sequence[Cell] = ()
    ) -> None:
        """``feeds`` is the results folder that the findings come from, if it is not ``out``."""
        self._plan, self._lab, self._out, self._request = plan, lab, out, request
        self._feeds, self._cells = feeds or out, cells
        self._published: dict[tuple[str, str, str], list[str]] = {}

    def explain(self, cell: Cell, kind: Kind, deadline: float) -> Explanation:
        found = Explanation(model=cell.model, target=cell.target, runtime=cell.runtime, kind=kind)
        try:
            if time.monotonic() >= deadline:
                found.missed.append(Remark.of("no_time"))
            elif cell.app:
                self._investigate_app(AppFault(self._lab, self._plan, cell, found, self._cells, deadline))
            elif cell.model_info and cell.model_info.against_sha256 and kind != "broken" and not is_own(cell, kind):
                found.missed.append(Remark.of("other_file", cell.baseline))
            elif fault := replayed(self._lab, self._plan, self._feeds, cell, found, deadline):
                fewest_calls(fault)
                if fault.kind == "mismatch":
                    weigh(fault, is_baseline(cell))
                if found.wrong_side != "expected":
                    self._investigate(fault, cell)
            else:
                found.missed.append(Remark.of("not_reproduced"))
        except (Error, Failure) as error:
            found.missed.append(Remark.of("stopped", error))
        explanations.put_in_words(found)
        return found

    def _investigate(self, fault: Fault, cell: Cell) -> None:
        deadline = fault.deadline
        # A long walk over releases must leave time for the rest.
        fault.deadline -= (deadline - time.monotonic()) * _KEPT_FROM_RELEASES
        self._releases(fault)
        fault.deadline = deadline
        if fault.kind == "slower":
            slow_operator(fault)
        workaround = search_settings(
            fault, functools.partial(passes_in_a_run, self._lab, self._plan, cell, fault.found.kind)
        )
        with tempfile.TemporaryDirectory(prefix="onnx-matrix-", ignore_cleanup_errors=True) as scratch:
            if fault.kind != "heavier" or fault.found.aspect == "growth":
                self._shrink(fault, workaround, Path(scratch))
            elif fault.found.optimizers:  # What a part of a graph weighs says little about the whole.
                fault.found.operator = fusion(fault, Path(scratch))

    def _investigate_app(self, fault: AppFault) -> None:
        found, deadline = fault.found, fault.deadline
        fault.deadline -= (deadline - time.monotonic()) * _KEPT_FROM_RELEASES
        self._releases(fault)
        is_later = found.first_bad not in (None, fault.bad.info.version)
        first = fault.cell_on(fault.bad.released_as(str(found.first_bad)) if is_later else fault.bad)
        found.app, found.error = True, applications.error_of(causes.worded(first))
        if found.kind == "mismatch":
            is_by_tests = truth_of(first) == "wrong"
            found.witnesses = [Testimony(witness=TESTS if is_by_tests else REFEREE, outcome="neither")]
            found.wrong_side = "target" if is_by_tests else None
        good = fault.baseline or fault.good
        if found.kind not in ("broken", "mismatch") or not good or good.info.runtime != found.runtime:
            return
        spec = next(spec for spec in self._plan.apps if spec.name == found.model)
        with tempfile.TemporaryDirectory(prefix="onnx-matrix-", ignore_cleanup_errors=True) as scratch:
            inner = first_model_to_part(self._lab, spec, good, fault.bad, Path(scratch))
            if isinstance(inner, Remark):
                found.missed.append(inner)
                return
            with Lab(inner.plan.matrix.measure, self._lab.progress, self._lab.show_data) as lab:
                investigator = _Investigator(inner.plan, lab, self._out, self._request, Path(scratch))
                _take_over(found, investigator.explain(inner.cell, inner.kind, deadline), inner.is_fix)

    def _releases(self, fault: Fault | AppFault) -> None:
        bad = fault.bad
        key = bad.line
        if bad.catalogue is None:
            fault.missed("own_interpreter")
            return
        if key not in self._published:
            fault.say("listing releases")
            try:
                self._published[key] = bad.catalogue.unpinned().since(Version("0"))
            except Error as error:
                fault.missed("release_list", error)
                self._published[key] = [t.info.version for t in self._plan.targets if t.line == key and t.recipe]
        ReleaseSearch(fault, self._published[key]).run()

    def _shrink(self, fault: Fault, workaround: Settings | None, scratch: Path) -> None:
        found, shrinker, shown = fault.found, None, None
        if fault.has_time() and fault.model.size < _LARGEST_SHRUNK:
            shrinker = Shrinker(fault, workaround, scratch)
            shown = shrinker.smallest()
        if fault.kind != "slower":
            faulty_pattern(fault, shown, scratch)
        if not (found.operator or found.passed_through):
            fault.missed("operator")
        if shrinker and shown and fits_in_npz(shown) and fault.bad.snippet(""):
            self._reproduction(fault, shrinker, shown)
        else:
            fault.missed("not_npz" if shown else "no_part" if shrinker else "too_large")

    def _reproduction(self, fault: Fault, shrinker: Shrinker, shown: Shown) -> None:
        fault.say("trying random weights")
        random = shrinker.shows(shrinker.cutter.randomised(shown.piece)) if fault.has_time() else None
        shown = random if random and self._request.random_data else shown
        folder = self._out / "reproductions" / safe_name(f"{fault.found.model}-{fault.bad.id}-{fault.found.kind}")
        explanations.put_in_words(fault.found)
        write_reproduction(fault, shown, shrinker.control, folder)
        nodes, original = (len(model.graph.proto.graph.node) for model in (shown.piece.model, fault.model))
        note = explanations.data_note(survives_random=bool(random), is_random=shown is random)
        fault.found.reproduction = Reproduction(
            folder=str(folder), nodes=nodes, original_nodes=original, random_data=shown is random, note=note
        )
