"""The layout of a results folder, and reading it. docs/reference/results.md describes the files."""

from __future__ import annotations

import contextlib
import itertools
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from filelock import FileLock, Timeout

from onnx_matrix._store.documents import Damaged, parsed, read_document, unwritable, write_document, write_file
from onnx_matrix._store.join import join
from onnx_matrix._store.summary import Summary, summary_of
from onnx_matrix._system.errors import StoreError, spelling_hint
from onnx_matrix_schemas.cells import Cell, Remark
from onnx_matrix_schemas.results import Run

HEADER = "header.msgpack"
_UNREPORTED = ".unheard"
_SHARDS_WITHIN_S = 6 * 3600
_MERGES_SEARCHED = 60


class ResultsFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.runs = path, path / "runs"
        self.latest = path / "results.msgpack"
        self.warnings: list[str] = []

    @classmethod
    def named_by(cls, path: Path) -> ResultsFolder:
        """A user may name the folder, or a file in it."""
        return cls(path.parent if path.is_file() else path)

    @classmethod
    def default_in(cls, parent: Path, has_apps: bool) -> ResultsFolder:
        """A results folder is not copied for applications, so a project's own of that name is left to them."""
        usual, other = cls(parent / "results"), cls(parent / "onnx-matrix-results")
        return other if has_apps and (other.is_in_use or (usual.path.is_dir() and not usual.is_in_use)) else usual

    @property
    def is_in_use(self) -> bool:
        """Whether a run has stored anything here."""
        return os.path.exists(self.latest) or (os.path.isdir(self.runs) and os.path.exists(self.path / ".lock"))

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        lock = FileLock(self.path / ".lock")
        try:
            self.runs.mkdir(parents=True, exist_ok=True)
            lock.acquire(poll_interval=0.02)
        except OSError as error:
            raise unwritable(self.path, error) from error
        try:
            yield
        finally:
            lock.release()

    def run_ids(self) -> list[str]:
        """Oldest first: an id starts with its time."""
        names = os.listdir(self.runs) if self.runs.is_dir() else []
        whole = {name.removesuffix(".msgpack") for name in names if name.endswith(".msgpack")}
        return sorted(whole | {name for name in names if "." not in name and (self.runs / name / HEADER).exists()})

    def is_running(self, run_id: str) -> bool:
        if not (self.runs / run_id / "lock").exists():
            return False
        try:
            with FileLock(self.runs / run_id / "lock", blocking=False):
                return False
        except Timeout:
            return True
        except OSError:
            return False

    def mark_unreported(self, run_id: str) -> None:
        try:
            (self.runs / f"{run_id}{_UNREPORTED}").touch()
        except OSError as error:
            raise unwritable(self.runs, error) from error

    def mark_reported(self, run_id: str) -> None:
        """The last thing that a command does. Until then, the run's findings stay new."""
        with contextlib.suppress(OSError):
            (self.runs / f"{run_id}{_UNREPORTED}").unlink()

    def was_reported(self, summary: Summary) -> bool:
        return summary.state == "complete" and not (self.runs / f"{summary.id}{_UNREPORTED}").exists()

    def read_run(self, run_id: str) -> Run:
        journal, whole = self.runs / run_id, self.runs / f"{run_id}.msgpack"
        with contextlib.suppress(FileNotFoundError):
            run = parsed(Run, read_document(journal / HEADER), journal / HEADER)
            compacted = self._compacted(whole).cells if whole.exists() else []
            cells = {(cell.model, cell.target): cell for cell in compacted}
            for path in sorted(journal.glob("cell-*.msgpack")):
                try:
                    cell = parsed(Cell, read_document(path).get("cell"), path)
                    cells[cell.model, cell.target] = cell
                except Damaged as error:
                    self.warnings.append(str(error))
            run.cells = list(cells.values())
            if (journal / HEADER).exists():
                return run
        return self._compacted(whole)

    def _compacted(self, path: Path) -> Run:
        try:
            return parsed(Run, read_document(path), path)
        except FileNotFoundError:
            raise StoreError(f"{path}: no such run; {spelling_hint(path.stem, self.run_ids()[::-1])}") from None

    def write_run(self, run: Run) -> None:
        write_document(self.runs / f"{run.id}.msgpack", run.model_dump(exclude_defaults=True), durable=True)
        write_document(self.runs / f"{run.id}.summary", summary_of(run).model_dump())
        # The header goes first: without it, what is left of the journal is not read.
        (self.runs / run.id / HEADER).unlink(missing_ok=True)

    def write_feeds(self, name: str, content: bytes) -> None:
        write_file(self.path / name, content)

    def take_feeds(self, cells: Sequence[Cell], sources: Sequence[ResultsFolder]) -> bool:
        """Copy the feeds that these cells name from the folders that they came from. Returns whether all were there."""
        names = feeds_named_by(cells)
        for name in list(names):
            if found := next((source.path / name for source in sources if (source.path / name).is_file()), None):
                self.write_feeds(name, found.read_bytes())
                names.remove(name)
        return not names

    def summary(self, run_id: str) -> Summary | None:
        path = self.runs / f"{run_id}.summary"
        if not (self.runs / run_id / HEADER).exists():
            with contextlib.suppress(FileNotFoundError, Damaged):
                return parsed(Summary, read_document(path), path)
        try:
            return summary_of(self.read_run(run_id))
        except Damaged as error:
            self.warnings.append(str(error))
            return None

    def summaries(self, before: str | None = None) -> Iterator[Summary]:
        """Newest first."""
        older = (run_id for run_id in reversed(self.run_ids()) if before is None or run_id < before)
        return filter(None, map(self.summary, older))

    def everything(self) -> Run:
        """The newest record of every cell that any run stored."""
        try:
            return parsed(Run, read_document(self.latest), self.latest)
        except FileNotFoundError:
            raise StoreError(f"{self.path}: holds no results; give the folder that a run's --out named") from None

    def newest(self) -> Run:
        """The newest run, with those that belong to it: runs that overlapped it, and its other shards."""
        ids = self.run_ids()
        if not ids or self.latest.exists():
            # Always opened: a damaged or newer file must not pass unnoticed because runs/ can stand in.
            try:
                everything = self.everything()
            except Damaged as error:
                if not ids:
                    raise
                self.warnings.append(str(error))
            if not ids:
                return _of_its_newest_run(everything)
        runs = [self.read_run(ids[-1])]
        for other in self.summaries(before=ids[-1]):
            if not _belongs(other, runs):
                break
            runs.append(self.read_run(other.id))
        return runs[0] if len(runs) == 1 else join(runs)

    def with_the_rest(self, run: Run) -> Run:
        """A part of the matrix with the other cells that the folder has. One that no longer holds is missing."""
        if not run.rest:
            return run
        stored: dict[tuple[str | None, str, str], Cell] = {}
        findings = list(run.findings)
        for run_id in {other.run for other in run.rest if other.run}:
            with contextlib.suppress(StoreError):
                other_run, shown = self.read_run(run_id), {(o.model, o.target) for o in run.rest if o.run == run_id}
                stored |= {(run_id, cell.model, cell.target): cell for cell in other_run.cells}
                findings += [found for found in other_run.findings if (found.model, found.target) in shown]
        cells, place = {(c.model, c.target): c for c in run.cells}, {t.target: n for n, t in enumerate(run.targets)}
        planned = {
            model: {*places} for model, places in run.planned.items() if model in (run.own_models or run.planned)
        }
        for other in (other for other in run.rest if other.target in place):
            stale = run.targets[place[other.target]].cell(other.model, "missing")
            stale = stale.model_copy(update={"problem": Remark.of("stale")})
            cells.setdefault((other.model, other.target), stored.get((other.run, other.model, other.target), stale))
            planned.setdefault(other.model, set()).add(place[other.target])
        ordered = {model: sorted(places) for model, places in planned.items()}
        whole = {"cells": list(cells.values()), "planned": ordered, "own_models": None, "findings": findings}
        return run.model_copy(update=whole)

    def leftovers(self, runs: list[Run]) -> dict[str, bool]:
        """Shards that may be from an earlier night, and whether that is sure: both old and merged before."""
        ids, newest = {run.id for run in runs}, max(run.started for run in runs)
        merges = [set(item.merged_from) for item in itertools.islice(self.summaries(), _MERGES_SEARCHED)]
        signs = {
            run.id: (newest - run.started > _SHARDS_WITHIN_S, any(run.id in parts and parts - ids for parts in merges))
            for run in runs
            if run.shard and run.started < newest
        }
        return {run_id: all(found) for run_id, found in signs.items() if any(found)}

    def prune(self, keep: int) -> int:
        """Remove all but the newest runs, and return how many went."""
        with self.locked():
            old = [run_id for run_id in self.run_ids()[:-keep] if not self.is_running(run_id)]
            for run_id in old:
                for path in self.runs.glob(f"{run_id}.*"):
                    path.unlink()
                for folder in (self.runs, self.path / "reports"):
                    shutil.rmtree(folder / run_id, ignore_errors=True)
            if old and self.latest.exists():
                document, gone = read_document(self.latest), set(old)
                document["cells"] = [cell for cell in document.get("cells", []) if cell.get("run") not in gone]
                write_document(self.latest, document, durable=True)
            self._prune_feeds()
        return len(old)

    def _prune_feeds(self) -> None:
        """A run writes its feeds anew, so those from before the oldest run belong to none."""
        oldest = min((summary.started for summary in self.summaries()), default=0)
        for path in self.path.glob("feeds/*"):
            if path.stat().st_mtime < oldest:
                path.unlink()


def feeds_named_by(cells: Sequence[Cell]) -> set[str]:
    names = {note.file for cell in cells if cell.workload for note in cell.workload.worst if note.file}
    names |= {weight.file for cell in cells for weight in cell.heavier if weight.file}
    names |= {example.file for cell in cells for example in cell.examples}
    timed_large = (cell.latency.large for cell in cells if cell.latency)
    names |= {large.file for large in timed_large if large and large.file}
    return names | {probe.finding.file for cell in cells for probe in cell.probes if probe.finding}


def _of_its_newest_run(everything: Run) -> Run:
    """results.msgpack has the newest run's header, and cells of every run."""
    own, since = {None, everything.id, *everything.merged_from}, max(everything.started, everything.follows or 0)

    def belongs(cell: Cell) -> bool:
        is_of_another_shard = everything.shard and cell.model in everything.planned.keys() - {
            *(everything.own_models or ())
        }
        return cell.run in own or (cell.finished or 0) > since - _SHARDS_WITHIN_S * bool(is_of_another_shard)

    return everything.model_copy(update={"cells": [*filter(belongs, everything.cells)]})


def _belongs(other: Summary, runs: list[Run]) -> bool:
    last = runs[0]
    if other.merged_from or last.merged_from:
        return False
    if other.shard and last.shard and (other.matrix_sha256, other.shard[1]) == (last.matrix_sha256, last.shard[1]):
        return other.shard not in [run.shard for run in runs] and abs(last.started - other.started) < _SHARDS_WITHIN_S
    is_before = other.finished is None or other.finished in [run.follows for run in runs]
    return not is_before and (other.finished or 0) > min(run.started for run in runs)
