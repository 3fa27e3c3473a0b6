"""Takes each finding of a stored run through the searches, within a time budget."""

from __future__ import annotations

import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from onnx_matrix._commands.explain.culprit import faulty_pattern, slow_operator
from onnx_matrix._commands.explain.evidence import weigh
from onnx_matrix._commands.explain.fault import BAD, GOOD, Fault
from onnx_matrix._commands.explain.releases import ReleaseSearch
from onnx_matrix._commands.explain.reproduction import fits_in_npz, write_reproduction
from onnx_matrix._commands.explain.settings import search_settings
from onnx_matrix._commands.explain.shrink import Shrinker
from onnx_matrix._commands.run import Options
from onnx_matrix._commands.stored import amend, stored_run
from onnx_matrix._envs.runner import Failure
from onnx_matrix._errors import Error, MatrixError, spelling_hint
from onnx_matrix._files import safe_name
from onnx_matrix._host import MEGABYTE
from onnx_matrix._judge.verdicts import kinds_of, open_kinds
from onnx_matrix._lab.lab import Lab
from onnx_matrix._plan.plan import Plan
from onnx_matrix._progress import Progress
from onnx_matrix._reports.wording import gaps
from onnx_matrix._runtimes.settings import Settings
from onnx_matrix._sweep.sweep import prepared
from onnx_matrix_schemas.results import Cell, Explanation, Kind, Reproduction

_KEPT_FROM_RELEASES = 0.3
_LARGEST_SHRUNK = 1024 * MEGABYTE


@dataclass(frozen=True)
class Request:
    model: str | None
    target: str | None
    budget_s: float
    random_data: bool


def explain_findings(
    plan: Plan, options: Options, request: Request, progress: Progress
) -> tuple[list[Explanation], list[str]]:
    """Also returns why any cell could not be tested."""
    specs = plan.models_called(request.model)
    targets = {target.id for target in plan.targets if target.is_called(request.target or "*")}
    if not targets:
        hint = spelling_hint(str(request.target), [target.id for target in plan.targets])
        raise MatrixError(f'no target is called "{request.target}"; {hint}')
    report = stored_run(plan, options, specs, progress)
    cells = [cell for cell in report.cells if cell.model in {spec.name for spec in specs} and cell.target in targets]
    # A known finding is explained only when its model is asked for.
    wanted = [(cell, kind) for cell in cells for kind in (kinds_of if request.model else open_kinds)(cell)]
    with Lab(plan.matrix.measure, progress) as lab:
        investigator, explained = _Investigator(plan, lab, options.out, request), list[Explanation]()
        deadline = time.monotonic() + request.budget_s
        for index, (cell, kind) in enumerate(wanted):
            if not any(_covers(plan, found, cell, kind) for found in explained):
                # Most findings need far less than their share, so each may take up to half of what is left.
                share = (deadline - time.monotonic()) / min(2, len(wanted) - index)
                explained.append(investigator.explain(cell, kind, time.monotonic() + share))
                amend(options.out, report.id, findings=explained[-1:])
    unfinished = [cell for cell in cells if cell.verdict == "incomplete"]
    return explained, gaps(report.model_copy(update={"cells": unfinished}))


def _covers(plan: Plan, found: Explanation, cell: Cell, kind: Kind) -> bool:
    """Whether the cell is another release in a span that is explained already."""
    one, other = plan.target(found.target).info, plan.target(cell.target).info
    alike = (found.model, found.kind, one.entry, one.device) == (cell.model, kind, other.entry, other.device)
    order = list(found.tried)
    if not alike or found.tried.get(cell.version) != BAD:
        return False
    start, end = sorted((order.index(cell.version), order.index(one.version)))
    return GOOD not in [found.tried[version] for version in order[start:end]]


class _Investigator:
    def __init__(self, plan: Plan, lab: Lab, out: Path, request: Request) -> None:
        self._plan, self._lab, self._out, self._request = plan, lab, out, request
        self._published: dict[tuple[int, str], list[str]] = {}

    def explain(self, cell: Cell, kind: Kind, deadline: float) -> Explanation:
        found = Explanation(model=cell.model, target=cell.target, runtime=cell.runtime, kind=kind)
        if time.monotonic() >= deadline:
            found.not_found.append("anything: the time budget ran out; raise --budget, or choose with --model")
            return found
        try:
            fault = self._reproduced(cell, found, deadline)
            if fault is None:
                found.not_found.append("the fault itself: it did not appear again here")
                return found
            blame = weigh(fault, self._plan.targets) if kind == "mismatch" else "target"
            if blame == "expected":
                found.advice = "check that the expected outputs belong to this model and these inputs"
                return found
            if blame == "baseline":
                fault = fault.swapped()
                found.runtime = fault.bad.info.runtime
                found.evidence.append(f"So this explains the fault of {fault.bad.id}.")
            # A long walk over releases must leave time for the rest.
            fault.deadline -= (deadline - time.monotonic()) * _KEPT_FROM_RELEASES
            self._releases(fault)
            fault.deadline = deadline
            if kind == "slower":
                slow_operator(fault)
            workaround = search_settings(fault)
            with tempfile.TemporaryDirectory(prefix="onnx-matrix-", ignore_cleanup_errors=True) as scratch:
                self._shrink(fault, workaround, Path(scratch))
        except (Error, Failure) as error:
            found.not_found.append(f"the rest, because {error}")
        if found.workaround:
            found.advice = " or ".join(filter(None, [found.advice, "use the workaround"]))
        return found

    def _reproduced(self, cell: Cell, found: Explanation, deadline: float) -> Fault | None:
        plan = self._plan
        model, _ = prepared(next(spec for spec in plan.models if spec.name == cell.model), self._lab)
        fault = Fault(self._lab, model, plan.target(cell.target), None, found, deadline)
        fault.say("reproducing")
        fault.seen = fault.run(fault.bad)
        name = (cell.latency.baseline if cell.latency else None) or cell.baseline
        if name and name != cell.target and not (attempt := fault.run(plan.target(name))).failure:
            fault.reference = attempt
            if found.kind != "mismatch" or not model.expected or fault.state(attempt) == GOOD:
                fault.baseline = fault.good = plan.target(name)
        if found.kind != "slower":
            return fault if fault.state(fault.seen) == BAD else None
        for _ in range(2 if fault.baseline else 0):
            assert fault.baseline
            [result] = fault.race(fault.baseline, [fault.bad])
            if result.verdict == "slower" and result.ratio:
                fault.ratio = result.ratio
                return fault
        return None

    def _releases(self, fault: Fault) -> None:
        bad = fault.bad
        key = (bad.info.entry, bad.info.device)
        if bad.catalogue is None:
            fault.found.not_found.append("the release: an interpreter of your own has no others to try")
            return
        if key not in self._published:
            fault.say("listing releases")
            try:
                self._published[key] = bad.catalogue.unpinned().versions(">=0")
            except Error as error:
                fault.found.not_found.append(f"the list of releases, so only those in the matrix were tried ({error})")
                self._published[key] = [
                    t.info.version for t in self._plan.targets if t.info.entry == key[0] and t.recipe
                ]
        ReleaseSearch(fault, self._published[key]).run()

    def _shrink(self, fault: Fault, workaround: Settings | None, scratch: Path) -> None:
        found, shrinker, shown = fault.found, None, None
        if fault.has_time() and sum(stamp[0] for stamp in fault.model.stamps.values()) < _LARGEST_SHRUNK:
            shrinker = Shrinker(fault, workaround, scratch)
            shown = shrinker.smallest()
        if fault.kind != "slower":
            faulty_pattern(fault, shown, scratch)
        if found.operator is None:
            found.not_found.append("the operator")
        if shrinker is None or shown is None or not fits_in_npz(shown):
            why = (
                "an .npz file cannot hold its values"
                if shown
                else "no part shows it alone"
                if shrinker
                else "out of time, or over 1 GiB"
            )
            found.not_found.append(f"a reproduction ({why})")
            return
        fault.say("trying random weights")
        random = shrinker.shows(shrinker.cutter.randomised(shown.model)) if fault.has_time() else None
        note = "It holds your weights and inputs; "
        note += (
            "--random-data replaces them, and the fault survives that."
            if random
            else "the fault did not show with random ones."
        )
        if random and self._request.random_data:
            shown, note = random, "Its weights and inputs are random; names and small constants are still yours."
        folder = self._out / "reproductions" / safe_name(f"{found.model}-{fault.bad.id}-{found.kind}")
        write_reproduction(fault, shown, shrinker.control, folder)
        sizes = [len(model.graph.proto.graph.node) for model in (shown.model, fault.model)]
        found.reproduction = Reproduction(
            folder=str(folder), nodes=sizes[0], original_nodes=sizes[1], random_data=shown is random, note=note
        )
