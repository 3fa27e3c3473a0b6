"""Whether a target costs more in ways that are no latency: to load, in memory, or in CPU time."""

from __future__ import annotations

import itertools
import math
import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple

from onnx_matrix._compare.latency import first_ms
from onnx_matrix._compare.statistics import Design, ProcessVariance, compare_speed
from onnx_matrix_schemas.cells import Aspect, Block, Comparison, Weight

_MARGIN, _LOOKS = 0.2, 3
# A quarter of a lap must add this much for each call, and in all, to be more than the allocator's own stirring.
LEAK_KB_A_CALL, _LEAK_KB = 0.25, 32
MOST_LAPS = 3


class Floor(NamedTuple):
    """Both must be passed: a few milliseconds or megabytes matter to nobody, however many times as much they are."""

    ratio: float
    added: float
    variance: ProcessVariance
    read: Callable[[Block], float | None]
    processes: int = 1
    """So many must all show it. A stall adds to a time, and never takes from it."""
    follows_speed: bool = False
    """It grows with the time of every call, which is another finding."""

    def pairs(self, blocks: Sequence[Block], baseline: Sequence[Block]) -> list[tuple[float, float]]:
        read = ((self.read(mine), self.read(theirs)) for mine, theirs in zip(blocks, baseline, strict=False))
        return [(mine, theirs) for mine, theirs in read if mine and theirs]

    def is_passed(self, value: float, before: float) -> bool:
        return value > self.ratio * before and value - before > self.added


_TIMES, _SIZES = ProcessVariance(0.15, prior_blocks=4), ProcessVariance(0.03, prior_blocks=4)
FLOORS: dict[Aspect, Floor] = {
    "load": Floor(1.5, 15, _TIMES, lambda block: block.load_ms, 3),
    "first_call": Floor(1.5, 15, _TIMES, first_ms, 3, follows_speed=True),
    "memory": Floor(1.2, 32, _SIZES, lambda block: block.peak_memory_mb),
    "address_space": Floor(1.5, 128, _SIZES, lambda block: block.reserved_mb, 2),
    "cpu_time": Floor(1.3, 0.1, _SIZES, lambda block: block.cpu_ms, 3, follows_speed=True),
    "idle_cpu": Floor(1.15, 4, _SIZES, lambda block: block.idle_cpu_ms, 3),
}
OF_THE_FOOTPRINT = ("address_space", "idle_cpu")
"""These take calls of their own to read."""


class Weighed(NamedTuple):
    comparisons: dict[Aspect, Comparison]
    suspects: list[Weight]
    """Those whose lightest process is past the floors."""
    processes: int

    @property
    def heavier(self) -> list[Weight]:
        confirmed = (weight for weight in self.suspects if self.processes >= FLOORS[weight.aspect].processes)
        return [weight for weight in confirmed if weight.interval and weight.interval[0] > 1]

    @property
    def has_suspect_footprint(self) -> bool:
        return any(weight.aspect in OF_THE_FOOTPRINT for weight in self.suspects)

    @property
    def is_settled(self) -> bool:
        """Once one aspect is confirmed, more processes could change no verdict."""
        return bool(self.heavier) or not self.suspects


def weigh(blocks: Sequence[Block], baseline: Sequence[Block], slowdown: float, comparisons: int) -> Weighed:
    found = Weighed({}, [], min(len(blocks), len(baseline)))
    for aspect, floor in FLOORS.items():
        if not (pairs := floor.pairs(blocks, baseline)):
            continue
        design = Design(_MARGIN, floor.variance, _LOOKS, comparisons)
        result = found.comparisons[aspect] = compare_speed([[math.log(a / b)] for a, b in pairs], design)
        value, before = _typical(pairs)
        usual = statistics.median(theirs for _, theirs in pairs) * (max(1, slowdown) if floor.follows_speed else 1)
        if floor.is_passed(min(mine for mine, _ in pairs), usual):
            found.suspects.append(
                Weight(aspect=aspect, value=value, baseline_value=before, ratio=result.ratio, interval=result.interval)
            )
    return found


def typical_costs(blocks: Sequence[Block], baseline: Sequence[Block]) -> dict[Aspect, list[float]]:
    """This side's and the baseline's, from the same processes as their ratio."""
    return {aspect: _typical(pairs) for aspect, floor in FLOORS.items() if (pairs := floor.pairs(blocks, baseline))}


def _typical(pairs: Sequence[tuple[float, float]]) -> list[float]:
    return [statistics.geometric_mean(side) for side in zip(*pairs, strict=True)]


def growth_kb_per_call(lows_kb: Sequence[float], calls: int) -> tuple[float, bool]:
    """From the least memory seen in each quarter of a lap of so many calls; and whether it has yet to level off.

    After the first lap the requests are the same again, so only a leak grows in every quarter.
    """
    steps = [after - before for before, after in itertools.pairwise(lows_kb)][-2 if len(lows_kb) <= 4 else -4 :]
    is_growing = min(steps) >= max(_LEAK_KB, LEAK_KB_A_CALL * calls / 4)
    return max(0, statistics.fmean(steps) if is_growing else min(steps)) * 4 / calls, is_growing
