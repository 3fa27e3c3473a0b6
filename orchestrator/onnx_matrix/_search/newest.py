"""Walks down from the newest release to the first that suits. Faults come and go, so none is skipped."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Literal

from packaging.version import Version

from onnx_matrix._plan.plan import Plan
from onnx_matrix._plan.targets import Target, can_run
from onnx_matrix._search.suits import CellSupply, OutOfTime, Suits
from onnx_matrix._search.trial import trial
from onnx_matrix._system.errors import Error
from onnx_matrix._system.process import in_parallel
from onnx_matrix._verdict.verdicts import has_only_changed
from onnx_matrix_schemas.cells import Cell, Remark
from onnx_matrix_schemas.results import Pin, TriedRelease

# The newest often suits. After that, larger batches save running the baseline again.
_FIRST_BATCH, _LARGEST_BATCH = 1, 4
_ANSWERS: dict[str, Literal["yes", "no", "unknown"]] = {"good": "yes", "bad": "no", "untestable": "unknown"}


def lines_of(plan: Plan) -> list[list[Target]]:
    """The matrix's targets, gathered where they differ only in release and processor."""
    lines: dict[tuple[str | None, ...], list[Target]] = {}
    for target in plan.targets:
        info = target.info
        lines.setdefault((info.runtime, info.provider, info.device, info.label), []).append(target)
    return list(lines.values())


class Search:
    def __init__(self, supply: CellSupply, line: Sequence[Target], up_to: str | None) -> None:
        self.supply, self._line, self._up_to = supply, line, up_to
        self.baseline = supply.plan.target(supply.plan.baselines[line[0].id])
        self._like = self.baseline if self.baseline in line else line[0]
        facts = self._like.info.model_dump(include={"runtime", "device", "provider", "label"})
        likes = {target.info.processor: target for target in line}
        self.pin = Pin(**facts, processors=[*likes], baseline=self.baseline.id, skipped=self._like.info.skipped)
        self.question = Suits(supply, self.baseline, [*likes.values()])
        self._no_worse: Target | None = None
        self.obstacle: Remark | Cell | None = None
        """Why a newer release may have been missed. A cell is one that could not be tested."""

    def run(self) -> None:
        pin = self.pin
        if pin.skipped or not self._like.catalogue:
            self.obstacle = None if pin.skipped else Remark.of("own_interpreter")
            return
        if self.baseline in self._line and can_run(self.baseline):
            self._choose(self.baseline)
        try:
            pin.not_tried = self._candidates()
            self._walk()
        except OutOfTime:
            self.obstacle = Remark.of("out_of_time")
        except Error as error:
            self.obstacle = Remark.of("said", error)
        pin.releases.sort(key=lambda release: Version(release.version))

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
        self.supply.lab.progress.status(f"listing the releases of {self.pin.runtime}")
        named = [Version(target.info.version) for target in self._line if target.info.spec not in ("latest", "pre")]
        floor = Version(self.baseline.info.version) if self.baseline in self._line else min(named, default=Version("0"))
        published = self._like.catalogue.unpinned().since(Version(floor.base_version))
        newer = (
            v for v in published if Version(v) > floor or (Version(v) == floor and self.baseline not in self._line)
        )
        return [version for version in newer if not self._up_to or _is_within(version, self._up_to)]

    def _walk(self) -> None:
        pin, own = self.pin, trial(self.question, self.baseline).found
        pin.baseline_reasons = own.answer.reasons if own.answer.answer == "no" else []
        if untested := _untested(own.cells):
            self.obstacle = untested
            return
        if self._walk_down(are_newer=True):
            return
        if self.baseline in self._line and any(r.kind == "mismatch" or r.processor for r in pin.baseline_reasons):
            # What ships is wrong, so an older release that is right is better.
            assert self._like.catalogue
            published = self._like.catalogue.unpinned().since(Version("0"))
            pin.not_tried = [version for version in published if Version(version) < Version(self.baseline.info.version)]
            if self._walk_down(are_newer=False):
                return
        if self._no_worse:
            self._choose(self._no_worse)
            pin.faults = trial(self.question, self._no_worse).found.answer.reasons

    def _walk_down(self, are_newer: bool) -> bool:
        """Returns whether one suits."""
        pin = self.pin
        for target in self._checked():
            tried = trial(self.question, target)
            (answer, cells, is_no_worse), version = tried.found, target.info.version
            pin.not_tried.remove(version)
            facts = answer.model_dump(include={"target", "reasons", "caveats"})
            pin.releases.append(TriedRelease(version=version, answer=_ANSWERS[tried.outcome], **facts))
            if tried.outcome == "good":
                self._choose(target)
                return True
            if not are_newer:
                continue
            blocking = {reason.model for reason in answer.reasons if reason.kind == "mismatch"}
            unproven = (cell.model for cell in cells if cell.model in blocking and has_only_changed(cell))
            pin.without_truth = [*dict.fromkeys([*pin.without_truth, *unproven])]
            self._no_worse = self._no_worse or (target if is_no_worse else None)
            if tried.outcome == "untestable":
                self.obstacle = self.obstacle or _untested(cells) or Remark.of("undecided", version)
        return False

    def _checked(self) -> Iterator[Target]:
        """Newest first, each when its outputs have been judged."""
        left, size = self.pin.not_tried[::-1], _FIRST_BATCH
        while left:
            batch = in_parallel(self._like.released_as, left[:size], size)
            self.supply.cells(self.baseline, batch[::-1])
            yield from batch
            left, size = left[size:], min(2 * size, _LARGEST_BATCH)


def _is_within(version: str, up_to: str) -> bool:
    """1.27.3 is within 1.27."""
    bound = Version(up_to).release
    return Version(version).release[: len(bound)] <= bound


def _untested(cells: list[Cell]) -> Cell | None:
    return next((cell for cell in cells if cell.verdict in ("incomplete", "skipped")), None)
