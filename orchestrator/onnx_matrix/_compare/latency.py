"""Figures and ratios from the raw samples of blocks."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence

from onnx_matrix._compare.statistics import ProcessVariance
from onnx_matrix_schemas.cells import Block, Comparison, Latency

_SAMPLES_IN_TAIL = 5
# Where its buffers and code happen to lie can decide a short call. In a long one that evens out.
_LONG_CALL_MS = 5
_LONG_CALLS, _SHORT_CALLS = ProcessVariance(0.007, prior_blocks=8), ProcessVariance(0.005, prior_blocks=0)


def samples_of(blocks: Sequence[Block]) -> list[float]:
    return [sample for block in blocks for turn in block.turns_ms for sample in turn]


def variance_of(baseline: Sequence[Block]) -> ProcessVariance:
    return _LONG_CALLS if baseline and statistics.median(baseline[0].turns_ms[0]) >= _LONG_CALL_MS else _SHORT_CALLS


def margin_for(baseline: Sequence[Block], margin: float, margin_ms: float) -> float:
    return max(margin, margin_ms / statistics.median(baseline[0].turns_ms[0])) if baseline else margin


def log_ratios(blocks: Sequence[Block], baseline: Sequence[Block]) -> list[list[float]]:
    """For each block, each round's turn against the baseline's beside it."""

    def figures(block: Block) -> list[float]:
        return block.walls_ms or [statistics.median(turn) for turn in block.turns_ms]

    return [
        [math.log(one / other) for one, other in zip(figures(mine), figures(theirs), strict=False)]
        for mine, theirs in zip(blocks, baseline, strict=False)
    ]


def first_ms(block: Block) -> float:
    return (block.warmup_ms or block.turns_ms[0])[0]


def percentile(ordered: Sequence[float], share: float) -> float:
    return ordered[math.ceil(share * len(ordered)) - 1]


def summarise(blocks: list[Block], comparison: Comparison) -> Latency:
    samples, shares = sorted(samples_of(blocks)), {"p50": 0.5, "p90": 0.9, "p99": 0.99}
    peaks = [block.peak_memory_mb for block in blocks if block.peak_memory_mb]
    return Latency(
        **comparison.model_dump(),
        p50_ms=statistics.median(samples),
        p90_ms=percentile(samples, 0.9),
        p99_ms=percentile(samples, 0.99),
        unsupported_percentiles=[
            n for n, share in shares.items() if len(samples) * (1 - share) < _SAMPLES_IN_TAIL - 1e-6
        ],
        throughput_per_s=1e3 / statistics.fmean(samples),
        load_ms=statistics.median(block.load_ms for block in blocks),
        first_ms=statistics.median(map(first_ms, blocks)),
        peak_memory_mb=statistics.median_low(peaks) if peaks else None,
        samples=len(samples),
        blocks=blocks,
    )


def drift(blocks: Sequence[Block]) -> float:
    """How far the last half of the blocks is from the first, as a fraction."""
    medians = [statistics.median(samples_of([block])) for block in blocks]
    half = len(medians) // 2
    return statistics.median(medians[-half:]) / statistics.median(medians[:half]) - 1 if half > 1 else 0.0
