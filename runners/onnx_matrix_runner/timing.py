"""The timed loop, and the wait that keeps one runner's idle threads out of the next one's turn."""

from __future__ import annotations

import gc
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence

_LONGEST_SPIN_S = 1.0


def warm(
    infers: Sequence[Callable[[], object]], count: int, seconds: float, heartbeat: Callable[[], None]
) -> list[float]:
    samples: list[float] = []
    started = beat = now = time.perf_counter()
    while len(samples) < count or now - started < seconds:
        infer, before = infers[len(samples) % len(infers)], time.perf_counter()
        infer()
        now = time.perf_counter()
        samples.append((now - before) * 1e3)
        if now - beat > 0.1:
            heartbeat()
            beat = now
    return samples


def turn(infer: Callable[[], object], count: int, discard: int) -> tuple[list[float], float]:
    """Return each inference's time and the CPU time of them all, in milliseconds."""
    clock = time.perf_counter_ns
    samples = [0] * count
    gc.disable()
    try:
        # The previous runner emptied the caches, and our threads have gone to sleep.
        for _ in range(discard):
            infer()
        cpu = time.process_time()
        for index in range(count):
            before = clock()
            infer()
            samples[index] = clock() - before
        cpu = time.process_time() - cpu
    finally:
        gc.enable()
    return [max(sample, 1) / 1e6 for sample in samples], cpu * 1e3


def wait_until_quiet() -> bool:
    """Return False if the runtime's threads never stopped."""
    deadline = time.monotonic() + _LONGEST_SPIN_S
    busy = _other_threads_runnable if sys.platform == "linux" else _cpu_in_use
    while busy():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.002)
    return True


def _other_threads_runnable() -> bool:
    # Thread states show a spinner even while another process keeps it off the CPU; CPU time would not.
    me = str(threading.get_native_id())
    for thread in os.listdir("/proc/self/task"):
        if thread != me:
            try:
                with open(f"/proc/self/task/{thread}/stat", "rb") as stat:
                    if stat.read().rpartition(b") ")[2].startswith(b"R"):
                        return True
            except OSError:
                continue
    return False


def _cpu_in_use() -> bool:
    before = time.process_time()
    time.sleep(0.02)  # Windows counts CPU time in steps of 15.6 ms.
    return time.process_time() - before > 0.004
