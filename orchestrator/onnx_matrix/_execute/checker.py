"""Checks one model's outputs on all its targets: on its first sample, on its probes, and on the other samples."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Mapping, Sequence

from onnx_matrix._compare.agreement import Measurement
from onnx_matrix._execute import totals
from onnx_matrix._execute.against import in_its_place, other_file
from onnx_matrix._execute.cells import cell_of
from onnx_matrix._execute.examine import examine
from onnx_matrix._execute.guessed_inputs import blame_guessed_inputs
from onnx_matrix._execute.lane import Lane
from onnx_matrix._execute.probe_findings import ProbeJudge
from onnx_matrix._execute.runners import FirstLook, Runners
from onnx_matrix._execute.worst import shown_alone, stream_and_weigh
from onnx_matrix._inputs.probes import Probe, probes_for
from onnx_matrix._inputs.subject import Subject
from onnx_matrix._models.samples import Sample
from onnx_matrix._models.tensors import Values
from onnx_matrix._plan.targets import Target, slowest_first
from onnx_matrix._reports import causes
from onnx_matrix._sessions.lab import Lab
from onnx_matrix._sessions.observe import Observation, observe
from onnx_matrix._sessions.session import Case
from onnx_matrix._system.process import result_of
from onnx_matrix._verdict.judge import judge, where_it_ran
from onnx_matrix._verdict.tally import Entry, Tally
from onnx_matrix._verdict.verdicts import kinds_of
from onnx_matrix_schemas.cells import Cell, SampleNote

_FIRST_SAMPLES_TRIED, _TIMED_FEEDS = 64, 8


class Check:
    """Creating one starts the first sample on each target; ``finish`` does the rest."""

    def __init__(
        self, lab: Lab, runners: Runners, subject: Subject, targets: Sequence[Target], baselines: Mapping[str, str]
    ) -> None:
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
        self.cells: dict[str, Cell] = {}
        self.timed_feeds: dict[str, Sequence[Values]] = {}
        """For each baseline, what it and its candidates are timed on."""
        self.measurements: dict[str, Measurement] = {}
        self.feeds: dict[str, bytes] = {}
        """The files that the cells name."""

    def _case(self, target: Target) -> Case:
        subject = self.subject
        if subject.before and self._baselines[target.id] == target.id:
            return in_its_place(Case(subject.model, subject.fitted(target, subject.before[1])), subject.before[0])
        return Case(subject.model, subject.fitted(target))

    def finish(self) -> None:
        self._take({name: result_of(future) for name, future in self._futures.items()})
        self._add_other_files()
        self._pass_over_rejected_samples()
        self._confirm([name for name, look in self.looks.items() if not look.fresh])
        for name in self.seen:
            self._write_down(name)
        for name, others in self.groups().items():
            self.timed_feeds[name] = self.seen[name].sample.calls[:1]
            if self.subject.is_streamed:
                self._stream(name, others)
        blame_guessed_inputs(self._lab, self.subject, self.seen, self.cells)
        self._judge_probes()
        if not self.subject.workload.is_part:
            for name, cell in self.cells.items():
                totals.settle_cell(cell, self.measurements.get(name))

    def groups(self) -> dict[str, list[str]]:
        """Each baseline with its candidates, among the cells that are ok."""
        groups: dict[str, list[str]] = {}
        for name, cell in self.cells.items():
            if cell.status == "ok" and cell.baseline:
                groups.setdefault(cell.baseline, []).extend([name] if name != cell.baseline else [])
        return groups

    def _take(self, looks: Mapping[str, FirstLook]) -> None:
        self.looks |= looks
        self.seen |= {name: look.seen for name, look in looks.items()}

    def _probes_from(self, sample: Sample) -> list[Probe]:
        return probes_for(self.subject, sample, self._lab.settings.seed, self._keeps_shapes) if self._is_probed else []

    def _judge_probes(self) -> None:
        for baseline, others in self.groups().items() if self._is_probed else ():
            accuracy = self.cells[baseline].accuracy
            # One that is wrong on the ordinary sample is no measure of the others.
            is_sound = accuracy is not None and accuracy.verdict != "mismatch"
            for name in (name for name in (baseline, *others) if self.cells[name].status == "ok"):
                theirs = self.looks[baseline] if is_sound and name != baseline else None
                judging = ProbeJudge(self._lab, self.subject.policy, self.cells[name], self.looks[name], theirs)
                judging.write_down()
                self.feeds |= judging.feeds

    def _add_other_files(self) -> None:
        for name, seen in list(self.seen.items()) if self.subject.against else ():
            assert self.subject.against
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
        with contextlib.closing(Lane(self._lab, baseline)) as lane:
            tried = enumerate(map(lane.run, itertools.islice(samples, _FIRST_SAMPLES_TRIED)))
            self.first = next((index for index, evidence in tried if evidence and not evidence.failure), 0)
        if self.first:
            sample = samples[self.first]
            probes = self._probes_from(sample)
            self._take({name: self._runners.look_afresh(seen.case, sample, probes) for name, seen in self.seen.items()})

    def _confirm(self, shared: list[str]) -> None:
        """An earlier model in the same process may have poisoned either side of a mismatch."""
        doubted = set[str]()
        for name, seen in self.seen.items() if shared else ():
            accuracy = judge(seen.evidence, self._reference(name).evidence, seen.sample, self.subject.policy).accuracy
            if accuracy and accuracy.verdict == "mismatch":
                doubted |= {name, *(str(item.against) for item in accuracy.outputs if item.verdict == "mismatch")}
        for name in doubted.intersection(shared):
            self.seen[name] = observe(self._lab, self.seen[name].case, self.seen[name].sample)

    def _write_down(self, name: str) -> None:
        seen, reference, wanted = self.seen[name], self._reference(name), self._baselines[name]
        if self.subject.is_streamed:
            reference.evidence.noise = []  # It is weighed over the whole workload.
        ruling = examine(self._lab, seen, reference, self.subject.policy)
        cell = self.cells[name] = cell_of(self.subject, seen.case.target, seen.evidence, ruling)
        cell.baseline = reference.case.target.id if cell.status == "ok" else wanted
        if cell.baseline != wanted:
            cell.stands_in = cell.baseline == name
            cell.notes.append(causes.stand_in(wanted, cell.baseline))
        cell.unknown_optimizers, known = self._runners.unknown_optimisers(seen.case.target)
        cell.notes += [causes.unknown_optimiser(word, name, known) for word in cell.unknown_optimizers]
        if cell.status == "ok":
            tally = Tally(self.subject.policy)
            tally.add(seen.sample, seen.evidence, reference.evidence, ruling)
            if cell.accuracy:
                cell.accuracy.suggested = tally.lowest_cosine()
            cell.workload = totals.counts_of(tally, self.subject.workload.origin)

    def _stream(self, baseline: str, others: list[str]) -> None:
        streamed = stream_and_weigh(self._lab, self.subject, self.seen[baseline], [self.seen[name] for name in others])
        if self.subject.entry.samples and streamed.spread:
            self.timed_feeds[baseline] = [sample.calls[-1] for sample in streamed.spread.values()][
                :: -(-len(streamed.spread) // _TIMED_FEEDS)
            ]
        for name, tally in zip([baseline, *others], streamed.tallies, strict=True):
            cell = self.cells[name]
            cell.workload = totals.counts_of(tally, self.subject.workload.origin)
            totals.write_tally(cell, tally)
            if kinds_of(cell):
                cell.workload.worst = [self._kept(name, entry, entry is tally.worst[0]) for entry in tally.findings]
            if tally.measurement:
                self.measurements[name] = tally.measurement

    def _kept(self, name: str, entry: Entry, confirm: bool) -> SampleNote:
        note, sample, cases = totals.note_on(entry), entry.sample, (self.seen[name].case, self._reference(name).case)
        if confirm and (alone := shown_alone(self._lab, *cases, sample, self.subject.policy)):
            sample = alone
        elif confirm:
            self.cells[name].notes.append(causes.only_in_the_stream(sample.source))
        note.file, content = totals.as_file(sample)
        self.feeds[note.file] = content
        return note
