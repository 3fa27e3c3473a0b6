"""Times and profiles the cells that passed their check. One that is not ok, as after a fallback, gets no speed."""

from __future__ import annotations

from onnx_matrix._check.cells import record_failure
from onnx_matrix._check.checker import Check
from onnx_matrix._lab.lab import Lab
from onnx_matrix._timing.host_lock import quiet_host
from onnx_matrix._timing.measure import Contender, Contest
from onnx_matrix._timing.profile import attach, profile
from onnx_matrix_schemas.results import Cell


def time_cells(lab: Lab, check: Check, contest: Contest) -> None:
    wants_profile = lab.settings.latency if lab.settings.profile is None else lab.settings.profile
    for name, others in check.groups().items():
        group = [check.seen[target] for target in (name, *others)]
        everyone = [Contender(seen.case, check.timed_feeds[name], seen.evidence.peak_memory_mb) for seen in group]
        with quiet_host(lab.progress):
            everyone = _raced(everyone, check, contest) if lab.settings.latency else everyone
            sound = [contender for contender in everyone if not contender.failure]
            profiles = profile(lab, sound) if wants_profile and sound else {}
        for contender in everyone:
            cell, baseline = check.cells[contender.target.id], everyone[0]
            _record(cell, contender, baseline)
            if contender in profiles:
                attach(cell, profiles[contender], None if contender is baseline else profiles.get(baseline))


def _raced(everyone: list[Contender], check: Check, contest: Contest) -> list[Contender]:
    """Returns those that were timed together, their baseline first."""
    while everyone:
        baseline, *others = everyone
        contest.run(baseline, others)
        if not baseline.failure:
            break
        # The baseline broke while it was timed, so the next one stands in.
        _record(check.cells[baseline.target.id], baseline, baseline)
        everyone = [Contender(other.case, other.feeds, other.memory_mb) for other in others]
    return everyone


def _record(cell: Cell, contender: Contender, baseline: Contender) -> None:
    if failure := contender.failure:
        cell.status, cell.message = failure.status, f"after passing its check, while being timed: {failure}"
        record_failure(cell, failure)
    cell.latency = contender.latency(baseline)
    if contender.never_quiet:
        cell.notes.append("its threads never went idle between turns, which may have slowed the other targets")
    if cell.latency and cell.latency.verdict != "baseline" and cell.simulated:
        cell.latency.verdict, cell.latency.cause = "inconclusive", "simulated"
    if cell.latency and cell.accuracy and not cell.accuracy.deterministic:
        cell.notes.append("a model that is random may do a different amount of work each time")
