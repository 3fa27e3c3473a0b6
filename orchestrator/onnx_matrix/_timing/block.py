"""One block: a process for each timed_case, and the rounds of turns that they take."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import random
import statistics
import sys
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager

from onnx_matrix._compare.evidence import Failure
from onnx_matrix._envs.runner import Pace, Runner
from onnx_matrix._plan.targets import Target
from onnx_matrix._sessions.lab import Lab
from onnx_matrix._sessions.session import Session
from onnx_matrix._system import host
from onnx_matrix._system.process import in_parallel
from onnx_matrix._timing.conditions import LoadWatch, Patience, cpu_seconds, gpu_use, hold, share_one_core
from onnx_matrix._timing.footprint import COUNTS_CPU_TIME, read_footprint
from onnx_matrix._timing.timed_case import TimedCase
from onnx_matrix_schemas.cells import Block
from onnx_matrix_schemas.wire import Turn

_STORED_WARMUPS = 20
# The machine's speed changes from moment to moment, so the shorter a turn, the more it shares with the one beside it.
_ONE_THREAD = Pace(settle_ms=2, turn_ms=4)
# Threads that spin would starve the next turn. Held, they cost no wait, and go on as in a steady loop.
_THREADS_HELD, _THREADS_AWAITED = Pace(settle_ms=3, turn_ms=6, waits=False), Pace(settle_ms=20, turn_ms=40)
_CROWD_TURN_MS, _LONGEST_CROWD_TURN = 30, 500
_SETTLING_CALLS, _LONGEST_SETTLING_MS = 12, 12


def settling_ms(usual_ms: Collection[float], least: float) -> float:
    """How long a turn runs untimed. Caches and branch predictors learn by the call, and one runtime needs more calls
    than another. What that costs is a fraction of a millisecond, and so is lost in a long call."""
    if min(usual_ms, default=0) > 4 * least:
        return 0
    return max(least, min(_SETTLING_CALLS * max(usual_ms, default=0), _LONGEST_SETTLING_MS))


@contextlib.contextmanager
def loaded(
    process_for: Callable[[Target], AbstractContextManager[Runner]],
    group: Sequence[TimedCase],
    load: Callable[[TimedCase, Runner], None],
    failed: Callable[[TimedCase, Failure], None],
) -> Iterator[dict[TimedCase, Runner]]:
    """A process for each, started side by side."""
    runners: dict[TimedCase, Runner] = {}
    leases = {timed_case: contextlib.ExitStack() for timed_case in group}

    def start(timed_case: TimedCase) -> None:
        try:
            runner = leases[timed_case].enter_context(process_for(timed_case.target))
            load(timed_case, runner)
            runners[timed_case] = runner
        except Failure as failure:
            failed(timed_case, failure)
            leases[timed_case].close()

    def haste(timed_case: TimedCase) -> float:
        return -timed_case.blocks[0].load_ms if timed_case.blocks else -timed_case.target.kind.compiles_slowly

    try:
        # The slowest first, so that the others fit in beside it.
        in_parallel(start, sorted(group, key=haste), host.cores())
        if all(timed_case.target.threads == 1 and timed_case.callers < 2 for timed_case in runners):
            share_one_core([runner.pid for runner in runners.values()])
        yield {timed_case: runners[timed_case] for timed_case in group if timed_case in runners}
    except BaseException:
        for runner in runners.values():  # It may be in the middle of a request.
            runner.close()
        raise
    finally:
        in_parallel(contextlib.ExitStack.close, leases.values(), len(leases))


class LiveBlock:
    """The cases of a block that are alive together. Each has a new Block as its last."""

    def __init__(
        self, lab: Lab, order: random.Random, watch: LoadWatch, patience: Patience, weighed: Collection[TimedCase] = ()
    ) -> None:
        """The footprint of those in ``weighed`` is read too."""
        self._weighed = weighed
        self._sessions: dict[TimedCase, tuple[Session, float | None]] = {}
        self._cpu_ms: dict[TimedCase, list[float]] = {}
        self._lab, self._order, self._watch, self._patience = lab, order, watch, patience
        self._runners: dict[TimedCase, Runner] = {}
        self._usual_ms: dict[TimedCase, float] = {}

    @contextlib.contextmanager
    def started(self, group: Sequence[TimedCase]) -> Iterator[None]:
        def failed(timed_case: TimedCase, failure: Failure) -> None:
            timed_case.failure = failure

        # Not forks: those would share one memory layout.
        with loaded(self._lab.start, group, self._load, failed) as self._runners:
            yield
            for timed_case, runner in self._runners.items():
                timed_case.memory_mb = timed_case.blocks[-1].peak_memory_mb = runner.peak_memory_mb()
                if COUNTS_CPU_TIME and timed_case in self._cpu_ms:
                    timed_case.blocks[-1].cpu_ms = statistics.median(self._cpu_ms[timed_case])
            self._weigh([case for case in self._runners if case in self._weighed and not case.failure])

    def _weigh(self, cases: Sequence[TimedCase]) -> None:
        def weigh(case: TimedCase) -> None:
            block, (session, untouched_mb) = case.blocks[-1], self._sessions[case]
            hold(session.runner.pid, False)
            read_footprint(session, block, case.batch, untouched_mb)

        # Threads that spin on one core do so at another pace.
        in_parallel(weigh, cases, 1 if any(case.target.threads > 1 for case in cases) else host.cores())

    def _load(self, timed_case: TimedCase, runner: Runner) -> None:
        untouched_mb = host.untouched_mb(runner.pid)
        session, fixed = Session(runner, timed_case.case.measured()), self._lab.settings.warmup
        self._sessions[timed_case] = session, untouched_mb
        session.bind(timed_case.feeds, timed_case.callers)
        warmup = runner.warm_until_steady() if fixed is None else runner.warm(fixed)
        self._usual_ms[timed_case] = statistics.fmean(warmup[-len(timed_case.feeds) :] or [0])
        kept = warmup[:_STORED_WARMUPS] + warmup[_STORED_WARMUPS:][-_STORED_WARMUPS:]
        timed_case.blocks.append(Block(load_ms=session.load_ms, peak_memory_mb=None, warmup_ms=kept, turns_ms=[]))

    def play(
        self, players: Sequence[TimedCase], first: int, counts: Sequence[int], usual_ms: float | None = None
    ) -> None:
        """One round for each count, which is 0 unless the user fixed it. Each takes the next feed, on all alike."""
        before = sum(cpu_seconds(runner.pid) for runner in self._runners.values())
        with self._watch.watching():
            for number, count in enumerate(counts, first):
                for player, turn in self._round(players, self._pace(players, count, usual_ms), number).items():
                    self._keep(player, turn)
        self._watch.own_seconds += sum(cpu_seconds(runner.pid) for runner in self._runners.values()) - before

    def _ready(self, players: Sequence[TimedCase]) -> list[TimedCase]:
        return [player for player in players if player in self._runners and not player.failure]

    def _is_cold(self, players: Sequence[TimedCase]) -> bool:
        """With no warm-up, the first inference is the first that is timed: nothing settles, and nothing is retaken."""
        return not all(player.blocks[-1].warmup_ms or player.blocks[-1].turns_ms for player in self._ready(players))

    def _pace(self, players: Sequence[TimedCase], count: int, usual_ms: float | None) -> Pace:
        """The same for all, so that none is timed warmer than another."""
        targets = [timed_case.target for timed_case in self._runners]
        can_hold = sys.platform == "linux" and all(target.info.device == "cpu" for target in targets)
        pace = _ONE_THREAD
        if any(target.threads > 1 for target in targets):
            pace = _THREADS_HELD if can_hold else _THREADS_AWAITED
        if callers := max((timed_case.callers for timed_case in self._runners), default=0):
            wanted = min(_LONGEST_CROWD_TURN, math.ceil(_CROWD_TURN_MS / max(usual_ms or 0, 1e-3)))
            return dataclasses.replace(pace, count=max(wanted, 3 * callers))
        settle_ms = 0 if self._is_cold(players) else settling_ms(self._usual_ms.values(), pace.settle_ms)
        return dataclasses.replace(pace, count=count, settle_ms=settle_ms)

    def _round(self, players: Sequence[TimedCase], pace: Pace, number: int) -> dict[TimedCase, Turn]:
        is_cold = self._is_cold(players)
        while True:
            order = self._ready(players)
            self._order.shuffle(order)
            started, turns = time.monotonic(), {}
            for player in order:
                feed = number * pace.count if player.callers else number
                try:
                    turns[player] = self._turn(player, pace, feed)
                except Failure as failure:
                    player.failure = failure
            if is_cold or not self._patience.retakes(turns.values(), time.monotonic() - started):
                return turns

    def _turn(self, timed_case: TimedCase, pace: Pace, feed: int) -> Turn:
        runner = self._runners[timed_case]
        if not pace.waits:
            hold(runner.pid, False)
        turn = runner.turn(pace, feed)
        if not pace.waits:
            hold(runner.pid, True)
        if timed_case.target.info.device == "gpu" and (use := gpu_use(runner.pid)):
            timed_case.gpu.append(use)
        return turn

    def _keep(self, timed_case: TimedCase, turn: Turn) -> None:
        block = timed_case.blocks[-1]
        block.turns_ms.append(turn["ms"])
        block.walls_ms += [turn["wall_ms"]] if timed_case.callers else []
        self._usual_ms[timed_case] = statistics.median(turn["ms"])
        timed_case.cpu_ms += turn["cpu_ms"]
        self._cpu_ms.setdefault(timed_case, []).append(turn["cpu_ms"] / len(turn["ms"]))
        timed_case.never_quiet |= not turn["quiet"]
