"""Sends a workload's samples through several sessions in step."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from onnx_matrix._compare.evidence import Evidence
from onnx_matrix._execute.restarting import RestartingSession
from onnx_matrix._models.samples import Sample
from onnx_matrix._system import host
from onnx_matrix._system.process import in_parallel

_BATCH_SAMPLES, _BATCH_BYTES = 64, 4 * 1024**2
Numbered = tuple[int, Sample]


class Row(NamedTuple):
    place: int
    """In the workload."""
    sample: Sample
    evidences: Sequence[Evidence | None]
    """The baseline's first. None where a session did not run it."""


def in_step(sessions: Sequence[RestartingSession], samples: Iterable[Numbered], output_bytes: int) -> Iterator[Row]:
    """The runners work on one batch while the caller judges the one before."""
    batches = _batches(samples, output_bytes)
    batch = next(batches, [])
    in_parallel(lambda session: session.begin([sample for _, sample in batch]), sessions, host.cores())
    while batch:
        following, results = next(batches, []), []
        for session in sessions:
            results.append(session.finish())
            session.begin([sample for _, sample in following])
        yield from (Row(place, sample, evidences) for (place, sample), *evidences in zip(batch, *results, strict=True))
        batch = following


def with_state_written_in(rows: Iterable[Row]) -> Iterator[Row]:
    """Each sample gets the state that the baseline carried into it, so that it can stand alone.

    Where samples carry state on to each other, a session that took another set of them than the baseline did has
    other state from then on, and its later outputs are left out.
    """
    before, parted = None, set[int]()
    for place, sample, evidences in rows:
        took = [evidence is not None and not evidence.failure for evidence in evidences]
        kept = [None if side in parted and took[side] else evidence for side, evidence in enumerate(evidences)]
        baseline = evidences[0]
        if sample.continues:
            is_lost = not took[0] and not (baseline and baseline.failure and baseline.failure.status == "run_error")
            parted.update(side for side in range(1, len(took)) if is_lost or took[side] != took[0])
        if baseline and took[0] and sample.feedback:
            sample = dataclasses.replace(sample.unchained(baseline.calls, before), continues=sample.continues)
            before = baseline.calls[-1]
        yield Row(place, sample, kept)


def _batches(samples: Iterable[Numbered], output_bytes: int) -> Iterator[list[Numbered]]:
    batch, size = list[Numbered](), 0
    for place, sample in samples:
        batch.append((place, sample))
        size += sample.size + output_bytes
        if len(batch) == _BATCH_SAMPLES or size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
