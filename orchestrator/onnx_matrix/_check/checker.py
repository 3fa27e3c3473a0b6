"""Checks one model's outputs on all its targets: on its first sample, and then on the rest."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence

from onnx_matrix._check.cells import cell_of, record_failure
from onnx_matrix._check.examine import examine
from onnx_matrix._check.guessed_inputs import blame_guessed_inputs
from onnx_matrix._check.runners import Runners
from onnx_matrix._check.stream import stream
from onnx_matrix._check.worst import shown_alone, weigh_rounding
from onnx_matrix._judge.judge import judge, where_it_ran
from onnx_matrix._judge.tally import Entry, Tally
from onnx_matrix._lab.lab import Lab
from onnx_matrix._lab.observe import Observation, observe
from onnx_matrix._lab.session import Case
from onnx_matrix._plan.targets import Target
from onnx_matrix._process import result_of
from onnx_matrix._reports import causes
from onnx_matrix._samples import Sample
from onnx_matrix._workloads.subject import Subject
from onnx_matrix_schemas.results import Cell, SampleNote, WorkloadInfo

_FIRST_SAMPLES_TRIED = 8


class Check:
    """Creating one starts the first sample on each target; ``finish`` does the rest."""

    def __init__(
        self, lab: Lab, runners: Runners, subject: Subject, targets: Sequence[Target], baselines: Mapping[str, str]
    ) -> None:
        self._lab, self._runners, self.subject, self._baselines = lab, runners, subject, baselines
        first = subject.workload.samples[0]
        self._futures = {target.id: runners.submit(Case(subject.model, target), first) for target in targets}
        self.seen: dict[str, Observation] = {}
        """Each target on one and the same sample."""
        self.first = 0
        """That sample's index."""
        self.cells: dict[str, Cell] = {}
        self.feeds: dict[str, bytes] = {}
        """The files that the cells name."""

    def finish(self) -> None:
        looks = {name: result_of(future) for name, future in self._futures.items()}
        self.seen = {name: look.seen for name, look in looks.items()}
        if not self._pass_over_rejected_samples():
            self._confirm([name for name, look in looks.items() if not look.fresh])
        tallies = {name: self._write_down(name) for name in self.seen}
        for name, others in self.groups().items() if len(self.subject.workload.samples) > 1 else ():
            found = stream(self._lab, self.subject, self.seen[name], [self.seen[other] for other in others])
            weigh_rounding(self._lab, self.subject, self.seen[name], found)
            tallies.update(zip([name, *others], found, strict=True))
        for name, tally in tallies.items():
            self._add_up(name, tally)
        blame_guessed_inputs(self._lab, self.subject, self.seen, self.cells)

    def groups(self) -> dict[str, list[str]]:
        """Each baseline with its candidates, among the cells that are ok."""
        groups: dict[str, list[str]] = {}
        for name, cell in self.cells.items():
            if cell.status == "ok" and cell.baseline:
                groups.setdefault(cell.baseline, []).extend([name] if name != cell.baseline else [])
        return groups

    def _reference(self, name: str) -> Observation:
        """The baseline if it ran the model; else a stand-in, on the same device if there is one."""
        own = self.seen[name].evidence
        ran = [other for other in self.seen.values() if where_it_ran(other.evidence).status == "ok"]

        def distance(other: Observation) -> tuple[bool, bool]:
            asked = other.evidence.asked
            if own.failure:  # Only a like target can show that it should have started.
                return not asked.needs_the_same_as(own.asked), False
            return asked.target != self._baselines[name], asked.device != own.asked.device

        return min(ran, key=distance, default=self.seen[name])

    def _pass_over_rejected_samples(self) -> bool:
        """A first sample that a baseline refuses says nothing about the targets. True if another took its place."""
        samples, baselines = self.subject.workload.samples, {self._baselines[name] for name in self.seen}
        refusing = [
            seen
            for name, seen in self.seen.items()
            if name in baselines and where_it_ran(seen.evidence).status == "run_error"
        ]
        for index in range(1, min(len(samples), _FIRST_SAMPLES_TRIED)) if refusing else ():
            if not observe(self._lab, refusing[0].case, samples[index]).evidence.failure:
                self.first, sample = index, samples[index]
                self.seen = {name: observe(self._lab, seen.case, sample) for name, seen in self.seen.items()}
                return True
        return False

    def _confirm(self, shared: list[str]) -> None:
        """An earlier model in the same process may have poisoned either side of a mismatch."""
        doubted = set[str]()
        for name, seen in self.seen.items() if shared else ():
            reference = self._reference(name)
            accuracy = judge(seen.evidence, reference.evidence, seen.sample, self.subject.policy).accuracy
            if accuracy and accuracy.verdict == "mismatch":
                doubted |= {name, *(str(item.against) for item in accuracy.outputs if item.verdict == "mismatch")}
        for name in doubted.intersection(shared):
            self.seen[name] = observe(self._lab, self.seen[name].case, self.seen[name].sample)

    def _write_down(self, name: str) -> Tally:
        seen, reference, wanted = self.seen[name], self._reference(name), self._baselines[name]
        if len(self.subject.workload.samples) > 1:
            reference.evidence.noise = []  # It is weighed over the whole workload.
        ruling = examine(self._lab, seen, reference, self.subject.policy)
        cell = self.cells[name] = cell_of(self.subject, seen.case.target, seen.evidence, ruling)
        cell.baseline = reference.case.target.id if cell.status == "ok" else wanted
        if cell.baseline != wanted:
            cell.stands_in = cell.baseline == name
            cell.notes.append(causes.stand_in(wanted, cell.baseline))
        cell.unknown_optimizers, known = self._runners.optimisers.get(name, ([], set()))
        cell.notes += [causes.unknown_optimiser(word, name, known) for word in cell.unknown_optimizers]
        tally = Tally()
        if cell.status == "ok":
            tally.add(0, seen.sample, seen.evidence, ruling, reference.evidence)
        return tally

    def _add_up(self, name: str, tally: Tally) -> None:
        cell, workload = self.cells[name], self.subject.workload
        if cell.status != "ok":
            return
        counts = {key: getattr(tally, key) for key in ("samples", "calls", "compared", "failed", "rejected")}
        cell.workload = WorkloadInfo(origin=workload.origin, **counts)
        if len(workload.samples) == 1:
            return
        cell.workload.first_rejected = [_note(entry) for entry in tally.first_rejected]
        cell.workload.worst = [self._kept(name, entry, entry is tally.worst[0]) for entry in tally.findings]
        # The first sample alone was called twice, so only it can show a model to be random or unrepeatable.
        if not (cell.accuracy and not cell.accuracy.deterministic and not tally.failed):
            cell.accuracy = tally.accuracy() or cell.accuracy
        if tally.worst and (failure := tally.worst[0].failure) and tally.worst[0].ruling.is_finding:
            cell.status, cell.message = failure.status, causes.on_sample(tally.worst[0].source, failure)
            record_failure(cell, failure)

    def _kept(self, name: str, entry: Entry, confirm: bool) -> SampleNote:
        sample: Sample | None = self.subject.workload.samples[entry.index]
        if confirm and not (
            sample := shown_alone(self._lab, self.subject, self.seen[name], self._reference(name), entry.index)
        ):
            self.cells[name].notes.append(causes.only_in_the_stream(entry.source))
        note = _note(entry)
        content = (sample or self.subject.workload.samples[entry.index]).packed()
        note.file = f"feeds/{hashlib.sha256(content).hexdigest()[:20]}.msgpack"
        self.feeds[note.file] = content
        return note


def _note(entry: Entry) -> SampleNote:
    accuracy = None if entry.failure else entry.ruling.accuracy
    reason = causes.of_accuracy(accuracy) if accuracy else causes.gist(str(entry.failure))
    return SampleNote(source=entry.source, reason=reason, max_abs_error=accuracy.max_abs_error if accuracy else None)
