"""Whether a target is heavier: to load, on its first call, in memory, or in memory that keeps growing."""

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
_LEAK_KB_A_CALL, _LEAK_KB = 0.25, 32
MOST_LAPS = 3


class Floor(NamedTuple):
    """Both must be passed: a few milliseconds or megabytes matter to nobody, however many times as much they are."""

    ratio: float
    added: float
    variance: ProcessVariance
    read: Callable[[Block], float | None]


FLOORS: dict[Aspect, Floor] = {
    "load": Floor(1.5, 15, ProcessVariance(0.15, prior_blocks=4), lambda block: block.load_ms),
    "first_call": Floor(1.5, 15, ProcessVariance(0.15, prior_blocks=4), first_ms),
    "memory": Floor(1.2, 32, ProcessVariance(0.03, prior_blocks=4), lambda block: block.peak_memory_mb),
}


class Weighed(NamedTuple):
    comparisons: dict[Aspect, Comparison]
    suspects: list[Weight]
    """Those whose estimate is past the floors."""

    @property
    def heavier(self) -> list[Weight]:
        return [weight for weight in self.suspects if weight.interval and weight.interval[0] > 1]

    @property
    def is_settled(self) -> bool:
        """One stall can double a load, which happens once in a process. So a narrow finding gets more processes."""
        is_clear = (weight.interval and weight.interval[0] > FLOORS[weight.aspect].ratio for weight in self.suspects)
        return not self.suspects or any(is_clear)


def weigh(blocks: Sequence[Block], baseline: Sequence[Block], slowdown: float, comparisons: int) -> Weighed:
    """A first call that is only as much longer as every other call belongs to the ``slowdown``."""
    found = Weighed({}, [])
    for aspect, floor in FLOORS.items():
        read = ((floor.read(mine), floor.read(theirs)) for mine, theirs in zip(blocks, baseline, strict=False))
        if not (pairs := [(mine, theirs) for mine, theirs in read if mine and theirs]):
            continue
        design = Design(_MARGIN, floor.variance, _LOOKS, comparisons)
        result = found.comparisons[aspect] = compare_speed([[math.log(a / b)] for a, b in pairs], design)
        value, before = (statistics.median(side) for side in zip(*pairs, strict=True))
        usual = max(1, slowdown) if aspect == "first_call" else 1
        if min(result.ratio or 1, value / before) > floor.ratio * usual and value - before * usual > floor.added:
            found.suspects.append(
                Weight(aspect=aspect, value=value, baseline_value=before, ratio=result.ratio, interval=result.interval)
            )
    return found


def growth_kb_per_call(lows_kb: Sequence[float], calls: int) -> tuple[float, bool]:
    """From the least memory seen in each quarter of a lap of so many calls; and whether it has yet to level off.

    After the first lap the requests are the same again, so only a leak grows in every quarter.
    """
    steps = [after - before for before, after in itertools.pairwise(lows_kb)][-2 if len(lows_kb) <= 4 else -4 :]
    is_growing = min(steps) >= max(_LEAK_KB, _LEAK_KB_A_CALL * calls / 4)
    return max(0, statistics.fmean(steps) if is_growing else min(steps)) * 4 / calls, is_growing
