"""Joins the newest run of each shard's or host's folder into one."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from pathlib import Path

from onnx_matrix._reports.publish import check_replaceable, publish
from onnx_matrix._store.folder import ResultsFolder
from onnx_matrix._store.join import join
from onnx_matrix._store.recorder import put_last, store_whole
from onnx_matrix._system.errors import Error
from onnx_matrix_schemas.results import Report, Run


def merge_folders(folders: Sequence[Path], out: Path, only_new: bool) -> Report:
    sources, results = [*map(ResultsFolder.named_by, folders)], ResultsFolder(out)
    check_replaceable(results)
    run = _without_leftovers(_newest_runs(sources, results.warnings), results)
    run.only_new |= only_new
    # The commands that reports suggest must name the joined folder, not a shard's.
    run.command = [
        *itertools.takewhile(lambda word: word != "--out", run.command or ["matrix.toml"]),
        "--out",
        str(out),
    ]
    with results.locked():
        put_last(results, run)
        results.mark_unreported(run.id)
    store_whole(results, run)
    results.take_feeds(run.cells, sources)
    results.warnings += [warning for source in sources for warning in source.warnings]
    return publish(run, results)


def _newest_runs(sources: list[ResultsFolder], warnings: list[str]) -> list[Run]:
    # A shard that died before it stored anything leaves nothing; its cells are then missing.
    present = [source for source in sources if source.latest.exists() or source.run_ids()] or sources
    runs, absent = [_newest(source) for source in present], [source.path for source in sources if source not in present]
    if absent and not all(run.shard for run in runs):
        raise Error(f"{absent[0]}: holds no results; check the path, or leave it out")
    warnings += [f"{path} holds no results." for path in absent]
    return runs


def _newest(source: ResultsFolder) -> Run:
    """Cells that were run again stand with the rest of their folder. A shard stands alone, as the rest may be old."""
    run = source.newest()
    return (source.with_the_rest(run) if run.select and not run.shard else run).model_copy(update={"rest": []})


def _without_leftovers(runs: list[Run], results: ResultsFolder) -> Run:
    leftovers = results.leftovers(runs)
    run = join(run for run in runs if not leftovers.get(run.id))
    for run_id, sure in sorted(leftovers.items()):
        doubt = "is from an earlier night, and is left out" if sure else "may be from an earlier night: check its host"
        run.warnings.append(f"The shard {run_id} {doubt}.")
    return run
