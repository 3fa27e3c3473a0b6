"""Figures and ratios from the raw samples of blocks."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence

from onnx_matrix._judge.statistics import Design, compare_speed
from onnx_matrix_schemas.results import Block, Comparison, Latency

# Load time and memory vary more than latency, and matter less.
_SIDE_MARGIN = 0.2
_SAMPLES_IN_TAIL = 5


def log_ratios(blocks: Sequence[Block], baseline: Sequence[Block]) -> list[float]:
    """One for each block: the median over its rounds, each of which sets a turn against the baseline's beside it."""
    return [
        statistics.median(
            math.log(statistics.median(turn) / statistics.median(other))
            for turn, other in zip(mine.turns_ms, theirs.turns_ms, strict=False)
        )
        for mine, theirs in zip(blocks, baseline, strict=False)
    ]


def summarise(blocks: list[Block], comparison: Comparison, baseline: Sequence[Block] = ()) -> Latency:
    samples = sorted(sample for block in blocks for turn in block.turns_ms for sample in turn)
    shares = {"p50": 0.5, "p90": 0.9, "p99": 0.99}
    at = {name: samples[math.ceil(share * len(samples)) - 1] for name, share in shares.items()}
    peaks = [block.peak_memory_mb for block in blocks if block.peak_memory_mb]
    pairs = list(zip(blocks, baseline, strict=False))
    return Latency(
        **comparison.model_dump(),
        p50_ms=statistics.median(samples),
        p90_ms=at["p90"],
        p99_ms=at["p99"],
        unsupported_percentiles=[
            n for n, share in shares.items() if len(samples) * (1 - share) < _SAMPLES_IN_TAIL - 1e-6
        ],
        throughput_per_s=1e3 / statistics.fmean(samples),
        load_ms=statistics.median(block.load_ms for block in blocks),
        first_ms=statistics.median((block.warmup_ms or block.turns_ms[0])[0] for block in blocks),
        peak_memory_mb=statistics.median(peaks) if peaks else None,
        load=_side([(mine.load_ms, theirs.load_ms) for mine, theirs in pairs]),
        memory=_side([(mine.peak_memory_mb, theirs.peak_memory_mb) for mine, theirs in pairs]),
        samples=len(samples),
        blocks=blocks,
    )


def drift(blocks: Sequence[Block]) -> float:
    """How far the last half of the blocks is from the first, as a fraction."""
    medians = [statistics.median(sample for turn in block.turns_ms for sample in turn) for block in blocks]
    half = len(medians) // 2
    return statistics.median(medians[-half:]) / statistics.median(medians[:half]) - 1 if half > 1 else 0.0


def _side(pairs: list[tuple[float | None, float | None]]) -> Comparison | None:
    logs = [math.log(mine / theirs) for mine, theirs in pairs if mine and theirs]
    return compare_speed(logs, Design(_SIDE_MARGIN)) if logs else None
