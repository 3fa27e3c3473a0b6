"""Times and profiles the cells that passed their check. One that is not ok, as after a fallback, gets no speed."""

from __future__ import annotations

from onnx_matrix._execute.cells import Draft
from onnx_matrix._execute.checker import Check
from onnx_matrix._inputs.timed_sizes import TimedSizes
from onnx_matrix._sessions.lab import Lab
from onnx_matrix._sweep.large_size import at_a_large_size
from onnx_matrix._timing.conditions import lacks_gpu_readings
from onnx_matrix._timing.host_lock import quiet_host
from onnx_matrix._timing.measure import Benchmark
from onnx_matrix._timing.profile import accounted, is_cheap, profile
from onnx_matrix._timing.timed_case import TimedCase
from onnx_matrix._verdict.judge import Ruling
from onnx_matrix._verdict.ledger import Stop
from onnx_matrix_schemas.cells import Latency, Remark


def time_cells(lab: Lab, check: Check, benchmark: Benchmark) -> None:
    for name, others in check.groups().items():
        group = [check.seen[target] for target in (name, *others) if not check.seen[target].case.target.info.emulated]
        sizes = TimedSizes(check.subject, check.seen[name].sample, lab.settings.seed)
        feeds, batch = check.timed_feeds[name], sizes.batch() if group[1:] else None
        everyone = [TimedCase(seen.case, feeds, seen.evidence.peak_memory_mb, batch=batch) for seen in group]
        with quiet_host(lab.progress):
            real = timeable(check, [item.target.id for item in everyone])
            raced = [item for item in everyone if item.target.id in real]
            raced = _raced(raced, check, benchmark) if lab.settings.latency and raced else raced
            large = at_a_large_size(lab, check, benchmark, raced, sizes) if raced else {}
            # A simulator's profile still shows what ran where, for one who asks for it.
            everyone = [*raced, *(item for item in everyone if item.target.id not in real and lab.settings.profile)]
            wanted = _worth_profiling([timed_case for timed_case in everyone if not timed_case.failure], lab)
            wanted = [timed_case for timed_case in wanted if timed_case.target.kind.has_profiler]
            profiles = profile(lab, wanted) if wanted else {}
        for timed_case in everyone:
            draft, baseline = check.drafts[timed_case.target.id], everyone[0]
            _record(draft, timed_case, baseline)
            if timed_case in large:
                draft.facts["latency"].large = large[timed_case]
            if isinstance(mine := profiles.get(timed_case), str):
                draft.ledger.remarks.append(Remark.of("no_profile", mine))
            elif mine:
                theirs = None if timed_case is baseline else profiles.get(baseline)
                change_ms = _change_ms(draft.facts["latency"])
                draft.facts["operators"], draft.facts["profile"] = accounted(mine, theirs, change_ms)
                draft.ledger.remarks += [Remark.of("said", note) for note in mine.trace.notes]


def timeable(check: Check, names: list[str]) -> list[str]:
    """An emulator's or a simulator's speed says nothing about hardware. For such a baseline, the first stands in."""
    return [name for name in names if not (check.drafts[name].blank.emulated or check.drafts[name].facts["simulated"])]


def _worth_profiling(sound: list[TimedCase], lab: Lab) -> list[TimedCase]:
    """The baseline comes first."""
    asked = lab.settings.profile
    if asked is not None or len(sound) <= 1 or all(map(is_cheap, sound)):
        return sound if asked is not False else []
    slower = [item for item in sound if item.comparison and item.comparison.verdict == "slower"]
    return [sound[0], *slower] if slower else []


def _change_ms(latency: Latency | None) -> float | None:
    is_change = latency and latency.verdict in ("slower", "faster")
    return latency.p50_ms * (1 - 1 / latency.ratio) if is_change and latency and latency.ratio else None


def _raced(everyone: list[TimedCase], check: Check, benchmark: Benchmark) -> list[TimedCase]:
    """Returns those that were timed together, their baseline first."""
    while everyone:
        baseline, *others = everyone
        benchmark.run(baseline, others, margin_ms=check.subject.policy.margin_ms, weighs=True)
        if not baseline.failure:
            break
        # The baseline broke while it was timed, so the next one stands in.
        _record(check.drafts[baseline.target.id], baseline, baseline)
        everyone = [TimedCase(other.case, other.feeds, other.memory_mb, batch=other.batch) for other in others]
    return everyone


def record_breakdown(draft: Draft, timed_case: TimedCase) -> None:
    if failure := timed_case.failure:
        draft.ledger.end(Stop(Ruling(failure.status), failure, Remark.of("while_timed")))


def _record(draft: Draft, timed_case: TimedCase, baseline: TimedCase) -> None:
    record_breakdown(draft, timed_case)
    latency = draft.facts["latency"] = timed_case.latency(baseline)
    if latency and timed_case.weighed:
        draft.facts["heavier"] = timed_case.weighed.heavier
    remarks = {
        "no_gpu_readings": latency and draft.blank.device == "gpu" and lacks_gpu_readings(),
        "never_idle": timed_case.never_quiet,
        "random_work": latency and draft.ledger.policy.random,
    }
    draft.ledger.remarks += [Remark.of(kind) for kind, holds in remarks.items() if holds]
