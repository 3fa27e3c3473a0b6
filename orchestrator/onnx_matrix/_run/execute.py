"""One run of a matrix, from its plan to its stored results and reports."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

from onnx_matrix._compare.verdicts import verdict_of
from onnx_matrix._errors import Error, MatrixError, StoreError
from onnx_matrix._models.prepare import check_named_models
from onnx_matrix._plan.lockfile import read_lock
from onnx_matrix._plan.matrix_file import MatrixFile
from onnx_matrix._plan.model_files import ModelSpec
from onnx_matrix._plan.plan import Plan, make_plan
from onnx_matrix._plan.targets import Resolver, Target
from onnx_matrix._progress import Progress
from onnx_matrix._reports.publish import publish
from onnx_matrix._run.cells import conclude
from onnx_matrix._run.lab import Lab
from onnx_matrix._run.sweep import Sweep, Work, can_run, prepared
from onnx_matrix._store.folder import ResultsFolder
from onnx_matrix._store.recorder import Recorder, new_run_id
from onnx_matrix._text import counted, redact
from onnx_matrix_schemas.results import Cell, Report, Run


@dataclass(frozen=True)
class Cluster:
    address: str
    tls: dict[str, str] = field(default_factory=dict)
    patience_s: float = 30


@dataclass(frozen=True)
class Options:
    out: Path
    select: Sequence[str] = ()
    shard: tuple[int, int] | None = None
    resume: bool = False
    only_new: bool = False
    cluster: Cluster | None = None
    command: Sequence[str] = ()
    """The arguments that name the matrix, for the commands that reports suggest."""


def plan_for(file: MatrixFile, progress: Progress, for_this_host: bool = True) -> Plan:
    progress.status("resolving versions")
    return make_plan(Resolver(file, lock=read_lock(file.path), for_this_host=for_this_host))


def execute(plan: Plan, options: Options, progress: Progress) -> Report:
    folder, chosen = ResultsFolder(options.out), plan.cells(options.select)
    run = _new_run(plan, chosen, options)
    mine = set(chosen if run.own_models is None else run.own_models)
    specs = [spec for spec in plan.models if spec.name in mine]
    check_named_models(specs, plan.file, progress)
    comparisons = sum(can_run(t) and plan.baselines[t.id] != t.id for targets in chosen.values() for t in targets)
    with Lab(plan.matrix.measure, progress) as lab, contextlib.ExitStack() as stack:
        if options.cluster:
            from onnx_matrix._cluster.client import Dispatcher, connected

            client = stack.enter_context(connected(options.cluster.address, options.cluster.tls))
        work: Work = [(spec, chosen[spec.name]) for spec in specs]
        if options.resume:
            work = _resumed(run, work, folder, plan, lab)
        try:
            recorder = Recorder(folder, run)
        except StoreError as error:
            raise MatrixError(str(error)) from error
        sweep = Sweep(lab, plan.baselines, plan.matrix.known, comparisons)
        try:
            if options.cluster:
                Dispatcher(client, options.cluster.patience_s, plan, sweep, recorder.add).run(work)
            else:
                sweep.run(work, recorder.add)
        except BaseException:
            # Each finished cell is in the journal already, even if the disk is now too full for more.
            with contextlib.suppress(StoreError):
                recorder.close(complete=False)
            raise
    run.warnings = list(dict.fromkeys([*run.warnings, *sweep.warnings, *folder.warnings]))
    run = recorder.close(complete=True)
    progress.status("writing reports")
    return publish(run, folder)


def _new_run(plan: Plan, chosen: dict[str, list[Target]], options: Options) -> Run:
    started, place = time.time(), {target.id: index for index, target in enumerate(plan.targets)}
    return Run(
        id=new_run_id(started),
        tool_version=metadata.version("onnx-matrix"),
        started=started,
        command=[redact(word) for word in options.command],
        matrix_sha256=plan.fingerprint(),
        shard=options.shard,
        own_models=[name for name in plan.shard(*options.shard) if name in chosen] if options.shard else None,
        select=list(options.select),
        fail_on=plan.matrix.fail_on,
        only_new=options.only_new,
        margin=plan.matrix.measure.margin,
        targets=[target.info for target in plan.targets],
        planned={model: [place[target.id] for target in targets] for model, targets in chosen.items()},
        warnings=plan.warnings,
    )


def _resumed(run: Run, work: Work, folder: ResultsFolder, plan: Plan, lab: Lab) -> Work:
    """Continue the newest run of this matrix under its own id, and return what is left to do."""
    same = (run.matrix_sha256, run.shard, run.select, run.merged_from)
    alike = (old for old in folder.summaries() if (old.matrix_sha256, old.shard, old.select, old.merged_from) == same)
    last = next(alike, None)
    if last is None:
        lab.progress.notice("There is no run of this matrix to resume, so this is a new one.")
        return work
    if folder.is_running(last.id):
        raise MatrixError(f"{folder.path}: the run {last.id} is still going; wait for it, or stop it first")
    before = folder.read_run(last.id)
    run.id, run.started = before.id, before.started
    stored = {(cell.model, cell.target): cell for cell in before.cells}
    left = []
    for spec, targets in work:
        # A model's cells are compared with each other, so they are kept or redone together.
        pairs = [(stored[spec.name, target.id], target) for target in targets if (spec.name, target.id) in stored]
        whole = len(pairs) == len(targets) and all(_still_holds(*pair, lab.settings.latency) for pair in pairs)
        if whole and is_current(spec, [cell for cell, _ in pairs], lab):
            run.cells += [conclude(cell, target, plan.matrix.known) for cell, target in pairs]
        else:
            left.append((spec, targets))
    lab.progress.notice(
        f"Resuming {run.id}: {counted(len(run.cells), 'cell')} kept, {counted(len(left), 'model')} to go."
    )
    return left


def _still_holds(cell: Cell, target: Target, timed: bool) -> bool:
    unfinished = verdict_of(cell) == "incomplete" or (timed and cell.status == "ok" and cell.latency is None)
    return not unfinished and target.info.packages.items() <= cell.packages.items()


def is_current(spec: ModelSpec, cells: Sequence[Cell], lab: Lab) -> bool:
    """Whether the cells were made from the model and inputs as they are now."""
    hashes = {(info.sha256, info.inputs_sha256) for cell in cells if (info := cell.model_info)}
    try:
        info = prepared(spec, lab)[0].info
    except Error:
        return not hashes
    return hashes <= {(info.sha256, info.inputs_sha256)} and all(cell.status != "bad_input" or hashes for cell in cells)
