"""Runs a workload on a baseline and its candidates, and enters every sample in each one's ledger.

Whatever a session does on a sample is entered as it is, whether or not a fresh process would repeat it: the calls
before it are calls that an application makes too. Only a sample that the baseline refuses, in a fresh process as well,
is held against the data.
"""

from __future__ import annotations

import contextlib
import dataclasses
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from onnx_matrix._compare.evidence import Evidence, Failure, Policy
from onnx_matrix._execute.examine import RoundingNoise
from onnx_matrix._execute.generation import generated
from onnx_matrix._execute.referee import Referees
from onnx_matrix._execute.restarting import RestartingSession
from onnx_matrix._execute.rows import Row, in_step, with_state_written_in
from onnx_matrix._inputs.subject import Subject
from onnx_matrix._models.samples import Sample
from onnx_matrix._sessions.lab import Lab
from onnx_matrix._sessions.memory_budget import Needs, groups_that_fit
from onnx_matrix._sessions.observe import Observation
from onnx_matrix._verdict.conclusion import problem_of
from onnx_matrix._verdict.examples import exhibit_of
from onnx_matrix._verdict.judge import Ruling, after_the_first, judge, where_it_ran
from onnx_matrix._verdict.ledger import Entry, Ledger, Stop
from onnx_matrix._verdict.truth import Truth, dispute_in, with_precedent
from onnx_matrix_schemas.cells import Remark

_SPREAD, _SPREAD_BYTES = 16, 64 * 1024**2
# Each takes a new process. Later refusals are taken at their word, and count against the answer all the same.
_REFUSALS_CHECKED = 8
_EMULATED_S = {"quick": 20, "default": 120, "rigorous": 1200}
_WINDOW_ROWS, _WINDOW_BYTES = 1024, 32 * 1024**2


class Side(NamedTuple):
    opening: Observation
    """Of one sample, the same for all sides. It shows that the case runs, and where."""
    ledger: Ledger


class _Ruled(NamedTuple):
    """A row, before the referee has seen it."""

    row: Row
    reference: Evidence | None
    refusal: Failure | None
    rulings: list[Ruling | None]
    policies: list[Policy]

    @property
    def dispute(self) -> float:
        return max((dispute_in(ruling.accuracy) for ruling in self.rulings if ruling), default=0)


def open_ledger(subject: Subject, seen: Observation, reference: Observation, place: int = 0) -> Ledger:
    """It has ended already if the case did not run the sample, which has this ``place`` in the workload."""
    evidence, policy = seen.evidence, subject.policy
    ruling = where_it_ran(evidence, reference.evidence if where_it_ran(reference.evidence).status == "ok" else None)
    if ruling.status == "ok":
        policy = after_the_first(evidence, reference.evidence, seen.sample, policy).covering()
    is_alone = reference is seen
    ledger = Ledger(policy, len(subject.workload.samples), is_baseline=is_alone, has_reference=not is_alone)
    ledger.runs_baselines_file = seen.case.model.sha256 == reference.case.model.sha256
    if ruling.status != "ok":
        ledger.end(Stop(ruling, evidence.failure, problem_of(ruling, evidence)))
        if evidence.failure and evidence.failure.stage == "run":
            ledger.add(place, seen.sample, ruling, evidence, None)
    return ledger


class Executor:
    def __init__(
        self, lab: Lab, subject: Subject, baseline: Side, first: int | None, referees: Referees | None = None
    ) -> None:
        """``first`` is the place of the openings' sample in the workload, if it has one."""
        self._lab, self._subject, self._baseline, samples = lab, subject, baseline, subject.workload.samples
        self._first = None if subject.entry.generate or baseline.opening.sample.continues else first
        self._refusals_left, self._referees = _REFUSALS_CHECKED, referees
        fitting = _SPREAD_BYTES // max(1, baseline.opening.sample.size + baseline.opening.output_bytes)
        count = min(len(samples), _SPREAD, max(1, fitting))
        self._chosen = random.Random(lab.settings.seed).sample(range(len(samples)), count)
        # In a quantised model one sample may happen to round alike twice, so noise is taken over several.
        others = (dataclasses.replace(samples[place], continues=False) for place in self._chosen if place != first)
        self._noise = RoundingNoise(lab, baseline.opening.case, subject.policy, others)
        self.spread: dict[int, Sample] = {}
        """A seeded choice among the samples that the baseline took, by place, each able to stand alone."""

    def run(self, candidates: Sequence[Side]) -> None:
        def needs(side: Side) -> Needs:
            return Needs(side.opening.evidence.peak_memory_mb, side.opening.case.target.info.device)

        baseline = self._baseline
        for group in groups_that_fit(candidates, needs, beside_mb=baseline.opening.evidence.peak_memory_mb or 0):
            sides = [baseline, *group]
            for window in self._windows(self._rows(sides)):
                ruled = [self._ruled(row, sides) for row in window]
                for item in sorted(ruled, key=lambda item: (item.row.place != self._first, -item.dispute)):
                    self._enter(item, sides)
            # It runs again beside each group, and is entered once.
            baseline = baseline._replace(ledger=Ledger(baseline.ledger.policy, baseline.ledger.planned))

    def _windows(self, rows: Iterable[Row]) -> Iterator[list[Row]]:
        """Rows are held for a while, so that the referee's time goes to the worst of them."""
        window, size = list[Row](), 0
        for row in rows:
            window.append(row)
            size += row.sample.size + len(row.evidences) * self._baseline.opening.output_bytes
            is_held = self._referees and self._referees.has_time and row.place != self._first
            if not is_held or len(window) == _WINDOW_ROWS or size > _WINDOW_BYTES:
                yield window
                window, size = [], 0
        yield window

    def _rows(self, sides: Sequence[Side]) -> Iterator[Row]:
        subject, opening = self._subject, self._baseline.opening
        samples = subject.workload.samples
        if self._first is None:
            self._keep_findings_of_openings(sides)
        else:
            yield Row(self._first, opening.sample, [side.opening.evidence for side in sides])
        if self._first is not None and len(samples) == 1:
            return
        with contextlib.ExitStack() as stack:
            sessions = [stack.enter_context(RestartingSession(self._lab, side.opening)) for side in sides]
            self._keep_to_the_budget(sides, sessions)
            if subject.entry.generate:
                rows = generated(subject, sessions, [side.ledger for side in sides])
            else:
                rest = (numbered for numbered in enumerate(samples) if numbered[0] != self._first)
                rows = with_state_written_in(in_step(sessions, rest, opening.output_bytes))
            for row in rows:
                self._lab.progress.status(f"checking {subject.model.name}: {row.place:,} of {len(samples):,} samples")
                yield row

    def _keep_to_the_budget(self, sides: Sequence[Side], sessions: Sequence[RestartingSession]) -> None:
        """Emulated targets all stop at the same sample."""
        settings, subject = self._lab.settings, self._subject
        slow = [pair for pair in zip(sides, sessions, strict=True) if pair[0].opening.case.target.info.emulated]
        calls = subject.entry.generate.tokens if subject.entry.generate else 1
        sample_s = max((sum(side.opening.evidence.ms) * calls / 1e3 for side, _ in slow), default=0)
        fitting = max(1, int((settings.budget or _EMULATED_S[settings.preset]) / max(sample_s, 1e-6)))
        if fitting >= len(subject.workload.samples):
            return
        for side, session in slow:
            session.most_samples = fitting - (self._first is not None)
            side.ledger.remarks.append(Remark.of("emulation_budget", f"{fitting:,}"))

    def _keep_findings_of_openings(self, sides: Sequence[Side]) -> None:
        """They are none of the workload's rows, but only they were called twice."""
        baseline = self._baseline.opening
        openings = [side.opening for side in sides]
        truths = self._referees.truths(baseline.sample, openings) if self._referees else {}
        for opening, ledger in sides:
            truth = truths.get(opening.case.target.id)
            ruling = self._final(
                judge(opening.evidence, baseline.evidence, opening.sample, ledger.policy, truth), opening.sample, ledger
            )
            if ruling.is_finding:
                exhibit = exhibit_of(
                    opening.sample, ruling, opening.evidence, baseline.evidence, truth.calls if truth else ()
                )
                ledger.keep(Entry(0, opening.sample, ruling, exhibit=exhibit))
            ledger.count_opening(ruling)

    def _ruled(self, row: Row, sides: Sequence[Side]) -> _Ruled:
        reference, refusal = self._reference(row.sample, row.evidences[0])
        return self._judged(_Ruled(row, reference, refusal, [], []), sides, {})

    def _judged(self, item: _Ruled, sides: Sequence[Side], truths: Mapping[str, Truth]) -> _Ruled:
        _, sample, evidences = item.row
        rulings = list[Ruling | None]()
        for evidence, (opening, ledger) in zip(evidences, sides, strict=True):
            theirs, truth = None if evidence is evidences[0] else item.reference, truths.get(opening.case.target.id)
            rulings.append(judge(evidence, theirs, sample, ledger.policy, truth) if evidence else None)
        return item._replace(rulings=rulings, policies=[side.ledger.policy for side in sides])

    def _enter(self, item: _Ruled, sides: Sequence[Side]) -> None:
        if item.dispute and any(side.ledger.policy is not old for side, old in zip(sides, item.policies, strict=True)):
            item = self._judged(item, sides, {})
        truths = self._truths(item, sides)
        (place, sample, evidences), reference, refusal, rulings, _ = (
            self._judged(item, sides, truths) if truths else item
        )
        if reference and place in self._chosen:
            self.spread[place] = self._subject.workload.samples[place] if sample.only else sample
        for evidence, ruling, (opening, ledger) in zip(evidences, rulings, sides, strict=True):
            if evidence is None or ruling is None:
                continue
            # Bad data is no excuse for a crash.
            if refusal and (not evidence.failure or evidence.failure.status == "run_error"):
                ledger.reject(Entry(place, sample, Ruling("ok"), refusal))
                continue
            truth, theirs = truths.get(opening.case.target.id), None if evidence is evidences[0] else reference
            ledger.add(
                place, sample, self._final(ruling, sample, ledger), evidence, theirs, truth.calls if truth else ()
            )
            measure = ledger.policy.agreement
            if truth and ruling.accuracy:
                ledger.add_labels_of_truth(sample, evidence, truth.calls)
            if measure and ledger.policy.covered and ledger.runs_baselines_file and reference and ruling.accuracy:
                corrected = truth.corrected(reference, str(measure.output), ledger.policy) if truth else reference
                ledger.add_against_truth(sample, evidence, corrected, ruling.accuracy)

    def _truths(self, item: _Ruled, sides: Sequence[Side]) -> dict[str, Truth]:
        """None for a sample that carries state on, as each side has its own."""
        (place, sample, evidences), referees = item.row, self._referees
        if not (referees and referees.has_time) or item.refusal or sample.continues:
            return {}
        ledgers = [side.ledger for side in sides]
        wants_all = any(
            one.stand_in_for or one.counts["wrong samples"] or one.counts["off_the_truth"] for one in ledgers
        )
        if not (place == self._first or item.dispute or wants_all or referees.can_spare(len(sample.calls))):
            return {}
        # A row has the baseline's state written into its chain, and the others never had that.
        if self._subject.workload.feedback and not self._subject.entry.generate:
            sample = self._subject.workload.samples[place]
        pairs = zip(sides, evidences, strict=True)
        return referees.truths(sample, [Observation(side.opening.case, sample, done) for side, done in pairs if done])

    def _reference(self, sample: Sample, baseline: Evidence | None) -> tuple[Evidence | None, Failure | None]:
        """What candidates are compared with, if anything, and the baseline's error if the sample is at fault."""
        if baseline is None or baseline.failure is None:
            return baseline, None
        if baseline.failure.status != "run_error" or sample.expected:
            return None, None
        if self._refusals_left:
            self._refusals_left -= 1
            with RestartingSession(self._lab, self._baseline.opening) as fresh:
                if (alone := fresh.run(sample)) and not alone.failure:
                    return alone, None
        return None, baseline.failure

    def _final(self, ruling: Ruling, sample: Sample, ledger: Ledger) -> Ruling:
        self._noise.allow_for(ruling.accuracy, sample)
        ledger.policy = with_precedent(ledger.policy, ruling.accuracy)
        return ruling


def ledger_against(
    lab: Lab, subject: Subject, seen: Observation, reference: Observation, referees: Referees | None
) -> Ledger:
    """What a run would enter for one case, probes apart."""
    reference = reference if where_it_ran(reference.evidence).status == "ok" else seen
    side = Side(seen, open_ledger(subject, seen, reference))
    if not side.ledger.stop:
        baseline = side if reference is seen else Side(reference, open_ledger(subject, reference, reference))
        first = 0 if seen.sample.source == subject.workload.samples[0].source and not seen.sample.is_probe else None
        Executor(lab, subject, baseline, first, referees).run([] if baseline is side else [side])
    return side.ledger
