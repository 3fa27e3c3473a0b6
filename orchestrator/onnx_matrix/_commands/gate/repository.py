"""A git repository's working tree, beside one revision. Nothing here writes to either."""

from __future__ import annotations

import functools
import os
import re
import shutil
from pathlib import Path, PurePosixPath

from onnx_matrix._system.errors import MatrixError
from onnx_matrix._system.files import file_sha256
from onnx_matrix._system.process import Ended, run_into, run_to_end
from onnx_matrix._system.text import one_line, scrub

_LONGEST_CALL_S = 600
_POINTER = re.compile(rb"version https://git-lfs\S+\s+(?:ext-.*\s+)*oid sha256:([0-9a-f]{64})")
_POINTER_BYTES = 1024
_LINK, _SUBMODULE = "120000", "160000"
Name = PurePosixPath
"""A path from the repository's root."""


class Repository:
    def __init__(self, folder: Path, base: str) -> None:
        self.root, self.notes = folder, list[str]()
        found = self._git("rev-parse", "--show-toplevel")
        if found.code:
            raise MatrixError(f"{folder}: gate needs the matrix to be in a git repository; git said: {_said(found)}")
        self.root = Path(os.fsdecode(found.out).rstrip("\r\n")).resolve()
        self.commit = self._start_of_the_change(base)

    def _start_of_the_change(self, base: str) -> str:
        named = self._git("rev-parse", "--verify", "--quiet", "--end-of-options", f"{base}^{{commit}}")
        if named.code:
            raise MatrixError(
                f'--base: {self.root} has no revision "{base}"; check the name, or fetch it if the clone is shallow'
            )
        commit = named.out.decode().strip()
        # What the base gained since is no part of this change. A shallow clone may not know where they part.
        shared = self._git("merge-base", commit, "HEAD").out.decode().strip() or commit
        if shared != commit:
            self.notes.append(f"{base} has moved on, so this is compared with {shared[:10]}, where the two part.")
        return shared

    @functools.cached_property
    def _old_tree(self) -> list[list[str]]:
        return [row.split("\t", 1) for row in self._listed("ls-tree", "-r", "-l", "-z", self.commit)]

    @functools.cached_property
    def old_files(self) -> dict[Name, tuple[str, str, int]]:
        """Each file's mode, blob and size."""
        facts = ((name, *about.split()) for about, name in self._old_tree)
        return {Name(name): (mode, blob, int(size)) for name, mode, kind, blob, size in facts if kind == "blob"}

    @functools.cached_property
    def files(self) -> set[Name]:
        """In the working tree, less what git ignores."""
        return {*map(Name, self._listed("ls-files", "-z", "--cached")), *self._untracked}

    @functools.cached_property
    def _untracked(self) -> list[Name]:
        return [*map(Name, self._listed("ls-files", "-z", "--others", "--exclude-standard"))]

    @functools.cached_property
    def changed(self) -> dict[Name, Name]:
        """Each file that was changed, added or removed, with the name that it had."""
        words = iter(
            self._listed(
                "diff", "--name-status", "-z", "-M", "--no-ext-diff", "--ignore-submodules=untracked", self.commit, "--"
            )
        )
        found = {name: name for name in self._untracked}
        for status in words:
            old = Name(next(words))
            found[Name(next(words)) if status[0] in "RC" else old] = old
        return found

    @functools.cached_property
    def submodules(self) -> dict[Name, str | None]:
        """Each with the commit that it was at."""
        now = (row.split("\t", 1) for row in self._listed("ls-files", "-z", "--stage"))
        then = ((name, *about.split()) for about, name in self._old_tree)
        added: dict[Name, str | None] = {Name(name): None for about, name in now if about.startswith(_SUBMODULE)}
        return added | {Name(name): commit for name, mode, _, commit, _ in then if mode == _SUBMODULE}

    def submodule(self, name: Name) -> Repository:
        """Raises MatrixError unless it is checked out, with its old commit."""
        if not ((self.root / name / ".git").exists() and (commit := self.submodules[name])):
            raise MatrixError(f"{name}: this submodule is new, or is not checked out")
        inner = Repository(self.root / name, commit)
        inner.commit = commit
        return inner

    def holding(self, name: Name) -> tuple[Repository, Name]:
        """The repository or submodule that a file is in, and its name there."""
        outer = next((parent for parent in name.parents if parent in self.submodules), None)
        return self.submodule(outer).holding(name.relative_to(outer)) if outer else (self, name)

    def name_of(self, path: Path) -> Name | None:
        """None outside the repository. A link is named as itself."""
        real = Path(os.path.abspath(path)).parent.resolve() / path.name
        return Name(real.relative_to(self.root).as_posix()) if real.is_relative_to(self.root) else None

    def name_as_written(self, path: Path) -> Name | None:
        """Through the repository's links to folders, which may have led elsewhere."""
        path = Path(os.path.abspath(path))
        top = next((parent for parent in path.parents[::-1] if parent.resolve() == self.root), None)
        return Name(path.relative_to(top).as_posix()) if top else None

    def old_target(self, link: Name) -> Name | None:
        """Where it led, if it was a link."""
        if not self._is_old_link(link):
            return None
        return Name(Path(os.path.normpath(link.parent / os.fsdecode(self.old_bytes(link)))).as_posix())

    def old_name(self, name: Name) -> Name | None:
        """Of the file that it was, or led to. None if there was none."""
        name = self.changed.get(name, name)
        for _ in range(40):
            link = next((part for part in (*name.parents[::-1], name) if self._is_old_link(part)), None)
            if link is None:
                break
            name = Name(str(self.old_target(link))) / name.relative_to(link)
        return name if name in self.old_files else None

    def _is_old_link(self, name: Name) -> bool:
        return name in self.old_files and self.old_files[name][0] == _LINK

    def old_bytes(self, name: Name) -> bytes:
        return self._checked(self._git("cat-file", "blob", self.old_files[name][1])).out

    def write_old(self, name: Name, destination: Path) -> None:
        """Its content, also where Git LFS keeps that."""
        _, blob, size = self.old_files[name]
        destination.parent.mkdir(parents=True, exist_ok=True)
        pointer = _POINTER.match(self.old_bytes(name)) if size < _POINTER_BYTES else None
        if pointer is None:
            self._checked(self._git_into(destination, b"", "cat-file", "blob", blob))
            return
        oid, shared = pointer[1].decode(), os.fsdecode(self._git("rev-parse", "--git-common-dir").out).strip()
        if (kept := self.root / shared / "lfs" / "objects" / oid[:2] / oid[2:4] / oid).is_file():
            shutil.copyfile(kept, destination)
            return
        ended = self._git_into(destination, pointer.string, "lfs", "smudge", "--", str(name))
        if ended.code or file_sha256(destination) != oid:
            raise MatrixError(
                f"{name}: Git LFS could not give its content at {self.commit[:10]} ({_said(ended)}); "
                f"install git-lfs, and run: git lfs fetch origin {self.commit[:10]}"
            )

    def _listed(self, *arguments: str) -> list[str]:
        return os.fsdecode(self._checked(self._git(*arguments)).out).split("\0")[:-1]

    def _checked(self, ended: Ended) -> Ended:
        if ended.code:
            raise MatrixError(f"{self.root}: git failed: {_said(ended)}")
        return ended

    def _git(self, *arguments: str) -> Ended:
        try:
            return run_to_end(["git", *arguments], _environment(), self.root, b"", _LONGEST_CALL_S)
        except OSError as error:
            raise MatrixError(f"git could not run ({error.strerror}); gate needs it on the PATH") from error

    def _git_into(self, destination: Path, data: bytes, *arguments: str) -> Ended:
        with destination.open("wb") as file:
            return run_into(["git", *arguments], _environment(), self.root, data, file)


def _environment() -> dict[str, str]:
    return {**os.environ, "GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0", "GIT_LFS_SKIP_SMUDGE": "0"}


def _said(ended: Ended) -> str:
    return one_line(scrub(ended.err), 300)
