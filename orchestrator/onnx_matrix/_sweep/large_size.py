"""Times a large size too, where a call at the default size is mostly Python's way into the runtime."""

from __future__ import annotations

import statistics
from collections.abc import Sequence

from onnx_matrix._compare.evidence import Failure
from onnx_matrix._compare.latency import margin_for, samples_of
from onnx_matrix._execute.checker import Check
from onnx_matrix._inputs.probes import Probe
from onnx_matrix._inputs.timed_sizes import TimedSizes
from onnx_matrix._models.samples import Sample
from onnx_matrix._sessions.lab import Lab
from onnx_matrix._sessions.observe import observe
from onnx_matrix._timing.measure import Benchmark
from onnx_matrix._timing.timed_case import TimedCase
from onnx_matrix_schemas.cells import LargeSize, Remark

_LONGEST_CALL_MS = 50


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
    large = sizes.large(check.seen[baseline.target.id].output_bytes)
    if not (sample := next((sample for sample in large if _is_taken(lab, baseline, sample)), None)):
        return {}
    # No application may ever reach that size, so what differs only there is fragile. It is known to be quick.
    check.probe_also([item.target.id for item in (baseline, *others)], Probe(sample, cost=0, extreme=True))
    first, *rest = (TimedCase(item.case, sample.calls, item.memory_mb) for item in (baseline, *others))
    benchmark.run(first, rest, margin_ms=margin_ms)
    found = {}
    for item, grown in zip(others, rest, strict=True):
        ledger = check.drafts[item.target.id].ledger
        if grown.failure and not first.failure and not _may_refuse(grown.failure, item, baseline):
            item.failure = grown.failure
        elif failure := first.failure or grown.failure:
            ledger.remarks.append(Remark.of("large_size_untimed", sample.source, failure))
        elif grown.comparison:
            is_slower = grown.comparison.verdict == "slower"
            found[item] = LargeSize(
                **grown.comparison.model_dump(),
                size=sample.source,
                p50_ms=statistics.median(samples_of(grown.blocks)),
                baseline_p50_ms=statistics.median(samples_of(first.blocks)),
                file=ledger.keep_feeds(sample) if is_slower else None,
            )
    return found


def _is_taken(lab: Lab, baseline: TimedCase, sample: Sample) -> bool:
    evidence = observe(lab, baseline.case.measured(), sample).evidence
    return not evidence.failure and evidence.ms[0] < _LONGEST_CALL_MS


def _may_refuse(failure: Failure, item: TimedCase, baseline: TimedCase) -> bool:
    """Another runtime may refuse a size that this one takes without a look, but none may hang or die of it."""
    is_alike = item.target.info.runtime == baseline.target.info.runtime
    return failure.status == "skipped" or (failure.status == "run_error" and not is_alike)
