"""Starts a venv's Python under qemu-user, as another processor."""

from __future__ import annotations

import functools
import os
import re
import shlex
import shutil
from pathlib import Path

from onnx_matrix._envs.sysroot import Sysroot
from onnx_matrix._system.errors import EnvError
from onnx_matrix._system.files import write_atomic
from onnx_matrix._system.host import platform_name
from onnx_matrix._system.process import run_to_end
from onnx_matrix._system.processors import ARM, PROCESSORS, cpuinfo_of

SLOWER_BY = 100
"""At the least."""
# qemu looks for every path in its prefix first, so that must hold only what the guest cannot take from the host.
_LIBRARIES = ("lib", "lib64", "usr/lib", "usr/lib64")
# These choose kernels for the host, whose instructions the guest may lack. A cap on the instructions does no harm.
_KERNELS_OF_THE_HOST = (
    "OPENBLAS_CORETYPE",
    "BLIS_ARCH_TYPE",
    "MKL_DEBUG_CPU_TYPE",
    "ATEN_CPU_CAPABILITY",
    "NPY_ENABLE_CPU_FEATURES",
    "NPY_DISABLE_CPU_FEATURES",
)
_INSTALL = "sudo apt-get install --no-install-recommends qemu-user"


@functools.cache
def emulator_for(name: str) -> str:
    """Raises EnvError, with the command that installs one."""
    processor = PROCESSORS[name]
    if platform_name() != "linux":
        raise EnvError(f"{name} is emulated by qemu-user, which needs Linux; run this there, or on such a processor")
    names = (f"qemu-{processor.machine}", f"qemu-{processor.machine}-static", f"qemu-execve-{processor.machine}")
    versions = {path: _version_of(path) for path in filter(None, map(shutil.which, names))}
    if not versions:
        raise EnvError(f"{name} needs the emulator {names[0]}; install it: {_INSTALL}")
    if versions[newest := max(versions, key=versions.__getitem__)] < processor.oldest_qemu:
        wanted, found = (".".join(map(str, version)) for version in (processor.oldest_qemu, versions[newest]))
        newer = f"micromamba install -c conda-forge {names[2]}" if processor.machine == ARM else _INSTALL
        raise EnvError(f"{name} needs qemu {wanted} or later, and {newest} is {found}; install a newer one: {newer}")
    return newest


def _version_of(program: str) -> tuple[int, ...]:
    try:
        found = re.search(
            rb"(\d+)\.(\d+)", run_to_end([program, "--version"], os.environ, Path.cwd(), b"", 30).out.partition(b" ")[2]
        )
    except OSError:
        found = None
    return tuple(map(int, found.groups())) if found else (0, 0)


def launcher_for(name: str, venv: Path, real_python: Path, sysroot: Sysroot | None) -> tuple[str, ...]:
    """It also becomes the venv's python, so that an application's child processes are emulated too."""
    processor, python = PROCESSORS[name], venv / "bin" / "python"
    launcher = [emulator_for(name), "-cpu", processor.qemu_cpu, "-U", ",".join(_KERNELS_OF_THE_HOST)]
    if sysroot or processor.features:
        prefix = venv / "guest"
        (prefix / "usr").mkdir(parents=True, exist_ok=True)
        for folder in _LIBRARIES:
            if sysroot and not (prefix / folder).is_symlink():
                (prefix / folder).symlink_to(sysroot.libraries / folder)
        if processor.features:
            (prefix / "proc").mkdir(exist_ok=True)
            write_atomic(prefix / "proc" / "cpuinfo", cpuinfo_of(processor, os.cpu_count() or 1).encode())
        launcher += ["-L", str(prefix)]
    # Python finds its venv by the name that it is started under.
    launcher += ["-0", str(python), str(real_python)]
    script = f'#!/bin/sh\nexec {shlex.join(launcher)} "$@"\n'.encode(errors="surrogateescape")
    if python.is_symlink() or python.read_bytes() != script:
        write_atomic(python, script)
        python.chmod(0o755)
    return tuple(launcher)
