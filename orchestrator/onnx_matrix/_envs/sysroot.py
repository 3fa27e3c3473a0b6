"""The libraries and the Python of another architecture, unpacked in the cache. It needs no root."""

from __future__ import annotations

import compileall
import contextlib
import os
import platform
import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from onnx_matrix._envs import pythons, uv
from onnx_matrix._system.errors import EnvError
from onnx_matrix._system.files import cache_folder
from onnx_matrix._system.locks import held
from onnx_matrix._system.process import run_to_end
from onnx_matrix._system.processors import ARM, X86
from onnx_matrix._system.progress import Progress
from onnx_matrix._system.text import one_line, scrub

_DEBIAN_NAMES = {ARM: "arm64", X86: "amd64"}
_LONGEST_CALL_S = 1800
_OWN = 'or name a folder that holds those, under [[runtime]]: sysroot = "PATH"'


class Sysroot(NamedTuple):
    libraries: Path
    """The folder that holds lib, as a root does."""
    python: Path


def usual_python(own: str | None) -> str:
    """The version that is surest to be had: that of the user's sysroot, or else of the system's packages."""
    found = _pythons_in(Path(own or "/"))
    default = Path(own or "/", "usr/bin/python3").resolve().name.removeprefix("python")
    return default if default in found else max(found, default=pythons.OURS)


def wheel_platform(machine: str) -> str:
    """Its libraries come from this system's own distribution, so they are as new."""
    version = re.fullmatch(r"2\.(\d+)", platform.libc_ver()[1])
    return f"{machine}-manylinux_2_{min(40, max(31, int(version[1]))) if version else 31}"


def sysroot_for(machine: str, python: str, own: str | None, progress: Progress) -> Sysroot:
    """Raises EnvError."""
    if own and python in (found := _pythons_in(Path(own))):
        return Sysroot(Path(own), found[python])
    home = cache_folder("sysroots") / f"{machine}-{python}{'-python' * bool(own)}"
    with held(home.parent / f"{home.name}.lock"):
        if not home.exists():
            progress.status(f"fetching Python {python} and its libraries for {machine}")
            with tempfile.TemporaryDirectory(dir=home.parent) as scratch:
                _fetch(machine, python, Path(scratch), needs_libraries=not own).replace(home)
    cross = home / "usr" / f"{machine}-linux-gnu"
    return Sysroot(Path(own) if own else cross if cross.is_dir() else home, _pythons_in(home)[python])


def _pythons_in(root: Path) -> dict[str, Path]:
    places = ("usr/bin", "usr/local/bin", "bin", "cpython-*/bin")
    paths = (path for place in reversed(places) for path in root.glob(f"{place}/python3.[1-9][0-9]"))
    return {path.name.removeprefix("python"): path for path in paths}


def _fetch(machine: str, python: str, scratch: Path, needs_libraries: bool) -> Path:
    root, name = scratch / "root", _DEBIAN_NAMES[machine]
    root.mkdir()
    with contextlib.suppress(EnvError):
        uv.install_python(f"cpython-{python}-linux-{machine}-gnu", root)
    try:
        if python not in _pythons_in(root):
            _unpack([f"python{python}", "libstdc++6"], name, scratch)
        elif needs_libraries:
            # These are packages of the host's own architecture, so Ubuntu has them too.
            _unpack([f"libc6-{name}-cross", f"libstdc++6-{name}-cross"], None, scratch)
    except (EnvError, OSError) as error:
        raise EnvError(
            f"Python {python} and its libraries for {machine} could be had neither from uv nor from apt ({error}); "
            f"let one of them fetch, {_OWN}"
        ) from None
    if python == pythons.OURS:  # An emulator would take a hundred times as long over it.
        for folder in root.glob(f"**/lib/python{python}"):
            compileall.compile_dir(folder, quiet=2, rx=re.compile("/(test|idlelib|tkinter|lib2to3)/"))
    return root


def _unpack(packages: Sequence[str], architecture: str | None, scratch: Path) -> None:
    """With lists and a state of its own, so that the system's are neither needed nor changed."""
    for folder in ("lists/partial", "cache/archives/partial"):
        (scratch / folder).mkdir(parents=True)
    (scratch / "status").touch()
    options = {"Dir::Cache": scratch / "cache", "Debug::NoLocking": "1", "APT::Sandbox::User": "root"}
    options |= {f"Dir::State::{name}": scratch / name.lower() for name in ("Lists", "status", "extended_states")}
    options |= dict.fromkeys(("APT::Architecture", "APT::Architectures"), architecture) if architecture else {}
    apt = ["apt-get", "-qq", *(f"-o{key}={value}" for key, value in options.items())]
    _run([*apt, "update"], scratch)
    _run([*apt, "install", "-y", "--download-only", "--no-install-recommends", *packages], scratch)
    for package in sorted(scratch.glob("cache/archives/*.deb")):
        _run(["dpkg-deb", "--extract", str(package), str(scratch / "root")], scratch)


def _run(command: Sequence[str], folder: Path) -> None:
    if not shutil.which(command[0]):
        raise EnvError(f"this system has no {command[0]}")
    ended = run_to_end(command, os.environ, folder, b"", _LONGEST_CALL_S)
    if ended.code:
        raise EnvError(one_line(scrub(ended.err), 300))
