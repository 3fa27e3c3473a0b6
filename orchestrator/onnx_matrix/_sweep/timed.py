"""Times and profiles the cells that passed their check. One that is not ok, as after a fallback, gets no speed."""

from __future__ import annotations

from onnx_matrix._execute.cells import record_failure
from onnx_matrix._execute.checker import Check
from onnx_matrix._sessions.lab import Lab
from onnx_matrix._timing.block import Checked
from onnx_matrix._timing.conditions import lacks_gpu_readings
from onnx_matrix._timing.host_lock import quiet_host
from onnx_matrix._timing.measure import Benchmark
from onnx_matrix._timing.profile import attach, is_cheap, profile
from onnx_matrix._timing.timed_case import TimedCase
from onnx_matrix_schemas.cells import Cell, Comparison


def time_cells(lab: Lab, check: Check, benchmark: Benchmark) -> None:
    for name, others in check.groups().items():
        group = [check.seen[target] for target in (name, *others)]
        everyone = [TimedCase(seen.case, check.timed_feeds[name], seen.evidence.peak_memory_mb) for seen in group]
        with quiet_host(lab.progress):
            everyone = _raced(everyone, check, benchmark) if lab.settings.latency else everyone
            wanted = _worth_profiling([timed_case for timed_case in everyone if not timed_case.failure], lab)
            wanted = [timed_case for timed_case in wanted if timed_case.target.kind.has_profiler]
            profiles = profile(lab, wanted) if wanted else {}
        for timed_case in everyone:
            cell, baseline = check.cells[timed_case.target.id], everyone[0]
            _record(cell, timed_case, baseline)
            if timed_case in profiles:
                theirs = None if timed_case is baseline else profiles.get(baseline)
                attach(cell, profiles[timed_case], theirs, _change_ms(cell))


def _worth_profiling(sound: list[TimedCase], lab: Lab) -> list[TimedCase]:
    """The baseline comes first."""
    asked = lab.settings.profile
    if asked is not None or len(sound) == 1 or all(map(is_cheap, sound)):
        return sound if asked is not False else []
    slower = [item for item in sound if item.comparison and item.comparison.verdict == "slower"]
    return [sound[0], *slower] if slower else []


def _change_ms(cell: Cell) -> float | None:
    latency = cell.latency
    is_change = latency and latency.verdict in ("slower", "faster")
    return latency.p50_ms * (1 - 1 / latency.ratio) if is_change and latency and latency.ratio else None


def _raced(everyone: list[TimedCase], check: Check, benchmark: Benchmark) -> list[TimedCase]:
    """Returns those that were timed together, their baseline first."""
    checked = _still_loaded(everyone, check)
    while everyone:
        baseline, *others = everyone
        benchmark.run(baseline, others, checked=checked)
        if not baseline.failure:
            break
        # The baseline broke while it was timed, so the next one stands in.
        _record(check.cells[baseline.target.id], baseline, baseline)
        everyone, checked = [TimedCase(other.case, other.feeds, other.memory_mb) for other in others], {}
    return everyone


def _still_loaded(everyone: list[TimedCase], check: Check) -> dict[TimedCase, Checked]:
    """All or none, so that like is set against like. A probe that went wrong may have left its session so."""
    found = {}
    for timed_case in everyone:
        (seen, _, probing), cell = check.looks[timed_case.target.id], check.cells[timed_case.target.id]
        if not probing.session or any(probe.verdict not in ("match", "unchecked") for probe in cell.probes):
            return {}
        found[timed_case] = Checked(probing.session, seen.evidence.ms[0], seen.evidence.peak_memory_mb)
    return found


def record_breakdown(cell: Cell, timed_case: TimedCase) -> None:
    if failure := timed_case.failure:
        cell.status, cell.message = failure.status, f"after passing its check, while being timed: {failure}"
        record_failure(cell, failure)


def discount_if_simulated(cell: Cell, comparison: Comparison | None) -> None:
    if comparison and comparison.verdict != "baseline" and cell.simulated:
        comparison.verdict, comparison.cause = "inconclusive", "simulated"


def _record(cell: Cell, timed_case: TimedCase, baseline: TimedCase) -> None:
    record_breakdown(cell, timed_case)
    cell.latency = timed_case.latency(baseline)
    discount_if_simulated(cell, cell.latency)
    if cell.latency and timed_case.weighed and not cell.simulated:
        cell.heavier = timed_case.weighed.heavier
    if cell.latency and cell.device == "gpu" and lacks_gpu_readings():
        cell.notes.append('GPU use and memory are left out; install onnx-matrix with its extra, as in ".[gpu]"')
    if timed_case.never_quiet:
        cell.notes.append("its threads never went idle between turns, which may have slowed the other targets")
    if cell.latency and cell.accuracy and not cell.accuracy.deterministic:
        cell.notes.append("a model that is random may do a different amount of work each time")
