"""Tells a runtime's fault from a model that turns the last bit of a number into a visibly different result."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

import numpy as np

from onnx_matrix._compare.evidence import Evidence, Noise, Policy
from onnx_matrix._compare.floats import whole_rms
from onnx_matrix._compare.outputs import as_table, compare
from onnx_matrix._models.samples import Sample
from onnx_matrix._models.tensors import holds_floats
from onnx_matrix_schemas.cells import EXPECTED, ITSELF, Accuracy, OutputAccuracy

_ABOUT = 3
# An unoptimised graph that is off by more than this part of the output's size shows a faulty optimiser, not noise.
_MOST_NOISE = 0.5


def could_be_rounding(accuracy: Accuracy | None) -> bool:
    """Whether it is worth measuring the reference's noise."""
    wrong = _wrong(accuracy) if accuracy else []
    return bool(wrong) and all(differs_in_values(item) and item.truth != "wrong" for item in wrong)


def differs_in_values(output: OutputAccuracy) -> bool:
    """From another target's, and in neither shape nor NaN."""
    return output.cause in ("values", "cosine", "top_k") and output.against not in (EXPECTED, ITSELF)


def noise_between(
    source: Literal["unoptimised", "nudged"], pairs: Iterable[tuple[Evidence, Evidence]], policy: Policy
) -> Noise:
    """Each pair is the reference on a sample, and the same with other rounding. The noisiest sample counts."""
    found: dict[str, float] = {}
    for plain, moved in (pair for pair in pairs if not (pair[0].failure or pair[1].failure)):
        for before, after in zip(plain.calls, moved.calls, strict=True):
            for result in compare(after, before, policy):
                table = as_table(before[result.name])
                if result.rms_error and isinstance(table, np.ndarray):
                    is_noise = source == "nudged" or result.rms_error <= _MOST_NOISE * whole_rms(table)
                    found[result.name] = max(found.get(result.name, 0), result.rms_error * is_noise)
    return Noise(source, found)


def allow_for_rounding(accuracy: Accuracy, noises: Sequence[Noise], sample: Sample, policy: Policy) -> Accuracy:
    if not could_be_rounding(accuracy):
        return accuracy
    wrong = _wrong(accuracy)
    noise = next((noise for noise in noises if all(is_about(item, noise.rms) for item in wrong)), None)
    if noise is None:
        return accuracy
    accuracy.cause, accuracy.noise_source = "rounding", noise.source
    for item in wrong:
        item.noise = noise.rms[item.name]
    # A user's inputs may sit on a threshold on purpose, and a quantised model's users want to hear of any change.
    guessed = nudgeable(sample, guessed_only=True)
    if sample.is_probe or (guessed and not policy.traits.quantised):
        accuracy.verdict, accuracy.cause, accuracy.sensitive_to = "unchecked", "sensitive", guessed
        for item in wrong:
            item.verdict = "unchecked"
    return accuracy


def nudgeable(sample: Sample, guessed_only: bool = False) -> list[str]:
    """The float32 inputs: those that were generated, if any were. Of a probe, floats of any width."""
    if sample.is_probe:
        return [name for name in sample.guessed if holds_floats(sample.calls[0].get(name))]
    floats = [
        name for name, value in sample.calls[0].items() if isinstance(value, np.ndarray) and value.dtype == np.float32
    ]
    guessed = [name for name in floats if name in sample.guessed]
    return guessed if guessed or guessed_only else floats


def _wrong(accuracy: Accuracy) -> list[OutputAccuracy]:
    return [item for item in accuracy.outputs if item.verdict == "mismatch"]


def is_about(output: OutputAccuracy, sizes: Mapping[str, float]) -> bool:
    """Whether its error is of this size, or less."""
    return 0 < (output.rms_error or 0) <= _ABOUT * sizes.get(output.name, 0)
