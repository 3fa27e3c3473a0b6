"""Which Pythons an environment can use."""

from __future__ import annotations

import functools
import os
import platform
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from packaging.specifiers import SpecifierSet

from onnx_matrix._envs import uv

OURS = "{}.{}".format(*sys.version_info)
# uv downloads one of these when none that is installed has wheels for a release.
KNOWN = ("3.12", "3.11", "3.13", "3.14", "3.10")


def minor(version: str) -> str:
    return ".".join(version.split(".")[:2])


def in_order() -> Iterator[str]:
    """Ours, then those installed, then the rest. Lazy, because looking for the others takes time."""
    yield OURS
    present = {minor(version) for version in _installed()}
    yield from sorted((version for version in KNOWN if version != OURS), key=lambda version: version not in present)


def allowed_by(supported: str) -> list[str]:
    """Ours first, if it is among them."""
    allowed = [version for version in dict.fromkeys((OURS, *KNOWN)) if _allows(supported, version)]
    others = (f"3.{minor}" for minor in range(20, 5, -1))
    return allowed or [next((other for other in others if _allows(supported, other)), OURS)]


def _allows(supported: str, version: str) -> bool:
    return any(SpecifierSet(supported).contains(f"{version}.{patch}") for patch in (99, *range(30)))


def executable(version: str) -> str:
    """A path, or the version itself for uv to find or download."""
    if version in (OURS, platform.python_version()):
        return str(getattr(sys, "_base_executable", sys.executable))
    return next((path for full, path in _installed().items() if version in (full, minor(full))), version)


@functools.cache
def _installed() -> dict[str, str]:
    # uv sees only the pyenv versions that are selected.
    root = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    pyenv = {path.parts[-3]: str(path) for path in sorted(root.glob("versions/3.*/bin/python"))}
    found = {**uv.installed_pythons(), **pyenv}
    return {version: path for version, path in found.items() if re.fullmatch(r"3\.\d+\.\d+", version)}
