"""Checks one model's outputs on all its targets: who is compared with whom, on its samples and its probes."""

from __future__ import annotations

import copy
import dataclasses
import itertools
from collections.abc import Mapping, Sequence

from onnx_matrix._execute.against import in_its_place, other_file
from onnx_matrix._execute.cells import Draft, facts_of, remarks_on, unrun_cell
from onnx_matrix._execute.confirm import TRIES, Attempt, keep_worst_samples, settle
from onnx_matrix._execute.executor import Executor, Side, open_ledger
from onnx_matrix._execute.generation import lacks_logits
from onnx_matrix._execute.guessed_inputs import blame_guessed_inputs, never_reach_the_model
from onnx_matrix._execute.probe_findings import ProbeJudge, Truths, truths_of_probes
from onnx_matrix._execute.referee import Referees
from onnx_matrix._execute.restarting import RestartingSession
from onnx_matrix._execute.runners import FirstLook, Runners
from onnx_matrix._inputs.probes import Probe, probes_for
from onnx_matrix._inputs.subject import Subject, with_same_draws
from onnx_matrix._models.samples import Sample
from onnx_matrix._models.saturation import can_saturate
from onnx_matrix._models.tensors import Values
from onnx_matrix._plan.targets import Target, slowest_first
from onnx_matrix._sessions.lab import Lab
from onnx_matrix._sessions.observe import Observation, observe
from onnx_matrix._sessions.session import Case
from onnx_matrix._system.errors import spelling_hint
from onnx_matrix._system.process import result_of
from onnx_matrix._system.processors import NATIVE
from onnx_matrix._verdict.conclusion import (
    is_better_by_labels,
    is_running,
    labels_overrule_the_referee,
    outdone_by,
    ruling_of,
)
from onnx_matrix._verdict.judge import Ruling, judge, where_it_ran
from onnx_matrix._verdict.ledger import Ledger, Stop
from onnx_matrix_schemas.cells import Remark

_FIRST_SAMPLES_TRIED, _TIMED_FEEDS = 64, 8


class Check:
    """Creating one starts the first sample on each target; ``finish`` does the rest."""

    def __init__(
        self, lab: Lab, runners: Runners, subject: Subject, targets: Sequence[Target], baselines: Mapping[str, str]
    ) -> None:
        self._targets, self._named_baselines = targets, baselines
        self._lab, self._runners, self.subject, self._baselines = lab, runners, subject, dict(baselines)
        first = subject.workload.samples[0]
        self._is_probed = lab.settings.probe and subject.workload.has_first
        cases = [*map(self._case, slowest_first(targets))]
        self._keeps_shapes = any(case.target.shapes for case in cases)
        self._probes = self._probes_from(first)
        futures = {case.target.id: runners.submit(case, first, self._probes) for case in cases}
        self._futures = {target.id: futures[target.id] for target in targets}
        self.looks: dict[str, FirstLook] = {}
        self.seen: dict[str, Observation] = {}
        """Each target on one and the same sample."""
        self.first = 0
        """That sample's index."""
        self.drafts: dict[str, Draft] = {}
        self.timed_feeds: dict[str, Sequence[Values]] = {}
        """For each baseline, what it and its candidates are timed on."""

    def _case(self, target: Target) -> Case:
        subject = self.subject
        if subject.before and self._baselines[target.id] == target.id:
            # An application asks for outputs by name, so one that is renamed is lost.
            old = in_its_place(Case(subject.model, subject.fitted(target, subject.before[1])), subject.before[0])
            return dataclasses.replace(old, renamed={})
        # Generation reports its own speed.
        is_timed = bool(subject.entry.generate) and self._lab.settings.latency
        return Case(subject.model, subject.fitted(target), poisons_heap=not is_timed)

    def finish(self) -> None:
        self._take({name: result_of(future) for name, future in self._futures.items()})
        self._add_other_files()
        self._pass_over_rejected_samples()
        unconfirmed = self._confirm_in_fresh_processes()
        blamed = blame_guessed_inputs(self._lab, self.subject, self.seen)
        self.drafts = {name: self._draft(name, blamed.get(name), name in unconfirmed) for name in self.seen}
        for baseline, others in self.groups().items():
            self._execute(baseline, others)
        if self.subject.is_streamed:
            self._keep_worst_samples()
        for ledger in (draft.ledger for draft in self.drafts.values()):
            for entry in ledger.worst:
                if entry.exhibit:
                    ledger.keep_example(entry.exhibit, entry.sample.source)
        self._note_saturation()
        if any(draft.ledger.policy.random for draft in self.drafts.values()):
            self._compare_with_same_draws()

    def _keep_worst_samples(self) -> None:
        for name, seen in self.seen.items():
            reference = self._reference(name)
            theirs = None if reference is seen else reference.case
            keep_worst_samples(self._lab, self.subject, self.drafts[name].ledger, seen.case, theirs)

    def _note_saturation(self) -> None:
        native = [target for target in self._targets if (target.info.processor, target.info.device) == (NATIVE, "cpu")]
        exposed = [t for t in native if not (safe := t.kind.without_saturation) or t.settings != t.settings | safe]
        if exposed and all(t.info.processor != "haswell" for t in self._targets) and can_saturate(self.subject.model):
            for target in exposed:
                self.drafts[target.id].ledger.remarks.append(Remark.of("can_saturate"))

    def _compare_with_same_draws(self) -> None:
        """The file itself has run, and is what is timed. Where it showed nothing, a copy's ledger takes its place."""
        if (steady := with_same_draws(self.subject)) is None:
            return
        check = Check(self._lab, self._runners, steady, self._targets, self._named_baselines)
        check.finish()
        for name, draft in self.drafts.items():
            own, copied = draft.ledger, check.drafts[name]
            # What the copy cannot run, where the file can, is the copy's fault.
            is_usable = not _has_broken(copied.ledger) and copied.facts["baseline"] == draft.facts["baseline"]
            if is_usable and not (ruling_of(own).is_finding or _has_broken(own)):
                draft.ledger = copied.ledger
                draft.ledger.same_draws, draft.ledger.policy = True, own.policy
                draft.ledger.counts["unconfirmed"] += own.counts["unconfirmed"]

    def groups(self) -> dict[str, list[str]]:
        """Each baseline with its candidates, among those that nothing has stopped."""
        groups: dict[str, list[str]] = {}
        for name, draft in self.drafts.items():
            if is_running(draft.ledger):
                baseline = draft.facts["baseline"]
                groups.setdefault(baseline, []).extend([name] if name != baseline else [])
        return groups

    def probe_also(self, names: Sequence[str], probe: Probe) -> None:
        """With a feed that was made after the check. ``names`` starts with a baseline."""
        sides = [Side(self.seen[name], self.drafts[name].ledger) for name in names]
        is_news = all(done.name != probe.name for done in self.looks[names[0]].probing.results)
        if not (self._is_probed and is_news and names[0] in self.groups()):
            return
        if self.subject.model.traits.random:
            for side in sides[1:]:
                side.ledger.probe_outcomes["not_run"] += 1
                side.ledger.remarks.append(Remark.of("large_size_random", probe.name))
            return
        looks = [self._runners.look_afresh(side.opening.case, side.opening.sample, [probe]) for side in sides]
        if any(look.seen.evidence.failure for look in looks):
            for side in sides[1:]:
                side.ledger.probe_outcomes["not_run"] += 1
            return
        with Referees(self._lab, [side.opening.case for side in sides], self.subject.policy) as referees:
            truths = truths_of_probes(referees, looks, [side.ledger for side in sides])
            for look, side in zip(looks[1:], sides[1:], strict=True):
                sound = _matches(sides[0]), _matches(side)
                ProbeJudge(self._lab, side.ledger, look, looks, truths, sound).enter_only_its_own()

    def _take(self, looks: Mapping[str, FirstLook]) -> None:
        self.looks |= looks
        self.seen |= {name: look.seen for name, look in looks.items()}

    def _probes_from(self, sample: Sample) -> list[Probe]:
        return probes_for(self.subject, sample, self._lab.settings.seed, self._keeps_shapes) if self._is_probed else []

    def _add_other_files(self) -> None:
        if not self.subject.against:
            return
        for name, seen in list(self.seen.items()):
            other = other_file(seen.case, self.subject.against)
            self._take({other.target.id: self._runners.look_afresh(other, seen.sample, self._probes)})
            self._baselines[name] = self._baselines[other.target.id] = other.target.id

    def _reference(self, name: str) -> Observation:
        """The baseline if it ran the model; else a stand-in, on the same device if there is one."""
        own, wanted = self.seen[name].evidence, self._baselines[name]
        eligible = [self.seen[wanted]] if self.subject.against else self.seen.values()
        ran = [other for other in eligible if where_it_ran(other.evidence).status == "ok"]

        def distance(other: Observation) -> tuple[bool, bool]:
            asked = other.evidence.asked
            if own.failure:  # Only a like target can show that it should have started.
                return not asked.needs_the_same_as(own.asked), False
            return asked.target != wanted, asked.device != own.asked.device

        return min(ran, key=distance, default=self.seen[name])

    def _pass_over_rejected_samples(self) -> None:
        """A first sample that a baseline refuses says nothing about the targets."""
        samples, baselines = self.subject.workload.samples, {self._baselines[name] for name in self.seen}
        refusing = (
            seen
            for name, seen in self.seen.items()
            if name in baselines and where_it_ran(seen.evidence).status == "run_error"
        )
        if len(samples) == 1 or not (baseline := next(refusing, None)):
            return
        with RestartingSession(self._lab, baseline) as session:
            tried = enumerate(map(session.run, itertools.islice(samples, _FIRST_SAMPLES_TRIED)))
            self.first = next((index for index, evidence in tried if evidence and not evidence.failure), 0)
        if self.first:
            sample = samples[self.first]
            probes = self._probes_from(sample)
            self._take({name: self._runners.look_afresh(seen.case, sample, probes) for name, seen in self.seen.items()})

    def _confirm_in_fresh_processes(self) -> set[str]:
        """An earlier model in the process may have poisoned either side of a mismatch. Returns those that went."""
        shared = {name for name, look in self.looks.items() if not look.fresh}
        policy = self.subject.policy

        def parties(name: str) -> set[str]:
            seen = self.seen[name]
            ruling = judge(seen.evidence, self._reference(name).evidence, seen.sample, policy)
            return {name, *(str(item.against) for item in ruling.wrong_outputs)} if ruling.is_finding else set()

        ran = [name for name, seen in self.seen.items() if shared and where_it_ran(seen.evidence).status == "ok"]
        doubted = left = {name: sides for name in ran if (sides := parties(name) & shared)}
        for _ in range(TRIES):
            for name in {side for sides in left.values() for side in sides}:
                self.seen[name] = observe(self._lab, self.seen[name].case, self.seen[name].sample)
            left = {name: sides for name, sides in doubted.items() if not parties(name)}
        return set(left)

    def _draft(self, name: str, blamed: Stop | None, is_unconfirmed: bool) -> Draft:
        subject, seen, wanted = self.subject, self.seen[name], self._baselines[name]
        reference, target = self._reference(name), seen.case.target
        blamed = blamed or lacks_logits(subject, reference.evidence)
        ledger = Ledger(subject.policy, 0, stop=blamed) if blamed else open_ledger(subject, seen, reference, self.first)
        baseline = wanted if ledger.stop else reference.case.target.id
        ledger.remarks += [*subject.remarks, *remarks_on(seen.evidence)]
        if baseline != wanted:
            ledger.stand_in_for, ledger.is_baseline = wanted, False
            ledger.baseline_is_broken = wanted in self.seen and where_it_ran(self.seen[wanted].evidence).is_finding
            ledger.remarks.append(Remark.of("stand_in", wanted, baseline))
        if (failure := self.looks[name].unrepeated) or is_unconfirmed:
            ledger.counts["unconfirmed"] += not (failure and failure.status == "out_of_memory")
            ledger.remarks.append(
                Remark.of("failed_after_others", failure) if failure else Remark.of("differed_after_others")
            )
        unknown, known = self._runners.unknown_optimisers(target)
        ledger.remarks += [
            Remark.of("no_optimiser", name, word, spelling_hint(word, sorted(known))) for word in unknown
        ]
        facts = {"baseline": baseline, "stands_in": baseline == name != wanted, "unknown_optimizers": unknown}
        facts |= {"model_info": subject.info, **facts_of(seen.evidence, target)}
        return Draft(unrun_cell(subject.model.name, target, "missing"), ledger, subject.workload.origin, facts)

    def _execute(self, baseline: str, others: list[str]) -> None:
        lab, subject, names = self._lab, self.subject, [baseline, *others]
        sides = [Side(self.seen[name], self.drafts[name].ledger) for name in names]
        first = sides[0]
        if self.drafts[baseline].facts["baseline"] != baseline:  # It is a candidate itself, and is entered as that.
            first = sides[0] = Side(first.opening, open_ledger(subject, first.opening, first.opening))
        looks = [self.looks[name] for name in names]
        with Referees(lab, [side.opening.case for side in sides], subject.policy) as referees:
            executor = _executed(lab, subject, sides, self.first, referees)
            truths = truths_of_probes(referees, looks, [side.ledger for side in sides]) if self._is_probed else {}
            self._enter_probes(looks, sides, truths)
            for side in sides:
                side.ledger.no_truth = referees.no_truth(side.opening.case)
        spread = [sample.calls[-1] for _, sample in sorted(executor.spread.items())] if subject.entry.samples else []
        self.timed_feeds[baseline] = (
            spread[:: -(-len(spread) // _TIMED_FEEDS)] if spread else first.opening.sample.calls[:1]
        )

    def _enter_probes(self, looks: Sequence[FirstLook], sides: Sequence[Side], truths: Truths) -> None:
        lab, first = self._lab, sides[0]
        is_first_sound = _matches(first)
        is_unreached = all(never_reach_the_model(lab, self.subject, look) for look in looks)
        for look, side in zip(looks, sides, strict=True):
            side.ledger.inputs_unreached = is_unreached
            if self._is_probed and is_running(side.ledger):
                # One that is wrong on the ordinary samples is no measure of the others.
                ProbeJudge(lab, side.ledger, look, looks, truths, (is_first_sound, _matches(side))).enter_all()
            if is_running(side.ledger) and look.seen.evidence.unloading:
                self._enter_unloading(look, side.ledger)

    def _enter_unloading(self, look: FirstLook, ledger: Ledger) -> None:
        """A crash in letting go of a session ends an application as surely as one in a call."""

        def attempt(seen: Observation) -> Attempt:
            failure = seen.evidence.unloading
            evidence, sample = (
                dataclasses.replace(seen.evidence, failure=failure),
                dataclasses.replace(seen.sample, source="unloading"),
            )
            return Attempt(Observation(seen.case, sample, evidence), Ruling(failure.status if failure else "ok"))

        again = (attempt(observe(self._lab, look.seen.case, look.seen.sample)) for _ in range(TRIES))
        settle(ledger, attempt(look.seen), again, extreme=False, is_untainted=look.fresh and not self._is_probed)


def _executed(lab: Lab, subject: Subject, sides: Sequence[Side], first: int, referees: Referees) -> Executor:
    """The user's labels outrank the referee. Where they contradict it, the samples are judged again without it."""
    baseline, *rest = sides
    blank = [copy.deepcopy(side.ledger) for side in sides if subject.entry.labels]
    executor = Executor(lab, subject, baseline, first, referees)
    executor.run(rest)
    if any(labels_overrule_the_referee(side.ledger) for side in rest):
        for side, ledger in zip(sides, blank, strict=True):
            vars(side.ledger).update(vars(ledger))
        referees.dismiss()
        executor = Executor(lab, subject, baseline, first)
        executor.run(rest)
    for side in rest:
        if is_better_by_labels(side.ledger) and _matches(baseline):
            baseline.ledger.keep(outdone_by(side.ledger, side.opening.case.target.id))
    return executor


def _has_broken(ledger: Ledger) -> bool:
    return not is_running(ledger) or any(probe.verdict == "broken" for probe in ledger.probes)


def _matches(side: Side) -> bool:
    """Whether its samples showed no difference that every probe would show again."""
    rulings = (entry.ruling for entry in side.ledger.worst)
    return not (side.ledger.samples["sensitive"] or any(ruling.verdict == "mismatch" for ruling in rulings))
