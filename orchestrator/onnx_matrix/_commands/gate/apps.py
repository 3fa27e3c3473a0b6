"""Each application as it was before a change: today's code, with the packages and models of then.

So a change of its own code, which is meant to change what it does, is held against nothing.
"""

from __future__ import annotations

import contextlib
import dataclasses
import os
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from onnx_matrix._commands.gate.models import external_files
from onnx_matrix._commands.gate.repository import Name, Repository
from onnx_matrix._envs.pin_files import is_pin_file
from onnx_matrix._plan.apps import AppSpec
from onnx_matrix._plan.model_files import MARKS_OF_OTHER_FOLDERS
from onnx_matrix._system.errors import BadInput, MatrixError
from onnx_matrix._system.files import resolved_path
from onnx_matrix_schemas.cells import Remark

# It may be packed or encrypted.
_OF_A_MODEL = re.compile(r"(?i)\.(onnx(_data\w*)?|ort)(\.(data|bin|tar|gz|bz2|xz|zst|zip|7z|lz4|br|enc\w*|aes|gpg))*$")


def requirements_of(spec: AppSpec, repository: Repository) -> Name | None:
    text = spec.entry.requirements
    return repository.name_of(resolved_path(text, spec.folder)) if text else None


def changed_models(repository: Repository) -> list[Name]:
    """Those that were changed, added or removed, with their external data and the links to their folders."""
    every = {*repository.files, *repository.old_files}
    foreign = {name.parent for name in every if name.name in MARKS_OF_OTHER_FOLDERS} - {Name()}
    moved = (name for pair in repository.changed.items() for name in pair if foreign.isdisjoint(name.parents))
    names = [*dict.fromkeys(moved)]
    data = _external_data(repository, {folder for name in names for folder in name.parents})

    def led_to_models(link: Name) -> bool:
        folder = repository.old_target(link)
        return folder is not None and any(folder in name.parents and _is_a_model(name, every) for name in every)

    return [name for name in names if _is_a_model(name, every) or name in data or led_to_models(name)]


def _is_a_model(name: Name, files: Collection[Name]) -> bool:
    """OpenVINO's is a pair of files."""
    is_of_a_pair = name.suffix in (".xml", ".bin") and all(name.with_suffix(s) in files for s in (".xml", ".bin"))
    return is_of_a_pair or bool(_OF_A_MODEL.search(name.name))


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


def with_before(
    spec: AppSpec, repository: Repository, pin_files: Collection[Name], models: Sequence[Name], scratch: Path
) -> AppSpec:
    """A model that is new is left out, so the old side fails, and nothing is compared, only if the code loads it."""
    changed = dict.fromkeys(name for pair in repository.changed.items() for name in pair)
    pins = [name for name in changed if name in pin_files or is_pin_file(name) or name.name == ".python-version"]
    olds = {name: repository.old_name(name) if name in repository.old_files else None for name in (*pins, *models)}
    olds |= _predecessors(repository, models)
    before: dict[Path, Path | None] = {}
    for name, was in olds.items():
        copy = scratch / "apps" / name
        if not os.path.lexists(copy):
            if was:
                repository.write_old(was, copy)
            elif folder := repository.old_target(name):
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.symlink_to(repository.root / folder)
        before[repository.root / name] = copy if os.path.lexists(copy) else None
    return dataclasses.replace(spec, before=before)


def has_its_real_old_side(spec: AppSpec, repository: Repository, matrix: Name | None) -> bool:
    """Whether the old side's copy is what the base held: nothing but packages and models has changed."""
    others = (name for name in repository.changed if repository.root / name not in spec.before and name != matrix)
    return all(name.suffix.lower() in (".md", ".rst") for name in others)


def new_models(repository: Repository, models: Sequence[Name]) -> Iterator[str]:
    for name, was in _predecessors(repository, models).items():
        if was:
            yield f"For applications, {name} takes the place of {was}."
        else:
            yield f"{name} is new, so an application that needs it has no old side. Only its own tests can judge it."


def _predecessors(repository: Repository, models: Sequence[Name]) -> dict[Name, Name | None]:
    """Today's code knows a model by its new name. Where git sees no rename, one that comes as one goes is its next."""
    come = [name for name in models if name not in repository.old_files]
    gone = [name for name in models if not os.path.lexists(repository.root / name)]
    found = {name: repository.old_name(name) for name in come}
    for suffix in {name.suffix for name in come}:
        new = [name for name in come if name.suffix == suffix and not found[name]]
        old = [name for name in gone if name.suffix == suffix and name not in found.values()]
        if len(new) == len(old) == 1:
            found[new[0]] = repository.old_name(old[0])
    return found
