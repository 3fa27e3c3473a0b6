import math
import os
import random
import subprocess
import sys
import threading
import time
from collections import Counter

import pytest

from onnx_matrix._compare.latency import margin_for, summarise
from onnx_matrix._compare.operators import Kernel, account_for, cause_among, differences
from onnx_matrix._compare.statistics import Design, ProcessVariance, compare_speed, t_quantile
from onnx_matrix._compare.steps import find_steps
from onnx_matrix._compare.weights import growth_kb_per_call, weigh
from onnx_matrix._sessions.memory_budget import Needs, groups_that_fit
from onnx_matrix._system import host
from onnx_matrix._system.progress import Progress
from onnx_matrix._timing.block import settling_ms
from onnx_matrix._timing.conditions import Patience
from onnx_matrix._timing.host_lock import quiet_host
from onnx_matrix._timing.measure import LOOKS
from onnx_matrix_runner.timing import turn, warm_until_steady
from onnx_matrix_schemas.cells import Block, Comparison

UNKNOWN_VARIANCE = ProcessVariance(0.005, prior_blocks=0)


@pytest.mark.parametrize(
    ("tails", "freedom", "t"), [(0.05, 1, 12.706), (0.05, 2, 4.303), (0.01, 5, 4.032), (0.001, 30, 3.646)]
)
def test_t_quantiles_match_the_tables(tails, freedom, t):
    assert t_quantile(tails, freedom) == pytest.approx(t, abs=1e-3)


def sequential(ratio, within, between, variance=UNKNOWN_VARIANCE, comparisons=1, trials=400):
    """The first verdict, with a look after each block of six rounds."""
    noise, design, verdicts = random.Random(0), Design(0.05, variance, LOOKS, comparisons), Counter()
    for _ in range(trials):
        centres = [noise.gauss(math.log(ratio), between) for _ in range(LOOKS)]
        blocks = [[noise.gauss(centre, within) for _ in range(6)] for centre in centres]
        looks = (compare_speed(blocks[:count], design).verdict for count in range(1, LOOKS + 1))
        verdicts[next((verdict for verdict in looks if verdict != "inconclusive"), "inconclusive")] += 1 / trials
    return verdicts


@pytest.mark.parametrize(("within", "between"), [(0.3, 0), (0.01, 0.15), (0.15, 0.15)])
def test_false_alarms_stay_rare_whichever_level_the_noise_is_on(within, between):
    alone, among_many = sequential(1, within, between), sequential(1, within, between, comparisons=100)
    assert alone["slower"] + alone["faster"] < 0.05
    assert among_many["slower"] + among_many["faster"] < 0.006
    assert alone["inconclusive"] > 0.6


@pytest.mark.parametrize("variance", [UNKNOWN_VARIANCE, ProcessVariance(0.007, prior_blocks=8)])
def test_quiet_blocks_decide(variance):
    assert sequential(1, 0.04, 0.003, variance)["same"] > 0.95
    assert sequential(1.1, 0.04, 0.003, variance)["slower"] > 0.98
    assert sequential(0.9, 0.04, 0.003, variance)["faster"] > 0.98
    assert sequential(1.03, 0.005, 0.003, variance)["slower"] == 0


def test_one_process_never_decides():
    assert compare_speed([[1.0] * 1000], Design(0.05, ProcessVariance(0.007, prior_blocks=8))).cause == "few_blocks"


@pytest.mark.parametrize("early_ms", [[500], [40, 30, 20, 12, 6, 3], []])
def test_warm_up_goes_on_until_the_times_are_steady(monkeypatch, early_ms):
    now, durations = [0.0], iter(early_ms)
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    samples = warm_until_steady([lambda: now.__setitem__(0, now[0] + next(durations, 1) / 1e3)], lambda: None)
    assert samples[-10:] == pytest.approx([1] * 10) and len(samples) < 60


@pytest.mark.parametrize(("added_ms", "named"), [(0.03, None), (1.1, "Transpose")])
def test_an_operator_that_explains_little_is_no_cause(added_ms, named):
    def side(transpose_ms):
        times = {"Transpose": transpose_ms, "MatMul": 5}
        return [Kernel(op, op, op, frozenset([op]), 1, [ms] * 5) for op, ms in times.items()]

    by_type, by_node = differences(side(0.1 + added_ms), side(0.1))
    assert account_for(by_type, by_node, 1.3) == pytest.approx(1.3 - added_ms)
    assert getattr(cause_among(by_type), "op", None) == named


@pytest.mark.parametrize(
    ("load_ms", "first_ms", "megabytes", "slowdown", "aspects"),
    [
        (40, 20, 200, 1, []),
        (400, 20, 200, 1, ["load"]),
        (40, 200, 400, 1, ["first_call", "memory"]),
        (40, 200, 200, 10, []),
        (54, 20, 230, 1, []),
    ],
)
def test_heavier_takes_both_floors(load_ms, first_ms, megabytes, slowdown, aspects):
    def blocks(load, first, peak):
        return [Block(load_ms=load, peak_memory_mb=peak, warmup_ms=[first], turns_ms=[[1]])] * 3

    found = weigh(blocks(load_ms, first_ms, megabytes), blocks(40, 20, 200), slowdown, 1)
    assert [weight.aspect for weight in found.heavier] == aspects
    assert weigh(blocks(9, 1, 30), blocks(1, 0.1, 10), 1, 1).heavier == []


def test_two_stalled_loads_are_not_the_last_word():
    def weighed(loads):
        mine, theirs = (
            [Block(load_ms=ms, peak_memory_mb=50, warmup_ms=[1], turns_ms=[[1]]) for ms in side]
            for side in (loads, [29] * len(loads))
        )
        return weigh(mine, theirs, 1, 1)

    assert not weighed([46, 60]).is_settled
    assert weighed([46, 60, 29, 30]).is_settled and not weighed([46, 60, 29, 30]).heavier
    assert not weighed([230, 250]).is_settled and not weighed([230, 250, 30]).heavier
    assert weighed([230, 250, 240]).is_settled and weighed([230, 250, 240]).heavier


def test_a_leak_is_told_from_a_cache():
    assert growth_kb_per_call([1000 * step for step in range(12)], 400) == (10, True)
    assert growth_kb_per_call([0, 9000, 15000, 18000, *[18500] * 4], 400) == (0, False)
    assert growth_kb_per_call([0, 0, 0, 50_000], 400) == (0, False)


def test_a_percentile_with_too_few_samples_is_marked():
    block = Block(load_ms=1, peak_memory_mb=None, warmup_ms=[9], turns_ms=[list(range(1, 101))])
    latency = summarise([block], Comparison())
    assert (latency.p50_ms, latency.p90_ms, latency.first_ms, latency.unsupported_percentiles) == (50.5, 90, 9, ["p99"])


def history(seed, step_at=60):
    noise = random.Random(seed)
    wild = [noise.choice([0.8, 1.2, 1.3, 1.5]) if noise.random() < 0.05 else 1 for _ in range(60)]
    return [noise.gauss(1, 0.015) * wild[night] * (1.1 if night >= step_at else 1) for night in range(60)]


def test_flat_histories_show_no_step_and_a_tenth_is_found():
    false = sum(bool(find_steps(history(seed), 0.05)) for seed in range(100))
    places = [5 + seed % 50 for seed in range(100)]
    found = sum(
        any(abs(step - at) <= 2 for step in find_steps(history(seed, at), 0.05)) for seed, at in enumerate(places)
    )
    print(f"steps: {false} false, {found} found")
    assert false <= 2
    assert found >= 90


def test_runners_live_together_only_while_they_fit(monkeypatch):
    def sizes(megabytes, device="cpu"):
        return [len(group) for group in groups_that_fit("abc", lambda _: Needs(megabytes, device))]

    monkeypatch.setattr(host, "free_memory_mb", lambda: 1000)
    assert (sizes(100), sizes(350), sizes(2000), sizes(1, "npu")) == ([3], [2, 1], [1, 1, 1], [1, 1, 1])


def test_the_host_lock_is_fair_and_says_what_it_waits_for(tmp_path, monkeypatch):
    monkeypatch.setenv("ONNX_MATRIX_QUEUE", str(tmp_path))
    order, said = [], []
    progress = Progress()
    progress.notice = said.append

    def wait():
        with quiet_host(progress):
            order.append("waiter")

    waiter = threading.Thread(target=wait)
    with quiet_host(Progress()):
        waiter.start()
        while not said:
            time.sleep(0.01)
        order.append("holder")
    with quiet_host(Progress()):
        order.append("holder again")
    waiter.join()
    assert order == ["holder", "waiter", "holder again"]
    assert "Waiting for another run" in said[0]


@pytest.mark.parametrize(
    ("ms", "ratio", "verdict"), [(0.01, 1.25, "same"), (0.01, 2, "same"), (0.01, 4, "slower"), (1, 1.25, "slower")]
)
def test_a_few_microseconds_are_no_slowdown(ms, ratio, verdict):
    baseline = [Block(load_ms=1, peak_memory_mb=1, warmup_ms=[], turns_ms=[[ms]])]
    logs = [[math.log(ratio) + step / 1000 for step in range(8)]] * 4
    assert compare_speed(logs, Design(margin_for(baseline, 0.05, 0.02), UNKNOWN_VARIANCE)).verdict == verdict


@pytest.mark.parametrize(
    ("usual_ms", "untimed_ms"),
    [([], 2), ([0.02, 0.05], 2), ([0.25, 0.5], 6), ([0.9, 1.0], 12), ([0.1, 40], 12), ([30, 40], 0)],
)
def test_a_turn_settles_for_a_dozen_calls_unless_all_are_long(usual_ms, untimed_ms):
    assert settling_ms(usual_ms, least=2) == untimed_ms


def test_rounds_that_queued_are_retaken_until_the_load_proves_to_stay():
    alone, queued, patience = {"ms": [3, 3], "queued_ms": 0.1}, {"ms": [8], "queued_ms": 4}, Patience()
    assert not patience.retakes([alone, alone], 5)
    assert patience.retakes([alone, queued], 1.5)
    patience.renew()
    assert [patience.retakes([queued], 1.5) for _ in range(2)] == [True, False]
    patience.renew()
    assert not patience.retakes([queued], 0.01)


@pytest.mark.skipif(not os.path.exists("/proc/self/schedstat"), reason="only Linux counts the wait for a core")
def test_a_turn_that_shares_its_core_is_retaken():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as hog:
        try:
            timed = turn(lambda: sum(range(500_000)), 0, 0, 30, watches_queue=True)
        finally:
            hog.kill()
            os.sched_setaffinity(0, cores)
    assert Patience().retakes([timed], 0.1)
