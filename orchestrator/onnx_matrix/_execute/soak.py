"""Sends one session many requests from several callers, watching its memory and its outputs."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from onnx_matrix._compare.evidence import Evidence, Failure, Policy
from onnx_matrix._compare.weights import MOST_LAPS, growth_kb_per_call
from onnx_matrix._models.samples import Sample
from onnx_matrix._models.tensors import Values
from onnx_matrix._reports import causes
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
    is_suspect: bool = False
    """That batch failed, or gave other outputs when its callers came at once."""


def soak(lab: Lab, first: Observation, policy: Policy, feeds: Sequence[Values], callers: int, requests: int) -> Soaked:
    """A lap is so many requests. Where memory grows, the same lap is run again, which a cache would not grow on."""
    found, lows = Soaked(), list[float]()
    with contextlib.suppress(Failure), lab.fresh(first.case.target) as runner:
        session, refused = Session(runner, first.case), set[int]()
        session.facts = first.evidence.facts
        for _ in range(MOST_LAPS):
            sizes, before = [], found.requests
            for places, repeats in _lap(len(feeds), requests, first):
                lab.progress.status(
                    f"serving {first.case.model.name} on {first.case.target.id}: {found.requests:,} requests"
                )
                batch, evidence = _sent(
                    session, feeds, places, refused, Sample((), is_probe=True, callers=callers, repeats=repeats)
                )
                if evidence:
                    found.batch, found.requests = batch, found.requests + len(batch.calls) * (1 + repeats)
                    found.is_suspect = first_ruling(evidence, None, batch, policy, policy.traits.random).is_finding
                if found.is_suspect:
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
    session: Session, feeds: Sequence[Values], places: list[int], refused: set[int], empty: Sample
) -> tuple[Sample, Evidence | None]:
    """A feed that is refused by itself says nothing about callers, and is left out from then on."""
    for is_sifted in (False, True):
        taken = {place: feeds[place] for place in places if place not in refused}
        batch = dataclasses.replace(empty, calls=tuple(taken.values()), source=causes.under_callers(empty.callers))
        evidence = session.run(batch) if taken else None
        if is_sifted or not (evidence and evidence.failure and session.runner.alive):
            break
        refused.update(place for place, feed in taken.items() if session.run(Sample((feed,))).failure)
    return batch, evidence
