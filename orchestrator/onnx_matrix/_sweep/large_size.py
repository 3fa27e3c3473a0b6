"""Times a large size too, where a call at the default size is mostly Python's way into the runtime."""

from __future__ import annotations

import dataclasses
import statistics
from collections.abc import Sequence

from onnx_matrix._compare.evidence import Evidence, Failure
from onnx_matrix._compare.latency import margin_for, samples_of
from onnx_matrix._execute.checker import Check
from onnx_matrix._execute.confirm import TRIES, Attempt, afresh, settle
from onnx_matrix._execute.restarting import RestartingSession
from onnx_matrix._inputs.probes import Probe
from onnx_matrix._inputs.timed_sizes import STEP, TimedSizes
from onnx_matrix._models.samples import Sample
from onnx_matrix._sessions.lab import Lab
from onnx_matrix._sessions.observe import Observation
from onnx_matrix._timing.measure import Benchmark
from onnx_matrix._timing.timed_case import TimedCase
from onnx_matrix._verdict.judge import Ruling
from onnx_matrix._verdict.ledger import Ledger
from onnx_matrix_schemas.cells import LargeSize, Remark

_LONGEST_CALL_MS, _CALLS = 50, 3


def at_a_large_size(
    lab: Lab, check: Check, benchmark: Benchmark, timed: Sequence[TimedCase], sizes: TimedSizes
) -> dict[TimedCase, LargeSize]:
    """``timed`` starts with the baseline. One that is slower already needs no more evidence."""
    baseline, *others = timed
    others = [
        item
        for item in others
        if item.comparison and item.comparison.verdict != "slower" and not (item.failure or item.target.shapes)
    ]
    margin, own_ms = lab.settings.margin, check.subject.policy.margin_ms
    margin_ms = lab.settings.margin_ms if own_ms is None else own_ms
    if not others or baseline.failure or margin_for(baseline.blocks, margin, margin_ms) < 2 * margin:
        return {}
    if not (sample := _first_taken(lab, check, baseline, others, sizes)):
        return {}
    first, *rest = (TimedCase(item.case, sample.calls, item.memory_mb) for item in (baseline, *others))
    benchmark.run(first, rest, margin_ms=margin_ms)
    found = {}
    for item, grown in zip(others, rest, strict=True):
        ledger = check.drafts[item.target.id].ledger
        if grown.failure and not _is_excused(grown.failure, item, baseline):
            _enter_failure(lab, ledger, item, sample, grown.failure)
        elif failed := next((side for side in (grown, first) if side.failure), None):
            ledger.remarks.append(Remark.of("large_size_untimed", sample.source, failed.target.id, failed.failure))
        elif grown.comparison:
            found[item] = LargeSize(
                **grown.comparison.model_dump(),
                size=sample.source,
                p50_ms=statistics.median(samples_of(grown.blocks)),
                baseline_p50_ms=statistics.median(samples_of(first.blocks)),
                file=ledger.keep_feeds(sample) if grown.comparison.verdict == "slower" else None,
            )
    if found:
        # No application may ever reach that size, so what differs only there is fragile. It is known to be quick.
        check.probe_also([item.target.id for item in (baseline, *found)], Probe(sample, cost=0, extreme=True))
    return found


def _first_taken(
    lab: Lab, check: Check, baseline: TimedCase, others: Sequence[TimedCase], sizes: TimedSizes
) -> Sample | None:
    """The largest size that is quick, of the first dimension that has one.

    It is reached in steps, since time and memory may grow with the square of a size, as in attention. A size that the
    baseline refuses is none of the model's, and needs no word.
    """
    seen = check.seen[baseline.target.id]
    with RestartingSession(lab, seen._replace(case=baseline.case.measured())) as session:
        for samples in sizes.large(seen.output_bytes):
            taken, failure = None, None
            for sample in samples:
                # The first call at a size may compile, and any may stall.
                evidence = session.run(dataclasses.replace(sample, calls=sample.calls * _CALLS))
                if not evidence or (failure := evidence.failure):
                    break
                taken = sample if min(evidence.ms) < _LONGEST_CALL_MS else taken
                if min(evidence.ms) * STEP**2 > _LONGEST_CALL_MS:
                    break
            if failure and failure.status != "run_error":
                remark = Remark.of("large_size_untimed", sample.source, baseline.target.id, failure)
                for item in others:
                    check.drafts[item.target.id].ledger.remarks.append(remark)
            if taken:
                return taken
    return None


def _is_excused(failure: Failure, item: TimedCase, baseline: TimedCase) -> bool:
    """Memory is not held against a size that we made up. Another runtime may refuse one that this one takes without
    a look, but none may hang or die of it."""
    is_alike = item.target.info.runtime == baseline.target.info.runtime
    return failure.status not in ("crashed", "timeout", *["run_error"] * is_alike)


def _enter_failure(lab: Lab, ledger: Ledger, item: TimedCase, sample: Sample, failure: Failure) -> None:
    """As a probe's, so that it is confirmed, names the size, and keeps the feed for explain."""
    suspect = Attempt(Observation(item.case, sample, Evidence(item.target.asked, failure)), Ruling(failure.status))
    attempts = (attempt for _ in range(TRIES) for attempt in afresh(lab, item.case, None, sample, ledger.policy))
    settle(ledger, suspect, (one for one in attempts if one.seen.evidence.failure), extreme=False, is_untainted=True)
