"""Joins the runs of shards or hosts. The result depends neither on their order nor on repeats."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import TypeVar

from onnx_matrix._store.summary import lineage
from onnx_matrix._system.files import digest
from onnx_matrix._verdict.verdicts import VERDICTS, verdict_of
from onnx_matrix_schemas.cells import Cell, Record
from onnx_matrix_schemas.results import Run, TargetInfo

Item = TypeVar("Item", bound=Record)


def join(runs: Iterable[Run]) -> Run:
    ordered = sorted(runs, key=lambda run: (run.started, run.id, len(run.cells)))
    leaves = sorted({leaf for run in ordered for leaf in run.merged_from or [run.id]})
    widest = _widest(ordered)
    targets = _targets(widest)
    lead = widest[-1]
    facts: dict[str, object] = {
        # Ids sort by time, then by the number of parts, so that a late shard makes the newest merge.
        "id": f"{leaves[-1].partition('-')[0][:40]}-m{len(leaves):04}{digest(leaves)[:6]}",
        "started": ordered[0].started,
        "finished": max(run.finished or run.started for run in ordered),
        "state": "complete" if all(run.state == "complete" for run in widest) else "interrupted",
        "shard": None,
        "own_models": None,
        "rest": [] if any(run.shard for run in ordered) else lead.rest,
        "merged_from": leaves,
        "fail_on": sorted({kind for run in ordered for kind in run.fail_on}),
        "incidental": all(run.incidental for run in ordered),
        "only_new": all(run.only_new for run in ordered),
        "targets": list(targets.values()),
        "planned": _planned(widest, list(targets)),
        "warnings": sorted({*(text for run in ordered for text in run.warnings), *_disagreements(widest)}),
        "cells": _cells(ordered),
    }
    for name in ("findings", "tuned", "recommendations"):
        facts[name] = newest_of_each(item for run in ordered for item in getattr(run, name))
    return lead.model_copy(update=facts)


def _widest(runs: list[Run]) -> list[Run]:
    """A run that is already part of another adds nothing but its cells."""
    return [run for run in runs if not any(set(run.merged_from or [run.id]) < set(other.merged_from) for other in runs)]


def _targets(runs: list[Run]) -> dict[str, TargetInfo]:
    targets: dict[str, TargetInfo] = {}
    for target in (target for run in runs for target in run.targets):
        if target.target not in targets or targets[target.target].skipped or targets[target.target].error:
            targets[target.target] = target
    return targets


def _planned(runs: list[Run], targets: list[str]) -> dict[str, list[int]]:
    place = {name: index for index, name in enumerate(targets)}
    planned: defaultdict[str, set[int]] = defaultdict(set)
    owned = {model for run in runs for model in (run.planned if run.own_models is None else run.own_models)}
    for run in runs:
        mine = set(run.planned if run.own_models is None else run.own_models)
        for model, indexes in run.planned.items():
            wanted = model in mine or (model not in owned and not planned[model])
            planned[model].update(place[run.targets[index].target] for index in indexes if wanted)
    return {model: sorted(indexes) for model, indexes in planned.items()}


def _cells(runs: list[Run]) -> list[Cell]:
    candidates = defaultdict(list)
    for cell in (cell for run in runs for cell in run.cells):
        candidates[cell.model, cell.target].append(cell)
    return [_chosen(cells) for _, cells in sorted(candidates.items())]


def newest_of_each(records: Iterable[Item]) -> list[Item]:
    def subject(record: Item) -> tuple[str, ...]:
        names = ("model", "target", "kind") if hasattr(record, "kind") or hasattr(record, "trials") else ("model",)
        return tuple(getattr(record, name, "") for name in names)

    return [record for _, record in sorted({subject(record): record for record in records}.items())]


def _chosen(cells: list[Cell]) -> Cell:
    """A host's newest answer stands. Between hosts, a cell that ran beats one that did not, and the worst is shown."""
    if len(cells) == 1:
        return cells[0]
    ran = [cell for cell in cells if verdict_of(cell) not in ("skipped", "incomplete")]
    by_age = sorted(ran or cells, key=lambda cell: (cell.finished or 0, digest(cell.model_dump())))
    by_host = {cell.host and cell.host.id: cell for cell in by_age}
    return min(
        reversed([cell for cell in by_age if cell is by_host[cell.host and cell.host.id]]),
        key=lambda cell: VERDICTS.index(verdict_of(cell)),
    )


def _disagreements(runs: list[Run]) -> list[str]:
    meanings: defaultdict[tuple[str | None, ...], set[tuple[str, ...]]] = defaultdict(set)
    for run in runs:
        versions = defaultdict(list)
        for target in run.targets:
            if not (target.skipped or target.error):
                versions[lineage(target)].append(target.version)
        for key, found in versions.items():
            meanings[key].add(tuple(found))
    said = [
        f'The runs did not agree on what {key[0]} "{key[1]}" means: '
        f"{' and '.join(sorted(', '.join(versions) for versions in found))}."
        " Give them one lock file, from `orchestrate lock`."
        for key, found in meanings.items()
        if len(found) > 1
    ]
    if len({run.matrix_sha256 for run in runs if run.shard}) > 1:
        said.append("The shards ran different matrices.")
    return said
