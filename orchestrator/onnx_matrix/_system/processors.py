"""The processors that a matrix can name, and which of them this host is."""

from __future__ import annotations

import contextlib
import functools
import platform
import re
from pathlib import Path
from typing import NamedTuple

NATIVE = "native"
X86, ARM = "x86_64", "aarch64"
_ARMV8 = "fp asimd aes pmull sha1 sha2 crc32 cpuid"
_ARMV8_2 = f"{_ARMV8} atomics fphp asimdhp asimdrdm lrcpc dcpop asimddp"


class Processor(NamedTuple):
    machine: str
    qemu_cpu: str
    oldest_qemu: tuple[int, int]
    """The first that has every instruction for which runtimes choose other kernels."""
    models: tuple[int, ...] = ()
    """Intel's model numbers, or ARM's part number."""
    features: str = ""
    """As Linux lists them on ARM."""


PROCESSORS = {
    "nehalem": Processor(X86, "Nehalem,check=off", (4, 2), (26, 30, 31, 46)),
    "haswell": Processor(X86, "Haswell,check=off", (7, 2), (60, 63, 69, 70)),
    "cortex-a72": Processor(ARM, "cortex-a72", (4, 2), (0xD08,), _ARMV8),
    "neoverse-n1": Processor(ARM, "neoverse-n1", (7, 1), (0xD0C,), _ARMV8_2),
    "neoverse-v1": Processor(ARM, "neoverse-v1", (8, 1), (0xD40,), f"{_ARMV8_2} sve i8mm bf16"),
    "arm-max": Processor(ARM, "max", (7, 1), (), f"{_ARMV8_2} sve sve2 i8mm bf16 sme"),
}


class HostProcessor(NamedTuple):
    machine: str
    name: str | None
    """Among PROCESSORS, if it is one of them."""

    def emulates(self, name: str) -> bool:
        return name not in (NATIVE, self.name)

    def machine_of(self, name: str) -> str:
        return self.machine if name == NATIVE else PROCESSORS[name].machine


@functools.cache
def host_processor() -> HostProcessor:
    machine = {"amd64": X86, "arm64": ARM}.get(platform.machine().lower(), platform.machine())
    with contextlib.suppress(OSError):
        return HostProcessor(machine, named_in(Path("/proc/cpuinfo").read_text()))
    return HostProcessor(machine, None)


def named_in(cpuinfo: str) -> str | None:
    """By its model, and not by its features: runtimes choose kernels by maker and model too."""
    facts = dict(re.findall(r"(?m)^(.+?)\s*: *(.*)$", cpuinfo))
    if facts.get("CPU implementer") == "0x41":
        found = ARM, int(facts.get("CPU part", "0"), 16)
    elif (facts.get("vendor_id"), facts.get("cpu family")) == ("GenuineIntel", "6"):
        found = X86, int(facts.get("model", "0"))
    else:
        return None
    return next((name for name, own in PROCESSORS.items() if own.machine == found[0] and found[1] in own.models), None)


def cpuinfo_of(processor: Processor, cores: int) -> str:
    """Older releases of qemu show a guest the host's file, on which ONNX Runtime 1.28 crashes as it is imported."""
    [part] = processor.models or PROCESSORS["neoverse-n1"].models
    facts = {"Features": processor.features, "CPU implementer": "0x41", "CPU architecture": "8", "CPU variant": "0x1"}
    lines = "".join(
        f"{key}\t: {value}\n" for key, value in (facts | {"CPU part": hex(part), "CPU revision": "1"}).items()
    )
    return "".join(f"processor\t: {number}\n{lines}\n" for number in range(cores))
