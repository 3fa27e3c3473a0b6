"""Probes in the ranges that real data has, for inputs whose own range nobody has given."""

from __future__ import annotations

import re
from collections.abc import Callable

from onnx_matrix._inputs.dimensions import SAMPLE_RATE
from onnx_matrix._inputs.probes.start import Input, Start
from onnx_matrix._models.tensors import Array, holds_floats

_CHANNELS = (1, 3, 4)
_SOUND = re.compile("audio|wav|pcm|speech|signal|sound|input_values", re.I)
_SHORTEST_SOUND = 256
_TAKE_SOUND = ("Conv", "STFT", "DFT")
AUDIO = "16-bit audio"
_TAKE_MISSING = ("Imputer", "IsNaN", "TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor")
Draw = Callable[[Start, Input], Array]


def real_ranges(start: Start) -> dict[str, dict[Input, Array]]:
    """Each probe's name, with the new values of the inputs that it suits."""
    found: dict[str, dict[Input, Array]] = {}
    for item in start.with_role("number"):
        if item.name in start.guessed and not item.bounds and (kind := _kind_of(start, item)):
            name, draw = kind
            found.setdefault(name, {})[item] = draw(start, item)
    return found


def handles_missing(item: Input) -> bool:
    """Whether a node that gets it has a meaning for NaN."""
    return holds_floats(item.array) and any(op in _TAKE_MISSING for op in item.takers)


def _kind_of(start: Start, item: Input) -> tuple[str, Draw] | None:
    shape = item.array.shape
    if not holds_floats(item.array):
        return None
    has_rate = any(map(SAMPLE_RATE.fullmatch, start.feed))
    is_audio = _SOUND.search(item.name) or has_rate or any(op in _TAKE_SOUND for op in item.takers)
    if is_audio and 0 < len(shape) <= 3 and max(shape) >= _SHORTEST_SOUND and item.array.size <= 2 * max(shape):
        return AUDIO, _audio
    if len(shape) in (3, 4) and _is_image(shape[-3:], item):
        return "raw pixels", _pixels
    return ("unscaled columns", _columns) if len(shape) == 2 else None


def _is_image(shape: tuple[int, ...], item: Input) -> bool:
    first, middle, last = shape
    is_planar, is_packed = first in _CHANNELS and min(middle, last) > 4, last in _CHANNELS and min(first, middle) > 4
    # A batch of one sequence of vectors has the shape of one grey picture.
    return is_packed or (is_planar and (item.array.ndim == 4 or first > 1))


def _pixels(start: Start, item: Input) -> Array:
    return start.random.integers(0, 256, item.array.shape)


def _audio(start: Start, item: Input) -> Array:
    return start.random.integers(-(2**15), 2**15, item.array.shape)


def _columns(start: Start, item: Input) -> Array:
    """Rates beside ages beside prices. A model in float16 was never meant for the last."""
    highest = 5 if item.array.itemsize > 2 and not start.subject.model.traits.half_type else 2
    sizes = 10.0 ** start.random.integers(-1, highest + 1, item.array.shape[1])
    return start.random.uniform(0, 1, item.array.shape) * sizes
