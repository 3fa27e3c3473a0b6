"""Takes the worst samples of a stream into fresh processes: to weigh rounding, and to keep them for explain."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from onnx_matrix._check.examine import examine, measure_noise
from onnx_matrix._judge.judge import Ruling
from onnx_matrix._judge.rounding import allow_for_rounding, could_be_rounding
from onnx_matrix._judge.tally import Tally
from onnx_matrix._lab.lab import Lab
from onnx_matrix._lab.observe import Observation, observe
from onnx_matrix._samples import Sample
from onnx_matrix._workloads.subject import Subject

# In a quantised model a short sample may happen to round alike twice, so noise is taken over several.
_NOISE_SAMPLES, _NOISE_BYTES = 24, 64 * 1024**2
_CALLS_BEFORE = 4


def weigh_rounding(lab: Lab, subject: Subject, reference: Observation, tallies: Sequence[Tally]) -> None:
    doubted = [entry for tally in tallies for entry in tally.findings if could_be_rounding(entry.ruling.accuracy)]
    if not doubted:
        return
    samples = subject.workload.samples
    each = reference.sample.size + reference.output_bytes
    count = min(len(samples), _NOISE_SAMPLES, _NOISE_BYTES // max(1, each))
    indexes = dict.fromkeys(
        [*(entry.index for entry in doubted), *range(0, len(samples), len(samples) // max(1, count))[:count]]
    )
    noises = measure_noise(lab, reference.case, [samples[index] for index in indexes], subject.policy)
    for entry in doubted:
        assert entry.ruling.accuracy
        allow_for_rounding(entry.ruling.accuracy, noises, samples[entry.index], subject.policy)


def shown_alone(lab: Lab, subject: Subject, seen: Observation, reference: Observation, index: int) -> Sample | None:
    """The sample, with the calls before it if those are needed, as it shows its fault in a fresh process."""
    samples = subject.workload.samples
    sample = samples[index]
    before = [call for other in range(max(0, index - _CALLS_BEFORE), index) for call in samples[other].calls]
    for attempt in (sample, dataclasses.replace(sample, calls=(*before, *sample.calls)))[: 1 + bool(before)]:
        if _ruling(lab, subject, seen, reference, attempt).is_finding:
            return attempt
    return None


def _ruling(lab: Lab, subject: Subject, seen: Observation, reference: Observation, sample: Sample) -> Ruling:
    theirs = None if reference is seen else observe(lab, reference.case, sample)
    if theirs:
        theirs.evidence.noise = []  # It was weighed over the whole workload.
    return examine(lab, observe(lab, seen.case, sample), theirs, subject.policy)
