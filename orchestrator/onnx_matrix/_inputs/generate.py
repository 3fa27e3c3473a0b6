"""Seeded inputs that are valid for the graph and likely to reveal a fault."""

from __future__ import annotations

import functools
import math
import re
import zlib
from typing import Any

import ml_dtypes
import numpy as np
from onnx import TensorProto, TypeProto, ValueInfoProto

from onnx_matrix._inputs.demands import Demands, Tracer
from onnx_matrix._inputs.dimensions import SAMPLE_RATE, Dimensions, tensor_type_of
from onnx_matrix._models.graph import Graph
from onnx_matrix._models.tensors import Array, Value, dtype_of, is_float
from onnx_matrix._system import limits
from onnx_matrix._system.errors import BadInput
from onnx_matrix_schemas.wire import STRING

_WORDS = ["the", "quick", "brown", "fox", "model", "runs", "on", "every", "release"]
_WORDS_IN_A_RUN, _RUNS_IN_A_SENTENCE = 3, 4
_LARGEST_STRING_TENSOR = 1_000_000


class Generator:
    def __init__(
        self, graph: Graph, dimensions: Dimensions, shapes: dict[str, list[int]], seed: int, ragged: bool = False
    ) -> None:
        """With ``ragged``, the rows of a mask are padded by different amounts."""
        self._graph, self._dimensions, self._shapes, self._seed = graph, dimensions, shapes, seed
        self.tracer, self._ragged = Tracer(graph, shapes), ragged
        self.demands = functools.cache(self.tracer.demands)
        self._bytes = 0
        self.arbitrary: list[str] = []
        """The integer inputs whose meaning is not known. If a runtime refuses the feed, suspect them first."""

    def shape_for(self, port: ValueInfoProto) -> list[int]:
        """Also counts the input against the limit, before anything is allocated."""
        shape, element_type = self._shapes[port.name], tensor_type_of(port.type).elem_type
        if not element_type:
            raise BadInput(f"the input {port.name} declares no element type; give it in an .npz file, with inputs")
        count = math.prod(shape)
        self._bytes += count * dtype_of(element_type).itemsize
        if self._bytes > limits.INPUT_BYTES or (element_type == STRING and count > _LARGEST_STRING_TENSOR):
            raise BadInput(
                f"the input {port.name} of shape {shape} is past the limit for generated inputs "
                "(1 GiB, or a million strings); set smaller dims"
            )
        return shape

    def generate(self, port: ValueInfoProto, bounds: list[float] | None) -> tuple[Value, str]:
        """The value, and a few words on how it was made."""
        # A stream for each input, so that giving one input does not change the others.
        random = np.random.default_rng([self._seed, zlib.crc32(port.name.encode())])
        return self._value(port, port.type, bounds, random)

    def follows_sizes(self, port: ValueInfoProto) -> bool:
        """Whether its values must agree with the sizes of other inputs, as a mask's, positions and lengths must."""
        name, shape, element_type = port.name.lower(), self._shapes[port.name], port.type.tensor_type.elem_type
        if element_type == STRING:
            return False
        demands = self.demands(port.name)
        is_length = not is_float(element_type) and _is_length(name, shape, demands)
        return is_length or self._by_meaning(name, shape, element_type, demands) is not None

    def _value(
        self, port: ValueInfoProto, declared: TypeProto, bounds: list[float] | None, random: np.random.Generator
    ) -> tuple[Value, str]:
        kind = declared.WhichOneof("value")
        if kind == "optional_type":
            return self._value(port, declared.optional_type.elem_type, bounds, random)
        if kind == "sequence_type":
            items = [self._value(port, declared.sequence_type.elem_type, bounds, random) for _ in range(3)]
            return [item for item, _ in items], items[0][1]
        if kind == "map_type":
            return self._map(declared.map_type.key_type, random), "a map of the model's vocabulary"
        shape, element_type = self.shape_for(port), declared.tensor_type.elem_type
        if bounds:
            array, how = _within(bounds, port.name, shape, element_type, random)
        else:
            array, how = self._guess(port.name, shape, element_type, random)
        is_whole = isinstance(array, np.ndarray) and list(array.shape) == shape
        return (array if is_whole else np.broadcast_to(array, shape)).astype(
            dtype_of(element_type), copy=not is_whole
        ), how

    def _map(self, key_type: int, random: np.random.Generator) -> Value:
        attributes = [item for node in self._graph.proto.graph.node for item in node.attribute]
        known = [[*map(bytes.decode, item.strings), *item.ints] for item in attributes if "vocabulary" in item.name]
        keys: list[Any] = known[0] if known else _WORDS if key_type == STRING else list(range(8))
        return dict(zip(keys, random.standard_normal(len(keys)).tolist(), strict=True))

    def _guess(self, name: str, shape: list[int], element_type: int, random: np.random.Generator) -> tuple[Any, str]:
        demands, lower, floating = self.demands(name), name.lower(), is_float(element_type)
        if demands.categories and demands.texts and element_type == STRING:
            return _sentences(demands, shape, random), "sentences of the model's own words"
        if demands.categories and not floating:
            return _categories(demands.categories, shape, element_type, random), "the model's own categories"
        if element_type == STRING:
            return random.choice(_WORDS, shape), "words"
        if meaningful := self._by_meaning(lower, shape, element_type, demands):
            return meaningful
        if element_type == TensorProto.BOOL:
            return random.random(shape) < 0.5 if math.prod(shape) > 1 else True, "true and false"
        if demands.below:
            return _indices(demands, shape, 2**31 if floating else integer_range(element_type)[1] + 1, random)
        return (
            _floats(lower, shape, demands, random)
            if floating
            else self._integers(name, shape, element_type, demands, random)
        )

    def _by_meaning(self, name: str, shape: list[int], element_type: int, demands: Demands) -> tuple[Any, str] | None:
        """Inputs that must agree with the length of a decoder's past."""
        past, below = self._dimensions.past_length(), min(demands.below.values(), default=None)
        if "use_cache" in name:
            return past > 0, "whether there is a past"
        if _is_mask(name, shape, element_type, demands, below):
            return _mask(name, shape, element_type, demands, padded=not past, ragged=self._ragged)
        if "position" in name and shape and not is_float(element_type) and element_type != TensorProto.BOOL:
            return (past + np.arange(shape[-1])) % (below or 2**31), "positions"
        return None

    def _integers(
        self, name: str, shape: list[int], element_type: int, demands: Demands, random: np.random.Generator
    ) -> tuple[Any, str]:
        if _is_length(name.lower(), shape, demands):
            return demands.steps or self._sequence_length(), "the length of the sequence"
        if SAMPLE_RATE.fullmatch(name.lower()):
            return 16000, "a sample rate"
        low, high = integer_range(element_type)
        if high > 255:
            # Small and never zero: it may be a count or a divisor.
            low, high = 1, 9
        self.arbitrary.append(name)
        return random.integers(low, high, shape, endpoint=True), f"integers from {low} to {high}"

    def _sequence_length(self) -> int:
        """The longest free dimension, since time is not always the second axis."""
        shapes = [(tensor_type_of(port.type).shape.dim, self._shapes.get(port.name, [])) for port in self._graph.inputs]
        free = [
            size
            for dims, shape in shapes
            for dim, size in zip(dims, shape, strict=False)
            if dim.dim_value <= 0 and size > 1 and len(shape) > 1
        ]
        return max(free or [shape[1] for _, shape in shapes if len(shape) > 1], default=1)


def _floats(name: str, shape: list[int], demands: Demands, random: np.random.Generator) -> tuple[Any, str]:
    if math.prod(shape) <= 4 and re.search("speed|scale|temperature", name):
        return 1, "ones"
    normal = random.standard_normal(shape, np.float32)
    return (np.abs(normal) + 0.1, "positive floats") if demands.positive else (normal, "standard normal")


def _is_length(name: str, shape: list[int], demands: Demands) -> bool:
    return bool(demands.steps or (len(shape) <= 1 and re.search(r"len(gth)?s?($|_)", name)))


def _is_mask(name: str, shape: list[int], element_type: int, demands: Demands, below: int | None) -> bool:
    if re.search("mask(?!ed)", name) and (below or 0) <= 2:
        return True
    return (
        demands.is_mask
        and below is None
        and len(shape) > 1
        and not is_float(element_type)
        and not re.search(r"ids?($|_)", name)
    )


def _mask(
    name: str, shape: list[int], element_type: int, demands: Demands, padded: bool, ragged: bool
) -> tuple[Array, str]:
    kept = np.ones(shape, bool)
    if shape and padded:
        kept[..., shape[-1] - shape[-1] // 16 :] = False
        if ragged and len(shape) > 1 and shape[-1]:
            kept[1::3, ..., (shape[-1] + 1) // 2 :] = False
            kept[2::3, ..., 1:] = False
    padding = "" if kept.all() else ", with padding at its end"
    if is_float(element_type) and demands.added_to_scores:
        return np.where(kept, 0, -10000), f"an additive mask{padding}"
    if element_type == TensorProto.BOOL and "pad" in name:
        # PyTorch's key_padding_mask is true where a token is to be ignored.
        return ~kept, f"a mask of false{padding}"
    return kept, f"a mask of ones{padding}"


def _indices(demands: Demands, shape: list[int], widest: int, random: np.random.Generator) -> tuple[Array, str]:
    def span(*columns: int | None) -> tuple[int, int]:
        below = min(widest, *(demands.below.get(column, widest) for column in columns))
        return min(below - 1, max(demands.least.get(column, 0) for column in columns)), below

    common = span(*demands.below)
    array = np.asarray(random.integers(*common, shape))
    apart = {column: own for column in demands.below if column is not None and (own := span(column, None)) != common}
    for column, own in apart.items():
        array[:, column] = random.integers(*own, shape[0])
    return array, "indices within each column's table" if apart else f"indices below {common[1]}"


def integer_range(element_type: int) -> tuple[int, int]:
    if element_type == TensorProto.BOOL:
        return 0, 1
    limits = ml_dtypes.iinfo(dtype_of(element_type))  # type: ignore[no-untyped-call]
    return int(limits.min), int(limits.max)


def _within(
    bounds: list[float], name: str, shape: list[int], element_type: int, random: np.random.Generator
) -> tuple[Array, str]:
    low, high = bounds
    how = f"from {low} to {high}"
    if element_type != STRING and math.isfinite(high - low):
        if not is_float(element_type):
            least, most = integer_range(element_type)
            if least <= math.ceil(low) <= math.floor(high) <= min(most, 2**63 - 1):
                return random.integers(math.ceil(low), math.floor(high), shape, endpoint=True), how
        elif max(-low, high) <= float(ml_dtypes.finfo(dtype_of(element_type)).max):  # type: ignore[no-untyped-call]
            return random.uniform(low, high, shape), how
    raise BadInput(f"ranges.{name}: {bounds} does not fit this input's type, {dtype_of(element_type)}")


def _categories(
    allowed: dict[int | None, list[Any]], shape: list[int], element_type: int, random: np.random.Generator
) -> Array:
    def drawn(choices: list[Any], size: list[int]) -> Array:
        plain = [item.decode(errors="replace") if isinstance(item, bytes) else item for item in choices]
        fitting = [item for item in plain if isinstance(item, str) == (element_type == STRING)]
        return np.asarray(random.choice(np.array(fitting or (_WORDS if element_type == STRING else [0]), object), size))

    array = drawn(allowed.get(None) or next(iter(allowed.values())), shape)
    for column, choices in allowed.items():
        if column is not None:
            array[:, column] = drawn(choices, shape[:1])
    return array


def _sentences(demands: Demands, shape: list[int], random: np.random.Generator) -> Array:
    """Runs of the vocabulary, which lists the words of each n-gram in a row. A column of categories stays one."""
    allowed = demands.categories
    array = _categories(allowed, shape, STRING, random)
    for place in np.ndindex(*shape):
        column = place[1] if len(place) > 1 else None
        if demands.texts & {column, None}:
            words = allowed.get(column) or allowed.get(None) or next(iter(allowed.values()))
            starts = random.integers(len(words), size=_RUNS_IN_A_SENTENCE)
            chosen = (word for start in starts for word in words[start : start + _WORDS_IN_A_RUN])
            array[place] = " ".join(w.decode(errors="replace") if isinstance(w, bytes) else str(w) for w in chosen)
    return array
