"""Runs what a change touches, each against its old self, and holds only the new findings against it."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

import tomli

from onnx_matrix._commands.gate.apps import (
    changed_models,
    has_its_real_old_side,
    new_models,
    requirements_of,
    unheld_models,
    with_before,
)
from onnx_matrix._commands.gate.models import OldModels, unheld_files
from onnx_matrix._commands.gate.project import Pinned, Project
from onnx_matrix._commands.gate.refusals import lost_pins, unread_files, untested_pins
from onnx_matrix._commands.gate.repository import Name, Repository
from onnx_matrix._commands.gate.runtimes import Names, Side, pairs_of
from onnx_matrix._commands.gate.targets import Sides
from onnx_matrix._commands.gate.weights import write_hashes
from onnx_matrix._commands.run import Options, execute, new_run
from onnx_matrix._plan.apps import AppSpec, app_specs
from onnx_matrix._plan.left_out import left_out
from onnx_matrix._plan.lockfile import lock_path
from onnx_matrix._plan.matrix_file import MatrixFile
from onnx_matrix._plan.model_files import model_specs
from onnx_matrix._plan.plan import Plan
from onnx_matrix._reports import comment
from onnx_matrix._reports.publish import withdraw
from onnx_matrix._reports.remarks import message_of
from onnx_matrix._runtimes import runtimes
from onnx_matrix._store.documents import write_file
from onnx_matrix._store.folder import ResultsFolder
from onnx_matrix._system.errors import BadInput, MatrixError
from onnx_matrix._system.files import cache_folder, digest
from onnx_matrix._system.progress import Progress
from onnx_matrix._system.text import decoded
from onnx_matrix._verdict.preexisting import fails_given_answers, there_before
from onnx_matrix._verdict.verdicts import BROKEN, kinds_of, with_verdict
from onnx_matrix_schemas.cells import Cell, Remark
from onnx_matrix_schemas.matrix import Matrix, Runtime
from onnx_matrix_schemas.results import Gate, Report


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
    with tempfile.TemporaryDirectory(prefix="onnx-matrix-", ignore_cleanup_errors=True) as scratch:
        olds, entries = OldModels(repository, old, Path(scratch)), file.matrix.model
        models = [olds.with_before(spec, entries) for spec in model_specs(entries, file.folder, 2)]
        sides = Sides(file, repository, Path(scratch), progress)
        entered = [(entry, Names.of(entry, file.folder)) for entry in file.matrix.runtime]
        project = _project(file, repository, entered, change.pins)
        apps = app_specs(file.matrix.app, file.folder, {spec.name for spec in models})
        loadable = changed_models(repository) if apps else []
        touched = {*olds.touched, *_touched_apps(apps, old, project, repository, entered, sides, loadable)}
        refused = [*_compared(sides, (old, file), repository, project, entered, apps, bool(touched))]
        refused += [*olds.refused, *olds.replacements()]
        refused += unheld_models(repository) if apps else []
        repository.notes += new_models(repository, loadable)
        only = sides.cells([*(spec.name for spec in models), *(app.name for app in apps)], touched)
        apps = [
            with_before(app, repository, project.read, loadable, Path(scratch)) if app.name in only else app
            for app in apps
        ]
        repository.notes += [
            f"A file was removed, so the cases of {app.name}'s tests that are gone with it are no finding."
            for app in apps
            if app.has_lost_files
        ]
        plan = Plan(file, sides.targets, models, sides.baselines, only=only, apps=apps)
        plan.warnings = left_out(models)
        refused += _moved_on_the_hub(plan, olds, progress)
        again = [*options.command, "--base", change.base, *(word for p in change.pins for word in ("--pins", str(p)))]
        gate = Gate(base=change.base, commit=repository.commit, command=again, changes=[*sides.changes, *olds.changes])
        gate.assumed = list(dict.fromkeys([*repository.notes, *sides.notes]))
        gate.refused = [*{repr(item): item for item in refused if not _is_ignored(item.details[0], file)}.values()]
        measure = file.matrix.measure
        measured = {
            "speed": measure.latency,
            "serving": measure.serve,
            "probes": measure.probe,
            "referee": measure.referee,
        }
        gate.not_measured = [name for name, is_on in measured.items() if not is_on]
        options = dataclasses.replace(options, incidental=True, gate=gate)
        if plan.only:
            matrix = repository.name_of(file.path) if file.path else None
            mixed = {app.name for app in apps if app.before and not has_its_real_old_side(app, repository, matrix)}
            excuse = functools.partial(_excuse, plan.baselines, olds, mixed)
            command = [*options.command, *sides.as_flags()]
            report = execute(plan, dataclasses.replace(options, command=command, amend=excuse), progress)
        else:
            report = Report(
                **{**dict(new_run(plan, {}, options)), "state": "complete", "exit_code": 3 * bool(gate.refused)}
            )
    write_file(path, comment.comment(report).encode())
    return report


def record_hashes(file: MatrixFile) -> Path:
    from onnx_matrix._models.hub import hub_path

    assert file.path
    repository = None
    with contextlib.suppress(MatrixError):
        repository = Repository(file.folder, "HEAD")
    found = (item for spec in model_specs(file.matrix.model, file.folder, 1) for item in unheld_files(spec, repository))
    return write_hashes(file.path, ((name, path or hub_path(name, Progress())) for name, path in found))


def _old_matrix(file: MatrixFile, repository: Repository) -> MatrixFile:
    """Today's, where there was none that can be read."""
    name = repository.name_of(file.path) if file.path else None
    if not (name and name in repository.changed and (was := repository.old_name(name))):
        return file
    try:
        matrix = Matrix.model_validate(tomli.loads(decoded(repository.old_bytes(was))))
        matrix.runtime = matrix.runtime or file.matrix.runtime
        return dataclasses.replace(file, matrix=matrix, folder=repository.root / was.parent)
    except ValueError:
        repository.notes.append(f"{was} cannot be read at {repository.commit[:10]}, so today's serves for both sides.")
        return file


Entries = Sequence[tuple[Runtime, Names]]


def _project(file: MatrixFile, repository: Repository, entries: Entries, pins: Sequence[Path]) -> Project:
    home = (repository.name_of(file.folder / "matrix") or Name()).parent
    wanted = {name for _, names in entries for name in names.every}
    return Project(repository, home, wanted, pins, lambda name: _is_ignored(name, file))


def _touched_apps(
    apps: Sequence[AppSpec],
    old: MatrixFile,
    project: Project,
    repository: Repository,
    entries: Entries,
    sides: Sides,
    models: Sequence[Name],
) -> Iterator[str]:
    """Any of an application's packages may matter, and any model that it may load."""
    every = {name for _, names in entries for name in names.every}
    for app in apps:
        own = requirements_of(app, repository)
        before, after = project.of_files([own]) if own else project.around_the_matrix(every)
        reasons = {
            "is new, or has another entry": app.entry not in old.matrix.app,
            "has other packages": before != after,
            "may load a model that changed": any(not _is_ignored(name, old) for name in models),
        }
        for reason in (reason for reason, holds in reasons.items() if holds):
            sides.changes[f"{app.name} {reason}"] = None
            yield app.name


def _compared(
    sides: Sides,
    files: tuple[MatrixFile, MatrixFile],
    repository: Repository,
    project: Project,
    entries: Entries,
    apps: Sequence[AppSpec],
    has_changed_models: bool,
) -> Iterator[Remark]:
    """Gives ``sides`` every pair of pins, and yields what is left untested."""
    old, file = files
    of_apps = [name for app in apps if (name := requirements_of(app, repository))]
    folders = [*project.changed_folders(), *(project.of_files([name]) for name in of_apps)]
    homes = []
    for entry, names in entries:
        both = _old_entry(entry, old.matrix), entry
        if entry.interpreter:
            sides.add(Side(both[0] if both[0].interpreter else entry, ""), Side(entry, ""), has_changed_models)
            continue
        is_by_apps = of_apps and len(of_apps) == len(apps) and not file.matrix.model
        homes.append(at_home := project.of_files(of_apps) if is_by_apps else project.at_home(names.every))
        if not entry.versions:
            yield from lost_pins(repository, *at_home, names.every)
        repository.notes += _assumptions(both, names, *at_home)
        for pair in pairs_of(both, names, *at_home):
            sides.add(*pair, has_changed_models)
        for before, after in (pair for pair in folders if pair != at_home):
            yield from (lost for lost in lost_pins(repository, before, after, names.own) if _is_there(lost, repository))
        for before, after in (pair for pair in folders if pair[1].names_any(names.own) and pair != at_home):
            # A folder that had no pin is set against what ships.
            for pair in pairs_of(both, names, before if before.names_any(names.every) else at_home[0], after):
                sides.add(*pair, False)
    tested = {name for entry, names in entries if not entry.interpreter for name in (*names.own, *names.beside)}
    for before, after in (*homes, *folders):
        yield from untested_pins(before, after, tested, sides.needed if after.names_any(tested) else (), sides.machines)
    own = [repository.name_of(path) for path in (file.path, file.path and lock_path(file.path)) if path]
    yield from unread_files(repository, {*project.read, *filter(None, own)}, project.foreign)


def _is_there(remark: Remark, repository: Repository) -> bool:
    return (repository.root / remark.details[0]).exists()


def _assumptions(entries: tuple[Runtime, Runtime], names: Names, before: Pinned, after: Pinned) -> Iterator[str]:
    (old, new), package = entries, names.own[0]
    if not after.names_any(names.every):
        if not new.versions:
            yield f"No pin file names {package} and the matrix gives no versions, so the latest is assumed."
        return
    if not (before.names_any(names.every) or old.versions):
        yield f"No pin file named {package} before this change, so the latest is assumed for then."
    if new.versions and new.versions != old.versions:
        yield f"The matrix's versions of {new.name} changed, but the pin files say what ships, and are judged."
    if after.names_any(names.rivals) and not after.names_any(names.own):
        yield f"The project pins another wheel than {package}, so that release of {package} stands for it."


def _moved_on_the_hub(plan: Plan, olds: OldModels, progress: Progress) -> Iterator[Remark]:
    """Only what is run is fetched."""
    for spec in (spec for spec in plan.models if spec.name in (plan.only or ()) and spec.source in olds.records.now):
        from onnx_matrix._models.hub import hub_path

        with contextlib.suppress(BadInput):  # The run meets it again, and reports it.
            if olds.records.state(spec.source, hub_path(spec.source, progress)) == "stale":
                yield Remark.of("weights_stale", spec.source)


def _is_ignored(name: Name | str, file: MatrixFile) -> bool:
    patterns = (pattern.replace("\\", "/").removeprefix("./").rstrip("/") for pattern in file.matrix.gate.ignore)
    return any(fnmatchcase(str(name), pattern) or fnmatchcase(str(name), f"{pattern}/*") for pattern in patterns)


def _old_entry(entry: Runtime, old: Matrix) -> Runtime:
    """One that was added is set against its runtime as it was used."""
    alike = [other for other in old.runtime if other.name == entry.name and other.name in runtimes()]
    alike = [other for other in alike if (other.provider, other.devices) == (entry.provider, entry.devices)]
    return min(alike, key=lambda other: (other != entry, other.label != entry.label), default=entry)


def _neither_ran(cell: Cell, old: Cell) -> bool:
    """A model that neither side loads is a known fault. Where neither even starts, nothing was tested."""
    return cell is not old and all(
        side.status in BROKEN and (side.app or side.stage in ("install", "import")) for side in (cell, old)
    )


def _excuse(baselines: Mapping[str, str], olds: OldModels, mixed: Collection[str], cells: list[Cell]) -> list[Cell]:
    """Marks as known what the change did not bring. ``mixed`` applications run new code on their old side."""
    by_key = {(cell.model, cell.target): cell for cell in cells}

    def excused(cell: Cell) -> Cell:
        old = by_key.get((cell.model, baselines[cell.target]))
        if old and _neither_ran(cell, old):
            update = {"status": "env_error", "problem": Remark.of("fails_before_too"), "message": message_of(cell)}
            return with_verdict(cell.model_copy(update=update))
        failing = cell.app.tests.failing if cell.app and cell.app.tests and cell.model in mixed else []
        if failing and old is not cell and cell.verdict == "pass":
            update = {"status": "env_error", "problem": Remark.of("may_have_passed_before", failing[0])}
            return with_verdict(cell.model_copy(update=update))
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
