"""Tells a runtime's fault from a model that turns the last bit of any number into a different result."""

from __future__ import annotations

import dataclasses

import numpy as np
from onnx import TensorProto

from onnx_matrix._check.cells import named_outputs
from onnx_matrix._judge.accuracy import compare
from onnx_matrix._lab.lab import Attempt, Lab
from onnx_matrix._plan.targets import Target
from onnx_matrix._tensors import from_array, to_array
from onnx_matrix._workloads.prepare import Prepared
from onnx_matrix_schemas.results import Accuracy, Cell, OutputAccuracy


def weigh_rounding(lab: Lab, model: Prepared, baseline: Target, reference: Attempt, differing: list[Cell]) -> None:
    """Run the baseline on inputs one rounding step away. A difference no larger than that shows no fault."""
    floats = [name for name, value in model.inputs.items() if value.get("type") == TensorProto.FLOAT]
    guessed = [name for name in floats if name in model.guessed]
    if not floats:
        return
    nudged = {
        name: from_array(np.asarray(to_array(model.inputs[name]) * np.float32(1 + 2**-23)))
        for name in guessed or floats
    }
    attempt = lab.try_fresh(baseline, dataclasses.replace(model, inputs={**model.inputs, **nudged}))
    if attempt.failure:
        return
    noise = compare(attempt.outputs, named_outputs(model, reference.outputs), model.judging, "")
    said = f"changing {', '.join(list(nudged)[:4])} by one rounding step moves the baseline's own outputs about as much"
    # A user's inputs may sit on a threshold on purpose, and a quantised model's users want to hear of any change.
    excused = guessed and not model.traits.quantised
    for cell in differing:
        if not cell.accuracy or not _within(cell.accuracy, noise):
            continue
        if not excused:
            cell.notes.append(f"{said}, so the difference may be only rounding; if so, widen the tolerance")
            continue
        cell.accuracy.verdict = "unchecked"
        for output in cell.accuracy.outputs:
            output.verdict = "unchecked" if output.verdict == "mismatch" else output.verdict
        mend = f'give real values for {", ".join(guessed[:4])} with inputs = "inputs.npz" under [[model]]'
        cell.accuracy.reason = f"outputs cannot be compared on generated inputs: {said}; {mend}"


def _within(difference: Accuracy, noise: Accuracy) -> bool:
    pairs = zip(difference.outputs, noise.outputs, strict=True)
    return all(_as_large(own, output) for output, own in pairs if output.verdict == "mismatch")


def _as_large(noise: OutputAccuracy, difference: OutputAccuracy) -> bool:
    if noise.verdict != "mismatch" or "NaN" in (difference.reason or "") or not difference.max_abs_error:
        return False
    return (
        4 * (noise.wrong or 0) >= (difference.wrong or 0)
        and 10 * (noise.max_abs_error or 0) >= difference.max_abs_error
    )
