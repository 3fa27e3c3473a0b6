"""Does a release suit every model? Stored cells answer where their fingerprints hold, and new ones elsewhere."""

from __future__ import annotations

import dataclasses
import functools
import math
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from onnx_matrix._execute.cells import conclude
from onnx_matrix._plan.model_files import ModelSpec
from onnx_matrix._plan.plan import Plan, RowSpec
from onnx_matrix._plan.targets import Target
from onnx_matrix._runtimes.settings import Settings
from onnx_matrix._search.trial import Outcome, Question, Trial
from onnx_matrix._sessions.lab import Lab
from onnx_matrix._sessions.variants import prepared
from onnx_matrix._sweep.fingerprints import of_row, of_subject, of_targets
from onnx_matrix._sweep.sweep import Store, Sweep
from onnx_matrix._system.errors import Error
from onnx_matrix._verdict.answers import answers, passes
from onnx_matrix._verdict.fingerprint import Fingerprint, holds
from onnx_matrix._verdict.preexisting import there_before
from onnx_matrix._verdict.verdicts import can_be_timed, is_as_on_baseline, is_undecided, kinds_of
from onnx_matrix_schemas.cells import Cell, Kind
from onnx_matrix_schemas.results import Answer

_SUBJECTS_KEPT = 64
# A busy moment or the network may be behind any other.
_REPEATABLE = ("ok", "load_error", "run_error", "crashed", "fallback")
Cells = dict[str, list[Cell]]
"""Each target's, in the order of the models."""


class OutOfTime(Exception):
    pass


class CellSupply:
    def __init__(self, lab: Lab, plan: Plan, stored: Sequence[Cell], store: Store, deadline: float) -> None:
        self.lab, self.plan, self.deadline, self._store = lab, plan, deadline, store
        self._known: dict[tuple[str, str], list[Cell]] = {}
        for cell in stored:
            self._known.setdefault((cell.model, cell.target), []).append(cell)
        self._prepared = functools.lru_cache(_SUBJECTS_KEPT)(lambda spec: prepared(spec, lab))
        self._of_subject = functools.cache(self._fingerprint)
        self.used: dict[tuple[str, str], Cell] = {}
        self.targets: dict[str, Target] = {}
        self.warnings: list[str] = []
        self.reused = 0

    def cells(self, baseline: Target, others: Sequence[Target], timed: bool = False) -> Cells:
        """Raises OutOfTime between two models."""
        targets, work = [baseline, *others], list[tuple[RowSpec, list[Target]]]()
        self.targets.update({target.id: target for target in targets})
        found: dict[tuple[str, str], Cell] = {}

        def store(cells: list[Cell], feeds: Mapping[str, bytes]) -> None:
            found.update({(cell.model, cell.target): cell for cell in cells})
            self._keep(cells, feeds)
            if work and time.monotonic() > self.deadline and len(found) < len(targets) * len(self.plan.rows):
                raise OutOfTime

        for spec in self.plan.rows:
            kept = {target.id: self._reusable(spec, target, baseline, timed) for target in targets}
            store([cell for cell in kept.values() if cell], {})
            if not all(kept.values()):
                work.append((spec, [baseline, *(target for target in others if not kept[target.id])]))
        if work:
            baselines = dict.fromkeys(self.targets, baseline.id)
            lab, count = self.lab if timed else self.lab.untimed(), len(self.plan.rows)
            sweep = Sweep(lab, baselines, self.plan.matrix.known, count, prepare=lambda spec, _: self._prepared(spec))
            sweep.run(work, store)
            self.warnings += sweep.warnings
        return {target.id: [found[spec.name, target.id] for spec in self.plan.rows] for target in targets}

    def _keep(self, cells: list[Cell], feeds: Mapping[str, bytes]) -> None:
        def is_news(cell: Cell) -> bool:
            before = self.used.get((cell.model, cell.target))
            return not (before and before.fingerprint == cell.fingerprint and before.latency and not cell.latency)

        if news := [*filter(is_news, cells)]:
            self.used.update({(cell.model, cell.target): cell for cell in news})
            self._store(news, feeds)

    def _reusable(self, spec: RowSpec, target: Target, baseline: Target, timed: bool) -> Cell | None:
        key, subject = (spec.name, target.id), self._of_subject(spec)
        now, own = subject and subject | of_targets(target, baseline), self.used.get(key)
        for cell in reversed([*self._known.get(key, ()), *([own] if own else [])]):
            needs_timing = timed and can_be_timed(cell) and target is not baseline and not baseline.info.emulated
            is_enough = not needs_timing or (cell.latency and not is_undecided(cell))
            # What a stand-in showed depends on which releases ran beside it.
            is_lasting = cell.status in _REPEATABLE and not (cell.ledger and cell.ledger.stand_in_for)
            if holds(cell.fingerprint, now) and is_enough and (is_lasting or cell is own):
                self.reused += own is None
                return conclude(cell, target, self.plan.matrix.known)
        return None

    def _fingerprint(self, spec: RowSpec) -> Fingerprint:
        if not isinstance(spec, ModelSpec):
            return of_row(spec, self.lab)
        try:
            return of_subject(self._prepared(spec)[0], self.lab.settings)
        except (Error, OSError):  # The sweep meets it again, and reports it.
            return {}


class Judged(NamedTuple):
    answer: Answer
    cells: list[Cell]
    is_no_worse: bool = False
    """All that stands against it stands against the baseline too."""


class Suits(Question[Judged]):
    def __init__(self, supply: CellSupply, baseline: Target, likes: Sequence[Target] = ()) -> None:
        """``likes`` has a target on each processor that a release must suit."""
        super().__init__()
        self.supply, self.baseline, self._likes = supply, baseline, likes

    def fingerprint(self, target: Target) -> Fingerprint:
        return of_targets(target, self.baseline)

    def ask(self, target: Target) -> Trial[Judged]:
        """The worst of its processors. Past one that is worse than the baseline, no other is tried."""
        trials = [self._on_its_processor(target)]
        for like in (like for like in self._likes if like.info.processor != target.info.processor):
            if all(item.outcome != "bad" or item.found.is_no_worse for item in trials):
                trials.append(self._on_its_processor(target.on_the_processor_of(like)))
        worst = min(trials, key=lambda item: ("bad", "untestable", "good").index(item.outcome))
        answers = [item.found.answer for item in trials]
        facts = {
            "reasons": [r for answer in answers if answer.answer == worst.found.answer.answer for r in answer.reasons],
            "caveats": [caveat for answer in answers for caveat in answer.caveats],
        }
        is_no_worse = worst.found.is_no_worse and all(t.outcome == "good" or t.found.is_no_worse for t in trials)
        cells = [cell for item in trials for cell in item.found.cells]
        return Trial(worst.outcome, Judged(worst.found.answer.model_copy(update=facts), cells, is_no_worse))

    def _on_its_processor(self, target: Target) -> Trial[Judged]:
        """As a run would answer. Only a target whose outputs pass is timed."""
        others = [] if target is self.baseline else [target]
        found = self.supply.cells(self.baseline, others)
        undoubted = [*map(_without_doubt, found[target.id])]
        if others and self.supply.lab.settings.latency and self._is_no_worse(undoubted, found[self.baseline.id]):
            found = self.supply.cells(self.baseline, others, timed=True)
        answer = self._answer(cells := found[target.id])
        if len(self._likes) > 1:
            for reason in (*answer.reasons, *answer.caveats):
                reason.processor = target.info.processor
        is_good = passes(answer) and answer.answer != "skipped"
        outcome: Outcome = "good" if is_good else "bad" if answer.answer == "no" else "untestable"
        is_no_worse = outcome == "bad" and self._is_no_worse(cells, found[self.baseline.id])
        return Trial(outcome, Judged(answer, cells, is_no_worse))

    def _is_no_worse(self, cells: list[Cell], baselines: list[Cell]) -> bool:
        def excused(cell: Cell, old: Cell) -> Cell:
            kinds = there_before(cell, old)
            return cell.model_copy(update={"known": "-", "known_kinds": [*cell.known_kinds, *kinds]}) if kinds else cell

        return passes(self._answer([*map(excused, cells, baselines)]))

    def _answer(self, cells: list[Cell]) -> Answer:
        matrix = self.supply.plan.matrix
        return answers(cells, [], matrix.fail_on, matrix.measure.margin)[0]


def _without_doubt(cell: Cell) -> Cell:
    """A stored speed that was left undecided is measured again."""
    is_open = cell.latency and cell.latency.verdict == "inconclusive"
    return cell.model_copy(update={"latency": None}) if is_open else cell


def passes_in_a_run(lab: Lab, plan: Plan, cell: Cell, kind: Kind, change: Settings) -> bool:
    """Whether these settings, in the matrix, end this finding on all samples and probes, and bring no other."""
    plan = dataclasses.replace(plan, models=[spec for spec in plan.models if spec.name == cell.model], apps=[])
    baseline = plan.target(plan.baselines[cell.target])
    target = plan.target(cell.target).with_settings(change).labelled("workaround")
    target = dataclasses.replace(target, entry=target.entry.model_copy(update={"threads": change.threads}))
    [after] = CellSupply(lab, plan, [], lambda *_: None, math.inf).cells(baseline, [target])[target.id]
    # What fails to load may prove wrong once it does, as it is on the baseline.
    left = {*kinds_of(after)} - ({"mismatch"} if kind != "mismatch" and is_as_on_baseline(after) else set())
    return after.status == "ok" and kind not in left and left <= {*kinds_of(cell), "fragile"}
