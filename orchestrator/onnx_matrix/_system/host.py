"""Facts about this machine."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import platform
import sys
from pathlib import Path

import psutil

from onnx_matrix._system.files import digest
from onnx_matrix_schemas.cells import Host

MEGABYTE = 1024**2
# What cuInit gives with no device, and where the library is only a stub to link with.
_NO_CUDA_DEVICE = (100, 34)
_DEVICE_FILES = {"gpu": ("dri/renderD*", "dxg", "kfd"), "npu": ("accel/accel*", "fastrpc-cdsp*")}
_WINDOWS_CLASSES = {"gpu": "4d36e968-e325-11ce-bfc1-08002be10318", "npu": "f01a9d53-3ff6-48d2-9f97-c8a7004be10c"}


def platform_name() -> str:
    return {"win32": "windows", "darwin": "macos"}.get(sys.platform, "linux")


def cores() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def free_memory_mb() -> float:
    free = int(psutil.virtual_memory().available)
    # In a container the host's free memory is not ours.
    with contextlib.suppress(OSError, ValueError):
        group = Path("/sys/fs/cgroup")
        used = int((group / "memory.stat").read_text().partition("anon ")[2].split()[0])
        free = min(free, int((group / "memory.max").read_text()) - used)
    return free / MEGABYTE


def _status_mb(pid: int, *keys: str) -> list[float]:
    status = Path(f"/proc/{pid}/status").read_text()
    return [int(status.partition(f"{key}:")[2].split()[0]) / 1024 for key in keys]


def untouched_mb(pid: int) -> float | None:
    """The most address space that it has held, beyond the most memory. Only Linux keeps that."""
    with contextlib.suppress(OSError, IndexError):
        reserved, touched = _status_mb(pid, "VmPeak", "VmHWM")
        return reserved - touched
    return None


def peak_memory_mb(pid: int) -> float | None:
    try:
        if sys.platform == "linux":
            return _status_mb(pid, "VmHWM")[0]
        memory = psutil.Process(pid).memory_info()
        return float(getattr(memory, "peak_wset", memory.rss)) / MEGABYTE
    except (OSError, IndexError, psutil.Error):
        return None


def memory_kb(pid: int) -> float:
    try:
        return float(psutil.Process(pid).memory_info().rss) / 1024
    except psutil.Error:
        return 0


def _processor() -> str:
    with contextlib.suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


@functools.cache
def this_host() -> Host:
    system, processor = f"{platform_name()}-{platform.machine().lower()}", _processor()
    return Host(
        # The kind of machine, not its name: a CI runner has a new name every night.
        id=digest([system, processor, cores()])[:12],
        name=platform.node(),
        platform=system,
        processor=processor,
        cores=cores(),
        memory_mb=psutil.virtual_memory().total // MEGABYTE,
    )


@functools.cache
def has_nvidia_gpu() -> bool:
    """One whose driver is broken counts, so that it fails instead of being skipped."""
    try:
        return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1").cuInit(0) not in _NO_CUDA_DEVICE
    except OSError:
        return any(Path("/dev").glob("nvidia[0-9]*"))


@functools.cache
def devices() -> frozenset[str]:
    """The kinds of device that the system lists, of any maker."""
    found = {"cpu", "auto", *filter(_is_listed, ("gpu", "npu"))}
    return frozenset(found | ({"gpu"} if has_nvidia_gpu() else set()))


def _is_listed(device: str) -> bool:
    if sys.platform == "win32":
        import winreg

        with contextlib.suppress(OSError):
            path = rf"SYSTEM\CurrentControlSet\Control\Class\{{{_WINDOWS_CLASSES[device]}}}"
            with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, path) as key:
                return winreg.EnumKey(key, 0).isdigit()
        return False
    if sys.platform == "darwin":
        return device == "gpu" or platform.machine() == "arm64"
    return any(any(Path("/dev").glob(pattern)) for pattern in _DEVICE_FILES[device])
