"""Finds the nights on which a ratio moved and stayed."""

from __future__ import annotations

import itertools
import math
import statistics
from collections.abc import Sequence

_WINDOW, _SHORTEST = 8, 3
_STANDARD_ERRORS = 4.5


def find_steps(ratios: Sequence[float], margin: float) -> list[int]:
    """The index of the first point after each step. Medians throughout, since single nights go wild."""
    logs = [math.log(ratio) for ratio in ratios]
    if len(logs) < 2 * _SHORTEST or max(logs) - min(logs) < math.log1p(margin):
        return []
    # Differences between neighbours give the noise without being swollen by the step itself.
    noise = 1.048 * statistics.median(abs(after - before) for before, after in itertools.pairwise(logs))
    gains = {}
    for index in range(_SHORTEST, len(logs) - _SHORTEST + 1):
        before, after = logs[max(0, index - _WINDOW) : index], logs[index : index + _WINDOW]
        low, high = statistics.median(before), statistics.median(after)
        error = 1.25 * noise * math.sqrt(1 / len(before) + 1 / len(after))
        if abs(high - low) < max(math.log1p(margin), _STANDARD_ERRORS * error):
            continue
        faithful = [
            [abs(x - own) < abs(x - other) for x in side]
            for side, own, other in ((before, low, high), (after, high, low))
        ]
        if all(sum(side) >= 0.75 * len(side) for side in faithful):
            gains[index] = (-sum(side.count(False) for side in faithful), abs(logs[index] - logs[index - 1]))
    steps: list[int] = []
    for index in sorted(gains, key=gains.__getitem__, reverse=True):
        if all(abs(index - other) > _WINDOW // 2 for other in steps):
            steps.append(index)
    return sorted(steps)
