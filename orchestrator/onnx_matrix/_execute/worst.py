"""Takes the worst samples of a stream into fresh processes: to weigh rounding, and to keep them for explain."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from onnx_matrix._compare.evidence import Policy
from onnx_matrix._compare.rounding import allow_for_rounding, could_be_rounding
from onnx_matrix._execute.examine import examine, measure_noise
from onnx_matrix._execute.stream import Streamed, stream
from onnx_matrix._inputs.subject import Subject
from onnx_matrix._models.samples import Sample
from onnx_matrix._sessions.lab import Lab
from onnx_matrix._sessions.observe import Observation, observe
from onnx_matrix._sessions.session import Case
from onnx_matrix._verdict.judge import Ruling, judge, where_it_ran
from onnx_matrix._verdict.tally import settle

_NOISE_BYTES = 64 * 1024**2


def stream_and_weigh(lab: Lab, subject: Subject, reference: Observation, others: Sequence[Observation]) -> Streamed:
    streamed = stream(lab, subject, reference, others)
    doubted = [
        entry for tally in streamed.tallies for entry in tally.findings if could_be_rounding(entry.ruling.accuracy)
    ]
    if doubted:
        # In a quantised model one sample may happen to round alike twice, so noise is taken over several.
        room = _NOISE_BYTES // max(1, reference.sample.size + reference.output_bytes)
        samples = [
            *{entry.sample.source: entry.sample for entry in doubted}.values(),
            *list(streamed.spread.values())[:room],
        ]
        noises = measure_noise(lab, reference.case, samples, subject.policy)
        for entry in doubted:
            assert entry.ruling.accuracy
            allow_for_rounding(entry.ruling.accuracy, noises, entry.sample, subject.policy)
    return streamed


def ruling_for(lab: Lab, subject: Subject, seen: Observation, reference: Observation) -> Ruling:
    """On the one sample that was observed if that is all there is, and otherwise on all."""
    return (
        ruling_on_all(lab, subject, seen, reference)
        if subject.is_streamed
        else examine(lab, seen, reference, subject.policy)
    )


def ruling_on_all(lab: Lab, subject: Subject, seen: Observation, reference: Observation) -> Ruling:
    """What a run would rule on the whole workload."""
    if (ruling := where_it_ran(seen.evidence)).status != "ok":
        return ruling
    has_baseline = reference is not seen and where_it_ran(reference.evidence).status == "ok"
    tally = stream_and_weigh(lab, subject, reference if has_baseline else seen, [seen] * has_baseline).tallies[-1]
    if not (accuracy := tally.accuracy()):
        return tally.worst[0].ruling if tally.worst else Ruling("bad_input")
    settle(accuracy, tally.measurement, has_baseline)
    return Ruling("ok", accuracy=accuracy)


def shown_alone(lab: Lab, case: Case, reference: Case, sample: Sample, policy: Policy) -> Sample | None:
    """The sample as it shows its fault in a fresh process: of a chain, one call if that will do."""

    def ruling(attempt: Sample) -> Ruling:
        seen = observe(lab, case, attempt).evidence
        return judge(seen, None if reference is case else observe(lab, reference, attempt).evidence, attempt, policy)

    if sample.feedback:
        sample = dataclasses.replace(sample, only=())
        if not (theirs := observe(lab, reference, sample).evidence).failure:
            sample = sample.unchained(theirs.calls)
    if not (found := ruling(sample)).is_finding:
        return None
    calls = (
        [item.call for item in found.accuracy.outputs if item.verdict == "mismatch" and item.call]
        if found.accuracy
        else []
    )
    if calls and min(calls) <= len(sample.calls) and not (sample.expected or sample.feedback):
        single = dataclasses.replace(
            sample, calls=(sample.calls[min(calls) - 1],), source=f"{sample.source}, call {min(calls)}"
        )
        return single if ruling(single).is_finding else sample
    return sample
