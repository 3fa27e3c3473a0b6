"""Walks down from the newest release to the first that suits. Faults come and go, so none is skipped."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

from packaging.version import Version

from onnx_matrix._commands.pin.trials import Cells, OutOfTime, Trials
from onnx_matrix._plan.plan import Plan
from onnx_matrix._plan.targets import Target, can_run
from onnx_matrix._reports import pins as words
from onnx_matrix._system.errors import Error
from onnx_matrix._system.process import in_parallel
from onnx_matrix._verdict.answers import answers
from onnx_matrix_schemas.cells import Cell
from onnx_matrix_schemas.results import Answer, Pin, TriedRelease

# The newest often suits. After that, larger batches save running the baseline again.
_FIRST_BATCH, _LARGEST_BATCH = 1, 4


def lines_of(plan: Plan) -> list[list[Target]]:
    """The matrix's targets, gathered where they differ only in release."""
    lines: dict[tuple[str | None, ...], list[Target]] = {}
    for target in plan.targets:
        info = target.info
        lines.setdefault((info.runtime, info.provider, info.device, info.label), []).append(target)
    return list(lines.values())


class Search:
    def __init__(self, trials: Trials, line: Sequence[Target], up_to: str | None = None) -> None:
        self.trials, self._line, self._up_to = trials, line, up_to
        self.baseline = trials.plan.target(trials.plan.baselines[line[0].id])
        self._like = self.baseline if self.baseline in line else line[0]
        facts = self._like.info.model_dump(include={"runtime", "device", "provider", "label"})
        self.pin = Pin(**facts, baseline=self.baseline.id, skipped=self._like.info.skipped)
        self.cells: Cells = {}

    def run(self) -> Pin:
        pin = self.pin
        if pin.skipped or not self._like.catalogue:
            pin.skipped = pin.skipped or words.OWN_INTERPRETER
            return pin
        if self.baseline in self._line and can_run(self.baseline):
            self._choose(self.baseline)
        try:
            pin.not_tried = self._candidates()
            self._walk()
        except OutOfTime:
            pin.unfinished = words.OUT_OF_TIME
        except Error as error:
            pin.unfinished = str(error)
        pin.releases.sort(key=lambda release: Version(release.version))
        return pin

    def _choose(self, target: Target) -> None:
        pin = self.pin
        pin.version = target.info.version
        pin.requirements = target.requirements()
        pin.is_baseline = target is self.baseline

    def _candidates(self) -> list[str]:
        """Oldest first. Another runtime than the baseline's starts from the oldest release that the matrix names."""
        assert self._like.catalogue
        if problem := self.baseline.info.error or self.baseline.info.skipped or self._like.info.error:
            raise Error(problem)
        self.trials.lab.progress.status(f"listing the releases of {self.pin.runtime}")
        named = [Version(target.info.version) for target in self._line if target.info.spec not in ("latest", "pre")]
        floor = Version(self.baseline.info.version) if self.baseline in self._line else min(named, default=Version("0"))
        published = self._like.catalogue.unpinned().since(Version(floor.base_version))
        newer = (
            v for v in published if Version(v) > floor or (Version(v) == floor and self.baseline not in self._line)
        )
        return [version for version in newer if not self._up_to or is_within(version, self._up_to)]

    def _walk(self) -> None:
        pin = self.pin
        for target in self._checked():
            answer = self.answer(target)
            pin.not_tried.remove(target.info.version)
            release = TriedRelease(
                version=target.info.version,
                answer="unknown",
                **answer.model_dump(include={"target", "reasons", "caveats"}),
            )
            release.answer = answer.answer if answer.answer in ("yes", "no") else "unknown"
            pin.releases.append(release)
            if release.answer == "yes":
                return self._choose(target)
            pin.unfinished = pin.unfinished or words.untested(self.cells[target.id])

    def _checked(self) -> Iterator[Target]:
        """Newest first, each when its outputs have been judged."""
        left, size = self.pin.not_tried[::-1], _FIRST_BATCH
        self._check([])
        while left:
            batch = in_parallel(self._like.released_as, left[:size], size)
            self._check(batch[::-1])
            # One that stood in for a baseline that cannot run a model has yet to be compared with an older one.
            done = [*itertools.takewhile(lambda t: not _stood_in(self.cells[t.id]), batch)] if left[size:] else batch
            yield from done
            left, size = left[len(done) :], min(2 * size, _LARGEST_BATCH) if done else 2 * size

    def _check(self, targets: list[Target]) -> None:
        self.cells |= self.trials.cells(self.baseline, targets)
        own = self.cells[self.baseline.id]
        self.pin.baseline_reasons = self._judged(own).reasons
        if problem := words.untested(own):
            raise Error(problem)

    def answer(self, target: Target) -> Answer:
        """As a run would give it. Only a target whose outputs pass is timed."""
        cells, measure = self.cells[target.id], self.trials.lab.settings
        if measure.latency and self._judged([_without_doubt(cell) for cell in cells]).answer == "yes":
            timed = self.trials.cells(self.baseline, [*self.stand_ins(target), target], timed=True)
            cells = self.cells[target.id] = timed[target.id]
        return self._judged(cells)

    def stand_ins(self, target: Target) -> list[Target]:
        names = dict.fromkeys(cell.baseline for cell in self.cells[target.id])
        known = self.trials.targets
        return [known[name] for name in names if name in known and name not in (self.baseline.id, target.id)]

    def _judged(self, cells: list[Cell]) -> Answer:
        matrix = self.trials.plan.matrix
        return answers(cells, [], matrix.fail_on, matrix.measure.margin)[0]

    def plan_with(self, target: Target) -> Plan:
        return dataclasses.replace(self.trials.plan, targets=[target, *self.trials.targets.values()])


def is_within(version: str, up_to: str) -> bool:
    """1.27.3 is within 1.27."""
    bound = Version(up_to).release
    return Version(version).release[: len(bound)] <= bound


def _stood_in(cells: list[Cell]) -> bool:
    return any(cell.stands_in and cell.accuracy and cell.accuracy.cause == "no_reference" for cell in cells)


def _without_doubt(cell: Cell) -> Cell:
    """A stored speed that was left undecided is measured again."""
    is_open = cell.latency and cell.latency.verdict == "inconclusive"
    return cell.model_copy(update={"latency": None}) if is_open else cell
