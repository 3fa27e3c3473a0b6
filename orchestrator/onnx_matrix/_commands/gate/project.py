"""Finds what each folder of a repository pins, on each side of a change."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from onnx_matrix._commands.gate.repository import Name, Repository
from onnx_matrix._envs import pythons
from onnx_matrix._envs.pin_files import Demand, PinFile, is_lock, is_pin_file, python_in, read_pins
from onnx_matrix._plan.model_files import MARKS_OF_OTHER_FOLDERS
from onnx_matrix._system import limits
from onnx_matrix._system.errors import MatrixError

_USUAL = re.compile(
    r"(?i)pyproject\.toml|pipfile|(requirements|constraints|(requirements[-_.])?(base|main|common|prod\w*))\.(txt|in)"
)


@dataclass(frozen=True)
class Pinned:
    """What one folder says, with the files that it includes and its workspace's lock."""

    demands: dict[Name, list[Demand]] = field(default_factory=dict)
    """Lock files come first."""
    python: str | None = None
    supported: str = ""
    """The range of Pythons that it supports."""
    includes: dict[Name, list[Name]] = field(default_factory=dict)
    """Each file, with itself and all that it includes."""
    installed_with: dict[Name, list[Name]] = field(default_factory=dict)
    """The same, and then the files that pin it."""
    indexes: dict[Name, list[str]] = field(default_factory=dict)
    """The options with which a file says where packages come from."""

    def names_any(self, names: Collection[str]) -> bool:
        return any(demand.name in names for listed in self.demands.values() for demand in listed)

    def files_that_name(self, names: Collection[str]) -> list[Name]:
        """By themselves or through another. Any of them may be what is installed."""
        naming = {file for file, listed in self.demands.items() if any(demand.name in names for demand in listed)}
        return [file for file, others in self.includes.items() if naming & {*others}]

    def pythons(self) -> list[str]:
        """Those that it may ship on, the likeliest first."""
        return [self.python] if self.python else pythons.allowed_by(self.supported)

    def other_pythons(self, names: Collection[str]) -> list[str]:
        """Those that it supports besides the one that it names, and for which it pins these otherwise."""
        own = [demand for listed in self.demands.values() for demand in listed if demand.name in names]
        others = pythons.allowed_by(self.supported) if self.python and self.supported else []
        return [other for other in others if any(d.holds_on(other) and not d.holds_on(self.python) for d in own)]


class Project:
    def __init__(
        self,
        repository: Repository,
        home: Name,
        names: Collection[str],
        chosen: Sequence[Path],
        is_ignored: Callable[[Name], bool],
    ) -> None:
        """Every line that is about one of ``names`` must be understood."""
        moved = {name for pair in repository.changed.items() for name in pair}
        # An ignored file is read as it is now on both sides.
        self._changed = {name for name in moved if not is_ignored(name)}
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

    def of_files(self, files: Sequence[Name]) -> tuple[Pinned, Pinned]:
        return self._of(files, self._home, True), self._of(files, self._home, False)

    def around_the_matrix(self, names: Collection[str]) -> list[list[Pinned]]:
        """Before and after, all that an application there may install, whether or not it names a runtime."""
        folders = (self._home, *self._home.parents)
        return [[self.at_home(names)[not is_old], *(self._in(f, is_old) for f in folders)] for is_old in (True, False)]

    def at_home(self, names: Collection[str]) -> tuple[Pinned, Pinned]:
        """Before and after: the nearest folder, going up from the matrix, that names any; or else all folders."""
        if self._chosen:
            return self.of_files(self._chosen)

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
            return self.of_files(naming)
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
        roots = [file for file, pins in found.items() if pins.demands or pins.includes]
        includes = {file: [*self._with_includes([file], is_old)] for file in roots}
        together = {file: self._installed_with(file, ordered, is_old) for file in roots}
        indexes = {file: pins.indexes for file, pins in found.items() if pins.indexes}
        return Pinned(demands, python_in(next(filter(None, texts), b"")), supported, includes, together, indexes)

    def _installed_with(self, file: Name, files: Sequence[Name], is_old: bool) -> list[Name]:
        """A list for documents or for training, which it does not include, pins nothing of it."""
        own = [*self._with_includes([file], is_old)]
        usual = [
            name for name in files if is_lock(name) or _USUAL.fullmatch(name.name) or name == file.with_suffix(".txt")
        ]
        shared = {*self._with_includes(usual, is_old)}
        return [*own, *(name for name in files if name in shared and name not in own)]

    def _with_includes(self, files: Sequence[Name], is_old: bool) -> Iterator[Name]:
        seen, left = set[Name](), list(files)
        while left:
            if (file := left.pop()) not in seen:
                seen.add(file)
                yield file
                left += [beside(file, text) for text in self._pins(file, is_old).includes]

    def _pins(self, file: Name, is_old: bool) -> PinFile:
        repository = self._repository
        is_old = is_old and (file in self._changed or (repository.root / file).is_symlink())
        if (file, is_old) not in self._read:
            try:
                data = self._content(file, is_old)
                self._read[file, is_old] = PinFile([], []) if data is None else read_pins(file, data, self._names)
            except MatrixError as error:
                # The change may be the mend, and it is not to blame for a file that it left alone.
                if not is_old and file in self._changed:
                    raise
                repository.notes.append(f"At {repository.commit[:10]}, one file was passed over: {error}.")
                self._read[file, is_old] = PinFile([], [])
        return self._read[file, is_old]

    def _content(self, file: Name, is_old: bool) -> bytes | None:
        repository, path = self._repository, self._repository.root / file
        if is_old and (file in self._changed or path.is_symlink()):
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
