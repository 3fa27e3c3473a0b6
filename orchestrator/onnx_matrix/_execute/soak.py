"""Sends one session many requests from several callers, watching its memory and its outputs."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from onnx_matrix._compare.evidence import Evidence, Failure, Policy
from onnx_matrix._compare.weights import MOST_LAPS, growth_kb_per_call
from onnx_matrix._execute.confirm import Attempt
from onnx_matrix._execute.restarting import RestartingSession
from onnx_matrix._models.samples import Sample
from onnx_matrix._models.tensors import Values
from onnx_matrix._sessions.lab import Lab
from onnx_matrix._sessions.observe import Observation
from onnx_matrix._sessions.session import Session
from onnx_matrix._system import host
from onnx_matrix._verdict.probes import first_ruling

_BATCHES, _BATCH_BYTES = 20, 16 * host.MEGABYTE


@dataclass
class Soaked:
    requests: int = 0
    growth_kb_per_call: float | None = None
    leaks: bool = False
    batch: Sample | None = None
    """The last that was sent."""
    suspect: Attempt | None = None
    """That batch, if it failed, or gave other outputs when its callers came at once."""


def soak(lab: Lab, first: Observation, policy: Policy, feeds: Sequence[Values], callers: int, requests: int) -> Soaked:
    """A lap is so many requests. Where memory grows, the same lap is run again, which a cache would not grow on."""
    found, lows = Soaked(), list[float]()
    source = f"{callers} callers at once" if callers > 1 else "many requests"
    with contextlib.suppress(Failure), lab.fresh(first.case.target) as runner:
        session, refused = Session(runner, first.case.measured()), set[int]()
        session.facts = first.evidence.facts
        for _ in range(MOST_LAPS):
            sizes, before = [], found.requests
            for places, repeats in _lap(len(feeds), requests, first):
                lab.progress.status(
                    f"serving {first.case.model.name} on {first.case.target.id}: {found.requests:,} requests"
                )
                empty = Sample((), source=source, is_probe=True, callers=callers, repeats=repeats)
                batch, evidence = _sent(lab, first, session, {place: feeds[place] for place in places}, refused, empty)
                if evidence:
                    found.batch, found.requests = batch, found.requests + len(batch.calls) * (1 + repeats)
                    if (ruling := first_ruling(evidence, None, batch, policy)).is_finding:
                        found.suspect = Attempt(Observation(first.case, batch, evidence), ruling)
                        return found
                sizes.append(host.memory_kb(runner.pid))
            lows += [min(sizes[len(sizes) * part // 4 : len(sizes) * (part + 1) // 4]) for part in range(4)]
            found.growth_kb_per_call, is_growing = growth_kb_per_call(lows, max(1, found.requests - before))
            if not is_growing:
                return found
        found.leaks = True
    return found


def _lap(feeds: int, requests: int, first: Observation) -> Iterator[tuple[list[int], int]]:
    """Each batch's feeds, which are answered one by one, and how often the callers then ask for them all."""
    each = max(2, requests // _BATCHES)
    fitting = _BATCH_BYTES * len(first.sample.calls) // max(1, first.sample.size + first.output_bytes)
    size = max(1, min(feeds, each // 2, fitting))
    repeats, places = round(each / size) - 1, itertools.cycle(range(feeds))
    for _ in range(max(4, math.ceil(requests / size / (1 + repeats)))):
        yield list(itertools.islice(places, size)), repeats


def _sent(
    lab: Lab, first: Observation, session: Session, feeds: Mapping[int, Values], refused: set[int], empty: Sample
) -> tuple[Sample, Evidence | None]:
    """A feed that a fresh session refuses too says nothing about serving, and is left out from then on."""
    taken = {place: feed for place, feed in feeds.items() if place not in refused}
    batch = dataclasses.replace(empty, calls=tuple(taken.values()))
    evidence = session.run(batch) if taken else None
    if not (evidence and evidence.failure and session.runner.alive):
        return batch, evidence
    with RestartingSession(lab, first) as fresh:
        bad = {place for place, feed in taken.items() if (alone := fresh.run(Sample((feed,)))) and alone.failure}
    refused |= bad
    return _sent(lab, first, session, feeds, refused, empty) if bad else (batch, evidence)
