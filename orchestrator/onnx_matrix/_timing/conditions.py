"""What the machine was doing while we measured."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Iterable, Iterator
from importlib.util import find_spec

import psutil

from onnx_matrix._system import host
from onnx_matrix_schemas.wire import Turn

_HEAVY_SHARE = 0.2
_QUEUED_SHARE, _PATIENCE_S = 0.1, 2.0


class Patience:
    """Threads that queue for a core wait for each other too, so such a turn times the scheduler, not the runtime.

    A block sits out a burst of load. A load that outlasts its patience is there to stay, and is measured with."""

    def __init__(self) -> None:
        self._left_s = _PATIENCE_S

    def renew(self) -> None:
        if self._left_s > 0:
            self._left_s = _PATIENCE_S

    def retakes(self, turns: Iterable[Turn], round_s: float) -> bool:
        if not any(turn["queued_ms"] > _QUEUED_SHARE * sum(turn["ms"]) for turn in turns):
            return False
        self._left_s -= round_s
        return self._left_s > 0


class LoadWatch:
    """Other programs' CPU use during timed turns."""

    def __init__(self) -> None:
        self._wall = self._busy = self.own_seconds = 0.0

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        wall, busy = time.monotonic(), _busy_seconds()
        yield
        self._wall += time.monotonic() - wall
        self._busy += _busy_seconds() - busy

    def warnings(self) -> list[str]:
        said = []
        capacity = self._wall * (psutil.cpu_count() or 1)
        if self._wall > 0.5 and (self._busy - self.own_seconds) / capacity > _HEAVY_SHARE:
            said.append("The machine was under heavy load while measuring: times are inflated, and ratios less sure.")
        with contextlib.suppress(AttributeError, OSError):
            if (battery := psutil.sensors_battery()) and battery.power_plugged is False:
                said.append("The machine ran on battery power, which throttles it; plug it in for timings.")
        return said


def _busy_seconds() -> float:
    times = psutil.cpu_times()
    return float(times.user + times.system + getattr(times, "nice", 0) + getattr(times, "steal", 0))


def cpu_seconds(pid: int) -> float:
    try:
        times = psutil.Process(pid).cpu_times()
    except psutil.Error:
        return 0
    return float(times.user + times.system)


def share_one_core(pids: list[int]) -> None:
    """Cores differ in speed from moment to moment, and a process stays on its own. On one core, all meet the same."""
    if sys.platform == "linux" and len(pids) > 1:
        with contextlib.suppress(OSError, psutil.Error):
            # Where the scheduler last put one of them, which is not a core that something else is holding.
            core = psutil.Process(pids[-1]).cpu_num()
            # A runtime may compute on a thread of its own, even when it is given only one.
            for thread in (thread for pid in pids for thread in psutil.Process(pid).threads()):
                with contextlib.suppress(ProcessLookupError):
                    os.sched_setaffinity(thread.id, {core})


def hold(pid: int, is_held: bool) -> None:
    """Only on Linux does a process that is held still die with its parent."""
    with contextlib.suppress(psutil.Error):
        psutil.Process(pid).suspend() if is_held else psutil.Process(pid).resume()


def lacks_gpu_readings() -> bool:
    return host.has_nvidia_gpu() and find_spec("pynvml") is None


def gpu_use(pid: int) -> tuple[float, float] | None:
    """The busiest NVIDIA GPU's utilisation, and the megabytes that the process holds there."""
    if not host.has_nvidia_gpu() or lacks_gpu_readings():
        return None
    import pynvml

    try:
        pynvml.nvmlInit()
        handles = [pynvml.nvmlDeviceGetHandleByIndex(index) for index in range(pynvml.nvmlDeviceGetCount())]
        percent = [pynvml.nvmlDeviceGetUtilizationRates(handle).gpu for handle in handles]
        busiest = handles[percent.index(max(percent))]
        mine = [p.usedGpuMemory for p in pynvml.nvmlDeviceGetComputeRunningProcesses(busiest) if p.pid == pid]
        # In a container, NVML lists the host's process ids.
        used = next(filter(None, mine), None) or pynvml.nvmlDeviceGetMemoryInfo(busiest).used
    except pynvml.NVMLError:
        return None
    return float(max(percent)), used / host.MEGABYTE
