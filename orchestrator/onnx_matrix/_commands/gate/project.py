"""Finds what each folder of a repository pins, on each side of a change."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from onnx_matrix._commands.gate.repository import Name, Repository
from onnx_matrix._envs import pythons
from onnx_matrix._envs.pin_files import Demand, PinFile, is_lock, is_pin_file, python_in, read_pins
from onnx_matrix._plan.model_files import MARKS_OF_OTHER_FOLDERS
from onnx_matrix._system import limits
from onnx_matrix._system.errors import MatrixError


@dataclass(frozen=True)
class Pinned:
    """What one folder says, with the files that it includes and its workspace's lock."""

    demands: dict[Name, list[Demand]] = field(default_factory=dict)
    """Lock files come first."""
    python: str | None = None
    supported: str = ""
    """The range of Pythons, for a project that names no one."""

    def names_any(self, names: Collection[str]) -> bool:
        return any(demand.name in names for listed in self.demands.values() for demand in listed)

    def pythons(self) -> list[str]:
        """Those that it may ship on, the likeliest first."""
        return [self.python] if self.python else pythons.allowed_by(self.supported)


class Project:
    def __init__(self, repository: Repository, home: Name, names: Collection[str], chosen: Sequence[Path]) -> None:
        """Every line that is about one of ``names`` must be understood."""
        self._repository, self._home, self._names = repository, home, names
        self._chosen = [self._named(path) for path in chosen]
        self._read: dict[tuple[Name, bool], PinFile] = {}
        every = {*repository.files, *repository.old_files}
        self.foreign = {name.parent for name in every if name.name in MARKS_OF_OTHER_FOLDERS} - {home, *home.parents}
        self._files = [name for name in every if is_pin_file(name) and self.foreign.isdisjoint(name.parents)]

    @property
    def read(self) -> set[Name]:
        return {name for name, _ in self._read}

    def _named(self, path: Path) -> Name:
        name = self._repository.name_of(path)
        if name is None or not (path.is_file() or name in self._repository.old_files):
            raise MatrixError(f"--pins: {path} is no file of {self._repository.root}; check the path")
        return name

    def at_home(self, names: Collection[str]) -> tuple[Pinned, Pinned]:
        """Before and after: the nearest folder, going up from the matrix, that names any; or else all folders."""
        if self._chosen:
            return self._of(self._chosen, self._home, True), self._of(self._chosen, self._home, False)

        def nearest(is_old: bool) -> Pinned | None:
            found = (self._in(folder, is_old) for folder in (self._home, *self._home.parents))
            return next((pinned for pinned in found if pinned.names_any(names)), None)

        old, new = nearest(True), nearest(False)
        if not (old or new):
            naming = [
                name
                for name in self._files
                if any(self._of([name], name.parent, side).names_any(names) for side in (True, False))
            ]
            return self._of(naming, self._home, True), self._of(naming, self._home, False)
        # A project that was moved had its pins elsewhere, in files that are gone now.
        if not any(_owner(name) == self._home for name in self._repository.old_files):
            gone = self._of(
                [name for name in self._files if not (self._repository.root / name).exists()], self._home, True
            )
            old = gone if gone.names_any(names) else old
        return old or Pinned(), new or Pinned()

    def changed_folders(self) -> Iterator[tuple[Pinned, Pinned]]:
        """Before and after. A file that one includes may be anywhere, so all are read if any text file changed."""
        changed = self._repository.changed
        if self._chosen or not any(is_pin_file(name) or name.suffix in ("", ".txt", ".in", ".whl") for name in changed):
            return
        for folder in sorted({*map(_owner, self._files)}):
            old, new = self._in(folder, True), self._in(folder, False)
            if old != new or any(name.suffix == ".whl" for name in changed):
                yield old, new

    def _in(self, folder: Name, is_old: bool) -> Pinned:
        own = [name for name in self._files if _owner(name) == folder]
        if any(name.name == "pyproject.toml" for name in own) and not any(map(is_lock, own)):
            # A member of a workspace has its lock at the root.
            locks = (name for parent in folder.parents for name in self._files if name == parent / "uv.lock")
            members = (
                lock
                for lock in locks
                if any(self._is_member(folder, lock, d) for d in self._pins(lock, is_old).demands)
            )
            own += [*members][:1]
        return self._of(own, folder, is_old)

    @staticmethod
    def _is_member(folder: Name, lock: Name, demand: Demand) -> bool:
        return demand.source is not None and lock.parent / demand.source == folder

    def _of(self, files: Sequence[Name], folder: Name, is_old: bool) -> Pinned:
        ordered = sorted(self._with_includes(files, is_old), key=lambda name: (not is_lock(name), len(str(name)), name))
        found = {file: self._pins(file, is_old) for file in ordered}
        texts = (self._content(parent / ".python-version", is_old) for parent in (folder, *folder.parents))
        demands = {file: pins.demands for file, pins in found.items() if pins.demands}
        supported = next((pins.python for pins in found.values() if pins.python), "")
        return Pinned(demands, python_in(next(filter(None, texts), b"")), supported)

    def _with_includes(self, files: Sequence[Name], is_old: bool) -> Iterator[Name]:
        seen, left = set[Name](), list(files)
        while left:
            if (file := left.pop()) not in seen:
                seen.add(file)
                yield file
                left += [beside(file, text) for text in self._pins(file, is_old).includes]

    def _pins(self, file: Name, is_old: bool) -> PinFile:
        repository = self._repository
        is_old = is_old and (file in repository.changed or (repository.root / file).is_symlink())
        if (file, is_old) not in self._read:
            try:
                data = self._content(file, is_old)
                self._read[file, is_old] = PinFile([], []) if data is None else read_pins(file, data, self._names)
            except MatrixError as error:
                # The change may be the mend, and it is not to blame for a file that it left alone.
                if not is_old and file in repository.changed:
                    raise
                repository.notes.append(f"At {repository.commit[:10]}, one file was passed over: {error}.")
                self._read[file, is_old] = PinFile([], [])
        return self._read[file, is_old]

    def _content(self, file: Name, is_old: bool) -> bytes | None:
        repository, path = self._repository, self._repository.root / file
        if is_old and (file in repository.changed or path.is_symlink()):
            if (name := repository.old_name(file)) is None:
                return None
            _check_size(file, repository.old_files[name][2])
            return repository.old_bytes(name)
        if not path.is_file():
            return None
        _check_size(file, path.stat().st_size)
        return path.read_bytes()


def beside(file: Name, text: str) -> Name:
    """A path that this file gives."""
    return Name(Path(os.path.normpath(file.parent / text)).as_posix())


def _owner(file: Name) -> Name:
    return file.parent.parent if file.parent.name.lower() == "requirements" else file.parent


def _check_size(file: Name, size: int) -> None:
    if size > limits.PIN_FILE_BYTES:
        raise MatrixError(f"{file}: past the limit of 32 MiB for a file of pins; name a smaller one with --pins")
