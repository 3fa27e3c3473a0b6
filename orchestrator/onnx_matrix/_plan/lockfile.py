"""The lock file: each entry's releases and packages. It holds no URL, so it can be shared and committed."""

from __future__ import annotations

import json
from pathlib import Path

from pydantic import BaseModel, ValidationError

from onnx_matrix._plan.releases import Release
from onnx_matrix._system.errors import MatrixError
from onnx_matrix._system.files import write_atomic

Pins = dict[str, list[Release]]
_FORMAT = 1
_PLAIN = set("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-+!")


class _Lock(BaseModel, defer_build=True):
    format: int
    entries: Pins


def lock_path(matrix: Path) -> Path:
    return matrix.with_suffix(".lock")


def read_lock(matrix: Path | None) -> Pins | None:
    if matrix is None or not lock_path(matrix).exists():
        return None
    path, mend = lock_path(matrix), "delete it, or write it again with `orchestrate lock`"
    try:
        lock = _Lock.model_validate(json.loads(path.read_bytes()))
    except (OSError, ValueError, ValidationError):
        raise MatrixError(f"{path}: not a lock file that can be read; {mend}") from None
    if lock.format > _FORMAT:
        raise MatrixError(f"{path}: written by a newer onnx-matrix; upgrade, or {mend}")
    for release in (release for releases in lock.entries.values() for release in releases):
        for word in (release.version, release.python, *release.packages, *release.packages.values()):
            if not word[:1].isalnum() or not _PLAIN.issuperset(word):
                raise MatrixError(f"{path}: {word!r} is not a name or a version; {mend}")
    return lock.entries


def write_lock(matrix: Path, pins: Pins) -> Path:
    lock = _Lock(format=_FORMAT, entries=dict(sorted(pins.items())))
    write_atomic(lock_path(matrix), lock.model_dump_json(indent=2).encode() + b"\n")
    return lock_path(matrix)
