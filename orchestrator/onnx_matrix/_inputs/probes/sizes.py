"""Probes at other sizes of the free dimensions."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from onnx_matrix._inputs.chains import token_input
from onnx_matrix._inputs.generate import Generator
from onnx_matrix._inputs.probes.start import Input, Probe, Start
from onnx_matrix._inputs.probes.values import varied
from onnx_matrix._models.samples import Sample
from onnx_matrix._models.tensors import Array, Values, put_aside
from onnx_matrix._system.errors import BadInput

_MOST_DIMENSIONS = 4
# One past the lanes of the widest vectors: of floats, and of bytes.
_ODD, _PAST_FLOATS, _PAST_BYTES, _LARGE = 3, 17, 65, 1025
_SMALL_GROWS_TO, _LARGE_GROWS_BY = 300_000, 4


class Sizes:
    def __init__(self, start: Start) -> None:
        self._start, self._ports = start, [item.port for item in start.inputs]
        self._now = start.dimensions.free_sizes(self._ports, start.shapes)
        self._usual = self._shapes_at({})
        # Dimensions without a name must often agree, so those of one axis and size move together.
        groups: dict[object, list[str]] = {}
        for name, size in self._now.items():
            groups.setdefault((name.rpartition("[")[2], size) if name.endswith("]") else name, []).append(name)
        self._groups = [names for names in groups.values() if self._may_change(names)][:_MOST_DIMENSIONS]

    def ordinary(self) -> Iterator[Probe]:
        """Up and down in turn, so that the session's buffers both grow and shrink."""
        for names in self._groups:
            now = self._now[names[0]]
            wanted = (_ODD, self._large(names), 1, _PAST_FLOATS, *[_PAST_BYTES] * self._start.is_small)
            for size in dict.fromkeys(size for size in wanted if size not in (0, now)):
                yield from self._probe(f"{names[0]} = {size}", self._affordable(dict.fromkeys(names, size)))

    def grown(self, factors: Sequence[int], kept: Collection[str], only_ones: bool) -> Iterator[Iterator[Sample]]:
        """For each dimension, a sample at each factor. They are made as they are asked for."""
        for names in self._groups:
            if not any(name in kept for name in names) and (self._now[names[0]] == 1 or not only_ones):
                yield self._grown(names, factors)

    def _grown(self, names: list[str], factors: Sequence[int]) -> Iterator[Sample]:
        now = self._now[names[0]]
        most = now > 1 and self._start.dimensions.most_tokens
        for size in dict.fromkeys(min(now * factor, most or now * factor) for factor in factors):
            with np.errstate(all="ignore"):
                probes = [*self._probe(f"{names[0]} = {size}", dict.fromkeys(names, size))] if size > now else []
            yield from (probe.sample for probe in probes)

    def empty(self) -> Iterator[Probe]:
        for names in (names for names in self._groups if self._now[names[0]]):
            yield from self._probe(f"empty: {names[0]} = 0", dict.fromkeys(names, 0), extreme=True)

    def shortened(self, probes: Sequence[Probe]) -> Probe | None:
        """Among these, the one that gives a large text model a short text."""
        start, tokens = self._start, token_input(self._start.graph)
        if start.is_small or tokens not in start.shapes or start.shapes[tokens][-1] <= _PAST_FLOATS:
            return None
        wanted = (*start.shapes[tokens][:-1], _PAST_FLOATS)
        return next((probe for probe in probes if np.shape(probe.sample.calls[0][tokens]) == wanted), None)  # type: ignore[arg-type]

    def _may_change(self, names: list[str]) -> bool:
        """Not the length of a list of sizes or axes."""
        shapes = self._shapes({name: 2 * self._now[name] + 2 for name in names})
        changed = [item for item in self._start.inputs if shapes[item.name] != list(item.array.shape)]
        return bool(changed) and not any(item.reach.steers and item.array.ndim < 2 for item in changed)

    def _large(self, names: list[str]) -> int:
        start, now = self._start, self._now[names[0]]
        if any(len(shape) > 3 for shape in start.shapes.values()) and now > _PAST_BYTES:
            return 2 * now  # An image's size must often be a multiple of its strides.
        if start.is_small:
            size = min(_LARGE, max(now, 1) * _SMALL_GROWS_TO // start.elements)
        else:
            size = _LARGE_GROWS_BY * now * (now > 1)
        # Past its table of positions, a model has no right answer, and not every runtime says so.
        return min(size, start.dimensions.most_tokens or size) if now > 1 else size

    def _affordable(self, sizes: dict[str, int]) -> dict[str, int]:
        """A large model's sequences give way to its batch."""
        growth = sum(map(math.prod, self._shapes(sizes).values())) / self._start.elements
        if self._start.is_small or growth <= 2 or any(len(s) > 2 for s in self._start.shapes.values()):
            return sizes
        return {**{name: min(self._now[name], 7) for names in self._groups for name in names}, **sizes}

    def _shapes_at(self, sizes: Mapping[str, int]) -> dict[str, list[int]]:
        dimensions = self._start.dimensions.at({**self._now, **sizes})
        return {port.name: dimensions.shape(port) for port in self._ports}

    def _shapes(self, sizes: Mapping[str, int]) -> dict[str, list[int]]:
        """An axis that does not depend on these sizes stays as it was given, whatever is declared."""
        shapes = dict(self._start.shapes)
        for name, shape in self._shapes_at(sizes).items():
            if shape != self._usual[name] and len(shape) == len(shapes[name]):
                axes = zip(shape, self._usual[name], shapes[name], strict=True)
                shapes[name] = [given if new == usual else new for new, usual, given in axes]
        return shapes

    def _probe(self, name: str, sizes: Mapping[str, int], extreme: bool = False) -> list[Probe]:
        with contextlib.suppress(BadInput):
            made = self._start.probe(name, [self._feed(sizes)], ("scatter", "overflow"), extreme)
            return [dataclasses.replace(probe, resizes=True) for probe in made]
        return []

    def _feed(self, sizes: Mapping[str, int]) -> Values:
        start, shapes = self._start, self._shapes(sizes)
        generator = start.generator_for(start.dimensions.at({**self._now, **sizes}), shapes)
        resized = {item.name: self._resized(item, generator.shape_for(item.port), generator) for item in start.inputs}
        return {**start.feed, **resized}

    def _resized(self, item: Input, shape: list[int], generator: Generator) -> Array:
        array = item.array
        # An index may point into another input, which has shrunk.
        is_stale = bool(item.demands.below) and generator.demands(item.name).below != item.demands.below
        if item.role == "follower" or is_stale or (list(array.shape) != shape and not array.size):
            return np.asarray(generator.generate(item.port, item.bounds)[0])
        if list(array.shape) == shape:
            return array
        for axis, size in enumerate(shape):
            array = array.take(range(size), axis, mode="wrap")
        # Rows that are copies would hide a kernel that mixes rows up.
        resized = np.array(varied(self._start, item, array, generator)) if array.size else array
        given = tuple(slice(size) for size in item.array.shape)
        resized[given] = array[given]
        return np.asarray(put_aside(resized))
