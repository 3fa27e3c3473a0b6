"""The timed loop, and the wait that keeps one runner's idle threads out of the next one's turn."""

from __future__ import annotations

import contextlib
import gc
import math
import os
import statistics
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from onnx_matrix_schemas.wire import Turn

_LONGEST_SPIN_S = 1.0
_WINDOW_MS, _STILL_FALLING, _MOST_WINDOWS = 10, 0.9, 30
_LONGEST_TURN = 100
_LEAST_IDLE_MS = 0.5
# The low bits of the id that pthread_getcpuclockid gives. A runtime's threads have no handle in Python to ask it with.
_THREAD_CPU_CLOCK = 6
Infer = Callable[[], object]
Result = TypeVar("Result")


def warm(infers: Sequence[Infer], count: int, seconds: float, heartbeat: Callable[[], None]) -> list[float]:
    samples: list[float] = []
    started = now = time.perf_counter()
    while len(samples) < count or now - started < seconds:
        infer, before = infers[len(samples) % len(infers)], time.perf_counter()
        if samples:
            infer()
        samples.append((time.perf_counter() - before) * 1e3 if samples else once(infer)[1])
        now = time.perf_counter()
        heartbeat()
    return samples


def once(work: Callable[[], Result]) -> tuple[Result, float]:
    """For what a process does only once, and so cannot average: its milliseconds, less those spent without a core."""
    queued, started = _own_queued_ms(), time.perf_counter()
    result = work()
    ms = (time.perf_counter() - started) * 1e3
    return result, max(ms - (_own_queued_ms() - queued), ms / 100)


def _own_queued_ms() -> float:
    with contextlib.suppress(OSError, IndexError), open("/proc/thread-self/schedstat", "rb") as file:
        return int(file.read().split()[1]) / 1e6
    return 0


def idle_cpu_ms(infer: Infer) -> float:
    """What the runtime's threads burn after a call, until they sleep."""
    if sys.platform == "linux" and len(os.listdir("/proc/self/task")) == 1:
        return _LEAST_IDLE_MS
    burnt = []
    for _ in range(3):
        infer()
        before = _cpu_seconds() - time.thread_time()
        is_quiet = wait_until_quiet()
        burnt.append((_cpu_seconds() - time.thread_time() - before) * 1e3)
        if not is_quiet or burnt[0] < _LEAST_IDLE_MS:
            break
    return max(_LEAST_IDLE_MS, statistics.median(burnt))


def warm_until_steady(infers: Sequence[Infer], heartbeat: Callable[[], None]) -> list[float]:
    """Until a window of calls is no faster than the one before. The first on each feed is no guide to the rest."""
    samples, before = warm(infers, len(infers), 0, heartbeat), math.inf
    for _ in range(_MOST_WINDOWS):
        window = warm(infers, len(infers), _WINDOW_MS / 1e3, heartbeat)
        usual = sum(statistics.median(window[feed :: len(infers)]) for feed in range(len(infers)))
        is_like_the_first = len(samples) == len(infers) and usual > max(_STILL_FALLING * sum(samples), _WINDOW_MS)
        samples += window
        if usual > _STILL_FALLING * before or is_like_the_first:
            break
        before = usual
    return samples


def turn(infer: Infer, settle_ms: float, turn_ms: float, count: int, watches_queue: bool) -> Turn:
    """Times ``count`` inferences, or else as many as ``turn_ms`` takes."""
    clock, samples = time.perf_counter_ns, []
    gc.disable()
    try:
        # The previous runner emptied the caches.
        until = clock() + settle_ms * 1e6
        while settle_ms and clock() < until:
            infer()
        queued = _queued_ms() if watches_queue else 0
        cpu, until = _cpu_seconds(), math.inf if count else clock() + turn_ms * 1e6
        for _ in range(count or _LONGEST_TURN):
            before = clock()
            infer()
            after = clock()
            samples.append(after - before)
            if after > until:
                break
        cpu = _cpu_seconds() - cpu
    finally:
        gc.enable()
    queued = _queued_ms() - queued if watches_queue else 0
    ms = [max(sample, 1) / 1e6 for sample in samples]
    return Turn(ms=ms, cpu_ms=cpu * 1e3, queued_ms=queued, wall_ms=0, quiet=True)


def _cpu_seconds() -> float:
    """Of all threads. Linux adds a running thread's only at a tick, every few ms, or when its own clock is read."""
    if sys.platform == "linux":
        for thread in os.listdir("/proc/self/task"):
            with contextlib.suppress(OSError):
                time.clock_gettime(~int(thread) << 3 | _THREAD_CPU_CLOCK)
    return time.process_time()


def _queued_ms() -> float:
    """How long this process's threads have been ready to run, and had no core. Linux counts it."""
    return sum(int(counts.split()[1]) for _, counts in _of_each_thread("schedstat")) / 1e6


def _of_each_thread(name: str) -> Iterator[tuple[int, bytes]]:
    for thread in os.listdir("/proc/self/task"):
        # It may have ended since it was listed.
        with contextlib.suppress(OSError), open(f"/proc/self/task/{thread}/{name}", "rb") as file:
            yield int(thread), file.read()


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
    me = threading.get_native_id()
    return any(thread != me and stat.rpartition(b") ")[2].startswith(b"R") for thread, stat in _of_each_thread("stat"))


def _cpu_in_use() -> bool:
    before = time.process_time()
    time.sleep(0.02)  # Windows counts CPU time in steps of 15.6 ms.
    return time.process_time() - before > 0.004
