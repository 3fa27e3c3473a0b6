"""Streams a workload through one session for each case, and judges the outputs as they arrive."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from onnx_matrix._compare.evidence import Evidence
from onnx_matrix._execute.generation import Generating
from onnx_matrix._execute.lane import Lane
from onnx_matrix._inputs.subject import Subject
from onnx_matrix._models.samples import Sample
from onnx_matrix._models.tensors import Values
from onnx_matrix._sessions.lab import Lab
from onnx_matrix._sessions.memory_budget import Needs, groups_that_fit
from onnx_matrix._sessions.observe import Observation
from onnx_matrix._system import host
from onnx_matrix._system.process import in_parallel
from onnx_matrix._verdict.tally import Tally

_BATCH_SAMPLES, _BATCH_BYTES = 64, 4 * 1024**2
_SPREAD = 16


@dataclass
class Streamed:
    tallies: list[Tally] = field(default_factory=list)
    """The reference's, then the others'."""
    spread: dict[int, Sample] = field(default_factory=dict)
    """A seeded choice among the samples that the reference took, by index, each able to stand alone."""


def stream(lab: Lab, subject: Subject, reference: Observation, others: Sequence[Observation]) -> Streamed:
    """Each observation is of the same sample, and shows that its case runs."""

    def needs(seen: Observation) -> Needs:
        return Needs(seen.evidence.peak_memory_mb, seen.case.target.info.device)

    result = Streamed()
    for group in groups_that_fit(others, needs, beside_mb=reference.evidence.peak_memory_mb or 0):
        with contextlib.ExitStack() as stack:
            lanes = [stack.enter_context(contextlib.closing(Lane(lab, seen))) for seen in (reference, *group)]
            flow = _Flow(lab, subject, lanes)
            flow.generate() if subject.entry.generate else flow.in_step(reference.output_bytes)
        result.tallies += flow.tallies[bool(result.tallies) :]
        result.spread = flow.spread
    return result


class _Flow:
    def __init__(self, lab: Lab, subject: Subject, lanes: list[Lane]) -> None:
        self._lab, self._subject, self._lanes, self._samples = lab, subject, lanes, subject.workload.samples
        self.tallies, self.spread = [Tally(subject.policy) for _ in lanes], dict[int, Sample]()
        self._chosen = set(
            random.Random(lab.settings.seed).sample(range(len(self._samples)), min(len(self._samples), _SPREAD))
        )
        self._before: Values | None = None

    def _say(self, done: int) -> None:
        self._lab.progress.status(f"checking {self._subject.model.name}: {done:,} of {len(self._samples):,} samples")

    def generate(self) -> None:
        generating = Generating(self._subject, self._lanes, self.tallies)
        for index, prompt in enumerate(self._samples):
            self._say(index)
            if generating.add(prompt) and index in self._chosen:
                self.spread[index] = prompt
        generating.close()

    def in_step(self, output_bytes: int) -> None:
        """The runners work on one batch while the parent judges the one before."""
        batches = _batches(self._samples, output_bytes)
        batch, start = next(batches), 0
        in_parallel(lambda lane: lane.begin(batch), self._lanes, host.cores())
        while batch:
            following, results = next(batches, []), []
            for lane in self._lanes:
                results.append(lane.finish())
                if following:
                    lane.begin(following)
            for index, (sample, *row) in enumerate(zip(batch, *results, strict=True), start):
                if row[0]:
                    self._add(index, sample, row[0], row)
            batch, start = following, start + len(batch)
            self._say(start)

    def _add(self, index: int, sample: Sample, reference: Evidence, row: Sequence[Evidence | None]) -> None:
        alone = sample if reference.failure else sample.unchained(reference.calls, self._before)
        for evidence, tally in zip(row, self.tallies, strict=True):
            if evidence:
                tally.add(alone, evidence, reference, earliest=sample.continues)
        if not reference.failure:
            self._before = reference.calls[-1]
            if index in self._chosen:
                self.spread[index] = alone


def _batches(samples: Sequence[Sample], output_bytes: int) -> Iterator[list[Sample]]:
    batch, size = list[Sample](), 0
    for sample in samples:
        batch.append(sample)
        size += sample.size + output_bytes
        if len(batch) == _BATCH_SAMPLES or size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
