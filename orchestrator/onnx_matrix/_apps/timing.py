"""Times whole runs of an application, in rounds of random order. Each run is a block, as a fresh process is."""

from __future__ import annotations

import math
import random
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

from onnx_matrix._apps.application import Side
from onnx_matrix._compare.latency import log_ratios, margin_for, summarise
from onnx_matrix._compare.statistics import Design, ProcessVariance, compare_speed, is_settled
from onnx_matrix._compare.weights import weigh
from onnx_matrix._sessions.lab import Lab
from onnx_matrix._timing.host_lock import quiet_host
from onnx_matrix._timing.measure import LOOKS, PRESETS
from onnx_matrix._verdict.app_runs import AppRun
from onnx_matrix_schemas.cells import Block, Comparison

# Starting Python, reading files and the scheduler move a whole run by more than they move one call.
_BETWEEN_RUNS = ProcessVariance(0.02, prior_blocks=0)
# A tenth of a second in a whole run matters to nobody.
_LEAST_MARGIN_MS = 100
Pairs = list[tuple[AppRun, AppRun]]


def timed(
    lab: Lab, run: Callable[[Side], AppRun], baseline: Side, others: Sequence[Side], comparisons: int
) -> dict[str, dict[str, Any]]:
    """The fields of each one's cell, by target."""
    settings, effort = lab.settings, PRESETS[lab.settings.preset]
    order, own, pairs = random.Random(settings.seed), list[AppRun](), {side: Pairs() for side in others}
    active, fewest, is_spent = list(others), max(effort.fewest_blocks, _BETWEEN_RUNS.fewest_blocks), False

    def design(side: Side) -> Design:
        # A slower import is paid once, however much work follows. As with a model's load, that is only heavier.
        added_ms = statistics.median([mine.import_ms - theirs.import_ms for mine, theirs in pairs[side]] or [0])
        margin = margin_for(_blocks(own), settings.margin, max(settings.margin_ms, _LEAST_MARGIN_MS) + max(0, added_ms))
        return Design(margin, _BETWEEN_RUNS, LOOKS, comparisons)

    with quiet_host(lab.progress):
        started, budget_s = time.monotonic(), settings.budget or effort.budget_s * max(2, len(others))
        for count in range(1, effort.most_blocks + 1):
            ran = {side: run(side) for side in order.sample([baseline, *active], len(active) + 1)}
            if not ran[baseline].failure:
                own.append(ran[baseline])
                for side in (side for side in active if not ran[side].failure):
                    pairs[side].append((ran[side], ran[baseline]))
            spent_s = (time.monotonic() - started) * (count + 1) / count
            is_spent = spent_s > budget_s and (count >= fewest or bool(settings.budget))
            if count >= fewest:
                active = [
                    side for side in active if not is_settled(_wall(pairs[side], design(side)), design(side).margin)
                ]
            if is_spent or not active:
                break
    found = {side.target.id: _fields(pairs[side], design(side), is_spent) for side in others if pairs[side]}
    if own:
        found[baseline.target.id] = {"latency": summarise(_blocks(own), Comparison(verdict="baseline", ratio=1))}
    for side, runs in ((baseline, own), *((side, [mine for mine, _ in pairs[side]]) for side in others)):
        if runs:
            latency = found[side.target.id]["latency"]
            latency.baseline = baseline.target.id
            latency.cpu_percent = statistics.median(100 * run.cpu_ms / run.wall_ms for run in runs) or None
    return found


def _blocks(runs: Sequence[AppRun]) -> list[Block]:
    return [
        Block(load_ms=run.import_ms, peak_memory_mb=run.peak_memory_mb, warmup_ms=[0], turns_ms=[[run.wall_ms]])
        for run in runs
    ]


def _wall(pairs: Pairs, design: Design) -> Comparison:
    mine, theirs = (_blocks([pair[side] for pair in pairs]) for side in (0, 1))
    return compare_speed(log_ratios(mine, theirs), design).model_copy(update={"margin": design.margin})


def _fields(pairs: Pairs, design: Design, is_spent: bool) -> dict[str, Any]:
    mine, theirs = (_blocks([pair[side] for pair in pairs]) for side in (0, 1))
    latency, weighed = summarise(mine, _wall(pairs, design)), weigh(mine, theirs, 1, design.comparisons)
    latency.budget_spent = is_spent and latency.verdict == "inconclusive"
    latency.memory = weighed.comparisons.get("memory")
    latency.load = weighed.comparisons.get("load")
    if logs := [[math.log(one.cpu_ms / other.cpu_ms)] for one, other in pairs if one.cpu_ms and other.cpu_ms]:
        latency.cpu_time = compare_speed(logs, design)
    return {"latency": latency, "heavier": weighed.heavier}
