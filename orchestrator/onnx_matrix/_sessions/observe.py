"""Loads a case, gives it one sample, and notes all that the judge will want to know."""

from __future__ import annotations

import contextlib
import dataclasses
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from onnx_matrix._compare.evidence import CPU_PROVIDER, Evidence, Failure
from onnx_matrix._envs.runner import Runner
from onnx_matrix._models.samples import Sample
from onnx_matrix._models.tensors import bytes_in
from onnx_matrix._runtimes.traces.events import TraceError
from onnx_matrix._runtimes.traces.files import read_trace
from onnx_matrix._sessions.lab import Lab
from onnx_matrix._sessions.session import Case, Session
from onnx_matrix_schemas.cells import Placement, Remark

# A random choice among a few values can repeat itself many times.
_RANDOM_REPEATS = 500


class Observation(NamedTuple):
    case: Case
    sample: Sample
    evidence: Evidence

    @property
    def output_bytes(self) -> int:
        return sum(bytes_in(value) for call in self.evidence.calls for value in call.values())


Sequel = Callable[[Session, Observation], None]
"""More work for the session, if the sample ran."""


def observe(lab: Lab, case: Case, sample: Sample, sequel: Sequel | None = None) -> Observation:
    """In a process that no model has touched."""
    try:
        with lab.fresh(case.target) as runner:
            return observe_on(lab, runner, case, sample, sequel)
    except Failure as failure:
        return Observation(case, sample, Evidence(case.target.asked, failure))


def observe_on(lab: Lab, runner: Runner, case: Case, sample: Sample, sequel: Sequel | None = None) -> Observation:
    seen = _observed(lab, runner, case, sample, sequel)
    # Poison touches memory that would only have been reserved.
    if case.poisons_heap and seen.evidence.failure and seen.evidence.failure.may_lack_memory:
        return observe(lab, case.measured(), sample, sequel)
    return seen


def _observed(lab: Lab, runner: Runner, case: Case, sample: Sample, sequel: Sequel | None) -> Observation:
    try:
        session = Session(runner, case)
    except Failure as failure:
        return Observation(case, sample, Evidence(case.target.asked, failure))
    evidence = session.run(sample, _RANDOM_REPEATS if case.model.traits.random else 1)
    evidence.peak_memory_mb, evidence.log = runner.peak_memory_mb(), runner.shown_log()
    fell_back = case.target.kind.fell_back_inside(runner.log() or "")
    if sequel and not evidence.failure:
        sequel(session, Observation(case, sample, evidence))
    unload(runner, evidence)
    if not evidence.failure and evidence.facts.provider:
        placement = _placement(lab, session, sample, evidence.remarks)
        evidence.facts = dataclasses.replace(evidence.facts, placement=placement, fell_back_inside=fell_back)
    return Observation(case, sample, evidence)


def unload(runner: Runner, evidence: Evidence) -> None:
    try:
        if runner.alive:
            runner.unload()
    except Failure as failure:
        evidence.unloading = None if evidence.failure else failure


def _placement(lab: Lab, first: Session, sample: Sample, remarks: list[Remark]) -> list[Placement] | None:
    """get_providers() lists a provider that took nothing. Only the graph's assignment or a profile is proof."""
    assigned, executed = first.assigned_nodes, Counter[str]()
    try:
        with contextlib.ExitStack() as stack:
            folder = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
            session = Session(stack.enter_context(lab.start(first.case.target)), first.case, profile_dir=Path(folder))
            session.bind(sample.calls[:1])
            session.runner.warm(1)
            nodes = read_trace(Path(session.runner.end_profile()["path"])).nodes()
        executed.update(node.first.provider for node in nodes if node.first.category == "node")
        fused = {node.first.provider for node in nodes if node.first.name.startswith(node.first.provider)}
    except (Failure, TraceError) as problem:
        remarks.append(Remark.of("no_placement_profile", problem))
        return [Placement(provider=name, nodes=count) for name, count in assigned.items()] or None
    return [
        Placement(provider=name, nodes=assigned.get(name), partitions=executed[name])
        if name in fused and name != CPU_PROVIDER
        else Placement(provider=name, nodes=executed[name] or assigned[name])
        for name in sorted({*executed, *assigned})
    ] or None
