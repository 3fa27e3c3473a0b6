"""One run of a matrix, from its plan to its stored results and reports."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

from onnx_matrix._plan.lockfile import read_lock
from onnx_matrix._plan.matrix_file import MatrixFile
from onnx_matrix._plan.plan import Plan, make_plan
from onnx_matrix._plan.targets import Resolver, Target, can_run
from onnx_matrix._sessions.lab import Lab
from onnx_matrix._store.folder import ResultsFolder
from onnx_matrix._store.recorder import Recorder, new_run_id
from onnx_matrix._system.errors import MatrixError, StoreError
from onnx_matrix._system.progress import Progress
from onnx_matrix_schemas.cells import Cell
from onnx_matrix_schemas.results import Gate, Report, Run
from onnx_matrix_schemas.secrets import redact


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
    incidental: bool = False
    gate: Gate | None = None
    amend: Callable[[list[Cell]], list[Cell]] = list
    """Is given each model's cells together, and returns those to store."""


def plan_for(file: MatrixFile, progress: Progress, for_this_host: bool = True) -> Plan:
    progress.status("resolving versions")
    return make_plan(Resolver(file, lock=read_lock(file.path), for_this_host=for_this_host))


def execute(plan: Plan, options: Options, progress: Progress) -> Report:
    folder, chosen = ResultsFolder(options.out), plan.cells(options.select)
    run = new_run(plan, chosen, options)
    mine = set(chosen if run.own_models is None else run.own_models)
    specs = [spec for spec in plan.rows if spec.name in mine]
    models = [spec for spec in plan.models if spec.name in mine]
    comparisons = plan.comparisons(chosen)
    with Lab(plan.matrix.measure, progress, plan.matrix.show_data) as lab, contextlib.ExitStack() as stack:
        if not options.cluster:
            lab.start_ahead([target for spec in models[:1] for target in chosen[spec.name] if can_run(target)])
        # These import onnx and jinja2, which can take a second. The first runners import their runtimes meanwhile.
        from onnx_matrix._inputs.names import check_named_models
        from onnx_matrix._reports.publish import UNFINISHED, publish, report_of, withdraw
        from onnx_matrix._sweep.resume import rest_of_the_matrix, resumed
        from onnx_matrix._sweep.sweep import Sweep, Work

        check_named_models(models, plan, progress)
        if options.cluster:
            from onnx_matrix._cluster.client import Dispatcher, connected

            client = stack.enter_context(connected(options.cluster.address, options.cluster.tls))
        work: Work = [(spec, chosen[spec.name]) for spec in specs]
        if options.resume:
            work = resumed(run, work, folder, plan, lab)
            run.cells = options.amend(run.cells)
        withdraw(folder, UNFINISHED)
        try:
            recorder = Recorder(folder, run)
        except StoreError as error:
            raise MatrixError(str(error)) from error

        def store(cells: list[Cell], feeds: Mapping[str, bytes]) -> None:
            recorder.add(options.amend(cells), feeds)

        sweep = Sweep(lab, plan.baselines, plan.matrix.known, comparisons)
        try:
            if options.cluster:
                Dispatcher(client, options.cluster.patience_s, plan, sweep, store).run(work)
                # An application needs its project, which is on this machine.
                sweep.run([item for item in work if item[0] in plan.apps], store)
            else:
                sweep.run(work, store)
            own = {(spec.name, target.id) for spec in specs for target in chosen[spec.name]}
            run.rest = rest_of_the_matrix(own, folder, plan, lab) if len(own) < run.matrix_cells else []
        except BaseException:
            # Each finished cell is in the journal already, even if the disk is now too full for more.
            with contextlib.suppress(StoreError):
                publish(recorder.close(complete=False), folder)
            raise
    run.warnings = list(dict.fromkeys([*run.warnings, *sweep.warnings, *folder.warnings]))
    run = recorder.close(complete=True)
    progress.status("writing reports")
    whole = publish(run, folder)
    return report_of(run, folder) if run.rest else whole


def new_run(plan: Plan, chosen: dict[str, list[Target]], options: Options) -> Run:
    started, place = time.time(), {target.id: index for index, target in enumerate(plan.targets)}
    return Run(
        id=new_run_id(started),
        tool_version=metadata.version("onnx-matrix"),
        started=started,
        command=[redact(word) for word in options.command],
        matrix_sha256=plan.identity(),
        shard=options.shard,
        own_models=[name for name in plan.shard(*options.shard) if name in chosen] if options.shard else None,
        select=list(options.select),
        fail_on=plan.matrix.fail_on,
        only_new=options.only_new,
        incidental=options.incidental,
        gate=options.gate,
        margin=plan.matrix.measure.margin,
        targets=[target.info for target in plan.targets],
        planned={model: [place[target.id] for target in targets] for model, targets in chosen.items()},
        matrix_cells=sum(map(len, plan.cells().values())),
        warnings=plan.warnings,
    )
