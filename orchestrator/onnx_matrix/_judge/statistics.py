"""Verdicts from log ratios, one for each block. docs/latency.md gives the reasons."""

from __future__ import annotations

import functools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from onnx_matrix_schemas.results import Comparison

FALSE_ALARM_RATE = 0.05
# Blocks that happen to agree closely are no proof of a quiet machine.
_LEAST_DEVIATION = 0.004


@dataclass(frozen=True)
class Design:
    margin: float
    looks: tuple[int, ...] = (4,)
    """The block counts at which a verdict may be given."""
    comparisons: int = 1
    """How many share the false alarm rate: the whole matrix."""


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


def _half_width(logs: Sequence[float], tails: float, blocks: int) -> float:
    return t_quantile(tails, blocks - 1) * max(statistics.stdev(logs), _LEAST_DEVIATION) / math.sqrt(blocks)


def _tails(design: Design) -> tuple[float, float]:
    """For calling a change, and for ruling one out. Only the first can raise an alarm, so only it is shared out."""
    return FALSE_ALARM_RATE / len(design.looks) / max(1, design.comparisons), 0.05


def compare_speed(logs: Sequence[float], design: Design) -> Comparison:
    if not logs:
        return Comparison(verdict="inconclusive", cause="few_blocks")
    mean, edge = statistics.fmean(logs), math.log1p(design.margin)
    if len(logs) < 3:
        return Comparison(verdict="inconclusive", ratio=_ratio(mean), cause="few_blocks")
    tails = _tails(design)[abs(mean) <= edge]
    half = _half_width(logs, tails, len(logs))
    result = Comparison(ratio=_ratio(mean), interval=(_ratio(mean - half), _ratio(mean + half)), confidence=1 - tails)
    if abs(mean) > max(edge, half):
        result.verdict = "slower" if mean > 0 else "faster"
    elif abs(mean) + half < edge:
        result.verdict = "same"
    else:
        result.verdict = "inconclusive"
        result.cause, result.spread = "near_margin" if abs(mean) > half else "noise", statistics.stdev(logs)
    return result


def is_hopeless(logs: Sequence[float], design: Design) -> bool:
    """True when the ratio is inside the margin, but so near it, or so noisy, that no block left would settle it."""
    mean, edge = abs(statistics.fmean(logs)), math.log1p(design.margin)
    far_enough = len(logs) >= max(3, 0.4 * design.looks[-1])
    return far_enough and edge - _half_width(logs, _tails(design)[1], design.looks[-1]) < mean <= edge


def _ratio(log: float) -> float:
    return math.exp(max(-25, min(25, log)))
