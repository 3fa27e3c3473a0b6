"""The rows that application entries give, and the releases that they run on by default."""

from __future__ import annotations

import itertools
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from onnx_matrix._runtimes.kind import Problems
from onnx_matrix._system.errors import MatrixError
from onnx_matrix._system.files import file_sha256, resolved_path
from onnx_matrix_schemas.matrix import App
from onnx_matrix_schemas.secrets import remember_assigned


@dataclass(frozen=True, eq=False)
class AppSpec:
    """One row of the matrix."""

    name: str
    entry: App
    folder: Path
    """Where it runs."""
    before: Mapping[Path, Path | None] = field(default_factory=dict)
    """In a gate: the files that a baseline has in place of today's. None for one that it lacks."""

    @property
    def family(self) -> str:
        return self.name

    @property
    def has_lost_files(self) -> bool:
        """In a gate: whether the change removed a model or another file that a baseline has."""
        return any(old and not os.path.lexists(path) for path, old in self.before.items())

    def hashes_before(self) -> dict[str, str | None]:
        """A link to a folder has the place that it leads to."""
        return {
            str(path): None if old is None else os.readlink(old) if old.is_symlink() else file_sha256(old)
            for path, old in self.before.items()
        }


def app_problems(entry: App, folder: Path) -> Problems:
    if not entry.command[0].strip():
        yield ("command",), "its first word must be a program, such as python"
    if entry.requirements and not os.path.isfile(path := resolved_path(entry.requirements, folder)):
        yield ("requirements",), f"no such file: {path}; paths are relative to the matrix file"
    for index, pattern in enumerate(entry.outputs):
        if os.path.isabs(os.path.expanduser(pattern)):
            yield ("outputs", index), "runs would share that file; have it written under the matrix's folder"


def app_specs(entries: Sequence[App], folder: Path, models: Collection[str]) -> list[AppSpec]:
    specs = list[AppSpec]()
    for number, entry in enumerate(entries, 1):
        flags = (f"{one}={other}" for one, other in itertools.pairwise(entry.command) if one.startswith("-"))
        remember_assigned([*entry.command, *(text for text in flags if text.count("=") == 1 and "=-" not in text)])
        taken = {*models, *(spec.name for spec in specs)}
        if entry.name in taken:
            raise MatrixError(f'app[{number}]: another row is called "{entry.name}" too; give it another name')
        name = entry.name or _name_of(entry.command)
        specs.append(AppSpec(f"{name}-{number}" if name in taken else name, entry, folder))
    return specs


def _name_of(command: Sequence[str]) -> str:
    """Of the script or module, where the program only starts that."""
    words = [PurePath(word).stem for word in command if not word.startswith("-") and word.split() == [word]]
    starters = ("python", "uv", "poetry", "pdm", "pipenv", "run", "sh", "bash")
    named = (word for word in words if word.rstrip("0123456789") not in starters and "-c" not in command[:2])
    return next(named, "") or "app"
