"""Spends rounds and processes until each target is decided. docs/reference/latency.md gives the method."""

from __future__ import annotations

import math
import random
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass

from onnx_matrix._compare.latency import drift, log_ratios, margin_for, variance_of
from onnx_matrix._compare.statistics import Design, compare_speed, estimate, is_settled
from onnx_matrix._compare.weights import weigh
from onnx_matrix._sessions.lab import Lab
from onnx_matrix._sessions.memory_budget import groups_that_fit
from onnx_matrix._timing.block import LiveBlock
from onnx_matrix._timing.conditions import LoadWatch, Patience
from onnx_matrix._timing.timed_case import TimedCase

_DRIFT = 0.2
# The evidence grows by a third or more between two looks, so that there are about this many.
LOOKS = 10
_MOST_ROUNDS, _LEAST_DEVIATION = 60, 0.015
_MOST_BLOCKS_TO_WEIGH = 8
_SLOW_ROUND_S = 1


@dataclass(frozen=True)
class Effort:
    fewest_blocks: int
    most_blocks: int
    rounds: int
    """The fewest in a block. Slow models get fewer."""
    budget_s: float
    """For each target that is compared."""


PRESETS = {"quick": Effort(1, 30, 4, 8), "default": Effort(1, 60, 5, 45), "rigorous": Effort(8, 120, 20, 300)}
SCREENING = Effort(1, 1, 8, 10)


class Benchmark:
    """The caller holds the host's lock."""

    def __init__(self, lab: Lab, comparisons: int = 1, effort: Effort | None = None) -> None:
        self.lab, self.comparisons = lab, comparisons
        self.effort = effort or PRESETS[lab.settings.preset]
        self.order, self.watch = random.Random(lab.settings.seed), LoadWatch()
        self._drifted = False

    def warnings(self) -> list[str]:
        drifted = "The machine's speed drifted while measuring. Ratios allow for that; single times do not."
        return [*self.watch.warnings(), *([drifted] if self._drifted else [])]

    def run(
        self,
        baseline: TimedCase,
        others: Sequence[TimedCase],
        deadline: float = math.inf,
        margin_ms: float | None = None,
        weighs: bool = False,
    ) -> None:
        """``margin_ms`` is the model's own. With ``weighs``, a target that may be heavier gets more processes too."""
        budget = self.lab.settings.budget or self.effort.budget_s * max(2, len(others))
        margin_ms = self.lab.settings.margin_ms if margin_ms is None else margin_ms
        _Race(self, baseline, others, min(deadline, time.monotonic() + budget), margin_ms, weighs).run()
        self._drifted |= not baseline.failure and abs(drift(baseline.blocks)) > _DRIFT


class _Race:
    def __init__(
        self,
        benchmark: Benchmark,
        baseline: TimedCase,
        others: Sequence[TimedCase],
        deadline: float,
        margin_ms: float,
        weighs: bool,
    ) -> None:
        self._benchmark, self._lab, self._effort = benchmark, benchmark.lab, benchmark.effort
        self._baseline, self._active, self._deadline = baseline, list(others), deadline
        self._patience, self._margin_ms, self._weighs = Patience(), margin_ms, weighs
        self._rounds = 0
        self._start_s = 0.0

    @property
    def _design(self) -> Design:
        blocks = self._baseline.blocks
        return Design(
            margin_for(blocks, self._lab.settings.margin, self._margin_ms),
            variance_of(blocks),
            LOOKS,
            self._benchmark.comparisons,
        )

    @property
    def _fewest_blocks(self) -> int:
        return max(self._effort.fewest_blocks, self._design.variance.fewest_blocks)

    def run(self) -> None:
        baseline, started = self._baseline, time.monotonic()
        for count in range(1, self._effort.most_blocks + 1):
            self._lab.progress.status(
                f"measuring {baseline.case.model.name}: block {count}, {len(self._active)} undecided"
            )
            self._block()
            if baseline.failure:
                return
            now, is_enough = time.monotonic(), count >= self._fewest_blocks
            # The default budget gives way to the first verdict; one that the user set does not.
            is_spent = now + (now - started) / count > self._deadline and (is_enough or bool(self._lab.settings.budget))
            self._active = [
                item for item in self._active if not (item.failure or self._is_done(item, is_enough, is_spent))
            ]
            if is_spent or (is_enough and not self._active):
                return

    def _is_done(self, timed_case: TimedCase, is_enough: bool, is_spent: bool) -> bool:
        blocks, baseline = timed_case.blocks, self._baseline.blocks
        result = timed_case.comparison = compare_speed(log_ratios(blocks, baseline), self._design)
        result.margin = self._design.margin
        result.budget_spent = is_spent and result.verdict == "inconclusive"
        if self._weighs:
            timed_case.weighed = weigh(blocks, baseline, result.ratio or 1, self._benchmark.comparisons)
            if not timed_case.weighed.is_settled and len(blocks) < _MOST_BLOCKS_TO_WEIGH:
                return False
        return is_enough and is_settled(result, self._design.margin)

    def _to_weigh(self) -> list[TimedCase]:
        """A footprint takes more calls. It counts only if every process shows it, so one that does not clears it."""
        doubted = [item for item in self._active if not item.weighed or item.weighed.has_suspect_footprint]
        is_first = not self._baseline.blocks
        return [self._baseline, *doubted] if self._weighs and (doubted or is_first) else []

    def _block(self) -> None:
        everyone = [self._baseline, *self._active]
        groups = list(groups_that_fit(everyone, TimedCase.needs))
        first, rounds, weighed = self._rounds, 0, self._to_weigh()
        for group in groups:
            self._patience.renew()
            benchmark = self._benchmark
            block = LiveBlock(self._lab, benchmark.order, benchmark.watch, self._patience, weighed)
            started = time.monotonic()
            with block.started(group):
                loading = sum(item.blocks[-1].load_ms for item in group if item.blocks) / 1e3
                self._start_s = max(time.monotonic() - started, loading)
                if self._baseline.failure:
                    return
                if rounds:  # Those that did not fit beside the baseline take as many as it took.
                    block.play(group, first, self._counts(rounds), self._usual_ms)
                else:
                    rounds = self._play(block, [item for item in group if item is not self._baseline])

    @property
    def _usual_ms(self) -> float:
        block = self._baseline.blocks[0]
        return statistics.fmean(block.warmup_ms[-len(self._baseline.feeds) :] or [1])

    def _counts(self, rounds: int) -> list[int]:
        fixed = self._lab.settings.iterations
        return [len(range(index, fixed, rounds)) if fixed else 0 for index in range(rounds)]

    def _play(self, block: LiveBlock, rivals: list[TimedCase]) -> int:
        """Returns how many rounds it took. A rival that has had enough of this block sits out the rest."""
        baseline, fixed = self._baseline, self._lab.settings.iterations
        is_slow = self._usual_ms * (1 + len(rivals)) > _SLOW_ROUND_S * 1e3
        step, played = min(fixed, 2 * self._effort.rounds) if fixed else 2 if is_slow else self._effort.rounds, 0
        while True:
            started = time.monotonic()
            block.play([baseline, *rivals], self._rounds, self._counts(step), self._usual_ms)
            round_s, played, self._rounds = (time.monotonic() - started) / step, played + step, self._rounds + step
            if fixed or baseline.failure or self._effort.most_blocks <= 2 or time.monotonic() > self._deadline:
                return played
            wanted = {item: self._rounds_wanted(item, round_s) for item in rivals if not item.failure}
            if not (rivals := [item for item, rounds in wanted.items() if rounds > played]):
                return played
            step = min(max(2 if is_slow else 3, self._rounds // 3), max(wanted.values()) - played)

    def _rounds_wanted(self, timed_case: TimedCase, round_s: float) -> int:
        """As many as narrow the interval faster than another process would. None once that is all that is lacking."""
        logs, design = log_ratios(timed_case.blocks, self._baseline.blocks), self._design
        if_the_rest_agree = [*logs, *[logs[-1]] * (self._fewest_blocks - len(logs))]
        if is_settled(compare_speed(if_the_rest_agree, design), design.margin):
            return 0
        found = estimate(logs, design.variance)
        # Where nothing is assumed of the variance between processes, each new one also shows how large it is.
        between = found.between if design.variance.prior_blocks else max(found.between, _LEAST_DEVIATION)
        return min(_MOST_ROUNDS, round(found.within / between * math.sqrt(self._start_s / max(round_s, 1e-6))))
