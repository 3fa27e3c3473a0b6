"""Finds the pin files that speak for a matrix, on each side of a change."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from onnx_matrix._commands.gate.repository import Name, Repository
from onnx_matrix._envs.pin_files import Demand, PinFile, is_lock, is_pin_file, read_pins
from onnx_matrix._plan.model_files import MARKS_OF_OTHER_FOLDERS
from onnx_matrix._system import limits
from onnx_matrix._system.errors import MatrixError

Demands = dict[Name, list[Demand]]
"""Lock files come first."""


class Project:
    def __init__(self, repository: Repository, home: Name, names: Collection[str], chosen: Sequence[Path]) -> None:
        self._repository, self._home, self._names = repository, home, names
        self._chosen = [self._named(path) for path in chosen]
        self._read: dict[tuple[Name, bool], PinFile] = {}
        every = {*repository.files, *repository.old_files}
        foreign = {name.parent for name in every if name.name in MARKS_OF_OTHER_FOLDERS} - {home, *home.parents}
        self._files = [name for name in every if is_pin_file(name) and foreign.isdisjoint(name.parents)]

    @property
    def read(self) -> set[Name]:
        return {name for name, _ in self._read}

    def _named(self, path: Path) -> Name:
        name = self._repository.name_of(path)
        if name is None or not (path.is_file() or name in self._repository.old_files):
            raise MatrixError(f"--pins: {path} is no file of {self._repository.root}; check the path")
        return name

    def demands(self, names: Collection[str]) -> tuple[Demands, Demands]:
        """Before and after: from the nearest folder, going up from the matrix, that names any; or else from all."""
        if self._chosen:
            return self._of(self._chosen, names, True), self._of(self._chosen, names, False)
        near = [
            [name for name in self._files if _owner(name) == folder] for folder in (self._home, *self._home.parents)
        ]
        old, new = (self._nearest(near, names, is_old) for is_old in (True, False))
        if not (old or new):
            return self._of(self._files, names, True), self._of(self._files, names, False)
        # A project that was moved had its pins elsewhere, in files that are gone now.
        gone = [name for name in self._files if not (self._repository.root / name).exists()]
        is_moved = not any(_owner(name) == self._home for name in self._repository.old_files)
        return (is_moved and self._of(gone, names, True)) or old, new

    def _nearest(self, groups: Sequence[Sequence[Name]], names: Collection[str], is_old: bool) -> Demands:
        return next(filter(None, (self._of(files, names, is_old) for files in groups)), {})

    def refuse_a_lost_pin(self, before: Demands, after: Demands, package: str) -> None:
        """A file that was emptied or cut short would pass for one that allows the newest release."""
        for file in (file for file in before if file not in after):
            is_a_damaged_lock = is_lock(file) and (self._repository.root / file).exists()
            if not after or (is_a_damaged_lock and not any(d.exact for listed in after.values() for d in listed)):
                raise MatrixError(
                    f"{file}: it named {package} before this change, and no longer does; if it is cut short, restore "
                    "it, or else give the matrix versions, or remove the runtime from it"
                )

    def changed_elsewhere(self, names: Collection[str], used: Collection[Name]) -> list[Name]:
        others = [name for name in self._files if name in self._repository.changed and name not in used]
        old, new = (self._of(others, names, is_old) for is_old in (True, False))
        return [name for name in sorted(others) if old.get(name) != new.get(name)]

    def _of(self, files: Sequence[Name], names: Collection[str], is_old: bool) -> Demands:
        found = {}
        for file in sorted(
            self._with_includes(files, is_old), key=lambda name: (not is_lock(name), len(str(name)), name)
        ):
            if demands := [demand for demand in self._pins(file, is_old).demands if demand.name in names]:
                found[file] = demands
        return found

    def _with_includes(self, files: Sequence[Name], is_old: bool) -> Iterator[Name]:
        seen, left = set[Name](), list(files)
        while left:
            if (file := left.pop()) not in seen:
                seen.add(file)
                yield file
                paths = (os.path.normpath(file.parent / text) for text in self._pins(file, is_old).includes)
                left += [Name(Path(path).as_posix()) for path in paths]

    def _pins(self, file: Name, is_old: bool) -> PinFile:
        repository = self._repository
        is_link = (repository.root / file).is_symlink()
        is_old = is_old and (file in repository.changed or is_link)
        if (file, is_old) not in self._read:
            try:
                data = self._old(file) if is_old else self._new(file)
                self._read[file, is_old] = PinFile([], []) if data is None else read_pins(file, data, self._names)
            except MatrixError as error:
                # The change may be the mend, and it is not to blame for a file that it left alone.
                if not is_old and file in repository.changed:
                    raise
                repository.notes.append(f"At {repository.commit[:10]}, one file was passed over: {error}.")
                self._read[file, is_old] = PinFile([], [])
        return self._read[file, is_old]

    def _old(self, file: Name) -> bytes | None:
        if (name := self._repository.old_name(file)) is None:
            return None
        _check_size(file, self._repository.old_files[name][2])
        return self._repository.old_bytes(name)

    def _new(self, file: Name) -> bytes | None:
        if not (path := self._repository.root / file).is_file():
            return None
        _check_size(file, path.stat().st_size)
        return path.read_bytes()


def _owner(file: Name) -> Name:
    return file.parent.parent if file.parent.name.lower() == "requirements" else file.parent


def _check_size(file: Name, size: int) -> None:
    if size > limits.PIN_FILE_BYTES:
        raise MatrixError(f"{file}: past the limit of 32 MiB for a file of pins; name a smaller one with --pins")
