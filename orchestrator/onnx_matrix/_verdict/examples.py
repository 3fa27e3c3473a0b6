"""Picks the call that shows a finding, and what a report may quote of it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from onnx_matrix._compare.agreement import classes
from onnx_matrix._compare.evidence import Evidence, Policy
from onnx_matrix._compare.outputs import as_table
from onnx_matrix._models.exhibit import INPUTS, Exhibit
from onnx_matrix._models.samples import Sample
from onnx_matrix._models.tensors import Value, Values
from onnx_matrix._system.text import one_line
from onnx_matrix._verdict.judge import Ruling
from onnx_matrix_schemas.cells import EXPECTED, ITSELF, LABELS, REFEREE, Example

_VALUES_QUOTED, _CHARACTERS_QUOTED = 12, 300


def exhibit_of(
    sample: Sample, ruling: Ruling, evidence: Evidence, reference: Evidence | None, truth: Sequence[Values] = ()
) -> Exhibit:
    """The first call that differs or fails, with the outputs that differ first."""
    last = len(sample.calls) - 1
    place = min((item.call - 1 for item in ruling.wrong_outputs if item.call), default=last)
    place = min(len(evidence.calls) if evidence.failure else place, last)
    own = evidence.asked.target
    other = ITSELF if reference is None or reference.asked.target == own else reference.asked.target
    # A session that does not repeat itself gave other outputs when it was called again.
    is_unrepeatable = bool(ruling.accuracy and ruling.accuracy.cause == "unrepeatable")
    sides = {
        other: reference.calls if reference and reference is not evidence else (),
        own: evidence.calls,
        REFEREE: truth,
    }
    sides |= {ITSELF: evidence.again or ()} if is_unrepeatable else {}
    given = {side: calls[place] for side, calls in sides.items() if place < len(calls)}
    given |= {EXPECTED: sample.expected} if sample.expected and place == last else {}
    wrong = [item.name for item in ruling.wrong_outputs]
    ordered = {
        side: dict(sorted(values.items(), key=lambda pair: pair[0] not in wrong)) for side, values in given.items()
    }
    return Exhibit.of({INPUTS: sample.calls[place], **ordered}, sample.text, sample.labels)


def example_of(exhibit: Exhibit, source: str, file: str, is_probe: bool, policy: Policy) -> Example:
    example = Example(source=source, file=file, is_probe=is_probe)
    if not policy.show_data:
        return example
    fed = "; ".join(f"{name}: {_quoted(_flat(value))}" for name, value in exhibit.parts[INPUTS].items())
    example.fed = one_line(exhibit.text or fed, _CHARACTERS_QUOTED)
    measure = policy.agreement
    labelled = measure.output if measure and measure.metric in ("label", "accuracy") else None
    for side, outputs in exhibit.parts.items():
        if side != INPUTS and outputs:
            is_labelled = labelled is not None and labelled in outputs
            shown = (
                classes(outputs[str(labelled)], str(labelled)) if is_labelled else _flat(next(iter(outputs.values())))
            )
            example.gave[side] = one_line(_quoted(shown), _CHARACTERS_QUOTED)
    if exhibit.labels:
        example.gave[LABELS] = one_line(_quoted(exhibit.labels), _CHARACTERS_QUOTED)
    return example


def _flat(value: Value) -> Iterable[object]:
    table = as_table(value)
    return table.flat[: _VALUES_QUOTED + 1] if isinstance(table, np.ndarray) else [table]


def _quoted(values: Iterable[object]) -> str:
    texts = [*map(str, values)]
    return ", ".join(texts[:_VALUES_QUOTED]) + ", ..." * (len(texts) > _VALUES_QUOTED)
