"""Takes each model through check, measure and profile, and hands over its cells when they are final."""

from __future__ import annotations

import contextlib
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from onnx_matrix._check.cells import conclude, named_outputs, unrun_cell
from onnx_matrix._check.checker import Checked, Checker
from onnx_matrix._errors import BadInput, EnvError
from onnx_matrix._judge.accuracy import compare
from onnx_matrix._lab.lab import Lab
from onnx_matrix._lab.variants import variant_of
from onnx_matrix._plan.model_files import ModelSpec
from onnx_matrix._plan.targets import Target, can_run
from onnx_matrix._process import result_of, supervised
from onnx_matrix._timing.host_lock import quiet_host
from onnx_matrix._timing.measure import Contender, Contest
from onnx_matrix._timing.profile import attach, profile
from onnx_matrix._workloads.prepare import Prepared, prepare
from onnx_matrix_schemas.matrix import Known
from onnx_matrix_schemas.results import Cell, Status

Work = Sequence[tuple[ModelSpec, Sequence[Target]]]
_MODELS_IN_FLIGHT, _BYTES_IN_FLIGHT = 16, 64 * 1024**2


def prepared(spec: ModelSpec, lab: Lab) -> tuple[Prepared, Prepared]:
    """The model, and the float32 original that it was derived from."""
    original = prepare(spec, lab.settings.seed, lab.progress)
    if spec.precision == "fp32":
        return original, original
    return variant_of(original, spec, lab.environments, lab.progress), original


@dataclass
class Sweep:
    lab: Lab
    baselines: Mapping[str, str]
    known: Sequence[Known]
    comparisons: int
    """In the whole matrix, whatever share of it this sweep takes."""
    warnings: list[str] = field(default_factory=list)
    prepare: Callable[[ModelSpec, Lab], tuple[Prepared, Prepared]] = prepared

    def run(self, work: Work, finished: Callable[[list[Cell]], None]) -> None:
        settings = self.lab.settings
        timed = settings.latency or bool(settings.profile)
        targets = list({target.id: target for _, chosen in work for target in chosen if can_run(target)}.values())
        checker, contest = Checker(self.lab, targets, self.baselines), Contest(self.lab, self.comparisons)
        pending: deque[Callable[[], list[Cell]]] = deque()
        with contextlib.closing(checker), supervised(*checker.pools.values()):
            starting = [checker.warm_up(target) for target in targets]
            for number, (spec, chosen) in enumerate(work, 1):
                finish, light = self._begin(spec, chosen, checker, contest if timed else None)
                pending.append(finish)
                # Nothing of ours may run beside a timed turn: no install, and no other model's check.
                while timed and starting:
                    result_of(starting.pop())
                while len(pending) > (_MODELS_IN_FLIGHT if light and not timed and 1 < number < len(work) else 0):
                    self.lab.progress.status(f"checking {spec.name} ({number:,} of {len(work):,})")
                    finished(pending.popleft()())
        self.warnings += contest.warnings()

    def _begin(
        self, spec: ModelSpec, chosen: Sequence[Target], checker: Checker, contest: Contest | None
    ) -> tuple[Callable[[], list[Cell]], bool]:
        """Start the checks. Returns what finishes the model, and whether it is small enough to wait in line."""
        runnable = [target for target in chosen if can_run(target)]

        def concluded(cells: Mapping[str, Cell]) -> list[Cell]:
            return [conclude(cells.get(target.id) or _not_run(spec, target), target, self.known) for target in chosen]

        if not runnable:
            return lambda: concluded({}), True
        try:
            model, original = self.prepare(spec, self.lab)
        except (BadInput, EnvError, OSError) as error:
            status: Status = "bad_input" if isinstance(error, BadInput) else "env_error"
            cells = {target.id: unrun_cell(spec.name, target, status, str(error)) for target in runnable}
            return lambda: concluded(cells), True
        futures = checker.submit(model, runnable)

        def finish() -> list[Cell]:
            checked = checker.collect(model, runnable, futures)
            if model is not original:
                self._against_original(checked, original)
            if contest:
                self._time(checked, contest)
            if model.changed_on_disk():
                message = (
                    f"{model.path} changed during the run, so the targets may have read different models; run again"
                )
                return concluded(
                    {target.id: unrun_cell(spec.name, target, "bad_input", message) for target in runnable}
                )
            return concluded(checked.cells)

        size = sum(len(value.get("data", ())) for value in (*model.inputs.values(), *model.expected.values()))
        return finish, size + sum(stamp[0] for stamp in model.stamps.values()) < _BYTES_IN_FLIGHT / _MODELS_IN_FLIGHT

    def _against_original(self, checked: Checked, original: Prepared) -> None:
        """A variant's error against float32 tells "changed" from "worse". One reference serves every target."""
        ran = [target for target in checked.targets if checked.cells[target.id].status == "ok"]
        references, name = original.expected, "expected"
        for target in sorted(ran, key=lambda target: checked.cells[target.id].baseline != target.id):
            if not references and not (attempt := self.lab.try_fresh(target, original)).failure:
                references, name = named_outputs(original, attempt.outputs), f"fp32 on {target.id}"
        for target in ran if references else []:
            outputs = checked.attempts[target.id].outputs
            checked.cells[target.id].against_original = compare(outputs, references, checked.model.judging, name)

    def _time(self, checked: Checked, contest: Contest) -> None:
        settings = self.lab.settings
        for baseline, others in _groups(checked):
            everyone = [baseline, *others]
            with quiet_host(self.lab.progress):
                while settings.latency and everyone:
                    contest.run(baseline, others)
                    if not baseline.failure:
                        break
                    # The baseline broke while it was timed, so the next one stands in.
                    _record_timing(checked.cells[baseline.target.id], baseline, baseline)
                    everyone = [Contender(other.target, other.model, other.memory_mb) for other in others]
                    baseline, *others = everyone or [baseline]
                sound = [contender for contender in everyone if not contender.failure]
                wanted = settings.latency if settings.profile is None else settings.profile
                profiles = profile(self.lab, sound) if wanted and sound else {}
            for contender in everyone:
                cell = checked.cells[contender.target.id]
                _record_timing(cell, contender, baseline)
                if contender in profiles:
                    attach(cell, profiles[contender], None if contender is baseline else profiles.get(baseline))


def _not_run(spec: ModelSpec, target: Target) -> Cell:
    info = target.info
    return unrun_cell(spec.name, target, "skipped" if info.skipped else "env_error", info.skipped or info.error)


def _groups(checked: Checked) -> Iterator[tuple[Contender, list[Contender]]]:
    """Each baseline with its candidates. A cell that is not ok, as after a fallback, gets no speed verdict."""

    def contender(name: str) -> Contender:
        target = next(target for target in checked.targets if target.id == name)
        return Contender(target, checked.model, checked.attempts[name].peak_memory_mb)

    groups = defaultdict(list)
    for cell in checked.cells.values():
        if cell.status == "ok" and cell.baseline:
            groups[cell.baseline].append(cell.target)
    for baseline, members in groups.items():
        yield contender(baseline), [contender(name) for name in members if name != baseline]


def _record_timing(cell: Cell, contender: Contender, baseline: Contender) -> None:
    if failure := contender.failure:
        cell.status, cell.message = failure.status, f"after passing its check, while being timed: {failure}"
        cell.stage, cell.signal, cell.log = failure.stage, failure.signal, failure.log
    cell.latency = contender.latency(baseline)
    if contender.never_quiet:
        cell.notes.append("its threads never went idle between turns, which may have slowed the other targets")
    if cell.latency and cell.latency.verdict in ("slower", "faster") and cell.simulated:
        cell.latency.verdict, cell.latency.reason = "inconclusive", "a simulator's speed says nothing about hardware"
    if cell.latency and cell.accuracy and not cell.accuracy.deterministic:
        cell.notes.append("a model that is random may do a different amount of work each time")
