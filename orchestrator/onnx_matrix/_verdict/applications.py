"""From an application's runs on a baseline and on a candidate to the candidate's cell. It is a pure function.

A difference counts only where every run of the baseline agrees, and every run of the candidate shows it. One that
comes and goes leaves the answer unknown.
"""

from __future__ import annotations

import functools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from onnx_matrix._compare.text import Change, Place, shape_of
from onnx_matrix._compare.written import ABSENT, REACH, SHIFT, Steady
from onnx_matrix._system.text import WITHHELD
from onnx_matrix._verdict.app_runs import (
    STDOUT,
    AppRun,
    failure_in,
    is_a_log,
    with_shared_warnings,
    with_steady_names,
)
from onnx_matrix._verdict.suites import tests_of
from onnx_matrix_schemas.cells import (
    EXPECTED,
    Accuracy,
    AppInfo,
    Counts,
    LedgerTotals,
    Mask,
    OutputAccuracy,
    OutputCause,
    OutputCounts,
    Remark,
    Tests,
    WorstElement,
)
from onnx_matrix_schemas.matrix import Limits

TESTS = "tests"
_AN_ERROR = re.compile(r"(?i)traceback|error|exception|fail|critical|fatal")
_KEPT = 50


class AppComparison:
    def __init__(
        self,
        own: Sequence[AppRun],
        baseline: Sequence[AppRun],
        reference: str,
        tolerance: Limits,
        show_data: bool,
        may_lose_cases: bool = False,
    ) -> None:
        """``own`` is ``baseline`` for the baseline itself, whose id is ``reference``.

        With ``may_lose_cases``, the baseline has files that were removed since, and a test may have a case for each.
        """
        self._is_baseline, self._reference, self._show_data = own is baseline, reference, show_data
        self._runs, self.failed = own, failure_in(own)
        theirs = [] if failure_in(baseline) else [run for run in baseline if not run.failure]
        self._own = [with_steady_names(run, theirs) for run in own if not run.failure]
        self._theirs = [with_steady_names(run, theirs) for run in theirs]
        self._own, self._theirs = with_shared_warnings(self._own, self._theirs)
        names = dict.fromkeys(name for run in (*self._theirs, *self._own) for name in run.parts if self._theirs)
        self._steady = {
            name: Steady([run.parts.get(name, ABSENT) for run in self._theirs], tolerance) for name in names
        }
        self._unnamed = {name for run in (*self._theirs, *self._own) for name in run.unnamed}
        self._found = {name: self._of_each_run(name) for name in self._steady}
        self._tests, self._wavering = tests_of(self._own, self._theirs)
        if self._tests and may_lose_cases:
            ran = self._own[0].tests or {}
            functions = {name.partition("[")[0] for name in ran if "[" in name}
            lost = self._tests.no_longer_run
            self._tests.no_longer_run = [
                name for name in lost if name in ran or name.partition("[")[0] not in functions
            ]

    def _of_each_run(self, name: str) -> list[dict[Place, Change]]:
        found = [self._differences(name, run) for run in self._own]
        if not (found and self._steady[name].unexplained):
            return found
        nearer = [self._differences(name, run, reach=SHIFT) for run in self._own]
        shifted = set.intersection(*map(set, nearer))
        return [far | {place: near[place] for place in shifted} for far, near in zip(found, nearer, strict=True)]

    def _differences(self, name: str, run: AppRun, reach: float = REACH) -> dict[Place, Change]:
        releases = self._theirs[0].release, run.release
        found = self._steady[name].differences(run.parts.get(name, ABSENT), releases, reach)
        if not (is_a_log(name) and name in self._unnamed and self._has_more_than_logs):
            return found
        # Releases log other lines, and use other amounts of memory.
        # A line of a kind that both sides log is the application's own.
        sides = self._steady[name].first, run.parts.get(name, ABSENT)
        shared = set.intersection(*({*map(shape_of, side.lines or ())} for side in sides)) if found else set()
        return {
            place: item
            for place, item in found.items()
            if item.kind not in ("line", "memory") or place[1] in shared or _AN_ERROR.search(item.now)
        }

    @functools.cached_property
    def _has_more_than_logs(self) -> bool:
        others = (steady for name, steady in self._steady.items() if not is_a_log(name))
        return self._theirs[0].tests is not None or any(steady.has_results for steady in others)

    @property
    def differs(self) -> bool:
        """Whether any run did."""
        in_tests = self._tests and (self._tests.newly_failing or self._tests.no_longer_run or self._wavering)
        return bool(in_tests or len(self._own) < len(self._runs) or any(map(any, self._found.values())))

    @property
    def is_unsteady(self) -> bool:
        """Whether chance has a hand in it, so that it takes more runs to tell."""
        is_flaky = self._tests and self._tests.flaky
        return bool(self._is_unconfirmed or is_flaky or any(steady.unexplained for steady in self._steady.values()))

    @property
    def _is_unconfirmed(self) -> bool:
        in_part = any(
            any(self._found[name]) and not self._confirmed(name) for name in self._found.keys() - self._unnamed
        )
        return bool(self._wavering or in_part or (self._own and len(self._own) < len(self._runs)))

    def _confirmed(self, name: str) -> dict[Place, Change]:
        """The differences that every run shows."""
        found = self._found[name]
        counts = Counter(place for run in found for place in run)
        always = {place: found[0][place] for place, count in counts.items() if count == len(found)}
        # Among many random values a few differ every time by chance. Far more then differ most of the time.
        often = sum(len(found) / 2 < count < len(found) for count in counts.values())
        return {} if self._steady[name].unexplained and often >= len(always) else always

    def fields(self, info: AppInfo) -> dict[str, Any]:
        info = info.model_copy(update={"runs": len(self._runs), "exit_code": (self.failed or self._own[0]).exit_code})
        if self.failed and (failure := self.failed.failure):
            facts = {name: getattr(failure, name) for name in ("status", "message", "stage", "signal", "log")}
            ledger = LedgerTotals(planned=1, samples=Counts(failed=1), unlike_baseline=bool(self._theirs))
            return {**facts, "problem": self.failed.problem, "app": info, "ledger": ledger}
        info.masked, info.tests, info.new_warnings = [*self._masks()][:_KEPT], self._tests, self._new_warnings()
        results = [*self._results()]
        accuracy = self._summed_up(results)
        outputs = {item.name: self._counts(item) for item in results}
        lead = next((item for item in results if item.verdict == accuracy.verdict), results[0])
        ledger = LedgerTotals(
            planned=1, samples=Counts(**self._counts(lead).model_dump(exclude={"against"})), outputs=outputs
        )
        ledger.unconfirmed, ledger.unlike_baseline = self._is_unconfirmed, accuracy.verdict == "mismatch"
        if not self._theirs:
            ledger.stand_in_for = self._reference
        remarks = [Remark.of("failed_once", run.failure) for run in self._runs if run.failure][:1]
        accuracy.outputs = sorted(results, key=lambda item: item.verdict != "mismatch")[:_KEPT]
        if self._is_baseline:
            accuracy = Accuracy(verdict="unchecked", cause="no_reference")
        facts = {"status": "ok", "device_used": self._own[0].device_used, "remarks": remarks}
        return {**facts, "app": info, "accuracy": accuracy, "ledger": ledger}

    def _results(self) -> Iterator[OutputAccuracy]:
        if tests := self._tests:
            yield self._of_tests(tests)
        has_others = bool(tests) or any(steady.has_results for steady in self._steady.values())
        yield from filter(None, (self._of_part(name, steady, has_others) for name, steady in self._steady.items()))
        if not self._theirs:
            first = self._own[0]
            names = (name for name in first.parts if name not in first.unnamed and not (tests and name == STDOUT))
            yield from (OutputAccuracy(name=name, verdict="unchecked", cause="no_reference") for name in names)

    def _of_tests(self, tests: Tests) -> OutputAccuracy:
        wrong = len(tests.newly_failing) + len(tests.no_longer_run)
        result = OutputAccuracy(name=TESTS, verdict="match", against=self._reference, wrong=wrong)
        if wrong:
            result.verdict, result.cause, result.truth = "mismatch", "values", "wrong"
        elif not tests.passed or (tests.failing and not self._theirs) or self._own[0].is_cut_short:
            result.verdict, result.cause = "unchecked", "empty"
        elif not self._theirs:
            result.against = EXPECTED  # Tests say what is right without a baseline.
        return result

    def _of_part(self, name: str, steady: Steady, has_others: bool) -> OutputAccuracy | None:
        """None for one that holds nothing, where that is no loss."""
        is_unnamed = name in self._unnamed
        if confirmed := self._confirmed(name):
            doubt = {"verdict": "unchecked", "cause": "unnamed"} if is_unnamed else {}
            return self._differed(name, steady, confirmed).model_copy(update=doubt)
        if steady.has_results:
            return OutputAccuracy(name=name, verdict="match", against=self._reference)
        if is_unnamed and not is_a_log(name) and steady.unexplained:  # It may hold the only results.
            return OutputAccuracy(name=name, verdict="unchecked", cause="unnamed")
        if is_unnamed or (has_others and not steady.unexplained):
            return None
        # A file that was named is a result. Beside one, stdout may be only a log.
        varies: OutputCause = "random" if name == STDOUT and has_others else "unsteady_reference"
        return OutputAccuracy(name=name, verdict="unchecked", cause=varies if steady.unexplained else "empty")

    def _differed(self, name: str, steady: Steady, changes: dict[Place, Change]) -> OutputAccuracy:
        place, first = min(changes.items(), key=lambda item: item[1].line)
        is_shown = self._show_data or first.kind == "whole" or first.size < math.inf
        actual, reference = (text[:200] if is_shown or not text else WITHHELD for text in (first.now, first.was))
        where = steady.where(place, first, self._show_data)
        return OutputAccuracy(
            name=name,
            verdict="mismatch",
            cause="structure" if first.kind == "whole" else "values",
            against=self._reference,
            wrong=len(changes),
            max_abs_error=max((item.size for item in changes.values() if item.size < math.inf), default=None),
            worst=WorstElement(index=[], place=where, actual=actual, reference=reference),
        )

    def _summed_up(self, results: list[OutputAccuracy]) -> Accuracy:
        def rank(item: OutputAccuracy) -> int:
            return {"mismatch": 0, "match": 2}.get(item.verdict, 3 if item.cause == "random" else 1)

        lead = min(results, key=rank)
        return Accuracy(verdict=lead.verdict, cause=lead.cause, reference=self._reference, truth=lead.truth)

    def _counts(self, result: OutputAccuracy) -> OutputCounts:
        against = [result.against] if result.against else []
        if self._is_baseline:
            return OutputCounts(excused={"baseline": 1})
        if result.verdict == "unchecked":
            return OutputCounts(excused={result.cause: 1})  # type: ignore[dict-item]
        return OutputCounts(matched=result.verdict == "match", differed=result.verdict == "mismatch", against=against)

    def _masks(self) -> Iterator[Mask]:
        for name, steady in self._steady.items():
            by_kind = defaultdict(list)
            for place, change in sorted(steady.noise.items(), key=lambda item: item[1].line):
                by_kind[change.kind].append((place, change))
            for kind, found in by_kind.items():
                count = sum(steady.count_at(place) for place, _ in found)
                yield Mask(part=name, kind=kind, count=count, first=steady.where(*found[0], self._show_data))
            if steady.is_unordered:
                yield Mask(part=name, kind="order")

    def _new_warnings(self) -> list[str]:
        usual = {shape_of(line) for run in self._theirs for line in run.warnings}
        new = {shape_of(line): line for line in self._own[0].warnings if self._theirs}
        return [line for shape, line in new.items() if shape not in usual][:_KEPT]
