"""The few facts of a run that later reports need, so that history costs little to read.

A summary is derived: one that lacks a field, as those of earlier formats do, is made again from its run.
"""

from __future__ import annotations

import hashlib
from typing import NamedTuple

from pydantic import Field

from onnx_matrix._system.files import digest
from onnx_matrix._verdict.symptoms import symptoms_of
from onnx_matrix._verdict.verdicts import cleared_kinds, gaps_in, is_only_by_probes, kinds_of, may_be_slower
from onnx_matrix_schemas.cells import EXPECTED, Cell, Kind, Moment, Ratio, Record, RunId
from onnx_matrix_schemas.results import Explanation, Run, TargetInfo

PROBED = "probed"
"""Among the criteria of a cell that was probed: the findings that only its probes show."""
SYMPTOMS = "symptoms of "
"""Among the criteria too, before a kind of finding."""


class Row(NamedTuple):
    model: str
    target: str
    kinds: list[Kind]
    cleared: list[Kind]
    ratio: Ratio | None
    conditions: str
    """A hash of all that must stay the same for two ratios to lie on one line."""
    status: str
    file: str
    """The start of the model's hash."""
    criteria: dict[str, str]
    """For each kind of finding, a hash of what it was judged by."""
    gaps: list[str]


class Summary(Record):
    id: RunId
    started: Moment
    finished: Moment | None
    state: str
    matrix_sha256: str
    shard: tuple[int, int] | None
    select: list[str]
    merged_from: list[str]
    targets: list[TargetInfo]
    rows: list[Row]
    incidental: bool
    findings: list[Explanation] = Field(default_factory=list)


def summary_of(run: Run) -> Summary:
    facts = {name: getattr(run, name) for name in Summary.model_fields if name != "rows"}
    return Summary(**facts, rows=[row_of(cell, run) for cell in run.cells])


def lineage(target: TargetInfo) -> tuple[str | None, ...]:
    """What stays the same when a new release takes a target's place."""
    return target.runtime, target.spec, target.provider, target.device, target.processor, target.label


def line_of(target: TargetInfo | Cell) -> tuple[str | None, ...]:
    """What stays the same when a version is edited by hand."""
    return target.runtime, target.provider, target.device, target.processor, target.label


def row_of(cell: Cell, run: Run) -> Row:
    latency, model = cell.latency, cell.model_info
    ratio = latency.ratio if latency and latency.verdict != "baseline" else None
    conditions = ""
    if latency and ratio:
        content = model and [model.sha256, model.inputs_sha256]
        conditions = digest([cell.host and cell.host.id, content, latency.baseline, cell.settings])[:8]
    fed = cell.app.criteria if cell.app else model and [model.inputs_sha256, model.expected_sha256]
    against = EXPECTED if cell.accuracy and cell.accuracy.reference == EXPECTED else cell.baseline
    # Turning the referee off mends nothing.
    against = f"{against} alone" if cell.accuracy and cell.accuracy.no_truth == "off" else against
    criteria = {
        "broken": _brief(fed),
        "mismatch": _brief([fed, model and [model.tolerance_sha256, model.against_sha256], against]),
        "slower": _brief([fed, run.margin, cell.baseline]),
    }
    criteria |= {"fragile": criteria["mismatch"], "heavier": _brief([fed, cell.baseline, cell.serving is None])}
    criteria["leaks"] = criteria["broken"]
    if cell.probes:
        criteria[PROBED] = " ".join(kind for kind in kinds_of(cell) if is_only_by_probes(cell, kind))
    criteria |= {SYMPTOMS + kind: " ".join(found) for kind, found in symptoms_of(cell).items()}
    file = model.sha256[:8] if model else ""
    gaps = [*gaps_in(cell), *["speed_undecided"] * may_be_slower(cell, run.margin)]
    return Row(
        cell.model,
        cell.target,
        kinds_of(cell),
        cleared_kinds(cell),
        ratio,
        conditions,
        cell.status,
        file,
        criteria,
        gaps,
    )


def _brief(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:6]
