"""A copy of the project for applications to run in. It is made once, and put back as it was before each run.

Links would save the copying, but a write through a hard link changes the user's file, and some releases refuse a
model that is reached through either kind.
"""

from __future__ import annotations

import functools
import itertools
import os
import shutil
import stat
import time
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from onnx_matrix._plan.model_files import MARKS_OF_OTHER_FOLDERS
from onnx_matrix._system import limits
from onnx_matrix._system.errors import BadInput
from onnx_matrix._system.files import digest

_NEVER_COPIED = {".git", ".hg", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", "node_modules"}
_MARKS = {*MARKS_OF_OTHER_FOLDERS, "CACHEDIR.TAG", "conda-meta"}
_LEAVE_OUT = 'name what it does not need under [[app]], as in leave_out = ["datasets"]'
Stamp = tuple[int, ...]


class Tree:
    def __init__(self, root: Path, copy: Path, leave_out: Sequence[str], foreign: Sequence[Path]) -> None:
        """``leave_out`` holds patterns for whole paths, and ``foreign`` the folders that are this tool's own."""
        self.root, self.copy, self._leave_out, self._foreign = root, copy, leave_out, {*map(str, foreign)}
        self._files: dict[str, Stamp] = {}
        self._folders: list[str] = []
        self._left_out: set[PurePosixPath] = set()
        self._list(str(root), "")
        self._placed: dict[str, tuple[Path, Stamp]] = {}

    def _list(self, folder: str, prefix: str) -> None:
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError:
            return
        if prefix and _is_foreign(names := {entry.name for entry in entries}):
            if not _is_of_results(names):
                self._left_out.add(PurePosixPath(prefix))
            return
        self._folders.append(prefix)
        for entry in entries:
            is_left_out = any(fnmatchcase(entry.path, pattern) for pattern in self._leave_out)
            if entry.name in _NEVER_COPIED or entry.path in self._foreign or is_left_out:
                self._left_out.add(PurePosixPath(prefix + entry.name))
            elif entry.is_dir(follow_symlinks=False):
                self._list(entry.path, f"{prefix}{entry.name}/")
            elif entry.is_symlink() or (entry.is_file() and os.access(entry.path, os.R_OK)):
                facts = entry.stat(follow_symlinks=False)
                self._files[prefix + entry.name] = facts.st_size, facts.st_mtime_ns
            else:
                self._left_out.add(PurePosixPath(prefix + entry.name))
        if len(self._files) > limits.APP_FILES:
            raise BadInput(f"{self.root} holds over {limits.APP_FILES:,} files, too many to copy; {_LEAVE_OUT}")

    def digest(self, folder: Path | None = None) -> str:
        """Of the sizes and times of the user's files, or of those under a folder."""
        prefix = "" if folder in (None, self.root) else f"{Path(str(folder)).relative_to(self.root).as_posix()}/"
        stamps = self._files | self._behind_links
        return digest([item for item in stamps.items() if item[0].startswith(prefix)])

    @functools.cached_property
    def _behind_links(self) -> dict[str, Stamp]:
        """The files that are reached through a link, in the tree or not."""
        links = (self.root / name for name in self._files if (self.root / name).is_symlink())
        files = [*itertools.islice((file for link in links for file in _files_at(link)), limits.APP_FILES + 1)]
        if len(files) > limits.APP_FILES:  # Too many to look at, so they count as changed.
            return {"": (time.time_ns(),)}
        return {file.relative_to(self.root).as_posix(): _stamp(file.stat()) for file in sorted(files)}

    def inside(self, path: Path) -> Path:
        return self.copy / path.relative_to(self.root) if path.is_relative_to(self.root) else path

    def outside(self, path: Path) -> Path:
        return self.root / path.relative_to(self.copy) if path.is_relative_to(self.copy) else path

    def restore(self, instead: Mapping[Path, Path | None]) -> None:
        """``instead`` gives other contents for some of the user's files, or None to leave one out."""
        sources: dict[str, Path | None] = {name: self.root / name for name in self._files}
        sources |= {path.relative_to(self.root).as_posix(): other for path, other in instead.items()}
        folders = {*self._folders}
        present = dict(self._present(self.copy, "", folders)) if self.copy.exists() else {}
        kept = {name for name, stamp in present.items() if self._placed.get(name) == (sources.get(name), stamp)}
        for name in present.keys() - kept:
            (self.copy / name).unlink()
        for name in self._folders:
            (self.copy / name).mkdir(parents=True, exist_ok=True)
        lacking = {name: source for name, source in sources.items() if source and name not in kept}
        if (size := sum(self._files.get(name, (0,))[0] for name in lacking)) > shutil.disk_usage(self.copy).free:
            raise BadInput(f"no room in {self.copy.parent} for a copy of {self.root}, {size:,} bytes; {_LEAVE_OUT}")
        for name, source in lacking.items():
            self._place(source, self.copy / name)
            self._placed[name] = source, _stamp((self.copy / name).lstat())

    def add_files(self, paths: Sequence[Path]) -> None:
        """Those that are absolute, and files of the tree."""
        for path in (path.resolve() for path in paths if path.is_absolute() and os.path.isfile(path)):
            if path.is_relative_to(self.root):
                facts = path.stat()
                self._files[path.relative_to(self.root).as_posix()] = facts.st_size, facts.st_mtime_ns

    def leaves_out(self, name: str) -> bool:
        """Whether this is something of the user's that is not copied. A results folder is this tool's."""
        path = PurePosixPath(name)
        return name not in self._files and not self._left_out.isdisjoint((path, *path.parents))

    def unlink_outwards(self, outputs: Sequence[Path]) -> None:
        """A link that these paths go through, and that leaves the tree, becomes an empty folder in the copy."""
        for path in (part for output in outputs for part in (output, *output.parents)):
            name = os.path.relpath(path, self.root).replace(os.sep, "/")
            if name in self._files and path.is_symlink() and not path.resolve().is_relative_to(self.root):
                del self._files[name]
                self._folders += [f"{name}/"] if path.is_dir() else []

    def written(self) -> list[Path]:
        paths = (Path(at, name) for at, _, names in os.walk(self.copy) for name in names)
        return [path for path in paths if self.was_written(path)]

    def was_written(self, path: Path) -> bool:
        """Since the copy was last put back."""
        name = os.path.relpath(path, self.copy).replace(os.sep, "/")
        return name not in self._placed or self._placed[name][1] != _stamp(path.lstat())

    def _present(self, folder: Path, prefix: str, wanted: set[str]) -> Iterator[tuple[str, Stamp]]:
        """It removes the folders that a run made."""
        folder.chmod(stat.S_IRWXU)
        for entry in list(os.scandir(folder)):
            if not entry.is_dir(follow_symlinks=False):
                yield prefix + entry.name, _stamp(entry.stat(follow_symlinks=False))
            elif f"{prefix}{entry.name}/" in wanted:
                yield from self._present(Path(entry.path), f"{prefix}{entry.name}/", wanted)
            else:
                shutil.rmtree(entry.path)

    def _place(self, source: Path, place: Path) -> None:
        place.parent.mkdir(parents=True, exist_ok=True)
        if source.is_symlink():
            # The user's own link stays one, and must not lead back into their tree.
            aim = self.inside(source.resolve())
            place.symlink_to(os.path.relpath(aim, place.parent) if aim.is_relative_to(self.copy) else aim)
        else:
            shutil.copy2(source, place)


def _files_at(path: Path) -> Iterator[Path]:
    """The file itself, or all under a folder."""
    if path.is_file():
        yield path
    for folder, folders, files in os.walk(path):
        if _is_foreign({*folders, *files}):
            folders.clear()
        else:
            folders[:] = {*folders} - _NEVER_COPIED
            yield from (file for name in files if (file := Path(folder, name)).is_file())


def _is_foreign(names: set[str]) -> bool:
    """A venv, a cache or a results folder."""
    return bool(_MARKS & names) or _is_of_results(names)


def _is_of_results(names: set[str]) -> bool:
    """Even one whose first run has just begun."""
    return "results.msgpack" in names or {"runs", ".lock"} <= names


def _stamp(facts: os.stat_result) -> Stamp:
    return facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns
