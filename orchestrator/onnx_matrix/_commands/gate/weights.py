"""Model files that git does not hold. They are unchanged only if a hash that git does hold says so."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable
from pathlib import Path

from onnx_matrix._commands.gate.repository import Name, Repository
from onnx_matrix._system.files import file_sha256, write_atomic


def hashes_path(matrix: Path) -> Path:
    return matrix.with_suffix(".sha256")


def write_hashes(matrix: Path, files: Iterable[tuple[str, Path]]) -> Path:
    """As sha256sum writes them. Each file comes with its path from the matrix, or its address on the hub."""
    lines = sorted({f"{file_sha256(path)}  {name}\n" for name, path in files}, key=lambda line: line[66:])
    write_atomic(hashes_path(matrix), "".join(lines).encode(errors="surrogateescape"))
    return hashes_path(matrix)


class Records:
    def __init__(self, repository: Repository, matrix: Path | None) -> None:
        self._repository = repository
        name = repository.name_of(hashes_path(matrix)) if matrix else None
        listed = (re.findall(r"(?m)^\W*([0-9a-f]{64}) [ *](.+?)\r?$", text) for text in self._sides(name))
        self._old, self.now = ({file: sha256 for sha256, file in found} for found in listed)

    def _sides(self, name: Name | None) -> tuple[str, str]:
        repository = self._repository
        was, is_held = name and repository.old_name(name), name in repository.files
        old = repository.old_bytes(was) if was else b""
        new = (repository.root / name).read_bytes() if name and is_held and (repository.root / name).is_file() else b""
        return old.decode(errors="surrogateescape"), new.decode(errors="surrogateescape")

    def state(self, key: str, path: Path | None) -> str:
        """unchanged, changed, stale or unrecorded. ``path`` is None for a file that has not been fetched."""
        if key in self.now:
            if path and path.is_file() and file_sha256(path) != self.now[key]:
                return "stale"
            if key in self._old:
                return "unchanged" if self._old[key] == self.now[key] else "changed"
        name = self._repository.name_of(path) if path else None
        by_dvc = self._by_dvc(name) if name else "unrecorded"
        # The change that first records a file does not change it.
        return "unchanged" if by_dvc == "unrecorded" and key in self.now else by_dvc

    def _by_dvc(self, name: Name) -> str:
        for owner in (name, *name.parents[:-1]):
            places = [owner.with_name(f"{owner.name}.dvc"), *(parent / "dvc.lock" for parent in owner.parents)]
            for place in (place for place in places if place in self._repository.files):
                old, new = (_dvc_entry(text, str(owner.relative_to(place.parent))) for text in self._sides(place))
                if new:
                    is_checkable = owner == name and "size" in new and (self._repository.root / name).is_file()
                    if is_checkable and _md5(self._repository.root / name) != new.get("md5"):
                        return "stale"
                    return "unchanged" if old == new else "changed"
        return "unrecorded"


def _dvc_entry(text: str, path: str) -> dict[str, str]:
    entries = (dict(re.findall(r"(\w+): *(\S.*?)\s*$", part, re.M)) for part in re.split(r"(?m)^\s*- ", text))
    return next((entry for entry in entries if entry.get("path") == path), {})


def _md5(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
