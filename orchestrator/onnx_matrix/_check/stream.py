"""Streams a workload through one session for each case, and judges the outputs as they arrive."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from onnx_matrix import _host
from onnx_matrix._judge.evidence import Evidence, Failure
from onnx_matrix._judge.judge import judge
from onnx_matrix._judge.tally import Tally
from onnx_matrix._lab.lab import Lab
from onnx_matrix._lab.observe import Observation
from onnx_matrix._lab.room import Needs, living_together
from onnx_matrix._lab.session import Session
from onnx_matrix._process import in_parallel
from onnx_matrix._samples import Sample
from onnx_matrix._workloads.subject import Subject

_BATCH_SAMPLES, _BATCH_BYTES = 64, 4 * 1024**2
_LIVES = 3


class Lane:
    """A session that is started again when its process is lost, so that a crash costs only its own sample."""

    def __init__(self, lab: Lab, first: Observation) -> None:
        self._lab, self._first = lab, first
        self._stack = contextlib.ExitStack()
        self._session: Session | None = None
        self._lives = _LIVES
        self._batch: Sequence[Sample] = ()

    def close(self) -> None:
        self._session = None
        self._stack.close()

    def open(self) -> Session:
        if self._session is None or not self._session.runner.alive:
            self.close()
            runner = self._stack.enter_context(self._lab.fresh(self._first.case.target))
            self._session = Session(runner, self._first.case)
            # Placement was proved once, by a profile.
            self._session.facts = self._first.evidence.facts
        return self._session

    def begin(self, batch: Sequence[Sample]) -> None:
        self._batch = batch
        with contextlib.suppress(Failure):  # finish() meets it again.
            if self._lives:
                self.open().begin(batch)

    def finish(self) -> Sequence[Evidence | None]:
        """None for each sample that was not tried, because too many before it ended the process."""
        with contextlib.suppress(Failure):
            if self._lives and self._session:
                return self._session.finish()
        return [self._alone(sample) if self._lives else None for sample in self._batch]

    def _alone(self, sample: Sample) -> Evidence:
        try:
            evidence = self.open().run(sample)
        except Failure as failure:
            evidence = Evidence(self._first.evidence.asked, failure)
        if evidence.failure and not (self._session and self._session.runner.alive):
            self._lives = 0 if evidence.failure.status == "timeout" else self._lives - 1
        return evidence


def stream(lab: Lab, subject: Subject, reference: Observation, others: Sequence[Observation]) -> list[Tally]:
    """The reference's tally, then the others'. Each observation is of the same sample, and shows that its case runs."""

    def needs(seen: Observation) -> Needs:
        return Needs(seen.evidence.peak_memory_mb, seen.case.target.info.device)

    tallies: list[Tally] = []
    for group in living_together(others, needs, beside_mb=reference.evidence.peak_memory_mb or 0):
        own, *theirs = _in_step(lab, subject, [reference, *group])
        tallies += theirs if tallies else [own, *theirs]
    return tallies


def _in_step(lab: Lab, subject: Subject, group: Sequence[Observation]) -> list[Tally]:
    lanes, tallies, policy = [Lane(lab, seen) for seen in group], [Tally() for _ in group], subject.policy
    samples = subject.workload.samples
    with contextlib.ExitStack() as stack:
        for lane in lanes:
            stack.callback(lane.close)
        batches = _batches(samples, group[0].output_bytes)
        batch, start = next(batches), 0
        in_parallel(lambda lane: lane.begin(batch), lanes, _host.cores())
        while batch:
            results, following = [lane.finish() for lane in lanes], next(batches, [])
            for lane in lanes if following else ():
                lane.begin(following)
            for index, (sample, *row) in enumerate(zip(batch, *results, strict=True), start):
                for evidence, tally in zip(row, tallies, strict=True):
                    if evidence and row[0]:
                        tally.add(index, sample, evidence, judge(evidence, row[0], sample, policy), row[0])
            batch, start = following, start + len(batch)
            lab.progress.status(f"checking {subject.model.name}: {start:,} of {len(samples):,} samples")
    return tallies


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
