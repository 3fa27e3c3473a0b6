"""Sets a run against those before it: what is new, what is fixed, what arrived, and how ratios moved."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from onnx_matrix._compare.steps import find_steps
from onnx_matrix._store.folder import ResultsFolder
from onnx_matrix._store.summary import PROBED, SYMPTOMS, Row, Summary, line_of, lineage, row_of, summary_of
from onnx_matrix._verdict.answers import Doubts, answers, doubts_about
from onnx_matrix._verdict.symptoms import symptoms_of
from onnx_matrix._verdict.verdicts import cleared_kinds, is_known, open_kinds, with_verdict
from onnx_matrix_schemas.cells import Cell, Kind, Remark
from onnx_matrix_schemas.results import CellChange, Changes, Report, Run, TargetInfo

NIGHTS = 60


@dataclass
class Trend:
    """Oldest first. Each break and step is the index of the first point after it."""

    nights: list[int] = field(default_factory=list)
    ratios: list[float] = field(default_factory=list)
    breaks: list[int] = field(default_factory=list)
    steps: list[int] = field(default_factory=list)


class History:
    def __init__(self, run: Run, folder: ResultsFolder | None = None) -> None:
        self._run, self.folder = run, folder
        earlier = folder.summaries(before=run.id) if folder and not (run.gate or run.pins) else iter(())
        parts = set(run.merged_from)
        # A merge of fewer of the same shards is this night, not an earlier one.
        others = (item for item in earlier if not (item.incidental or set(item.merged_from or [item.id]) <= parts))
        others = (item for item in others if folder and folder.was_reported(item))
        self.earlier = list(itertools.islice(others, NIGHTS - 1))
        self._rows = [{(row.model, row.target): row for row in item.rows} for item in self.earlier]
        self._names = [_predecessors(run.targets, item) for item in self.earlier]

    def _past(self, model: str, target: str) -> Iterator[tuple[int, Row]]:
        """Newest first, with how many runs ago."""
        for ago, (rows, names) in enumerate(zip(self._rows, self._names, strict=True), 1):
            if row := rows.get((model, names.get(target, target))):
                yield ago, row

    def _last_had(self, cell: Cell, kind: Kind) -> Row | None:
        """The last run that decided this kind of finding for the cell, if it had the finding."""
        decided = (row for _, row in self._past(cell.model, cell.target) if kind in row.kinds or kind in row.cleared)
        last = next(decided, None)
        return last if last and kind in last.kinds else None

    def _sort(self, cell: Cell, changes: Changes) -> list[Kind]:
        """Lists the cell among the changes, and returns its new findings."""
        before = {kind: row for kind in (*cell.kinds, *cleared_kinds(cell)) if (row := self._last_had(cell, kind))}
        now = row_of(cell, self._run) if before else None
        new, known, still, fixed, gone = (list[Kind]() for _ in range(5))
        for kind in cell.kinds:
            last = before.get(kind)
            # A crash where there was a load error is another finding, and so is a failure of another file.
            is_old = last and now and cell.status in ("ok", last.status) and last.file in (now.file, "")
            is_old = is_old and last and not _has_new_symptom(cell, kind, last)
            (known if kind not in open_kinds(cell) else still if is_old else new).append(kind)
        for kind, last in before.items():
            if now and kind not in cell.kinds:
                is_unseen = kind in last.criteria.get(PROBED, "") and PROBED not in now.criteria
                (fixed if last.criteria.get(kind) == now.criteria[kind] and not is_unseen else gone).append(kind)
        for listed, kinds in (
            (changes.new, new),
            (changes.known, known),
            (changes.still_failing, still),
            (changes.fixed, fixed),
            (changes.not_seen_again, gone),
        ):
            if kinds:
                listed.append(CellChange(model=cell.model, target=cell.target, kinds=kinds))
        return new

    def _counts_as_unknown(self, cell: Cell, doubts: Doubts) -> bool:
        gaps = {reason.kind for reason in doubts.get((cell.model, cell.target), []) if not reason.known}
        _, last = next(self._past(cell.model, cell.target), (0, None))
        # What could not be run at all is never old news.
        if gaps and self._run.only_new and last and cell.verdict != "incomplete":
            return not (gaps <= {*last.gaps} and last.file == row_of(cell, self._run).file)
        return bool(gaps)

    def _stale_marks(self, cells: list[Cell]) -> list[CellChange]:
        """Known cells that pass: those that once failed, and all under a mark that no longer covers any finding."""
        by_reason, passing = defaultdict(list), []
        for cell in (cell for cell in cells if cell.known):
            by_reason[cell.known].append(cell)
        for marked in by_reason.values():
            needed = any({*cell.kinds, cell.verdict} & {*cell.known_kinds} for cell in marked)
            only_baselines = all(cell.baseline == cell.target for cell in marked)
            for cell in (cell for cell in marked if not cell.kinds and cell.verdict not in cell.known_kinds):
                kinds = [kind for kind in cleared_kinds(cell) if kind in cell.known_kinds]
                once = any(set(row.kinds) & set(kinds) for _, row in self._past(cell.model, cell.target))
                if kinds and (once or (not needed and (cell.baseline != cell.target or only_baselines))):
                    passing.append(CellChange(model=cell.model, target=cell.target, kinds=kinds))
        return passing

    def report(self) -> Report:
        run, cells = self._run, [*map(with_verdict, _with_missing(self._run))]
        cells = [cell.model_copy(update={"symptoms": symptoms_of(cell)}) if cell.kinds else cell for cell in cells]
        changes = Changes(previous_run=self.earlier[0].id if self.earlier else None, arrivals=self._arrivals())
        changes.known_now_passing = self._stale_marks(cells)
        found = set[str]()
        for cell in cells:
            new = self._sort(cell, changes)
            found.update(kind for kind in open_kinds(cell) if kind in new or not run.only_new)
        given = answers(cells, [target.target for target in run.targets], run.fail_on, run.margin)
        doubts = doubts_about(cells, run.fail_on, run.margin)
        if any(self._counts_as_unknown(cell, doubts) for cell in cells):
            found.add("unknown")
        is_untested = any(cell.status == "skipped" and not is_known(cell, "unknown") for cell in cells)
        if run.gate and (run.gate.refused or is_untested):
            found.add("unknown")
        # With more shards than models, some have nothing to do.
        has_run_nothing = run.own_models != [] and all(cell.status == "skipped" for cell in cells)
        code = 1 if found & set(run.fail_on) else 3 if "unknown" in found or has_run_nothing else 0
        facts = {**dict(run), "cells": cells, "answers": given, "changes": changes, "exit_code": code}
        return Report.model_construct(**facts)

    def _arrivals(self) -> list[str]:
        if not self.earlier:
            return []
        before, said = {target.target: target for target in self.earlier[0].targets}, []
        specs = {lineage(target) for target in before.values()}
        for target in self._run.targets:
            if target.skipped or target.error:
                continue
            old = before.get(self._names[0].get(target.target, target.target))
            if old is None or old.version != target.version:
                how = f'arrived through "{target.spec}"' if lineage(target) in specs else "was added to the matrix"
                said.append(f"{target.runtime} {target.version} {how}" + (f", after {old.version}" if old else ""))
            if old and old.packages:
                said += [
                    f"{name} {old.packages.get(name, 'absent')} became {version} in {target.target}"
                    for name, version in target.packages.items()
                    if old.packages.get(name) != version and not version.startswith(target.version)
                ]
        return list(dict.fromkeys(said))

    def trends(self) -> dict[tuple[str, str], Trend]:
        """``nights`` counts runs ago, so that lines share one axis."""
        trends = {}
        for row in summary_of(self._run).rows:
            points = [(ago, old) for ago, old in [(0, row), *self._past(row.model, row.target)] if old.ratio][::-1]
            if len(points) < 2:
                continue
            trend = trends[row.model, row.target] = Trend(
                [ago for ago, _ in points], [old.ratio or 1 for _, old in points]
            )
            trend.breaks = [i for i in range(1, len(points)) if points[i][1].conditions != points[i - 1][1].conditions]
            for start, end in itertools.pairwise([0, *trend.breaks, len(points)]):
                trend.steps += [start + step for step in find_steps(trend.ratios[start:end], self._run.margin)]
        return trends


def _has_new_symptom(cell: Cell, kind: Kind, last: Row) -> bool:
    """Another output is wrong, or the release that took the last one's place has another error."""
    before = last.criteria.get(SYMPTOMS + kind)
    is_compared = kind == "mismatch" or (kind == "broken" and last.target != cell.target)
    return bool(is_compared and before and not {*cell.symptoms[kind]} <= {*before.split()})


def _predecessors(targets: list[TargetInfo], earlier: Summary) -> dict[str, str]:
    """The target that each new one replaced, as when latest moves on. In a range, old releases stay and none is."""
    now, then = {target.target for target in targets}, {target.target for target in earlier.targets}
    gone = defaultdict(list)
    for target in earlier.targets:
        if target.target not in now:
            gone[lineage(target)].append(target.target)
    found = {new.target: gone[lineage(new)][-1] for new in targets if new.target not in then and gone[lineage(new)]}
    # A version that was edited by hand stands where the old one stood, counted from the end of its list.
    for line in {*map(line_of, targets)}:
        lists = ([one.target for one in reversed(side) if line_of(one) == line] for side in (targets, earlier.targets))
        for new, old in zip(*lists, strict=False):
            if new not in then and old not in now:
                found.setdefault(new, old)
    return found


def _with_missing(run: Run) -> list[Cell]:
    """In the matrix's order, with a cell for each that was planned and never reported."""
    cells = {(cell.model, cell.target): cell for cell in run.cells}
    mine, ordered = None if run.own_models is None else set(run.own_models), []
    for model, indexes in run.planned.items():
        for target in (run.targets[index] for index in indexes):
            if (model, target.target) in cells:
                ordered.append(cells.pop((model, target.target)))
            elif mine is None or model in mine:
                why = Remark.of("not_reported" if run.merged_from else "run_stopped")
                ordered.append(target.cell(model, "missing").model_copy(update={"problem": why}))
    return [*ordered, *cells.values()]
