"""Each model as it was before a change."""

from __future__ import annotations

import dataclasses
import mmap
import re
from fnmatch import fnmatchcase
from pathlib import Path

from onnx_matrix._commands.gate.repository import Name, Repository
from onnx_matrix._models.sources import builtin_name
from onnx_matrix._plan.matrix_file import MatrixFile
from onnx_matrix._plan.model_files import Before, ModelSpec, loader_of
from onnx_matrix._runtimes.settings import TABLES
from onnx_matrix._system.errors import BadInput
from onnx_matrix._system.files import file_sha256, resolved_path, safe_name
from onnx_matrix_schemas.matrix import Model

# How a tensor's entry for external data starts. Finding it saves importing onnx for a model that has none.
_EXTERNAL = b"\n\x08location\x12"


class OldModels:
    def __init__(self, repository: Repository, old: MatrixFile, scratch: Path) -> None:
        self._repository, self._matrix, self._scratch = repository, old, scratch
        self.changes: dict[str, None] = {}
        self.new: set[str] = set()
        self.touched: set[str] = set()
        """All that must run, even where no runtime changed."""
        self.retested: set[str] = set()
        """Those with other data or limits. Their old selves were never held to these."""

    def with_before(self, spec: ModelSpec, entries: list[Model]) -> ModelSpec:
        old = self._old_entry(spec.entry, entries)
        try:
            source = self._old_source(spec, old) if old else None
        except BadInput:  # The run meets it again, and reports it.
            source = None
        if old is None or source is None:
            self.new.add(spec.name)
            return self._noted(spec, "is new")
        if self._has_another_test(spec, old):
            self.retested.add(spec.name)
            self._noted(spec, "has other test data or limits")
        if source != spec.source:
            return self._noted(dataclasses.replace(spec, before=Before(source, old)), "is another file")
        if any(getattr(old, table, None) != getattr(spec.entry, table, None) for table in TABLES):
            return self._noted(dataclasses.replace(spec, before=Before(source, old)), "has other settings")
        return spec

    def _has_another_test(self, spec: ModelSpec, old: Model) -> bool:
        entry, repository, apart = spec.entry, self._repository, {"path", "name", *TABLES}
        if entry.model_dump(exclude=apart) != old.model_dump(exclude=apart):
            return True
        texts = [entry.samples and loader_of(entry.samples)[0], entry.tokenizer, entry.against]
        paths = [spec.inputs, spec.expected, *spec.data_sets, *(resolved_path(t, spec.folder) for t in texts if t)]
        names = [name for path in paths if path and (name := repository.name_of(path))]
        return any(
            name == changed or name in changed.parents or fnmatchcase(str(changed), str(name))
            for name in names
            for changed in repository.changed
        )

    def _noted(self, spec: ModelSpec, what: str) -> ModelSpec:
        self.touched.add(spec.name)
        self.changes[f"{spec.family} {what}"] = None
        return spec

    def _old_entry(self, entry: Model, entries: list[Model]) -> Model | None:
        """By its name, or its path; or else the one that it took the place of."""
        olds = self._matrix.matrix.model
        gone = [old for old in olds if not any(_is_same(old, other) for other in entries)]
        come = [other for other in entries if not any(_is_same(old, other) for old in olds)]
        replaced = gone[0] if len(gone) == len(come) == 1 and not (gone[0].name and entry.name) else None
        alike = sorted(
            (old for old in olds if _is_same(old, entry)), key=lambda old: (old != entry, old.name != entry.name)
        )
        return alike[0] if alike else replaced

    def _old_source(self, spec: ModelSpec, old: Model) -> str | None:
        """The spec's own where it is unchanged, and None where there was none."""
        repository, is_moved = self._repository, spec.alone and old.path != spec.entry.path
        if "://" in old.path or builtin_name(old.path):
            return old.path if is_moved else spec.source
        path = resolved_path(old.path, self._matrix.folder) if is_moved else Path(spec.source)
        name, real = repository.name_of(path), repository.name_of(path.resolve())
        was = name and (repository.old_name(name) or self._with_another_number(name))
        if name is None or not (was or name in repository.files or self._is_in_changed_submodule(name)):
            repository.notes.append(f"git does not track {path}, so a change of that file would not be seen.")
            return str(path) if path.is_file() else None
        if was is None:
            return None
        if not is_moved and was == real and real not in repository.changed and not self._has_changed_data(path, real):
            return spec.source
        copy = self._written(was)
        return spec.source if _is_same_content(copy, Path(spec.source)) else str(copy)

    def _with_another_number(self, name: Name) -> Name | None:
        """The removed file that this is the next version of. git sees no rename in a model that was trained again."""
        repository = self._repository
        alike = (old for old in repository.changed if re.sub(r"\d+", "", str(old)) == re.sub(r"\d+", "", str(name)))
        gone = [old for old in alike if old in repository.old_files and not (repository.root / old).exists()]
        return gone[0] if len(gone) == 1 else None

    def _is_in_changed_submodule(self, name: Name) -> bool:
        return any(parent in self._repository.changed for parent in name.parents)

    def _has_changed_data(self, path: Path, name: Name) -> bool:
        beside = {changed for changed in self._repository.changed if name.parent in changed.parents}
        return bool(beside) and any(name.parent / location in beside for location in _external_files(path))

    def _written(self, name: Name) -> Path:
        copy = self._scratch / safe_name(str(name)) / name.name
        if not copy.exists():
            self._repository.write_old(name, copy)
            for location in _external_files(copy):
                if ".." not in Name(location).parts and (data := self._repository.old_name(name.parent / location)):
                    self._repository.write_old(data, copy.parent / location)
        return copy


def _is_same(one: Model, other: Model) -> bool:
    return one.name == other.name if one.name and other.name else one.path == other.path


def _external_files(path: Path) -> list[str]:
    if path.suffix.lower() != ".onnx" or not path.stat().st_size:
        return []
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if content.find(_EXTERNAL) < 0:
            return []
    from onnx_matrix._models.graph import read_graph

    return list(read_graph(path).external_files)


def _is_same_content(old: Path, new: Path) -> bool:
    def hashes(path: Path) -> list[str | None]:
        files = [path, *(path.parent / location for location in _external_files(path))]
        return [file_sha256(file) if file.is_file() else None for file in files]

    return new.is_file() and hashes(old) == hashes(new)
