"""The profile pass: apart from timing, with the targets taking turns so that noise meets them alike."""

from __future__ import annotations

import contextlib
import random
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from onnx_matrix._compare.evidence import Failure
from onnx_matrix._compare.operators import Kernel, account_for, differences
from onnx_matrix._envs.runner import Pace, Runner
from onnx_matrix._models.graph import read_graph
from onnx_matrix._runtimes.traces.events import Trace, TraceError
from onnx_matrix._runtimes.traces.files import read_trace, text_of
from onnx_matrix._runtimes.traces.naming import Names
from onnx_matrix._runtimes.traces.qnn import add_qnn
from onnx_matrix._sessions.lab import Lab
from onnx_matrix._sessions.memory_budget import groups_that_fit
from onnx_matrix._sessions.session import Session
from onnx_matrix._system.errors import BadInput
from onnx_matrix._system.host import MEGABYTE
from onnx_matrix._timing.block import loaded
from onnx_matrix._timing.timed_case import TimedCase
from onnx_matrix_schemas.cells import OperatorTime, Profile

_WARMUP, _ROUNDS, _FEWEST_ROUNDS = 2, 10, 3
_ROUNDS_WITHIN_MS = 240
_CHEAP_MS, _CHEAP_BYTES = 100, 16 * MEGABYTE
_STORED_NODES, _STORED_EVENTS = 300, 2000
_LARGEST_SAVED_GRAPH = 512 * MEGABYTE


@dataclass
class Profiled:
    trace: Trace
    kernels: list[Kernel]


def is_cheap(timed_case: TimedCase) -> bool:
    """Whether its profile would cost about what starting its process does."""
    block = timed_case.blocks[-1]
    return _ROUNDS * min(block.turns_ms[-1]) < _CHEAP_MS and timed_case.case.model.size < _CHEAP_BYTES


def profile(lab: Lab, cases: Sequence[TimedCase]) -> dict[TimedCase, Profiled | str]:
    """Each one's profile, or why it has none."""
    lab.progress.status(f"profiling {cases[0].case.model.name}")
    with tempfile.TemporaryDirectory(prefix="onnx-matrix-", ignore_cleanup_errors=True) as scratch:
        passing = _Pass({timed_case: Path(scratch, str(index)) for index, timed_case in enumerate(cases)})
        for group in groups_that_fit(cases, TimedCase.needs):
            with loaded(lab.fresh, group, passing.load, passing.failed) as runners:
                passing.take_turns(runners, lab.settings.seed)
    return passing.results


class _Pass:
    def __init__(self, folders: dict[TimedCase, Path]) -> None:
        self._folders, self._usual_ms = folders, dict[TimedCase, float]()
        self.results: dict[TimedCase, Profiled | str] = {}

    def load(self, timed_case: TimedCase, runner: Runner) -> None:
        folder, case = self._folders[timed_case], timed_case.case.measured()
        folder.mkdir()
        graph = folder / "graph.onnx" if case.model.size < _LARGEST_SAVED_GRAPH else None
        try:
            session = Session(runner, case, profile_dir=folder, save_graph=graph)
        except Failure:
            if not runner.alive:
                raise
            # The optimised graph only improves the names.
            session = Session(runner, case, profile_dir=folder)
        session.bind(timed_case.feeds[:1])
        self._usual_ms[timed_case] = runner.warm(_WARMUP)[-1]

    def failed(self, timed_case: TimedCase, problem: Exception) -> None:
        self.results[timed_case] = str(problem)

    def take_turns(self, runners: dict[TimedCase, Runner], seed: int) -> None:
        order, shuffle = list(runners), random.Random(seed).shuffle
        typical = sum(self._usual_ms[timed_case] for timed_case in order) / max(1, len(order))
        rounds = max(_FEWEST_ROUNDS, min(_ROUNDS, int(_ROUNDS_WITHIN_MS / max(typical, 1e-3))))
        # A short inference is disturbed by the turn before it, so one more runs first and is dropped.
        each = 2 if typical < 8 else 1
        for _ in range(rounds):
            shuffle(order)
            for timed_case in (timed_case for timed_case in order if timed_case not in self.results):
                try:
                    runners[timed_case].turn(Pace(count=each))
                except Failure as failure:
                    self.failed(timed_case, failure)
        for timed_case in (timed_case for timed_case in order if timed_case not in self.results):
            try:
                self.results[timed_case] = _read(
                    timed_case, runners[timed_case], self._folders[timed_case], rounds, each
                )
            except (Failure, TraceError) as problem:
                self.failed(timed_case, problem)


def _read(timed_case: TimedCase, runner: Runner, folder: Path, rounds: int, each: int) -> Profiled:
    files = runner.end_profile()
    trace = read_trace(Path(files["path"]))
    if len(trace.runs) != (expected := _WARMUP + rounds * each):
        raise TraceError(f"it is cut off, as at the event cap: it holds {len(trace.runs)} of {expected} inferences")
    if table := files.get("qnn_csv"):
        try:
            add_qnn(trace, text_of(Path(table)))
        except TraceError as error:
            trace.notes.append(f"no operator times from QNN: {error}")
    trace.runs = trace.after_warmup(_WARMUP).runs[each - 1 :: each]
    optimised = None
    with contextlib.suppress(BadInput):
        optimised = read_graph(folder / "graph.onnx").model
    return Profiled(trace, Names(timed_case.case.model.graph.model, optimised).kernels(trace))


def are_comparable(one: Profiled, other: Profiled) -> bool:
    return not (one.trace.launch_times or other.trace.launch_times)


def accounted(
    mine: Profiled, baseline: Profiled | str | None, change_ms: float | None
) -> tuple[list[OperatorTime], Profile]:
    theirs = baseline.kernels if isinstance(baseline, Profiled) and are_comparable(mine, baseline) else None
    operators, nodes = differences(mine.kernels, theirs)
    rest_ms = account_for(operators, nodes, change_ms)
    kept = sorted(range(len(nodes)), key=lambda place: -abs(nodes[place].share or 0))[:_STORED_NODES]
    by_length = sorted(mine.trace.runs, key=lambda run: sum(span.own_us or 0 for span in run.spans))
    spans = sorted(by_length[len(by_length) // 2].spans, key=lambda span: span.start_us)[:_STORED_EVENTS]
    return operators, Profile(
        runs=len(mine.trace.runs),
        launch_times=mine.trace.launch_times,
        accelerator_us=mine.trace.accelerator_us(),
        change_ms=None if rest_ms is None else change_ms,
        rest_ms=rest_ms,
        nodes=[nodes[place] for place in sorted(kept)],
        events=[span.event(spans[0].start_us) for span in spans],
    )
