"""Verdicts from log ratios: those of each round, block by block. docs/reference/latency.md gives the reasons."""

from __future__ import annotations

import functools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from onnx_matrix_schemas.cells import Comparison

FALSE_ALARM_RATE = 0.05
_TRIMMED = 0.25
Logs = Sequence[Sequence[float]]


@dataclass(frozen=True)
class ProcessVariance:
    """What is assumed of the difference between two processes of one release, before any is seen."""

    deviation: float
    """It is never taken to be smaller: blocks that happen to agree are no proof of a quiet machine."""
    prior_blocks: int
    """How many blocks the assumption counts for."""

    @property
    def fewest_blocks(self) -> int:
        return 2 if self.prior_blocks else 3


@dataclass(frozen=True)
class Design:
    margin: float
    variance: ProcessVariance
    looks: int = 1
    """How often a verdict is tried for."""
    comparisons: int = 1
    """How many share the false alarm rate: the whole matrix."""


class Estimate(NamedTuple):
    mean: float
    error: float
    freedom: int
    within: float
    """The standard deviation of one round."""
    between: float
    """That of a block, beyond what its rounds account for."""


@functools.cache
def t_quantile(tails: float, freedom: int) -> float:
    """The t beyond which, on both sides together, a share ``tails`` of Student's distribution lies."""
    low, high = 0.0, math.pi / 2
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (middle, high) if 1 - _central_share(middle, freedom) > tails else (low, middle)
    return math.sqrt(freedom) * math.tan(high)


def _central_share(angle: float, freedom: int) -> float:
    # The finite series for whole degrees of freedom, with t = sqrt(freedom) * tan(angle).
    odd, cosine = freedom % 2, math.cos(angle)
    term, total = cosine if odd else 1.0, 0.0
    for power in range(odd, freedom - 1, 2):
        total += term
        term *= cosine**2 * (power + 1) / (power + 2)
    total *= math.sin(angle)
    return (angle + total) * 2 / math.pi if odd else total


def _trimmed(logs: Sequence[float]) -> tuple[float, float, int]:
    """The mean of the middle half; and the sum of squares and degrees of freedom for its error, after Yuen."""
    ordered, cut = sorted(logs), int(_TRIMMED * len(logs))
    kept = ordered[cut : len(ordered) - cut]
    winsorised = [kept[0]] * cut + kept + [kept[-1]] * cut
    centre = statistics.fmean(winsorised)
    return statistics.fmean(kept), sum((log - centre) ** 2 for log in winsorised) * len(logs) / len(kept), len(kept) - 1


def estimate(blocks: Logs, variance: ProcessVariance) -> Estimate:
    """Blocks are weighted by inverse variance, including that between processes. More scatter widens the error."""
    means, squares, freedoms = zip(*map(_trimmed, blocks), strict=True)
    within, others = sum(squares) / max(1, sum(freedoms)), len(blocks) - 1
    weights = [1 / (within / len(block) + variance.deviation**2) for block in blocks]
    mean = sum(weight * value for weight, value in zip(weights, means, strict=True)) / sum(weights)
    scatter = max(others, sum(weight * (value - mean) ** 2 for weight, value in zip(weights, means, strict=True)))
    freedom = max(1, variance.prior_blocks + others)
    widening = max(1, (variance.prior_blocks + scatter) / freedom)
    between = math.sqrt(variance.deviation**2 + (widening - 1) * len(blocks) / sum(weights))
    # What the rounds leave unsure is itself only estimated.
    freedom = min(freedom, sum(freedoms) + others) if any(freedoms) else freedom
    return Estimate(mean, math.sqrt(widening / sum(weights)), freedom, math.sqrt(within), between)


def compare_speed(blocks: Logs, design: Design) -> Comparison:
    if not blocks:
        return Comparison(verdict="inconclusive", cause="few_blocks")
    found, edge = estimate(blocks, design.variance), math.log1p(design.margin)
    mean = found.mean
    if len(blocks) < design.variance.fewest_blocks:
        return Comparison(verdict="inconclusive", ratio=_ratio(mean), cause="few_blocks")
    # Only calling a change can raise an alarm, so only its rate is shared out.
    tails = FALSE_ALARM_RATE / design.looks / max(1, design.comparisons) if abs(mean) > edge else 0.05
    half = t_quantile(tails, found.freedom) * found.error
    result = Comparison(ratio=_ratio(mean), interval=(_ratio(mean - half), _ratio(mean + half)), confidence=1 - tails)
    if abs(mean) > max(edge, half):
        result.verdict = "slower" if mean > 0 else "faster"
    # A gain that may be a little past the margin is no reason to go on measuring.
    elif max(mean + half, half, -mean) < edge:
        result.verdict = "same"
    else:
        result.verdict, result.cause = "inconclusive", "near_margin" if abs(mean) > half else "noise"
        result.spread = found.error * math.sqrt(len(blocks))
    return result


def is_settled(result: Comparison, margin: float) -> bool:
    """Also where the ratio is known closely, and is just too near the margin."""
    if result.cause != "near_margin" or not (result.ratio and result.interval):
        return result.verdict != "inconclusive"
    return math.log(result.interval[1] / result.ratio) < 0.3 * math.log1p(margin)


def _ratio(log: float) -> float:
    return math.exp(max(-25, min(25, log)))
