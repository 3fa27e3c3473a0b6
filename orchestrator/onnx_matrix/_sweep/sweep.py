"""Takes each model through check, measure and profile, and hands over its cells when they are final."""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from onnx_matrix._apps.application import application
from onnx_matrix._apps.checking import AppCheck
from onnx_matrix._execute.cells import Draft, conclude, unavailable_cell, unrun_cell
from onnx_matrix._execute.checker import Check
from onnx_matrix._execute.runners import Runners
from onnx_matrix._inputs.subject import Subject
from onnx_matrix._plan.apps import AppSpec
from onnx_matrix._plan.model_files import ModelSpec
from onnx_matrix._plan.plan import RowSpec
from onnx_matrix._plan.targets import Target, can_run, slowest_first
from onnx_matrix._sessions.lab import Lab
from onnx_matrix._sessions.observe import observe
from onnx_matrix._sessions.session import Case
from onnx_matrix._sessions.variants import prepared
from onnx_matrix._sweep.fingerprints import of_row, of_subject, of_targets
from onnx_matrix._sweep.served import serve_cells
from onnx_matrix._sweep.timed import time_cells
from onnx_matrix._system.errors import BadInput, EnvError, MatrixError
from onnx_matrix._system.process import result_of, supervised
from onnx_matrix._timing.measure import Benchmark
from onnx_matrix._verdict.conclusion import is_running
from onnx_matrix._verdict.judge import Ruling, judge
from onnx_matrix._verdict.ledger import Ledger, Stop
from onnx_matrix_schemas.cells import EXPECTED, AppInfo, Cell, Remark, Status
from onnx_matrix_schemas.matrix import Known

Work = Sequence[tuple[RowSpec, Sequence[Target]]]
Store = Callable[[list[Cell], Mapping[str, bytes]], None]
"""Takes a model's cells, and the files of feeds that they name."""
_MODELS_IN_FLIGHT, _BYTES_IN_FLIGHT = 16, 64 * 1024**2


@dataclass
class _Row:
    spec: ModelSpec
    targets: Sequence[Target]
    check: Check | None = None
    original: Subject | None = None
    stopped: tuple[Status, str] | None = None
    """Why no target ran it."""

    @property
    def is_light(self) -> bool:
        """Whether it is small enough to wait in line."""
        subject = self.check.subject if self.check else None
        if not subject:
            return True
        size = subject.model.size + subject.workload.samples[0].size
        return not subject.entry.samples and size < _BYTES_IN_FLIGHT / _MODELS_IN_FLIGHT

    def cell(self, target: Target) -> Cell:
        if not can_run(target):
            return unavailable_cell(self.spec.name, target)
        if self.stopped:
            return unrun_cell(self.spec.name, target, *self.stopped)
        assert self.check
        return self.check.drafts[target.id].cell()


@dataclass
class Sweep:
    lab: Lab
    baselines: Mapping[str, str]
    known: Sequence[Known]
    comparisons: int
    """In the whole matrix, whatever share of it this sweep takes."""
    warnings: list[str] = field(default_factory=list)
    drafts: dict[str, Draft] = field(default_factory=dict)
    """Each target's, for the last model that was only a part."""
    absent: set[str] = field(default_factory=set)
    """The targets that found no device."""
    prepare: Callable[[ModelSpec, Lab], tuple[Subject, Subject]] = prepared

    def run(self, work: Work, store: Store) -> None:
        self._run_models([(spec, chosen) for spec, chosen in work if isinstance(spec, ModelSpec)], store)
        for spec, chosen in work:
            if isinstance(spec, AppSpec):
                store(self._app_cells(spec, chosen), {})

    def _app_cells(self, spec: AppSpec, chosen: Sequence[Target]) -> list[Cell]:
        by_id, cells = {target.id: target for target in chosen}, dict[str, Cell]()
        for name in dict.fromkeys(self.baselines[target.id] for target in chosen):
            others = [target for target in chosen if self.baselines[target.id] == name != target.id]
            try:
                made = AppCheck(application(spec, self.lab), self.lab, by_id[name], others).cells(self.comparisons)
            except (BadInput, MatrixError, OSError) as error:
                made = [unrun_cell(spec.name, target, "bad_input", str(error)) for target in (by_id[name], *others)]
            row = of_row(spec, self.lab)
            for cell in made:
                found = row and row | of_targets(by_id[cell.target], by_id[name])
                app = cell.app or AppInfo(command=spec.entry.command)
                cells[cell.target] = cell.model_copy(update={"fingerprint": found, "app": app})
        return [conclude(cells[target.id], target, self.known) for target in chosen]

    def _run_models(self, work: Sequence[tuple[ModelSpec, Sequence[Target]]], store: Store) -> None:
        settings = self.lab.settings
        speeds = 1 + len(settings.serve.callers) if settings.serve else 1
        benchmark = Benchmark(self.lab, self.comparisons * speeds) if settings.latency or settings.profile else None
        targets = list({target.id: target for _, chosen in work for target in chosen if can_run(target)}.values())
        runners, pending = Runners(self.lab, targets), deque[_Row]()
        with contextlib.closing(runners), supervised(*runners.pools.values()):
            starting = [runners.warm_up(target) for target in slowest_first(targets)]
            # Nothing of ours may run beside a timed turn: no install, and no other model's check.
            while benchmark and starting:
                result_of(starting.pop())
            for number, (spec, chosen) in enumerate(work, 1):
                pending.append(row := self._begin(_Row(spec, chosen), runners))
                while len(pending) > (
                    _MODELS_IN_FLIGHT
                    if row.is_light and not (benchmark or settings.serve) and 1 < number < len(work)
                    else 0
                ):
                    self.lab.progress.status(f"checking {spec.name} ({number:,} of {len(work):,})")
                    self._finish(pending.popleft(), runners, benchmark, store)
        self.warnings += benchmark.warnings() if benchmark else []

    def _begin(self, row: _Row, runners: Runners) -> _Row:
        if runnable := [target for target in row.targets if can_run(target)]:
            try:
                subject, row.original = self.prepare(row.spec, self.lab)
                row.check = Check(self.lab, runners, subject, runnable, self.baselines)
            except (BadInput, EnvError, OSError) as error:
                row.stopped = "bad_input" if isinstance(error, BadInput) else "env_error", str(error)
        return row

    def _finish(self, row: _Row, runners: Runners, benchmark: Benchmark | None, store: Store) -> None:
        cells, feeds = [], dict[str, bytes]()
        if check := row.check:
            check.finish()
            self.drafts = check.drafts if check.subject.workload.is_part else {}
            failures = {name: seen.evidence.failure for name, seen in check.seen.items()}
            self.absent |= {name for name, failure in failures.items() if failure and failure.absent}
            if row.original and row.original is not check.subject:
                self._against_original(check, row.original)
            if benchmark:
                time_cells(self.lab, check, benchmark)
            if self.lab.settings.serve and check.subject.workload.has_first:
                serve_cells(self.lab, check, benchmark if self.lab.settings.latency else None)
            if (model := check.subject.model).changed_on_disk():
                for draft in check.drafts.values():
                    stop = Stop(Ruling("bad_input"), problem=Remark.of("changed_on_disk", model.path))
                    draft.ledger, draft.facts = Ledger(check.subject.policy, 0, stop=stop), {}
            feeds = {name: content for draft in check.drafts.values() for name, content in draft.ledger.feeds.items()}
        subject, targets = of_subject(check.subject, self.lab.settings) if check else {}, {t.id: t for t in row.targets}
        for target in row.targets:
            baseline = targets.get(self.baselines[target.id])
            found = subject | of_targets(target, baseline) if subject and baseline else {}
            cells.append(conclude(row.cell(target).model_copy(update={"fingerprint": found}), target, self.known))
        store(cells, feeds)

    def _against_original(self, check: Check, original: Subject) -> None:
        """A variant's error against float32 tells "changed" from "worse". One reference serves every target."""
        ran = [
            check.seen[name]
            for name, draft in check.drafts.items()
            if is_running(draft.ledger) and check.seen[name].case.model is check.subject.model
        ]
        ran.sort(key=lambda seen: seen.case.target.id not in check.groups())
        sample = original.workload.samples[check.first]
        opinions = (observe(self.lab, Case(original.model, seen.case.target), sample).evidence for seen in ran)
        reference = next((evidence for evidence in opinions if not evidence.failure), None)
        if not (reference or sample.expected):
            return
        for seen in ran:
            accuracy = judge(seen.evidence, reference, sample, check.subject.policy).accuracy
            if accuracy and reference and accuracy.reference != EXPECTED:
                accuracy.reference = f"fp32 on {reference.asked.target}"
            check.drafts[seen.case.target.id].facts["against_original"] = accuracy
