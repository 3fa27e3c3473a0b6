"""Judges a target's probes, and confirms each suspect in a fresh process."""

from __future__ import annotations

import dataclasses
import itertools
import time
from collections.abc import Iterator
from typing import Literal, NamedTuple

from onnx_matrix._compare.evidence import Asked, Evidence, Policy
from onnx_matrix._execute.examine import examine
from onnx_matrix._execute.probing import BUDGET_S, with_other_threads
from onnx_matrix._execute.runners import FirstLook
from onnx_matrix._execute.totals import as_file
from onnx_matrix._inputs.probes import Probe, is_too_large
from onnx_matrix._models.samples import Sample
from onnx_matrix._models.tensors import Values
from onnx_matrix._reports import causes
from onnx_matrix._sessions.lab import Lab
from onnx_matrix._sessions.observe import Observation, observe
from onnx_matrix._verdict.judge import Ruling
from onnx_matrix._verdict.probes import first_ruling, leaves_the_domain
from onnx_matrix_schemas.cells import EXPECTED, ITSELF, Cell, ProbeFinding, ProbeResult

_SECOND_CALL = "second call"
_RACES = 500
# Once a kind of finding is confirmed, more of it change no answer.
_MORE_WITHIN_S = 1


class _Attempt(NamedTuple):
    seen: Observation
    ruling: Ruling
    threads: int | None = None


class ProbeJudge:
    def __init__(self, lab: Lab, policy: Policy, cell: Cell, mine: FirstLook, theirs: FirstLook | None) -> None:
        """``theirs`` is a sound reference's, if there is one."""
        self._lab, self._policy, self._cell, self._mine, self._theirs = lab, policy, cell, mine, theirs
        self._case, self._started = mine.seen.case, time.monotonic()
        self._answers = list(mine.probing.answered(mine.seen))
        self.feeds: dict[str, bytes] = {}

    def write_down(self) -> None:
        cell = self._cell
        for probe, evidence in self._results():
            if result := self._result(probe, evidence):
                cell.probes.append(result)
                if result.finding and result.name == _SECOND_CALL:
                    return  # A session that does not repeat itself would fail every other probe too.
        if is_too_large(self._mine.seen.sample):
            cell.notes.append(causes.TOO_LARGE_TO_PROBE)
        elif self._mine.probing.over_budget:
            cell.notes.append(causes.PROBES_LEFT_OUT)

    def _results(self) -> Iterator[tuple[Probe, Evidence]]:
        sample, evidence = self._mine.seen.sample, self._mine.seen.evidence
        # The ordinary check made this one.
        twice = Sample(sample.calls[:1] * 2, source=_SECOND_CALL, is_probe=True)
        calls = [evidence.calls[0], (evidence.again or evidence.calls)[0]]
        yield Probe(twice, 0, against="itself"), Evidence(evidence.asked, calls=calls, facts=evidence.facts)
        for probe, done in self._mine.probing.results.items():
            done.facts = evidence.facts
            yield probe, done

    def _result(self, probe: Probe, evidence: Evidence) -> ProbeResult | None:
        """None if the probe is dropped."""
        reference = self._reference(probe)
        if self._is_dropped(probe, evidence, reference):
            return None
        ruling = first_ruling(evidence, reference, probe.sample, self._policy, self._excused(probe))
        if not ruling.is_finding:
            return ProbeResult(name=probe.name, extreme=probe.extreme, verdict=_harmless(ruling))
        extreme = probe.extreme or (
            probe.against == "baseline"
            and bool(
                reference and self._theirs and leaves_the_domain(reference.calls, self._theirs.seen.evidence.calls[0])
            )
        )
        result = ProbeResult(name=probe.name, extreme=extreme, verdict="unconfirmed")
        if self._has_time_for(kind_of(ruling, extreme)):
            self._confirm(result, probe, ruling)
        return result

    def _reference(self, probe: Probe) -> Evidence | None:
        if probe.against == "baseline":
            theirs = self._theirs.probing.results.get(probe) if self._theirs else None
            return theirs and self._theirs and dataclasses.replace(theirs, facts=self._theirs.seen.evidence.facts)
        if probe.against == "itself":
            return None
        firsts, only = {id(feed): outputs for _, feed, outputs in reversed(self._answers)}, probe.sample.only
        calls: list[Values] = [
            {k: v for k, v in firsts[id(feed)].items() if not only or k in only} for feed in probe.sample.calls
        ]
        return Evidence(Asked(ITSELF, device="auto"), calls=calls)

    def _is_dropped(self, probe: Probe, evidence: Evidence, reference: Evidence | None) -> bool:
        status = evidence.failure.status if evidence.failure else None
        if status in ("skipped", "env_error") or (status == "out_of_memory" and self._lab.settings.memory_limit_mb):
            return True
        if probe.against != "baseline":
            taken = {id(feed) for other, feed, _ in self._answers if other is not probe}
            return bool(status) and id(probe.sample.calls[0]) not in taken
        if not (reference and self._theirs) or reference.failure:
            return True
        # A runtime that checks its inputs is a better judge of them than one that runs on regardless.
        is_stricter = self._case.target.kind.checks_indices and not self._theirs.seen.case.target.kind.checks_indices
        return status == "run_error" and is_stricter

    def _excused(self, probe: Probe) -> list[str]:
        accuracy, outputs = self._cell.accuracy, list(self._mine.seen.evidence.calls[0])
        assert accuracy
        if probe.against == "baseline" and (accuracy.verdict == "mismatch" or accuracy.cause == "sensitive"):
            return outputs
        return [] if accuracy.deterministic else list(self._policy.traits.random)

    def _has_time_for(self, kind: str) -> bool:
        is_known = any(result.verdict == kind for result in self._cell.probes)
        return time.monotonic() - self._started < (
            _MORE_WITHIN_S if is_known else self._lab.settings.timeout + BUDGET_S[self._lab.settings.preset]
        )

    def _confirm(self, result: ProbeResult, probe: Probe, suspected: Ruling) -> None:
        for number, (seen, ruling, threads) in enumerate(self._attempts(probe, suspected)):
            if ruling.is_finding:
                result.name = "another order of calls" if number and probe.against == "threads" else result.name
                result.verdict = kind_of(ruling, result.extreme)
                result.finding = finding_of(seen, ruling, result.name, self.feeds, threads)
                return
            if ruling.verdict == "unchecked" and ruling.accuracy and ruling.accuracy.cause != "no_reference":
                result.verdict = "unchecked"
                return
        # It was only slow.
        result.verdict = "unchecked" if suspected.status == "timeout" else "unconfirmed"

    def _attempts(self, probe: Probe, suspected: Ruling) -> Iterator[_Attempt]:
        lab, case, sample = self._lab, self._case, probe.sample
        if probe.against == "threads" and (other := with_other_threads(case)):
            one, several = sorted((case, other), key=lambda item: item.target.threads)
            seen = observe(lab, several, dataclasses.replace(sample, repeats=_RACES))
            yield _Attempt(seen, examine(lab, seen, observe(lab, one, sample), self._policy), several.target.threads)
        elif probe.against != "earlier call":
            reference = (
                observe(lab, self._theirs.seen.case, sample) if self._theirs and probe.against == "baseline" else None
            )
            if reference and reference.evidence.failure:
                return
            seen = observe(lab, case, sample)
            yield _Attempt(seen, examine(lab, seen, reference, self._policy))
        yield from self._after_earlier_calls(probe, suspected)

    def _after_earlier_calls(self, probe: Probe, suspected: Ruling) -> Iterator[_Attempt]:
        """The feed at fault after all that the session had taken, against the same feed in a session of its own."""
        wrong = suspected.accuracy.outputs if suspected.accuracy else []
        calls = probe.sample.calls
        feed = calls[
            (min((item.call or 1 for item in wrong if item.verdict == "mismatch"), default=0) - 1) % len(calls)
        ]
        alone = observe(self._lab, self._case, Sample((feed,), only=probe.sample.only))
        if alone.evidence.failure:
            return
        earlier = [taken for _, taken, _ in itertools.takewhile(lambda item: item[0] is not probe, self._answers)]
        histories = [earlier]
        if probe.against == "threads":
            histories = [
                list(itertools.takewhile(lambda taken: taken is not feed, order)) for order in (earlier, calls)
            ]
        for history in filter(None, histories):
            sequence = dataclasses.replace(
                probe.sample, calls=(*history, feed), expected=alone.evidence.calls[0], repeats=0
            )
            seen = observe(self._lab, self._case, sequence)
            yield _Attempt(seen, examine(self._lab, seen, None, self._policy))


def finding_of(
    seen: Observation, ruling: Ruling, name: str, feeds: dict[str, bytes], threads: int | None = None
) -> ProbeFinding:
    """Its feeds are added to ``feeds``."""
    file, feeds[file] = as_file(dataclasses.replace(seen.sample, source=name))
    failure, accuracy = seen.evidence.failure, ruling.accuracy
    if accuracy and (threads or accuracy.reference == EXPECTED):
        accuracy.reference = ITSELF
    return ProbeFinding(
        status=ruling.status,
        message=causes.of_status(ruling, seen.evidence),
        signal=failure.signal if failure else None,
        accuracy=accuracy,
        calls=len(seen.sample.calls),
        threads=threads,
        file=file,
    )


def _harmless(ruling: Ruling) -> Literal["match", "unchecked"]:
    return "match" if ruling.verdict == "match" else "unchecked"


def kind_of(ruling: Ruling, extreme: bool) -> Literal["fragile", "mismatch", "broken"]:
    return "fragile" if extreme else "mismatch" if ruling.status == "ok" else "broken"
