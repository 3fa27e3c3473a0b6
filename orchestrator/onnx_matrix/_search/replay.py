"""Brings a stored finding about again, as a fault that can be searched."""

from __future__ import annotations

import dataclasses
from pathlib import Path

from onnx_matrix._inputs.subject import Subject, with_same_draws
from onnx_matrix._inputs.timed_sizes import TimedSizes
from onnx_matrix._models.samples import Sample
from onnx_matrix._plan.plan import Plan
from onnx_matrix._plan.targets import Target, can_run
from onnx_matrix._search.fault import GOOD, Fault
from onnx_matrix._search.trial import failure_of
from onnx_matrix._search.weight import scale_for
from onnx_matrix._sessions.lab import Lab
from onnx_matrix._sessions.observe import observe
from onnx_matrix._sessions.session import Case
from onnx_matrix._sessions.variants import prepared
from onnx_matrix._system.errors import StoreError
from onnx_matrix._verdict.verdicts import heaviest, is_only_by_probes, shown_by_probes, slowdowns_of
from onnx_matrix_schemas.cells import (
    EXPECTED,
    ITSELF,
    LABELS,
    Cell,
    Kind,
    LargeSize,
    ProbeResult,
    Served,
    Weight,
)
from onnx_matrix_schemas.results import Explanation, Testimony


def replayed(lab: Lab, plan: Plan, out: Path, cell: Cell, found: Explanation, deadline: float) -> Fault | None:
    """None where it does not show again. ``out`` is the results folder that holds the cell's feeds."""
    subject, _ = prepared(next(spec for spec in plan.models if spec.name == cell.model), lab)
    if cell.ledger and cell.ledger.same_draws and found.kind in ("broken", "mismatch", "fragile"):
        subject = with_same_draws(subject) or subject
    lab.progress.status(f"reproducing ({cell.model}, {found.kind})")
    probe = _probe_behind(cell, found.kind)
    threads = probe.finding.threads if probe and probe.finding else None
    case = Case(subject.model, subject.fitted(plan.target(cell.target)))
    ways = case.target.kind.ways_to_load if probe and probe.finding and probe.finding.from_bytes else None
    case = case.with_settings(ways[1]) if ways else case
    seen = observe(lab, case.on_threads(threads) if threads else case, _sample(out, cell, found, subject, probe))
    fault = Fault(lab, subject.policy, seen, found, deadline)
    fault.whole = subject if subject.policy.is_by_agreement and found.kind == "mismatch" and not probe else None
    accuracy = cell.accuracy
    better = accuracy.seconded_by if accuracy and accuracy.reference == LABELS and found.kind == "mismatch" else None
    if not (better or (accuracy and accuracy.no_truth == "labels")):
        fault.voters = [subject.fitted(target) for target in plan.targets if can_run(target)]
    if threads:
        fault.reference, fault.against = fault.run(case.on_threads(1).target), cell.target
        return fault if fault.shows() else None
    name = None if subject.against else (cell.latency.baseline if cell.latency else None) or cell.baseline
    if better:
        name, fault.whole = better.target, None
        found.witnesses = [Testimony(witness=LABELS, outcome="sided", agrees_with=name)]
    if name and name != cell.target:
        baseline = subject.fitted(plan.target(name))
        _set_against(fault, baseline.with_settings(ways[1]) if ways and baseline.kind.ways_to_load else baseline)
    elif fault.kind == "mismatch":
        _find_what_it_differs_from(fault)
    if fault.kind == "heavier":
        found.aspect = _heaviest(cell, found.kind).aspect
        fault.batch = TimedSizes(subject, fault.sample, lab.settings.seed).batch()
        fault.is_heavy = scale_for(fault, found.aspect)
        if fault.is_heavy and fault.baseline and fault.is_heavy(fault.baseline):
            fault.baseline = fault.good = None
        return fault if fault.is_heavy else None
    if found.kind == "slower" and cell.serving and isinstance(slowdowns_of(cell)[0], Served):
        fault.callers = next(item.callers for item in cell.serving.callers if item.verdict == "slower")
    return fault if (_is_slower(fault) if found.kind == "slower" else fault.shows()) else None


def _sample(out: Path, cell: Cell, found: Explanation, subject: Subject, probe: ProbeResult | None) -> Sample:
    """The one that the run kept for this finding, or else the workload's first."""
    notes = cell.workload.worst if cell.workload and found.kind in ("broken", "mismatch") else []
    kept = [(probe.name, probe.finding.file)] if probe and probe.finding else [(n.source, n.file) for n in notes]
    if found.kind in ("heavier", "leaks") and (weight := _heaviest(cell, found.kind)).file:
        kept = [("the requests that were served", weight.file)]
    if found.kind == "slower" and isinstance(large := slowdowns_of(cell)[0], LargeSize):
        kept = [(large.size, large.file)]
    if kept:
        source, file = kept[0]
        found.sample, found.probe = source, probe.name if probe else None
        try:
            return Sample.unpacked((out / str(file)).read_bytes())
        except (OSError, ValueError):
            if probe:
                raise StoreError(
                    f"{out / str(file)}, the probe's feeds, cannot be read; run the matrix again"
                ) from None
    return next(
        (sample for sample in subject.workload.samples if found.sample in (None, sample.source)),
        subject.workload.samples[0],
    )


def _probe_behind(cell: Cell, kind: Kind) -> ProbeResult | None:
    """None where the ordinary check shows the fault, since the user's own sample tells more."""
    is_unrepeatable = bool(cell.accuracy and cell.accuracy.cause == "unrepeatable")
    return next(iter(shown_by_probes(cell, kind)), None) if is_only_by_probes(cell, kind) or is_unrepeatable else None


def _heaviest(cell: Cell, kind: Kind) -> Weight:
    return next(weight for weight in cell.heavier if weight.aspect == "growth") if kind == "leaks" else heaviest(cell)


def is_own(cell: Cell, kind: Kind) -> bool:
    """Whether the target shows the fault with nothing else to compare it with."""
    found = probe.finding if (probe := _probe_behind(cell, kind)) else None
    return bool(found and (found.accuracy is None or found.accuracy.reference == ITSELF))


def _set_against(fault: Fault, baseline: Target) -> None:
    if not failure_of(reference := fault.run(baseline)):
        fault.reference = reference
    if fault.kind == "mismatch":
        _find_what_it_differs_from(fault)
    if fault.reference and (
        fault.against == baseline.id or fault.state(baseline, fault.judged(fault.reference)) == GOOD
    ):
        fault.baseline = fault.good = baseline


def _find_what_it_differs_from(fault: Fault) -> None:
    accuracy = fault.judged(fault.seen).ruling.accuracy
    fault.against = accuracy.reference if accuracy else None
    if fault.against != EXPECTED and fault.reference:
        # The outputs that are expected are right here, and say nothing about the one that is not.
        sample = dataclasses.replace(fault.sample, expected={})
        fault.seen, fault.reference = fault.seen._replace(sample=sample), fault.reference._replace(sample=sample)


def _is_slower(fault: Fault) -> bool:
    for _ in range(2):
        if fault.baseline and (result := fault.race(fault.baseline, [fault.bad])[0]).verdict == "slower":
            fault.ratio = result.ratio or 1
            return True
    return False
