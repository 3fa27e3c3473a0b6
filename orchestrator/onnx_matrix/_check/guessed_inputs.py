"""Keeps inputs that we made up from counting for or against a runtime."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from onnx_matrix._lab.lab import Lab
from onnx_matrix._plan.targets import Target
from onnx_matrix._workloads.prepare import Prepared
from onnx_matrix_schemas.results import Cell, InputInfo

_ABOUT_VALUES = re.compile(
    r"out of (data )?(bounds|range)|broadcast|cannot be reshaped|invalid (input|dim|shape)|dimension mismatch",
    re.I,
)
_ABOUT_PARAMETERS = re.compile(r"(should|must) be (greater|positive|non-?negative)|can ?not be zero", re.I)
_LACKING = re.compile(r"not (yet )?(supported|implemented)|unsupported", re.I)


def blame_guessed_inputs(lab: Lab, model: Prepared, targets: Sequence[Target], cells: Mapping[str, Cell]) -> None:
    """An error at run time on every release, optimised or not, says nothing about any of them."""
    reached = [t for t in targets if cells[t.id].stage == "run" or cells[t.id].status in ("ok", "fallback")]
    # OpenVINO runs on with an index that is out of range, so its success does not clear the inputs.
    strict = [target for target in reached if target.kind.checks_indices and not target.info.provider]
    judges = [cells[target.id] for target in strict or reached]
    if not model.guessed or not judges or any(cell.status != "run_error" for cell in judges):
        return
    said = judges[0].message or ""
    suspects = _suspects(model, said)
    ran_somewhere = any(cells[target.id].status != "run_error" for target in reached)
    if (
        not suspects
        or _LACKING.search(said)
        or (ran_somewhere and not (_ABOUT_VALUES.search(said) or _ABOUT_PARAMETERS.search(said)))
    ):
        return
    if strict and not lab.try_fresh(strict[0].unoptimised() or strict[0], model).failure:
        return
    listed = ", ".join(f"{item.name} ({item.dtype} {item.shape})" for item in suspects[:6])
    for cell in (cells[t.id] for t in reached if cells[t.id].status in ("ok", "fallback", "run_error")):
        cell.status, cell.accuracy, cell.notes = "bad_input", None, list(model.notes)
        cell.message = (
            f"the generated inputs do not suit this model. Supply {listed} under [[model]], with "
            f'values = {{ "{suspects[0].name}" = ... }}, ranges, dims or inputs = "inputs.npz". '
            f"The runtime said: {said}"
        )


def _suspects(model: Prepared, said: str) -> list[InputInfo]:
    """The likeliest first. Plain floats of a fixed shape are valid, unless the error says otherwise."""
    fixed = {
        port.name
        for port in model.graph.inputs
        if port.type.tensor_type.HasField("shape") and all(dim.dim_value > 0 for dim in port.type.tensor_type.shape.dim)
    }
    suspects = [
        item
        for item in model.info.inputs
        if item.name in model.guessed
        and not (item.name in fixed and "float" in item.dtype and not _ABOUT_PARAMETERS.search(said))
    ]
    suspects = [item for item in suspects if f"'{item.name}'" in said] or suspects
    return sorted(suspects, key=lambda item: "integers from" not in item.source)
