"""Each model as it was before a change."""

from __future__ import annotations

import contextlib
import dataclasses
import mmap
import os
import re
import shutil
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from onnx_matrix._commands.gate.loaders import reaches_loader
from onnx_matrix._commands.gate.repository import Name, Repository
from onnx_matrix._commands.gate.weights import Records
from onnx_matrix._models.sources import builtin_name, hub_address
from onnx_matrix._plan.matrix_file import MatrixFile
from onnx_matrix._plan.model_files import Before, ModelSpec, loader_of
from onnx_matrix._runtimes.settings import TABLES
from onnx_matrix._system.errors import BadInput, MatrixError
from onnx_matrix._system.files import file_sha256, resolved_path, safe_name
from onnx_matrix_schemas.cells import Remark
from onnx_matrix_schemas.matrix import Model

# How a tensor's entry for external data starts. Finding it saves importing onnx for a model that has none.
_EXTERNAL = b"\n\x08location\x12"


class OldModels:
    def __init__(self, repository: Repository, old: MatrixFile, scratch: Path) -> None:
        self.records = Records(repository, old.path)
        self.refused: list[Remark] = []
        self._repository, self._matrix, self._scratch = repository, old, scratch
        self.changes: dict[str, None] = {}
        self.new: set[str] = set()
        self.touched: set[str] = set()
        """All that must run, even where no runtime changed."""
        self.retested: set[str] = set()
        """Those with other data or limits. Their old selves were never held to these."""
        self._matched: list[Model] = []
        self._unmatched: list[ModelSpec] = []
        self._restored: set[Name] = set()

    def replacements(self) -> Iterator[Remark]:
        """A model that comes as another goes is most likely its next version, and was not compared with it."""
        repository, olds = self._repository, self._matrix.matrix.model
        gone = [old.path for old in olds if old not in self._matched and not old.not_tested]
        gone += [str(name) for name in self._removed() if name not in self._restored]
        if not gone:
            return
        for spec in self._unmatched:
            yield Remark.of("model_replaced", repository.name_of(Path(spec.source)) or spec.source, gone[0])

    def with_before(self, spec: ModelSpec, entries: list[Model]) -> ModelSpec:
        if spec.entry.not_tested:
            is_changed = (
                self._repository.name_of(resolved_path(spec.entry.path, spec.folder)) in self._repository.changed
            )
            return self._noted(spec, "is another file") if is_changed else spec
        old = self._old_entry(spec.entry, entries)
        try:
            source = self._old_source(spec, old) if old else None
        except BadInput:  # The run meets it again, and reports it.
            source = None
        if old and source:
            self._matched.append(old)
        elif not _has_a_test(spec):
            self._unmatched.append(spec)
        if not self._is_vouched_for(spec):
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

    def _is_vouched_for(self, spec: ModelSpec) -> bool:
        """False where a recorded hash has changed, so that its old self is not to be had."""
        states = {key: self.records.state(key, path) for key, path in unheld_files(spec, self._repository)}
        for key, state in states.items():
            if state != "unchanged" and not (state == "changed" and _has_a_test(spec)):
                name = "://" not in key and self._repository.name_of(spec.folder / key)
                self.refused.append(Remark.of(f"weights_{state}", name or key))
        return "changed" not in states.values()

    def _has_another_test(self, spec: ModelSpec, old: Model) -> bool:
        entry, repository = spec.entry, self._repository
        files = ("inputs", "expected", "samples", "tokenizer", "against")
        apart = {"path", "name", *TABLES, *files}
        if entry.model_dump(exclude=apart) != old.model_dump(exclude=apart):
            return True
        moved = {key for key in files if self._was_only_moved(getattr(old, key), getattr(entry, key), spec.folder)}
        if any(getattr(entry, key) != getattr(old, key) for key in files if key not in moved):
            return True
        loader, function = loader_of(entry.samples or "")
        if function and reaches_loader(repository, resolved_path(loader, spec.folder)):
            return True
        texts = [loader_of(text)[0] for key in files if key not in moved and (text := getattr(entry, key))]
        paths = [*spec.data_sets, *(resolved_path(text, spec.folder) for text in texts)]
        paths += [] if entry.inputs or not spec.inputs else [spec.inputs]
        names = {name for path in paths for place in (path, path.resolve()) if (name := repository.name_of(place))}
        # A link on the way may lead elsewhere now.
        ways = {part for path in paths if (name := repository.name_as_written(path)) for part in name.parents}
        # DVC holds a file or its folder, and git only its hash.
        pointers = {Name(f"{part}.dvc") for name in names for part in (name, *name.parents)}
        pointers |= {parent / "dvc.lock" for name in names if name not in repository.files for parent in name.parents}
        return not (pointers | ways).isdisjoint(repository.changed) or any(
            name == changed or name in changed.parents or fnmatchcase(str(changed), str(name))
            for name in names
            for changed in repository.changed
        )

    def _was_only_moved(self, old: str | None, new: str | None, folder: Path) -> bool:
        if not (old and new) or (old, self._matrix.folder) == (new, folder):
            return False
        repository, path = self._repository, resolved_path(new, folder)
        name = repository.name_of(resolved_path(old, self._matrix.folder))
        return (
            name in repository.old_files and path.is_file() and _is_same_content(self._written(repository, name), path)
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
        repository = self._repository
        is_moved = spec.alone and (old.path, self._matrix.folder) != (spec.entry.path, spec.folder)
        if "://" in old.path or builtin_name(old.path):
            return old.path if is_moved else spec.source
        path = resolved_path(old.path, self._matrix.folder) if is_moved else Path(spec.source)
        name, real = repository.name_of(path), repository.name_of(path.resolve())
        if name is None:
            repository.notes.append(f"{path} is outside the repository, so no change here can alter it.")
            return str(path) if path.is_file() else None
        outer = next((parent for parent in name.parents if parent in repository.submodules), None)
        if outer and not is_moved:
            return self._in_submodule(spec, name) if outer in repository.changed else spec.source
        written = repository.name_as_written(path) or name
        was = repository.old_name(written) or repository.old_name(name) or self._with_another_number(name)
        if was is None:
            return str(path) if name not in repository.files and path.is_file() else None
        if not is_moved and was == real and real not in repository.changed and not self._has_changed_data(path, real):
            return spec.source
        self._restored.add(was)
        return self._source_of(spec, repository, was)

    def _in_submodule(self, spec: ModelSpec, name: Name) -> str | None:
        try:
            inner, name = self._repository.holding(name)
        except MatrixError:  # The submodule is refused.
            return None
        was = inner.old_name(name)
        return self._source_of(spec, inner, was) if was else None

    def _source_of(self, spec: ModelSpec, repository: Repository, old: Name) -> str:
        copy = self._written(repository, old)
        return spec.source if _is_same_content(copy, Path(spec.source)) else str(copy)

    def _with_another_number(self, name: Name) -> Name | None:
        """The removed file that this is the next version of. git sees no rename in a model that was trained again."""
        repository = self._repository
        alike = (old for old in repository.changed if re.sub(r"\d+", "", str(old)) == re.sub(r"\d+", "", str(name)))
        gone = [old for old in alike if old in repository.old_files and not (repository.root / old).exists()]
        gone = gone or [old for old in self._removed() if old.name == name.name]
        return gone[0] if len(gone) == 1 else None

    def _removed(self) -> list[Name]:
        root = self._repository.root
        return [name for name in self._repository.changed if name.suffix == ".onnx" and not (root / name).exists()]

    def _has_changed_data(self, path: Path, name: Name) -> bool:
        beside = {changed for changed in self._repository.changed if name.parent in changed.parents}
        return bool(beside) and any(name.parent / location in beside for location in external_files(path))

    def _written(self, repository: Repository, name: Name) -> Path:
        copy = self._scratch / safe_name(str(repository.root / name)) / name.name
        if not copy.exists():
            repository.write_old(name, copy)
            for location in (location for location in external_files(copy) if ".." not in Name(location).parts):
                if data := repository.old_name(name.parent / location):
                    repository.write_old(data, copy.parent / location)
                elif (kept := repository.root / name.parent / location).is_file():  # A recorded hash speaks for it.
                    (copy.parent / location).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(kept, copy.parent / location)
        return copy


def unheld_files(spec: ModelSpec, repository: Repository | None) -> Iterator[tuple[str, Path | None]]:
    """Those that can change while git shows nothing, each by its name in the file of hashes."""
    if address := hub_address(spec.source):
        if not re.fullmatch("[0-9a-f]{40}", address["revision"] or ""):
            yield spec.source, None
    elif not (builtin_name(spec.source) or spec.entry.not_tested):
        source, locations = Path(spec.source), list[str]()
        with contextlib.suppress(BadInput):
            locations = external_files(source)
        for path in (source, *(source.parent / location for location in locations)):
            names = [repository.name_of(path), repository.name_of(path.resolve())] if repository else []
            if not repository or any(name and not _is_held(name, repository) for name in names):
                yield Path(os.path.relpath(path, spec.folder)).as_posix(), path


def _has_a_test(spec: ModelSpec) -> bool:
    """Its own expected outputs or labels can judge it with no old self."""
    agreement = spec.entry.agreement
    return bool(spec.expected or spec.data_sets or (agreement and agreement.at_least and spec.entry.labels))


def _is_held(name: Name, repository: Repository) -> bool:
    """In git, in a submodule, or behind a link that git holds."""
    return any(part in repository.files for part in (name, *name.parents))


def _is_same(one: Model, other: Model) -> bool:
    return one.name == other.name if one.name and other.name else one.path == other.path


def external_files(path: Path) -> list[str]:
    if path.suffix.lower() != ".onnx" or not path.stat().st_size:
        return []
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if content.find(_EXTERNAL) < 0:
            return []
    from onnx_matrix._models.graph import read_graph

    return list(read_graph(path).external_files)


def _is_same_content(old: Path, new: Path) -> bool:
    def hashes(path: Path) -> list[str | None]:
        files = [path, *(path.parent / location for location in external_files(path))]
        return [file_sha256(file) if file.is_file() else None for file in files]

    return new.is_file() and hashes(old) == hashes(new)
