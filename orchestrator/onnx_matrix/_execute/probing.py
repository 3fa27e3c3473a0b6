"""Gives a session its probes, straight after its first sample."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from onnx_matrix._compare.evidence import Evidence
from onnx_matrix._execute.restarting import RestartingSession
from onnx_matrix._inputs.probes import Probe
from onnx_matrix._inputs.static import fits
from onnx_matrix._models.tensors import Values
from onnx_matrix._sessions.lab import Lab
from onnx_matrix._sessions.observe import Observation, unload
from onnx_matrix._sessions.session import Case, Session
from onnx_matrix._system.host import MEGABYTE

BUDGET_S = {"quick": 2, "default": 10, "rigorous": 60}
# The parent holds every target's outputs until they are compared.
_BUDGET_MB, _BATCH_BYTES = 512, 16 * MEGABYTE
# An odd count leaves a remainder when work is split.
_SEVERAL = 3
# A race needs threads that run at one time, which on a busy machine takes a few of the scheduler's slices. Work on a
# few values is not split at all.
_RACES, _RACES_FOR_MS, _SPLIT_FROM_BYTES = 100, 100, 16 * 1024
# Short races take turns, so as not to keep each other off the cores. A long call meets a free core anyway.
_RACING, _LONG_RACES = threading.Lock(), 10
# A probe that takes this many times too long is only a suspect. It gets the whole timeout when it is confirmed.
_HUNG, _LEAST_WAIT_S = 100, 3


def with_other_threads(case: Case) -> Case | None:
    """None where the count would change nothing, or the runtime's entry says that one thread is what ships."""
    if case.target.entry.threads == 1:
        return None
    target, other = case.target, case.on_threads(1 if case.target.threads > 1 else _SEVERAL)
    same = target.kind.setups(target.where, target.settings) == target.kind.setups(target.where, other.target.settings)
    return None if same or target.info.device != "cpu" or target.info.provider else other


def from_bytes(case: Case) -> Case | None:
    """None where the matrix says how the model is loaded, or its bytes would not be all of it."""
    ways, settings = case.target.kind.ways_to_load, case.target.settings
    if not ways or any(settings | way == settings for way in ways) or case.target.info.provider:
        return None
    return None if case.model.graph.external_files else case.with_settings(ways[1])


class Answered(NamedTuple):
    probe: Probe | None
    """None for the first sample."""
    feed: Values
    outputs: Values
    ms: float


def answers_to(feed: Values, answers: Iterable[Answered]) -> list[Answered]:
    """Probes that repeat a feed hold that very object."""
    return [answer for answer in answers if answer.feed is feed]


class Probing:
    """A sequel to an observation. It holds what each probe did, in their order."""

    def __init__(self, lab: Lab, probes: Sequence[Probe], memory_budget_mb: float) -> None:
        self._lab, self._probes, self._memory_budget_mb = lab, probes, min(memory_budget_mb, _BUDGET_MB)
        self.results: dict[Probe, Evidence] = {}
        self._wanted = 0

    @property
    def left_out(self) -> int:
        return self._wanted - len(self.results)

    def __call__(self, session: Session, first: Observation) -> None:
        self.results = {}
        others = {"bytes": from_bytes(first.case), "threads": with_other_threads(first.case)}
        wanted = [probe for probe in self._probes if others.get(probe.against, first.case)]
        wanted = [probe for probe in wanted if fits(probe.sample, first.case.target.shapes)]
        chosen = self._affordable(wanted, first)
        self._wanted = len(wanted)
        if not chosen:
            return
        wait_s = max(_LEAST_WAIT_S, _HUNG * max(probe.cost for probe in chosen) * first.evidence.ms[0] / 1e3)
        patience = min(1, wait_s / self._lab.settings.timeout)
        with RestartingSession(self._lab, first, session, patience) as restarting:
            plain = [probe for probe in chosen if probe.against not in others]
            is_light = sum(probe.cost for probe in plain) * _call_bytes(first) < _BATCH_BYTES
            for batch in [plain] if is_light else [[probe] for probe in plain]:
                self._run(restarting, batch)
            for probe in chosen:
                if other := others.get(probe.against):
                    # Now, or a crash in letting go of the first session would be laid to this probe.
                    unload(session.runner, first.evidence)
                    self._run_on(other, restarting, probe, first)

    def _run_on(self, other: Case, restarting: RestartingSession, probe: Probe, first: Observation) -> None:
        """In a session of its own."""
        probe = self._racing(probe, first) if probe.against == "threads" else self._on_feeds_taken(probe, first)
        is_short_race = probe.sample.repeats > _LONG_RACES
        # Threads that spin meet each other sooner, and take the cores from everything else.
        restarting.switch_to(other if is_short_race else other.with_settings(other.target.kind.without_spinning))
        with _RACING if is_short_race else contextlib.nullcontext():
            self._run(restarting, [probe])

    def answered(self, first: Observation) -> Iterator[Answered]:
        """Each feed that the session took, in order."""
        yield Answered(None, first.sample.calls[0], first.evidence.calls[0], first.evidence.ms[0])
        for probe, evidence in self.results.items():
            # Calls in reused buffers are not timed.
            times = itertools.chain(evidence.ms, itertools.repeat(first.evidence.ms[0]))
            for feed, outputs, ms in zip(probe.sample.calls, evidence.calls, times, strict=False):
                yield Answered(probe, feed, outputs, ms)

    def _run(self, restarting: RestartingSession, probes: Sequence[Probe]) -> None:
        restarting.begin([probe.sample for probe in probes])
        self.results |= {probe: done for probe, done in zip(probes, restarting.finish(), strict=True) if done}

    def _on_feeds_taken(self, probe: Probe, first: Observation) -> Probe:
        """Only for those is there a result to compare with."""
        calls = (
            tuple(feed for feed in probe.sample.calls if answers_to(feed, self.answered(first)))
            or first.sample.calls[:1]
        )
        return dataclasses.replace(probe, sample=dataclasses.replace(probe.sample, calls=calls))

    def _racing(self, probe: Probe, first: Observation) -> Probe:
        """As often as is cheap."""
        calls = self._on_feeds_taken(probe, first).sample.calls
        ms = [answers_to(feed, self.answered(first))[-1].ms for feed in calls]
        is_split = max(probe.sample.size / len(calls), first.output_bytes, first.case.model.size) > _SPLIT_FROM_BYTES
        repeats = min(_RACES, int(_RACES_FOR_MS / max(sum(ms), 1e-3)) - 1) if is_split else 0
        return dataclasses.replace(
            probe, sample=dataclasses.replace(probe.sample, calls=calls, repeats=max(0, repeats))
        )

    def _affordable(self, probes: Sequence[Probe], first: Observation) -> list[Probe]:
        """Those of a target against itself, then the cheapest. Chosen beforehand, so that a hang displaces none."""
        by_time = BUDGET_S[self._lab.settings.preset] * 1e3 / max(first.evidence.ms[0], 1e-3)
        left = min(by_time, self._memory_budget_mb * MEGABYTE / _call_bytes(first))
        chosen = set()
        for probe in sorted(probes, key=lambda probe: (probe.against == "baseline", probe.cost)):
            if probe.cost <= left:
                left -= probe.cost
                chosen.add(probe)
        return [probe for probe in probes if probe in chosen]


def _call_bytes(first: Observation) -> float:
    return max(1, (first.sample.size + first.output_bytes) / len(first.sample.calls))
