"""Runs what a change touches, each against its old self, and holds only the new findings against it."""

from __future__ import annotations

import dataclasses
import functools
import re
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import tomli

from onnx_matrix._commands.gate.models import OldModels
from onnx_matrix._commands.gate.project import Project
from onnx_matrix._commands.gate.repository import Name, Repository
from onnx_matrix._commands.gate.runtimes import Names, Side, pairs_of
from onnx_matrix._commands.gate.targets import Sides
from onnx_matrix._commands.run import Options, execute, new_run
from onnx_matrix._envs.pin_files import is_pin_file
from onnx_matrix._plan.left_out import left_out
from onnx_matrix._plan.matrix_file import MatrixFile
from onnx_matrix._plan.model_files import model_specs
from onnx_matrix._plan.plan import Plan
from onnx_matrix._reports import comment
from onnx_matrix._reports.publish import withdraw
from onnx_matrix._runtimes import runtimes
from onnx_matrix._store.documents import write_file
from onnx_matrix._store.folder import ResultsFolder
from onnx_matrix._system.errors import MatrixError
from onnx_matrix._system.files import cache_folder, digest
from onnx_matrix._system.progress import Progress
from onnx_matrix._system.text import decoded
from onnx_matrix._verdict.preexisting import fails_given_answers, there_before
from onnx_matrix._verdict.verdicts import kinds_of
from onnx_matrix_schemas.cells import Cell
from onnx_matrix_schemas.matrix import Matrix, Runtime
from onnx_matrix_schemas.results import Gate, Report

_PROSE = (".md", ".rst", ".ipynb", ".html")


@dataclass(frozen=True)
class Change:
    base: str
    pins: Sequence[Path] = ()
    comment: Path | None = None


def default_folder(matrix: Path) -> Path:
    """Outside the working tree."""
    return cache_folder("gate") / digest(str(matrix.resolve()))[:12]


def gate_change(file: MatrixFile, change: Change, options: Options, progress: Progress) -> Report:
    path = change.comment or options.out / "comment.md"
    path.unlink(missing_ok=True)  # A gate that is stopped must not leave an earlier verdict.
    withdraw(ResultsFolder(options.out), "The newest gate has no report: it did not finish, or had nothing to run.")
    repository = Repository(file.folder, change.base)
    old = _old_matrix(file, repository)
    pairs = list(_runtime_pairs(old, file, repository, change.pins))
    with tempfile.TemporaryDirectory(prefix="onnx-matrix-", ignore_cleanup_errors=True) as scratch:
        olds, entries = OldModels(repository, old, Path(scratch)), file.matrix.model
        models = [olds.with_before(spec, entries) for spec in model_specs(entries, file.folder, 2 * len(pairs))]
        sides = Sides(file, pairs, bool(olds.touched), progress)
        plan = Plan(file, sides.targets, models, sides.baselines, only=sides.cells(models, olds.touched, olds.new))
        plan.warnings = left_out(models)
        assumed = list(dict.fromkeys([*repository.notes, *sides.notes]))
        again = [*options.command, "--base", change.base, *(word for p in change.pins for word in ("--pins", str(p)))]
        gate = Gate(base=change.base, commit=repository.commit, command=again, assumed=assumed)
        gate.changes = [*sides.changes, *olds.changes]
        options = dataclasses.replace(options, incidental=True, gate=gate)
        if plan.only:
            excuse = functools.partial(_excuse, plan.baselines, olds)
            command = [*options.command, *sides.as_flags()]
            report = execute(plan, dataclasses.replace(options, command=command, amend=excuse), progress)
        else:
            report = Report(**{**dict(new_run(plan, {}, options)), "state": "complete"})
    write_file(path, comment.comment(report).encode())
    return report


def _old_matrix(file: MatrixFile, repository: Repository) -> MatrixFile:
    """Today's, where there was none that can be read."""
    name = repository.name_of(file.path) if file.path else None
    if not (name and name in repository.changed and (was := repository.old_name(name))):
        return file
    try:
        return dataclasses.replace(file, matrix=Matrix.model_validate(tomli.loads(decoded(repository.old_bytes(was)))))
    except ValueError:
        repository.notes.append(f"{was} cannot be read at {repository.commit[:10]}, so today's serves for both sides.")
        return file


def _runtime_pairs(
    old: MatrixFile, file: MatrixFile, repository: Repository, pins: Sequence[Path]
) -> Iterator[tuple[Side, Side]]:
    entries = file.matrix.runtime
    names = [Names.of(entry, file.folder) for entry in entries]
    home = repository.name_of(file.folder / "matrix") or Name()
    project = Project(repository, home.parent, {name for own in names for name in (*own.main, *own.beside)}, pins)
    for entry, own in zip(entries, names, strict=True):
        pairs = pairs_of(_old_entry(entry, old.matrix), entry, own, project, repository.notes)
        if not entry.interpreter and all(before == after for before, after in pairs):
            matrix = repository.name_of(file.path) if file.path else None
            _mind_unread_pins(own.main[0], pairs[0][1], repository, {*project.read, matrix})
        yield from pairs


def _old_entry(entry: Runtime, old: Matrix) -> Runtime:
    """One that was added is set against its runtime as it was used."""
    alike = [other for other in old.runtime if other.name == entry.name and other.name in runtimes()]
    alike = [other for other in alike if (other.provider, other.devices) == (entry.provider, entry.devices)]
    return min(alike, key=lambda other: (other != entry, other.label != entry.label), default=entry)


def _mind_unread_pins(package: str, side: Side, repository: Repository, read: Collection[Name | None]) -> None:
    """Unless a file that is read pins the release, a bump in another would pass."""
    is_pinned, is_unknown = side.beside or (side.file and not side.is_range), not (side.file or side.entry.versions)
    # Where something says which release is used, only what reads as a pin is a reason to doubt that.
    between = "[^a-z0-9]+" if is_unknown and not is_pinned else "[^a-z0-9]*=[^a-z0-9]*"
    near = repository.changed_near(re.sub("[-_]", "[-_]", package) + between + "[0-9]+[.][0-9]")
    files = [name for name in near if name not in read and not is_pin_file(name) and name.suffix not in _PROSE]
    if files and is_pinned:
        repository.notes.append(f"{files[0]} changes a version of {package}, but is no kind of file that gate reads.")
    elif files:
        raise MatrixError(
            f"{files[0]}: it may change the version of {package}, but is no kind of file that gate reads; pin it in "
            "requirements.txt, pyproject.toml or a lock file, name such a file with --pins, or bump the matrix too"
        )


def _excuse(baselines: Mapping[str, str], olds: OldModels, cells: list[Cell]) -> list[Cell]:
    """Marks as known what the change did not bring."""
    by_key = {(cell.model, cell.target): cell for cell in cells}

    def excused(cell: Cell) -> Cell:
        old = by_key.get((cell.model, baselines[cell.target]))
        is_comparable = old is not None and cell.model not in olds.new
        kinds = kinds_of(cell) if old is cell else there_before(cell, old) if old and is_comparable else []
        if old is not cell and cell.model in olds.retested and fails_given_answers(cell):
            kinds = [kind for kind in kinds if kind != "mismatch"]
        known = {
            "known": cell.known or comment.THERE_BEFORE,
            "known_kinds": [*dict.fromkeys([*cell.known_kinds, *kinds])],
        }
        return cell.model_copy(update=known) if kinds else cell

    return [*map(excused, cells)]
