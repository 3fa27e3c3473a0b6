"""Probes that keep the shapes and change the values."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from onnx_matrix._inputs.generate import Generator
from onnx_matrix._inputs.probes.ranges import AUDIO, handles_missing, real_ranges
from onnx_matrix._inputs.probes.reach import Hazard
from onnx_matrix._inputs.probes.start import Input, Probe, Start
from onnx_matrix._models.tensors import Array, Value, Values, holds_floats, put_aside

_ORDINARY: tuple[Hazard, ...] = ("computed_cast", "overflow")
_EXTREME: tuple[Hazard, ...] = ("cast", "computed_cast")
_TIED = (-1, 1, 2)
_MOST_CALLS, _NAN_APART = 8, 3
OVERFLOW = "sums that overflow"


def varied(start: Start, item: Input, like: Array, generator: Generator) -> Array:
    """Other values of the same kind as ``like``."""
    if item.role in ("fixed", "follower", "flag"):
        return like
    if item.role == "index" or item.name in start.guessed or item.bounds:
        drawn = np.asarray(generator.generate(item.port, item.bounds)[0])
        return _within(item, drawn) if item.role == "number" and math.isfinite(item.edges.high) else drawn
    if holds_floats(like):
        # Towards zero, so that a value stays within the domain of whatever takes it.
        return np.asarray(like * start.random.uniform(0.5, 1, like.shape)).astype(like.dtype)
    return np.roll(like, 1, axis=0) if like.ndim else like


def other_values(start: Start) -> Values:
    return _changed(start, start.inputs, lambda item: varied(start, item, item.array, start.generator))


def ordinary(start: Start) -> Iterator[Probe]:
    numbers = start.with_role("number")
    yield from start.probe("values from the graph", _on_edges(start), _ORDINARY, exact=True)
    tied = _changed(start, numbers, lambda item: _within(item, start.random.choice(_TIED, item.array.shape)))
    repeated = {item.name: _one_row(item.array) for item in start.with_role("index") if item.array.size > 1}
    yield from start.probe("ties", [{**tied, **repeated}], (*_ORDINARY, "ties"), exact=True)
    signed = [item for item in numbers if item.array.dtype.kind != "u" and item.valid[0] < 0]
    yield from start.probe("all negative", [_changed(start, signed, _negative)], (*_ORDINARY, "ties"))
    yield from start.probe("flags flipped", [_changed(start, start.with_role("flag"), lambda item: ~item.array)])
    unknown = _changed(start, start.with_role("category"), lambda item: _sprinkled(start, item, _unknown(item)))
    yield from start.probe("unknown categories", [unknown])
    for name, drawn in real_ranges(start).items():
        feed = {item.name: put_aside(_within(item, values)) for item, values in drawn.items()}
        # The loudest samples are half of float16's whole range, so no such model was meant for them.
        is_extreme = name == AUDIO and bool(start.subject.model.traits.half_type)
        yield from start.probe(name, [{**start.feed, **feed}], _ORDINARY, is_extreme, is_real=True)
    tolerant = [item for item in numbers if handles_missing(item) and not item.bounds]
    missing = _changed(start, tolerant, lambda item: _sprinkled(start, item, [np.nan]))
    yield from start.probe("missing values", [missing], (*_ORDINARY, "order"))


def extreme(start: Start) -> Iterator[Probe]:
    numbers = [item for item in start.with_role("number") if not item.bounds]
    floats = [item for item in numbers if holds_floats(item.array)]

    def probe(name: str, items: Sequence[Input], change: Callable[[Input], Array], *more: Hazard) -> list[Probe]:
        return start.probe(name, [_changed(start, items, change)], (*_EXTREME, *more), extreme=True)

    def among(values: Callable[[Any], Sequence[Any]]) -> Callable[[Input], Array]:
        return lambda item: _sprinkled(start, item, values(_limits(item.array)))

    # An operator may treat a NaN in its first operand otherwise than one in its second.
    for group in [[item] for item in floats] if 1 < len(floats) <= _NAN_APART else [floats]:
        name = "NaN" if len(group) == len(floats) else f"NaN in {group[0].name}"
        yield from probe(name, group, among(lambda _: [np.nan]), "order")
    yield from probe("infinities", floats, among(lambda _: [np.inf, -np.inf]), "order")
    zeros = _changed(start, numbers, lambda item: _sprinkled(start, item, [-0.0], 0))
    yield from start.probe("signed zeros", [zeros], (*_EXTREME, "ties"), extreme=True, exact=True)
    yield from probe("denormals", floats, among(lambda limits: [limits.tiny / 4, -limits.tiny / 4]), "ties")
    # Past where exp overflows, and then past where a square does.
    yield from probe("large values", floats, lambda item: _scaled(item, 200), "ties")
    yield from probe("huge values", floats, among(lambda limits: [limits.max / 4, -limits.max / 4]), "order")
    yield from probe(OVERFLOW, floats, among(lambda limits: [limits.max * 0.75]), "order")
    yield from probe("a large mean", floats, lambda item: _scaled(item, 1, _limits(item.array).eps ** -0.5), "ties")
    whole = [item for item in numbers if item not in floats]
    yield from probe("integer limits", whole, among(lambda limits: [limits.max, limits.min]), "ties")
    texts = [item for item in start.with_role("category") if item.array.dtype.kind == "O"]
    yield from probe("empty strings", texts, lambda item: _sprinkled(start, item, [""]))


def _changed(start: Start, items: Iterable[Input], change: Callable[[Input], Array]) -> Values:
    return {**start.feed, **{item.name: _kept(item, np.asarray(change(item))) for item in items}}


def _kept(item: Input, array: Array) -> Value:
    return array if array is item.array else put_aside(array)


def _limits(array: Array) -> Any:
    return ml_dtypes.finfo(array.dtype) if holds_floats(array) else np.iinfo(array.dtype)  # type: ignore[no-untyped-call]


def _range(item: Input) -> tuple[float, float]:
    limits, (low, high) = _limits(item.array), item.valid
    if holds_floats(item.array):
        return max(low, float(limits.min)), min(high, float(limits.max))
    return math.ceil(max(low, limits.min)), math.floor(min(high, limits.max))


def _within(item: Input, values: Array) -> Array:
    return np.asarray(np.clip(values.astype(np.float64), *_range(item))).astype(item.array.dtype)


def _negative(item: Input) -> Array:
    sizes = np.nan_to_num(np.abs(item.array.astype(np.float64)), posinf=1)
    return _within(item, np.asarray(-np.where(sizes > 0, sizes, 1)))


def _scaled(item: Input, size: float, mean: float = 0) -> Array:
    values = np.nan_to_num(item.array.astype(np.float64), posinf=1, neginf=-1)
    return np.asarray(values / (np.abs(values).max() or 1) * size + float(mean)).astype(item.array.dtype)


def _one_row(array: Array) -> Array:
    """Each column repeats its first value, and a single row does too, at its smallest, which every table has."""
    return np.broadcast_to(array[:1] if len(array) > 1 else array.min(), array.shape).copy()


def _unknown(item: Input) -> list[Any]:
    if item.array.dtype.kind == "O":
        return ["unheard of", "大小"]  # No letter whose case depends on a locale.
    known = {value for allowed in item.demands.categories.values() for value in allowed}
    return [next((value for value in range(128) if value not in known), 0)]


def _sprinkled(start: Start, item: Input, values: Sequence[Any], elsewhere: Any = None) -> Array:
    """In a quarter of the places, and in the last: kernels treat what is left over from their vectors apart."""
    flat = item.array.flatten() if elsewhere is None else np.full(item.array.size, elsewhere, item.array.dtype)
    places = np.append(start.random.choice(flat.size - 1, (flat.size + 1) // 4, replace=False), flat.size - 1)
    flat[places] = np.array(values, flat.dtype)[np.arange(places.size) % len(values)]
    return flat.reshape(item.array.shape)


def _on_edges(start: Start) -> list[Values]:
    """As many feeds as it takes to try each value, if the model is small."""
    pools = {item: found for item in start.with_role("number", "index", "category") if (found := _pools(item))}
    needed = [
        len(pool) / (item.array.size if column is None else len(item.array))
        for item, found in pools.items()
        for column, pool in found.items()
    ]
    count = min(math.ceil(max(needed, default=0)), _MOST_CALLS if start.is_small else 1)
    drawn = {item: _filled(start, item, found, count) for item, found in pools.items()}
    return [{**start.feed, **{item.name: arrays[call, ...] for item, arrays in drawn.items()}} for call in range(count)]


def _filled(start: Start, item: Input, pools: dict[int | None, Array], count: int) -> Array:
    arrays = np.stack([item.array] * count)
    for column, pool in sorted(pools.items(), key=lambda pair: pair[0] is not None):
        places = arrays if column is None else arrays[:, :, column]
        places[...] = start.random.permutation(np.resize(start.random.permutation(pool), places.size)).reshape(
            places.shape
        )
    return arrays


def _pools(item: Input) -> dict[int | None, Array]:
    demands, dtype = item.demands, item.array.dtype
    if item.role == "category":
        texts = dtype.kind == "O"
        found = {
            column: [
                v.decode(errors="replace") if isinstance(v, bytes) else v
                for v in allowed
                if isinstance(v, int) != texts
            ]
            for column, allowed in demands.categories.items()
        }
    elif item.role == "index":
        low, high = _range(item)
        ends = {
            column: (demands.least[column], min(below, demands.below.get(None, below)) - 1)
            for column, below in demands.below.items()
        }
        found = {
            column: [end for end in (max(least, demands.least.get(None, 0)), most) if low <= end <= high]
            for column, (least, most) in ends.items()
        }
    else:
        shared = item.edges.by_column.get(None, set())
        found = {column: _around(item, shared | edges) for column, edges in item.edges.by_column.items()}
    return {column: np.array(values).astype(dtype) for column, values in found.items() if values}


def _around(item: Input, edges: Iterable[float]) -> list[Any]:
    """Each edge, and the nearest value on each side of it. Beside zero that would be a denormal, which is extreme."""
    low, high = _range(item)
    if holds_floats(item.array):
        step = float(_limits(item.array).eps)
        near = (edge + side * step * (abs(edge) or 1) for edge in edges for side in (-1, 0, 1))
        return sorted({min(max(value, low), high) for value in near})
    return sorted({value for edge in edges for side in (-1, 0, 1) if low <= (value := round(edge) + side) <= high})
