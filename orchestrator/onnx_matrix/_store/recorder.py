"""Stores a run as it goes: each cell at once in a file of its own, then merged into results.msgpack."""

from __future__ import annotations

import contextlib
import shutil
import threading
import time
import uuid
from collections.abc import Mapping
from datetime import UTC, datetime

from filelock import FileLock

from onnx_matrix._store.documents import Damaged, read_document, unwritable, write_document
from onnx_matrix._store.explained import carry_explanations
from onnx_matrix._store.folder import HEADER, ResultsFolder, feeds_named_by
from onnx_matrix._store.migrations import Document
from onnx_matrix._system.files import digest
from onnx_matrix_schemas.cells import Cell
from onnx_matrix_schemas.results import Run

# A merge rewrites the whole file. Spacing merges by their own cost keeps a large sweep linear.
_WORK_BETWEEN_MERGES = 50
_ID_TIME = "%Y%m%dT%H%M%S%f"


def new_run_id(started: float) -> str:
    return f"{datetime.fromtimestamp(started, UTC):{_ID_TIME}}"[:-3] + f"-{uuid.uuid4().hex[:6]}"


def _time_in(run_id: str) -> float:
    try:
        return datetime.strptime(run_id[:18], _ID_TIME).replace(tzinfo=UTC).timestamp()
    except ValueError:
        return 0


def put_last(folder: ResultsFolder, run: Run) -> None:
    """Ids give the order of runs. After the clock went back, a new one is moved past the newest."""
    if folder.latest.exists() and not folder.run_ids():
        folder.write_run(folder.newest())  # Only that file was kept, and the history goes on from it.
    last = next(folder.summaries(), None)
    if last is None or run.id in folder.run_ids():
        return
    run.follows = last.finished
    # An older night that is merged late stays older.
    if run.id < last.id and (not run.merged_from or _time_in(last.id) > time.time()):
        run.id = f"{new_run_id(_time_in(last.id) + 0.0015)[:18]}-{run.id.partition('-')[2]}"


class Recorder:
    def __init__(self, folder: ResultsFolder, run: Run) -> None:
        self.run, self._folder = run, folder
        self._guard = threading.Lock()
        self._cells = {(cell.model, cell.target): cell for cell in run.cells}
        self._unmerged = list(run.cells)
        self._next_merge = 0.0
        with folder.locked():
            # Now, so that results of a newer format stop the run before it starts.
            _latest_cells(folder)
            put_last(folder, run)
            self._journal = folder.runs / run.id
            self._alive = FileLock(self._journal / "lock", thread_local=False)
            try:
                self._journal.mkdir(exist_ok=True)
                self._alive.acquire(timeout=5)
            except OSError as error:
                raise unwritable(self._journal, error) from error
            folder.mark_unreported(run.id)
            write_document(self._journal / HEADER, run.model_dump(exclude={"cells"}), durable=True)

    def add(self, cells: list[Cell], feeds: Mapping[str, bytes] | None = None) -> None:
        named = feeds_named_by(cells)
        with self._guard:
            for name, content in (feeds or {}).items():
                if name in named:
                    self._folder.write_feeds(name, content)
            for given in cells:
                cell = given.model_copy(update={"run": self.run.id, "finished": given.finished or time.time()})
                path = self._journal / f"cell-{digest([cell.model, cell.target])[:20]}.msgpack"
                write_document(path, {"cell": cell.model_dump(exclude_defaults=True)})
                self._cells[cell.model, cell.target] = cell
                self._unmerged.append(cell)
            if (started := time.monotonic()) >= self._next_merge:
                with self._folder.locked():
                    merge_into_latest(self._folder, self.run, self._unmerged)
                self._unmerged = []
                self._next_merge = started + (time.monotonic() - started) * _WORK_BETWEEN_MERGES

    def close(self, complete: bool) -> Run:
        run = self.run
        run.cells, run.finished = list(self._cells.values()), time.time()
        run.state = "complete" if complete else "interrupted"
        try:
            with self._guard, self._folder.locked():
                carry_explanations(run, self._folder)
                merge_into_latest(self._folder, run, self._unmerged)
                if complete:
                    self._folder.write_run(run)
                else:
                    write_document(self._journal / HEADER, run.model_dump(exclude={"cells"}))
        finally:
            self._alive.release()
        if complete:
            shutil.rmtree(self._journal, ignore_errors=True)
        return run


def store_whole(folder: ResultsFolder, run: Run) -> None:
    with folder.locked():
        carry_explanations(run, folder)
        merge_into_latest(folder, run, run.cells)
        folder.write_run(run)


def merge_into_latest(folder: ResultsFolder, run: Run, cells: list[Cell]) -> None:
    """The caller holds the folder's lock."""
    header, stored = _latest_cells(folder)
    is_newest = str(header.get("id", "")) <= run.id
    for cell in cells:
        before = stored.get((cell.model, cell.target), {}).get("finished")
        if is_newest or not isinstance(before, int | float) or before <= (cell.finished or 0):
            stored[cell.model, cell.target] = cell.model_dump(exclude_defaults=True)
    if is_newest:
        header = run.model_dump(exclude={"cells"})
    write_document(folder.latest, {**header, "cells": [stored[key] for key in sorted(stored)]}, durable=True)


def _latest_cells(folder: ResultsFolder) -> tuple[Document, dict[tuple[str, str], Document]]:
    try:
        document = read_document(folder.latest)
        return document, {(str(cell["model"]), str(cell["target"])): cell for cell in document.pop("cells")}
    except FileNotFoundError:
        return {}, {}
    except (Damaged, LookupError, TypeError):
        return _rebuilt(folder)


def _rebuilt(folder: ResultsFolder) -> tuple[Document, dict[tuple[str, str], Document]]:
    aside = folder.latest.replace(folder.path / f"results.damaged-{uuid.uuid4().hex[:6]}")
    folder.warnings.append(f"{folder.latest} was damaged. It is rebuilt from runs/, and kept as {aside.name}.")
    for run_id in folder.run_ids():
        with contextlib.suppress(Damaged):
            run = folder.read_run(run_id)
            merge_into_latest(folder, run, run.cells)
    return _latest_cells(folder)
