"""Each application as it was before a change: today's code, with the packages and models of then.

So a change of its own code, which is meant to change what it does, is held against nothing.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterator
from pathlib import Path

from onnx_matrix._commands.gate.repository import Name, Repository
from onnx_matrix._envs.pin_files import is_pin_file
from onnx_matrix._plan.apps import AppSpec
from onnx_matrix._system.files import resolved_path

_OF_MODELS = (".onnx", ".ort", ".onnx_data", ".onnx.data")


def requirements_of(spec: AppSpec, repository: Repository) -> Name | None:
    text = spec.entry.requirements
    return repository.name_of(resolved_path(text, spec.folder)) if text else None


def changed_models(repository: Repository) -> list[Name]:
    """Those that were there before. One that is added changes nothing that ran."""
    names = dict.fromkeys(repository.changed.values())
    return [name for name in names if name.name.lower().endswith(_OF_MODELS) and repository.old_name(name)]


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
