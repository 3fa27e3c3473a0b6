"""Blocks of short, interleaved turns, until each target is decided. docs/latency.md gives the method."""

from __future__ import annotations

import contextlib
import math
import random
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from onnx_matrix import _host
from onnx_matrix._envs.runner import Runner
from onnx_matrix._judge.evidence import Failure
from onnx_matrix._judge.latency import drift, log_ratios, summarise
from onnx_matrix._judge.statistics import Design, compare_speed, is_hopeless
from onnx_matrix._lab.lab import Lab
from onnx_matrix._lab.room import Needs, living_together
from onnx_matrix._lab.session import Case, Session
from onnx_matrix._plan.targets import Target
from onnx_matrix._process import in_parallel
from onnx_matrix._tensors import Values
from onnx_matrix._timing.conditions import LoadWatch, cpu_seconds, gpu_use, share_one_core
from onnx_matrix_schemas.results import Block, Comparison, Latency

_DRIFT = 0.2
_STORED_WARMUPS = 20
_LONGEST_TURN = 200
_STEADY_TURN_MS = 30


@dataclass(frozen=True)
class Effort:
    looks: tuple[int, ...]
    rounds: int
    """In a block. Slow models get fewer."""
    budget_s: float
    """For each target that is compared."""


PRESETS = {
    "quick": Effort((3, 4, 6), 6, 8),
    "default": Effort((3, 4, 6, 9, 14), 10, 45),
    "rigorous": Effort((8, 12, 18, 27, 40), 20, 300),
}
SCREENING = Effort((1,), 6, 10)


@dataclass(eq=False)
class Contender:
    case: Case
    feeds: Sequence[Values]
    memory_mb: float | None = None
    blocks: list[Block] = field(default_factory=list)
    comparison: Comparison | None = None
    failure: Failure | None = None
    cpu_ms: float = 0
    gpu: list[tuple[float, float]] = field(default_factory=list)
    never_quiet: bool = False

    @property
    def target(self) -> Target:
        return self.case.target

    def needs(self) -> Needs:
        return Needs(self.memory_mb, self.target.info.device)

    def latency(self, baseline: Contender) -> Latency | None:
        if self.failure or not self.blocks:
            return None
        comparison = Comparison(verdict="baseline", ratio=1) if self is baseline else self.comparison
        latency = summarise(self.blocks, comparison or Comparison(), () if self is baseline else baseline.blocks)
        latency.baseline = baseline.target.id
        latency.cpu_percent = 100 * self.cpu_ms / sum(sum(turn) for block in self.blocks for turn in block.turns_ms)
        if self.gpu:
            latency.gpu_percent = statistics.median(percent for percent, _ in self.gpu)
            latency.gpu_memory_mb = max(megabytes for _, megabytes in self.gpu)
        return latency


@contextlib.contextmanager
def loaded(
    lab: Lab,
    group: Sequence[Contender],
    load: Callable[[Contender, Runner], None],
    failed: Callable[[Contender, Failure], None],
) -> Iterator[dict[Contender, Runner]]:
    """Fresh runners, started side by side. Not forks: those would share one memory layout, and its luck."""
    runners: dict[Contender, Runner] = {}

    def start(contender: Contender) -> None:
        try:
            runners[contender] = lab.start(contender.target)
            load(contender, runners[contender])
        except Failure as failure:
            failed(contender, failure)
            if contender in runners:
                runners.pop(contender).close()

    try:
        in_parallel(start, group, _host.cores())
        if all(contender.target.threads == 1 for contender in runners):
            share_one_core([runner.pid for runner in runners.values()])
        yield {contender: runners[contender] for contender in group if contender in runners}
    finally:
        in_parallel(Runner.close, runners.values(), len(runners))


class Contest:
    """The caller holds the host's lock."""

    def __init__(self, lab: Lab, comparisons: int = 1, effort: Effort | None = None) -> None:
        self._lab, self._settings = lab, lab.settings
        self._effort = effort or PRESETS[lab.settings.preset]
        self._design = Design(lab.settings.margin, self._effort.looks, comparisons)
        self._random = random.Random(lab.settings.seed)
        self._load = LoadWatch()
        self._drifted = False

    def warnings(self) -> list[str]:
        drifted = "The machine's speed drifted while measuring. Ratios allow for that; single times do not."
        return [*self._load.warnings(), *([drifted] if self._drifted else [])]

    def run(self, baseline: Contender, others: Sequence[Contender], deadline: float = math.inf) -> None:
        looks, active = self._effort.looks, list(others)
        budget = self._settings.budget or self._effort.budget_s * max(2, len(others))
        started, deadline = time.monotonic(), min(deadline, time.monotonic() + budget)
        for count in range(1, looks[-1] + 1):
            self._lab.progress.status(f"measuring {baseline.case.model.name}: block {count}, {len(active)} undecided")
            self._block([baseline, *active], (deadline - time.monotonic()) / max(1, looks[0] + 1 - count))
            active = [contender for contender in active if not contender.failure]
            if baseline.failure:
                break
            now = time.monotonic()
            # The default budget gives way to the first look; one that the user set does not.
            spent = now + (now - started) / count > deadline and (count >= looks[0] or bool(self._settings.budget))
            if count in looks or spent:
                active = [contender for contender in active if not self._decided(contender, baseline, spent)]
                if not active:
                    break
        self._drifted |= abs(drift(baseline.blocks)) > _DRIFT

    def _decided(self, contender: Contender, baseline: Contender, spent: bool) -> bool:
        logs = log_ratios(contender.blocks, baseline.blocks)
        result = contender.comparison = compare_speed(logs, self._design)
        if result.verdict != "inconclusive":
            return True
        result.budget_spent = spent
        return spent or is_hopeless(logs, self._design)

    def _block(self, contenders: list[Contender], seconds: float) -> None:
        blocks: dict[Contender, Block] = {}

        def load(contender: Contender, runner: Runner) -> None:
            session = Session(runner, contender.case)
            session.bind(contender.feeds)
            fixed = self._settings.warmup
            warmup = runner.warm(1 if fixed is None else fixed)
            # The first inference on a device, or of a small model, is no guide to the rest.
            if fixed is None and len(contender.feeds) > 1:
                warmup += runner.warm(len(contender.feeds))
            elif fixed is None and (warmup[0] < _STEADY_TURN_MS / 2 or contender.target.info.device != "cpu"):
                warmup += runner.warm(2, seconds=0.03)
            kept = warmup[:_STORED_WARMUPS] + warmup[_STORED_WARMUPS:][-_STORED_WARMUPS:]
            blocks[contender] = Block(load_ms=session.load_ms, peak_memory_mb=None, warmup_ms=kept, turns_ms=[])

        def failed(contender: Contender, failure: Failure) -> None:
            contender.failure = failure

        self._random.shuffle(contenders)
        for group in living_together(contenders, Contender.needs):
            with loaded(self._lab, group, load, failed) as runners:
                self._turns(runners, blocks, seconds * len(group) / len(contenders))
                for contender, runner in runners.items():
                    contender.memory_mb = blocks[contender].peak_memory_mb = runner.peak_memory_mb()
        for contender, block in blocks.items():
            if not contender.failure:
                contender.blocks.append(block)

    def _turns(self, runners: dict[Contender, Runner], blocks: dict[Contender, Block], seconds: float) -> None:
        usual = {contender: _usual_ms(blocks[contender].warmup_ms, len(contender.feeds)) for contender in runners}
        sizes = {contender: _turn_size(contender, usual[contender]) for contender in runners}
        round_ms = sum(usual[contender] * sum(sizes[contender]) for contender in runners)
        # Long turns are steady, and need few rounds. Half of a block's time is left for starting it.
        worthwhile = self._effort.rounds * min(1, math.sqrt(_STEADY_TURN_MS * len(runners) / max(round_ms, 1e-6)))
        rounds = max(2, round(min(worthwhile, seconds * 500 / max(round_ms, 1e-6))))
        if fixed := self._settings.iterations:
            rounds = min(fixed, self._effort.rounds)
        order, before = list(runners), sum(cpu_seconds(runner.pid) for runner in runners.values())
        with self._load.watching():
            for index in range(rounds):
                self._random.shuffle(order)
                for contender in (contender for contender in order if not contender.failure):
                    count, discard = sizes[contender]
                    if fixed:
                        count = len(range(index, fixed, rounds))
                    self._turn(contender, runners[contender], blocks[contender], count, discard)
        self._load.own_seconds += sum(cpu_seconds(runner.pid) for runner in runners.values()) - before

    def _turn(self, contender: Contender, runner: Runner, block: Block, count: int, discard: int) -> None:
        patience = count + discard if self._settings.iterations else 1.5
        # Each round takes the next feed, on every target alike.
        done = sum(len(item.turns_ms) for item in (*contender.blocks, block))
        try:
            turn = runner.turn(count, discard, patience, done % len(contender.feeds))
        except Failure as failure:
            contender.failure = failure
            return
        block.turns_ms.append(turn["ms"])
        contender.cpu_ms += turn["cpu_ms"]
        contender.never_quiet |= not turn["quiet"]
        if contender.target.info.device == "gpu" and (use := gpu_use(runner.pid)):
            contender.gpu.append(use)


def _usual_ms(warmup_ms: list[float], feeds: int) -> float:
    if feeds > 1 and warmup_ms:
        return statistics.fmean(warmup_ms[-feeds:])
    return min(warmup_ms[-_STORED_WARMUPS:], default=math.inf)


def _turn_size(contender: Contender, usual_ms: float) -> tuple[int, int]:
    """How many inferences to time, and how many to run first so that caches and threads are as in a steady loop."""
    threaded = contender.target.threads > 1
    turn_ms, settle_ms = (40, 20) if threaded else (8, 3)
    count = max(1, min(_LONGEST_TURN, round(turn_ms / max(usual_ms, 1e-6))))
    discard = 0 if usual_ms > 8 * settle_ms else min(_LONGEST_TURN, math.ceil(settle_ms / max(usual_ms, 1e-6)))
    return count, discard
