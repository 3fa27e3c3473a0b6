"""Tunes one model on one target: check each candidate, screen them, combine the best, and confirm the winner."""

from __future__ import annotations

import functools
import operator
import time
from dataclasses import dataclass

from onnx_matrix._commands.tune.space import axes
from onnx_matrix._inputs.subject import Subject
from onnx_matrix._models.cutting import Piece
from onnx_matrix._plan.targets import Target
from onnx_matrix._reports import causes, tuning
from onnx_matrix._runtimes.kind import Axis
from onnx_matrix._runtimes.settings import Settings
from onnx_matrix._search.trial import RunsRight, trial
from onnx_matrix._sessions.lab import Lab
from onnx_matrix._sessions.observe import Observation
from onnx_matrix._sessions.session import Case
from onnx_matrix._system.toml_text import described
from onnx_matrix._timing.host_lock import quiet_host
from onnx_matrix._timing.measure import SCREENING, Benchmark, Effort
from onnx_matrix._timing.timed_case import TimedCase
from onnx_matrix_schemas.matrix import Tune
from onnx_matrix_schemas.results import Trial, Tuned

_PLAYOFF = Effort(2, 2, 12, 20)
_FINALISTS = 3
_UNTESTED = ("skipped", "env_error")


@dataclass(eq=False)
class Candidate:
    settings: Settings
    trial: Trial
    memory_mb: float | None
    axis: str = ""

    @property
    def ratio(self) -> float:
        return self.trial.ratio or float("inf")


def runs_right(lab: Lab, subject: Subject, reference: Observation) -> RunsRight:
    return RunsRight(lab, Piece(subject.model, reference.sample), subject.policy, reference, subject, voters=())


class Search:
    def __init__(self, lab: Lab, subject: Subject, target: Target, reference: Observation, budget_s: float) -> None:
        self._lab, self._subject, self._target, self._reference = lab, subject, target, reference
        self._case = Case(subject.model, target)
        # Confirming takes about as long as choosing.
        self._choose_by, self._deadline = time.monotonic() + budget_s / 2, time.monotonic() + budget_s
        self._tried: list[Candidate] = []
        self._untried, self._checkable = 0, True
        self._question = runs_right(lab, subject, reference)
        self._anchor: Candidate | None = None
        """What the others are timed against: the defaults, or if those cannot run, the first that can."""

    def run(self, tune: Tune) -> tuple[Tuned, Settings]:
        """The outcome, and the change of settings that won."""
        defaults = self._checked(Settings())
        space = axes(self._target, tune, self._checkable) if defaults.trial.status not in _UNTESTED else []
        waiting = [axis for axis in space if axis.needs_threads and self._target.threads == 1 and not tune.only_listed]
        alone = [(axis.name, change) for axis in space if axis not in waiting for change in axis.changes]
        self._screen(self._new(alone), SCREENING)
        # Where the defaults give wrong values, a correct setting is worth having at any speed.
        bar = 1 - self._lab.settings.margin / 2 if defaults.trial.status == "ok" else float("inf")
        hopeful = [item for item in self._tried[1:] if self._is_ok(item) and item.ratio < bar]
        finalists = self._combined(sorted(hopeful, key=lambda item: item.ratio), waiting) if hopeful else []
        return self._confirmed(defaults, [item for item in finalists if self._is_ok(item)])

    def _combined(self, hopeful: list[Candidate], waiting: list[Axis]) -> list[Candidate]:
        gains = [item for item in hopeful if item.ratio < 1 or item is hopeful[0]]
        best = functools.reduce(operator.or_, {item.axis: item.settings for item in reversed(gains)}.values())
        later = [(axis.name, best | change) for axis in waiting if best.threads for change in axis.changes]
        finalists = [*hopeful[:_FINALISTS], *self._new([("", best), *later])]
        if len(finalists) > 1:
            self._screen(finalists, _PLAYOFF)
        return finalists

    @staticmethod
    def _is_ok(candidate: Candidate) -> bool:
        return candidate.trial.status == "ok" and candidate.trial.ratio is not None

    def _new(self, changes: list[tuple[str, Settings]]) -> list[Candidate]:
        found = []
        for axis, settings in changes:
            if time.monotonic() > self._choose_by:
                self._untried += 1
            elif all(settings != item.settings for item in self._tried):
                found.append(self._checked(settings, axis))
        return found

    def _checked(self, settings: Settings, axis: str = "") -> Candidate:
        self._lab.progress.status(
            f"tuning {self._case.model.name} on {self._target.id}: {described(settings.redacted().document())}"
        )
        ruling, evidence, failure = trial(self._question, self._target.with_settings(settings)).found
        self._question.held_to = self._question.held_to or evidence
        accuracy = ruling.accuracy
        tried = Trial(
            settings=settings.redacted().document(),
            status=ruling.status,
            message=causes.of_status(ruling, evidence),
            signal=failure.signal if failure else None,
        )
        if accuracy and self._anchor is None:
            self._checkable = accuracy.verdict != "unchecked"
        if accuracy and (accuracy.verdict == "mismatch" or (accuracy.verdict == "unchecked" and self._checkable)):
            tried.status, tried.message = "mismatch", causes.of_accuracy(accuracy)
        self._tried.append(Candidate(settings, tried, evidence.peak_memory_mb, axis))
        if self._anchor is None and ruling.status == "ok":
            self._anchor = self._tried[-1]
        return self._tried[-1]

    def _race(self, candidates: list[Candidate], effort: Effort | None, deadline: float) -> list[TimedCase]:
        assert self._anchor
        cases = [
            TimedCase(self._case.with_settings(item.settings), self._reference.sample.calls[-1:], item.memory_mb)
            for item in (self._anchor, *candidates)
        ]
        with quiet_host(self._lab.progress):
            Benchmark(self._lab, effort=effort).run(
                cases[0], cases[1:], deadline, margin_ms=self._subject.policy.margin_ms
            )
        for item, timed_case in zip(candidates, cases[1:], strict=True):
            if failure := timed_case.failure:
                item.trial.status = failure.status
                item.trial.message = failure.message
                item.trial.signal = failure.signal
            elif timed_case.comparison:
                item.trial.ratio = timed_case.comparison.ratio
        return cases

    def _screen(self, candidates: list[Candidate], effort: Effort) -> None:
        if passing := [item for item in candidates if item.trial.status == "ok"]:
            self._race(passing, effort, self._deadline)

    def _confirmed(self, defaults: Candidate, finalists: list[Candidate]) -> tuple[Tuned, Settings]:
        result = Tuned(model=self._case.model.name, target=self._target.id, improved=False, settings={}, message="")
        winner = _fewest_changes_among_the_fastest(finalists) if finalists else None
        if winner:
            # Fresh blocks: those that chose the winner are biased in its favour.
            baseline, timed_case = self._race([winner], None, self._deadline)
            latency = timed_case.latency(baseline)
            if latency and (latency.verdict == "faster" or defaults.trial.status != "ok"):
                result.settings, result.p50_ms = winner.trial.settings, latency.p50_ms
                if self._anchor is defaults:
                    result.improved = latency.verdict == "faster"
                    result.ratio = latency.ratio
                    result.interval = latency.interval
        result.trials = [item.trial for item in self._tried]
        result.message = tuning.outcome(result, self._untried, self._checkable)
        return result, winner.settings if winner and result.settings else Settings()


def _fewest_changes_among_the_fastest(finalists: list[Candidate]) -> Candidate:
    """The screening cannot tell close results apart."""
    fastest = min(item.ratio for item in finalists)
    return min(
        (item for item in finalists if item.ratio < fastest * 1.02),
        key=lambda item: len(described(item.trial.settings)),
    )
