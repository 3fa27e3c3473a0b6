"""Judges a target's probes, and says how each suspect is to be tried again."""

from __future__ import annotations

import dataclasses
import itertools
import time
from collections.abc import Iterator, Sequence

from onnx_matrix._compare.evidence import Asked, Evidence, Policy
from onnx_matrix._execute.confirm import TRIES, Attempt, afresh, kind_of, settle
from onnx_matrix._execute.examine import examine
from onnx_matrix._execute.probing import BUDGET_S, answers_to, from_bytes, with_other_threads
from onnx_matrix._execute.referee import Referees
from onnx_matrix._execute.runners import FirstLook
from onnx_matrix._inputs.probes import Probe, is_too_large
from onnx_matrix._inputs.probes.values import OVERFLOW
from onnx_matrix._models.samples import Sample
from onnx_matrix._models.tensors import Values
from onnx_matrix._sessions.lab import Lab
from onnx_matrix._sessions.observe import Observation, observe
from onnx_matrix._verdict.judge import Ruling
from onnx_matrix._verdict.ledger import Ledger
from onnx_matrix._verdict.probes import covered_under, first_ruling, leaves_the_domain
from onnx_matrix._verdict.truth import Truth, dispute_in
from onnx_matrix._verdict.verdicts import was_compared
from onnx_matrix_schemas.cells import ITSELF, REFEREE, ProbeResult, Remark

_SECOND_CALL = "second call"
_RACES = 500
# Once a kind of finding is confirmed, more of it change no answer.
_MORE_WITHIN_S = 1


Truths = dict[Probe, dict[str, Truth]]


def truths_of_probes(referees: Referees, group: Sequence[FirstLook], ledgers: Sequence[Ledger]) -> Truths:
    """Of those on which the targets differ, and of the ordinary ones that fit, the cheapest first."""
    found: Truths = {}
    for probe, first in sorted(group[0].probing.results.items(), key=lambda pair: (pair[0].extreme, pair[0].cost)):
        if probe.against != "baseline" or first.failure or not referees.has_time:
            continue
        seen, is_disputed = [], False
        for look, ledger in zip(group, ledgers, strict=True):
            if (done := look.probing.results.get(probe)) and not done.failure:
                done.facts = look.seen.evidence.facts
                seen.append(Observation(look.seen.case, probe.sample, done))
                if done is not first and not is_disputed and not ledger.counts["unlike_baseline"]:
                    is_disputed = bool(dispute_in(first_ruling(done, first, probe.sample, ledger.policy).accuracy))
        is_news = not all(ledger.counts["wrong samples"] for ledger in ledgers)
        if is_disputed or (is_news and not probe.extreme and referees.can_spare(probe.cost)):
            found[probe] = referees.truths(probe.sample, seen)
    return found


class ProbeJudge:
    def __init__(
        self,
        lab: Lab,
        ledger: Ledger,
        mine: FirstLook,
        group: Sequence[FirstLook],
        truths: Truths,
        sound: tuple[bool, bool],
    ) -> None:
        """``group`` is the baseline and then its candidates. ``sound``: whether its samples, and this one's, were."""
        self._lab, self._ledger, self._mine, self._group, self._truths = lab, ledger, mine, group, truths
        self._is_baseline_sound, self._compares = sound
        self._theirs = None if mine is group[0] else group[0]
        self._policy = dataclasses.replace(ledger.policy, covered=frozenset())
        self._case, self._started = mine.seen.case, time.monotonic()
        self._answers = list(mine.probing.answered(mine.seen))
        self._is_untainted = mine.fresh

    def enter_all(self) -> None:
        ledger, probing = self._ledger, self._mine.probing
        for probe, evidence in self._results():
            self._enter(probe, evidence)
            self._is_untainted &= not (probe.extreme or evidence.failure)
            if probe.name == _SECOND_CALL and ledger.probes[-1].finding:
                # A session that does not repeat itself would fail every other probe too.
                ledger.probe_outcomes["not_run"] += len(probing.results)
                return
        is_too_big = is_too_large(self._mine.seen.sample)
        ledger.probe_outcomes["not_run"] += probing.left_out or is_too_big
        if is_too_big or probing.left_out:
            ledger.remarks.append(Remark.of("too_large_to_probe" if is_too_big else "probes_over_budget"))

    def enter_only_its_own(self) -> None:
        """For a later look, whose second call has been entered already."""
        for probe, evidence in itertools.islice(self._results(), 1, None):
            self._enter(probe, evidence)

    def _results(self) -> Iterator[tuple[Probe, Evidence]]:
        sample, evidence = self._mine.seen.sample, self._mine.seen.evidence
        # The ordinary check made this one.
        twice = Sample(sample.calls[:1] * 2, source=_SECOND_CALL, is_probe=True)
        calls = [evidence.calls[0], (evidence.again or evidence.calls)[0]]
        yield Probe(twice, 0, against="itself"), Evidence(evidence.asked, calls=calls, facts=evidence.facts)
        for probe, done in self._mine.probing.results.items():
            done.facts = evidence.facts
            yield probe, done

    def _enter(self, probe: Probe, evidence: Evidence) -> None:
        ledger, reference = self._ledger, self._reference(probe, evidence)
        truth = self._truths.get(probe, {}).get(self._case.target.id)
        is_baselines_own = probe.against == "baseline" and self._theirs is None
        if is_baselines_own and (evidence.failure or not (truth and self._compares)):
            return self._enter_for_the_baseline(probe, evidence)
        if not is_baselines_own and (outcome := self._left_out(probe, evidence, reference)):
            ledger.probe_outcomes[outcome] += 1
            return None
        ruling, policy = self._ruling(probe, evidence, reference, truth)
        is_unproven = ruling.wrong_outputs and not (ruling.accuracy and ruling.accuracy.truth)
        if is_unproven and probe.against == "baseline" and not self._is_baseline_sound:
            ledger.probe_outcomes["not_run"] += 1
        elif ruling.is_finding:
            extreme = probe.extreme or (
                probe.against == "baseline" and self._is_outside_the_domain(probe, ruling, reference, truth)
            )
            has_time = self._has_time_for(kind_of(ruling, extreme))
            attempts = self._attempts(probe, ruling, policy, truth) if has_time else iter(())
            settle(ledger, self._as_seen(probe, evidence, ruling), attempts, extreme, self._is_untainted)
        elif (is_match := was_compared(ruling.accuracy)) or not is_baselines_own:
            ledger.add_probe(
                ProbeResult(name=probe.name, extreme=probe.extreme, verdict="match" if is_match else "unchecked")
            )
        return None

    def _ruling(
        self, probe: Probe, evidence: Evidence, reference: Evidence | None, truth: Truth | None
    ) -> tuple[Ruling, Policy]:
        if probe.against != "baseline":
            policy = dataclasses.replace(self._policy, discredited=frozenset(), rounding={})
            return first_ruling(evidence, reference, probe.sample, policy), policy
        policy = dataclasses.replace(self._policy, open=truth.open if truth else probe.maybe_open)
        ruling = first_ruling(evidence, reference, probe.sample, policy, truth)
        is_by_truth = truth and ruling.accuracy and ruling.accuracy.reference == REFEREE
        other = Evidence(Asked(REFEREE), calls=truth.calls) if truth and is_by_truth else reference
        if ruling.wrong_outputs and other and (covered := self._covered(ruling, probe, evidence, other)):
            policy = dataclasses.replace(policy, covered=covered)
            ruling = first_ruling(evidence, reference, probe.sample, policy, truth)
        return ruling, policy

    def _enter_for_the_baseline(self, probe: Probe, evidence: Evidence) -> None:
        """It is the judge of made-up inputs, so only a failure that it does not repeat on them is its own."""
        if evidence.failure is None or evidence.failure.status not in ("run_error", "crashed"):
            return
        others = (look.probing.results.get(probe) for look in self._group[1:])
        is_doubtful = evidence.failure.status == "crashed" or any(other and not other.failure for other in others)
        if is_doubtful and not observe(self._lab, self._case, probe.sample).evidence.failure:
            suspect = self._as_seen(probe, evidence, Ruling(evidence.failure.status))
            attempts = self._after_earlier_calls(probe, suspect.ruling)
            settle(self._ledger, suspect, attempts, probe.extreme, self._is_untainted)

    def _as_seen(self, probe: Probe, evidence: Evidence, ruling: Ruling) -> Attempt:
        calls = (*self._taken_before(probe), *probe.sample.calls)
        return Attempt(Observation(self._case, dataclasses.replace(probe.sample, calls=calls), evidence), ruling)

    def _taken_before(self, probe: Probe) -> list[Values]:
        earlier = {None, *itertools.takewhile(lambda other: other is not probe, self._mine.probing.results)}
        return [answer.feed for answer in self._answers if answer.probe in earlier]

    def _reference(self, probe: Probe, evidence: Evidence) -> Evidence | None:
        if probe.against == "baseline":
            theirs = self._theirs.probing.results.get(probe) if self._theirs else None
            return theirs and self._theirs and dataclasses.replace(theirs, facts=self._theirs.seen.evidence.facts)
        if probe.name == _SECOND_CALL or evidence.failure:
            return None
        only = probe.sample.only
        answers = [answers_to(feed, self._answers)[0].outputs for feed in probe.sample.calls]
        calls: list[Values] = [
            {name: value for name, value in item.items() if not only or name in only} for item in answers
        ]
        return Evidence(Asked(ITSELF, device="auto"), calls=calls)

    def _left_out(self, probe: Probe, evidence: Evidence, reference: Evidence | None) -> str | None:
        """How it ends, if it cannot be judged."""
        status = evidence.failure.status if evidence.failure else None
        if status in ("skipped", "env_error") or (status == "out_of_memory" and self._lab.settings.memory_limit_mb):
            return "not_run"
        if probe.against == "bytes" and status:
            # An application that runs on the baseline does not load it so.
            results = self._group[0].probing.results.items()
            return None if any(other.against == "bytes" and not done.failure for other, done in results) else "rejected"
        if probe.against != "baseline":
            was_taken = any(answer.probe is not probe for answer in answers_to(probe.sample.calls[0], self._answers))
            return "rejected" if status == "run_error" and not was_taken else None
        if reference is None or reference.failure:
            is_refused_by_both = reference and reference.failure and reference.failure.status == status == "run_error"
            return "rejected" if is_refused_by_both else "not_run"
        # Once the baseline overflows too, where that happens depends only on the order of the sums.
        if probe.name == OVERFLOW and not status and self._overflows(reference):
            return "rejected"
        # A runtime that checks its inputs is a better judge of them than one that runs on regardless.
        is_stricter = self._case.target.kind.checks_indices and not self._group[0].seen.case.target.kind.checks_indices
        if status == "run_error" and is_stricter:
            return "not_run"
        return None if status or self._compares else "not_run"

    def _covered(self, ruling: Ruling, probe: Probe, evidence: Evidence, reference: Evidence) -> frozenset[str]:
        """Another file of the model is meant to agree on the user's data, and not on made-up inputs."""
        if self._group[0].seen.case.model.sha256 != self._case.model.sha256:
            return self._ledger.policy.covered
        return covered_under(ruling, probe.sample, (evidence, reference), self._ledger)

    def _is_outside_the_domain(
        self, probe: Probe, ruling: Ruling, reference: Evidence | None, truth: Truth | None
    ) -> bool:
        # On real data, a NaN where the baseline has numbers is a fault even if the graph as written overflows.
        is_lost = probe.is_real and reference and any(item.cause == "not_finite" for item in ruling.wrong_outputs)
        if truth and ruling.wrong_outputs and not is_lost:
            if all(item.name in truth.beyond_domain for item in ruling.wrong_outputs):
                return True
            reference = Evidence(Asked(REFEREE), calls=truth.calls) if truth.seconded else reference
        return reference is not None and self._overflows(reference)

    def _overflows(self, reference: Evidence) -> bool:
        return leaves_the_domain(reference.calls, self._group[0].seen.evidence.calls[0])

    def _has_time_for(self, kind: str) -> bool:
        settings = self._lab.settings
        is_known = any(result.verdict == kind for result in self._ledger.probes)
        allowed = _MORE_WITHIN_S if is_known else settings.timeout + BUDGET_S[settings.preset]
        return time.monotonic() - self._started < allowed

    def _attempts(self, probe: Probe, suspected: Ruling, policy: Policy, truth: Truth | None) -> Iterator[Attempt]:
        yield from self._alone(probe, policy, truth)
        yield from self._after_earlier_calls(probe, suspected)
        for _ in range(TRIES - 1):
            yield from self._alone(probe, policy, truth)

    def _alone(self, probe: Probe, policy: Policy, truth: Truth | None) -> Iterator[Attempt]:
        lab, case, sample = self._lab, self._case, probe.sample
        if probe.against == "threads" and (other := with_other_threads(case)):
            one, several = sorted((case, other), key=lambda item: item.target.threads)
            seen = observe(lab, several, dataclasses.replace(sample, repeats=_RACES))
            yield Attempt(seen, examine(lab, seen, observe(lab, one, sample), policy), several.target.threads)
        elif probe.against == "bytes" and (other := from_bytes(case)):
            yield from (item._replace(from_bytes=True) for item in afresh(lab, other, case, sample, policy))
        elif probe.against != "earlier call":
            reference = self._theirs.seen.case if self._theirs and probe.against == "baseline" else None
            yield from afresh(lab, case, reference, sample, policy, truth)

    def _after_earlier_calls(self, probe: Probe, suspected: Ruling) -> Iterator[Attempt]:
        """The feed at fault after all that the session had taken, against the same feed in a session of its own."""
        calls = probe.sample.calls
        feed = calls[(min((item.call or 1 for item in suspected.wrong_outputs), default=0) - 1) % len(calls)]
        alone = observe(self._lab, self._case, Sample((feed,), only=probe.sample.only))
        if alone.evidence.failure:
            return
        histories, name = [self._taken_before(probe)], None
        if probe.against == "threads":
            orders, name = (histories[0], calls), "another order of calls"
            histories = [list(itertools.takewhile(lambda taken: taken is not feed, order)) for order in orders]
        for history in filter(None, histories):
            expected = alone.evidence.calls[0]
            sequence = dataclasses.replace(probe.sample, calls=(*history, feed), expected=expected, repeats=0)
            for attempt in afresh(self._lab, self._case, None, sequence, self._policy):
                yield attempt._replace(name=name)
