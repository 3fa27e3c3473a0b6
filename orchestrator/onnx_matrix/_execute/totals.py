"""Writes a stream's tally into its cell."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence

from onnx_matrix._compare.agreement import Measurement
from onnx_matrix._execute.cells import record_failure
from onnx_matrix._execute.generation import SHOWN
from onnx_matrix._models.samples import Sample
from onnx_matrix._reports import causes
from onnx_matrix._runtimes.errors import gist
from onnx_matrix._verdict.tally import KEPT, Entry, Tally, settle, severity_of
from onnx_matrix._verdict.verdicts import BROKEN, kinds_of
from onnx_matrix_schemas.cells import Cell, Origin, SampleNote, WorkloadInfo

_COUNTS = ("samples", "calls", "compared", "failed", "rejected")


def counts_of(tally: Tally, origin: Origin) -> WorkloadInfo:
    return WorkloadInfo(origin=origin, **{name: getattr(tally, name) for name in _COUNTS})


def write_tally(cell: Cell, tally: Tally) -> None:
    assert cell.workload
    cell.workload.first_rejected = [note_on(entry) for entry in tally.first_rejected]
    cell.workload.error_counts, cell.generation = tally.error_counts, tally.generation
    # The first sample alone was called twice, so only it can show a model to be random or unrepeatable.
    if cell.accuracy is None or cell.accuracy.deterministic:
        cell.accuracy = tally.accuracy() or cell.accuracy
    if tally.findings and (failure := tally.findings[0].failure):
        cell.status, cell.message = failure.status, causes.on_sample(tally.findings[0].sample.source, failure)
        record_failure(cell, failure)


def note_on(entry: Entry) -> SampleNote:
    accuracy = None if entry.failure else entry.ruling.accuracy
    reason = causes.of_accuracy(accuracy) if accuracy else gist(str(entry.failure))
    return SampleNote(
        source=entry.sample.source, reason=reason, max_abs_error=accuracy.max_abs_error if accuracy else None
    )


def as_file(sample: Sample) -> tuple[str, bytes]:
    content = sample.packed()
    return f"feeds/{hashlib.sha256(content).hexdigest()[:20]}.msgpack", content


def settle_cell(cell: Cell, measurement: Measurement | None) -> None:
    if cell.accuracy and cell.status == "ok":
        cell.accuracy.reason = None
        settle(cell.accuracy, measurement, has_baseline=cell.baseline != cell.target)
    if cell.workload and not kinds_of(cell):
        cell.workload.worst = []


def joined(parts: Sequence[Cell]) -> Cell:
    """One cell from those of a workload's parts: the worst, with the first's probes and timing, and all counts."""
    ordered = sorted(
        parts,
        key=lambda cell: (cell.status in BROKEN, cell.status != "ok", severity_of(cell.accuracy, False)),
        reverse=True,
    )
    cell = ordered[0].model_copy(
        update={
            name: getattr(parts[0], name)
            for name in ("probes", "latency", "heavier", "serving", "operators", "profile")
        },
        deep=True,
    )
    cell.notes = list(dict.fromkeys(note for part in parts for note in part.notes))
    workloads = [part.workload for part in ordered if part.workload]
    if cell.workload:
        for name in _COUNTS:
            setattr(cell.workload, name, sum(getattr(workload, name) for workload in workloads))
        counts = (workload.error_counts for workload in workloads if workload.error_counts)
        cell.workload.error_counts = [*map(sum, zip(*counts, strict=True))]
        cell.workload.worst = [note for workload in workloads for note in workload.worst][:KEPT]
        cell.workload.first_rejected = [note for workload in workloads for note in workload.first_rejected][:KEPT]
    if cell.generation:
        generations = [part.generation for part in ordered if part.generation]
        cell.generation.prompts, cell.generation.differing = (
            sum(getattr(g, name) for g in generations) for name in ("prompts", "differing")
        )
        cell.generation.divergences = [item for generation in generations for item in generation.divergences][:SHOWN]
    return cell
