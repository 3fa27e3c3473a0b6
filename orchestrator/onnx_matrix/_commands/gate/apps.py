"""Each application as it was before a change: today's code, with the packages and models of then.

So a change of its own code, which is meant to change what it does, is held against nothing.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Collection, Iterator
from pathlib import Path

from onnx_matrix._commands.gate.models import external_files
from onnx_matrix._commands.gate.repository import Name, Repository
from onnx_matrix._envs.pin_files import is_pin_file
from onnx_matrix._plan.apps import AppSpec
from onnx_matrix._system.errors import BadInput, MatrixError
from onnx_matrix._system.files import resolved_path
from onnx_matrix_schemas.cells import Remark

_OF_MODELS = (".onnx", ".ort", ".onnx_data", ".onnx.data")


def requirements_of(spec: AppSpec, repository: Repository) -> Name | None:
    text = spec.entry.requirements
    return repository.name_of(resolved_path(text, spec.folder)) if text else None


def changed_models(repository: Repository) -> list[Name]:
    """With their external data. Only those that were there before: one that is added changes nothing that ran."""
    names = [name for name in dict.fromkeys(repository.changed.values()) if repository.old_name(name)]
    data = _external_data(repository, {folder for name in names for folder in name.parents})
    return [name for name in names if name.name.lower().endswith(_OF_MODELS) or name in data]


def _external_data(repository: Repository, folders: Collection[Name]) -> set[Name]:
    found = set()
    for name in repository.files:
        if name.suffix.lower() == ".onnx" and name.parent in folders and (repository.root / name).is_file():
            with contextlib.suppress(BadInput):
                found |= {name.parent / location for location in external_files(repository.root / name)}
    return found


def unheld_models(repository: Repository) -> Iterator[Remark]:
    """Changes to what an application may load, and whose old state cannot be put in its copy."""
    for name in repository.changed:
        if name.name.endswith((".dvc", "dvc.lock")) and repository.old_name(name):
            yield Remark.of("unheld_by_app", name)
        elif name in repository.submodules:
            with contextlib.suppress(MatrixError):  # It is refused already.
                if changed_models(repository.submodule(name)):
                    yield Remark.of("unheld_by_app", name)


def with_before(spec: AppSpec, repository: Repository, pin_files: Collection[Name], scratch: Path) -> AppSpec:
    def olds() -> Iterator[tuple[Name, Path | None]]:
        changed = dict.fromkeys(name for pair in repository.changed.items() for name in pair)
        pins = (name for name in changed if name in pin_files or is_pin_file(name) or name.name == ".python-version")
        for name in (*pins, *changed_models(repository)):
            copy = scratch / "apps" / name
            if (was := repository.old_name(name) if name in repository.old_files else None) and not copy.exists():
                repository.write_old(was, copy)
            yield name, copy if was else None

    return dataclasses.replace(spec, before={repository.root / name: old for name, old in olds()})
