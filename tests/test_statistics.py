import math
import random
import threading
import time
from collections import Counter

import pytest

from onnx_matrix import _host
from onnx_matrix._judge.latency import summarise
from onnx_matrix._judge.statistics import Design, compare_speed, t_quantile
from onnx_matrix._judge.steps import find_steps
from onnx_matrix._lab.room import Needs, living_together
from onnx_matrix._progress import Progress
from onnx_matrix._timing.host_lock import quiet_host
from onnx_matrix._timing.measure import PRESETS
from onnx_matrix_schemas.results import Block, Comparison


@pytest.mark.parametrize(
    ("tails", "freedom", "t"), [(0.05, 1, 12.706), (0.05, 2, 4.303), (0.01, 5, 4.032), (0.001, 30, 3.646)]
)
def test_t_quantiles_match_the_tables(tails, freedom, t):
    assert t_quantile(tails, freedom) == pytest.approx(t, abs=1e-3)


def sequential(ratio, deviation, comparisons=1, trials=2000):
    noise, design, verdicts = random.Random(0), Design(0.05, PRESETS["default"].looks, comparisons), Counter()
    for _ in range(trials):
        logs = [noise.gauss(math.log(ratio), deviation) for _ in range(design.looks[-1])]
        looks = (compare_speed(logs[:count], design).verdict for count in design.looks)
        verdicts[next((verdict for verdict in looks if verdict != "inconclusive"), "inconclusive")] += 1 / trials
    return verdicts


def test_false_alarms_stay_rare_over_all_looks_and_a_whole_matrix():
    alone, among_many = sequential(1, 0.15), sequential(1, 0.15, comparisons=100, trials=6000)
    assert alone["slower"] + alone["faster"] < 0.05
    assert 100 * (among_many["slower"] + among_many["faster"]) < 0.1
    assert alone["inconclusive"] > 0.85


def test_quiet_blocks_decide():
    assert sequential(1, 0.02)["same"] > 0.95
    assert sequential(1.1, 0.02)["slower"] > 0.98
    assert sequential(0.9, 0.02)["faster"] > 0.98
    assert sequential(1.03, 0.005)["slower"] == 0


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
        return [len(group) for group in living_together("abc", lambda _: Needs(megabytes, device))]

    monkeypatch.setattr(_host, "free_memory_mb", lambda: 1000)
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
