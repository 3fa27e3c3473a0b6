"""Lists and prunes the cached environments."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from onnx_matrix._envs.venvs import READY, headline, is_leased
from onnx_matrix._system.files import cache_folder
from onnx_matrix._system.host import MEGABYTE


@dataclass
class Cached:
    key: str
    runtime: str
    python: str | None
    packages: dict[str, str]
    size_mb: int
    unused_days: float
    in_use: bool


def cached_environments() -> list[Cached]:
    found = []
    for home in cache_folder("envs").glob("*/"):
        try:
            marker = json.loads((home / READY).read_bytes())
        except (OSError, ValueError):
            marker = {}
        try:
            days = (time.time() - home.stat().st_mtime) / 86400
            size = sum(os.lstat(Path(at, name)).st_size for at, _, names in os.walk(home) for name in names)
        except FileNotFoundError:
            continue
        packages = marker.get("packages", {})
        runtime = headline(packages) if marker else "unfinished"
        runtime += f" as {marker['emulated']}" if marker.get("emulated") else ""
        found.append(
            Cached(home.name, runtime, marker.get("python"), packages, size // MEGABYTE, days, is_leased(home))
        )
    return sorted(found, key=lambda item: item.runtime)


def prune(unused_days: float) -> list[Cached]:
    """Remove the environments that no run has used for so long, and none is using; and the files made for them."""
    removed = []
    for path in (path for name in ("witnesses", "draws", "wheels") for path in list(cache_folder(name).iterdir())):
        with contextlib.suppress(OSError):
            if time.time() - path.stat().st_mtime >= unused_days * 86400:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
    for item in cached_environments():
        home = cache_folder("envs") / item.key
        if item.unused_days < unused_days and item.packages:
            continue
        try:
            with FileLock(home.with_suffix(".lock"), blocking=False):
                if not is_leased(home):
                    (home / READY).unlink(missing_ok=True)
                    shutil.rmtree(home, ignore_errors=True)
                    removed.append(item)
        except Timeout:
            continue
    return removed
