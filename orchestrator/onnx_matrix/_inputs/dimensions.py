"""Chooses realistic sizes for free dimensions. A size of 1 would hide many faults."""

from __future__ import annotations

import copy
import functools
import re
from collections.abc import Mapping, Sequence

from onnx import TypeProto, ValueInfoProto

from onnx_matrix._models.graph import Graph, all_tensors

_TOKENS, _FEW_TOKENS, _PIXELS, _TABLE_ROWS, _AUDIO_FRAME = 128, 32, 224, 16, 512
# Some exporters write these for any free dimension, so two of them need not be equal.
_PLACEHOLDERS = {"None", "?", "-1", "*"}
_SCALED = re.compile(
    r"(?:floor\()?(?:(?P<factor>\d+) ?\* ?)?(?P<name>[A-Za-z_]\w*)(?: ?(?P<sign>//?|\*|-) ?(?P<by>[1-9]\d*))?\)?"
)
SAMPLE_RATE = re.compile("sr|sampl(e|ing)_rate")
_BY_NAME = (
    ("height|width|^[hw]$", _PIXELS),
    ("channel|^c$", 3),
    ("samples|audio|wave", 16000),
)


def tensor_type_of(declared: TypeProto) -> TypeProto.Tensor:
    while (kind := declared.WhichOneof("value")) in ("sequence_type", "optional_type"):
        declared = getattr(declared, kind).elem_type
    return declared.tensor_type


def dimension_names(graph: Graph) -> set[str]:
    whole = {dim.dim_param for port in graph.inputs for dim in tensor_type_of(port.type).shape.dim if dim.dim_param}
    terms = {term.strip() for name in whole for term in name.split("+") if not term.strip().isdigit()}
    return whole | terms | {found["name"] for term in terms if (found := _SCALED.fullmatch(term))}


class Dimensions:
    def __init__(self, graph: Graph, given: dict[str, int], is_short: bool = False) -> None:
        self._graph, self._given, self._usual_tokens = graph, given, _FEW_TOKENS if is_short else _TOKENS
        self.chosen: dict[str, int] = {}
        # A forecaster's past_values is no cache of keys and values.
        pasts = [port for port in graph.inputs if re.search("past|cache", port.name.lower())]
        pasts = [
            port
            for port in pasts
            if len(tensor_type_of(port.type).shape.dim) > 3 or re.search("key|kv|cache", port.name.lower())
        ]
        dims = [dim for port in pasts for dim in tensor_type_of(port.type).shape.dim[1:] if dim.dim_param]
        self._past = dims[0].dim_param if dims else None

    def learn(self, port: ValueInfoProto, shape: list[int]) -> None:
        """Take the sizes of an input that the user gave, so that generated ones agree with it."""
        for dim, size in zip(tensor_type_of(port.type).shape.dim, shape, strict=False):
            if dim.dim_param:
                self.chosen.setdefault(dim.dim_param, size)

    def free_sizes(self, ports: Sequence[ValueInfoProto], shapes: Mapping[str, list[int]]) -> dict[str, int]:
        """The size in these shapes of each dimension that is not a formula of others."""
        found: dict[str, int] = {}
        for port in ports:
            for axis, (dim, size) in enumerate(zip(port.type.tensor_type.shape.dim, shapes[port.name], strict=False)):
                name, scaled = dim.dim_param, _SCALED.fullmatch(dim.dim_param)
                if not name or name in _PLACEHOLDERS:
                    found |= {} if dim.HasField("dim_value") and dim.dim_value >= 0 else {f"{port.name}[{axis}]": size}
                elif not (name.isdigit() or "+" in name or (scaled and name != scaled["name"] in self.chosen)):
                    found.setdefault(name, size)
        return found

    def at(self, sizes: Mapping[str, int]) -> Dimensions:
        other = copy.copy(self)
        other.chosen = dict(sizes)
        return other

    def shape(self, port: ValueInfoProto) -> list[int]:
        declared = tensor_type_of(port.type)
        if not declared.HasField("shape"):
            return [1, self._tokens()]
        rank, shape = len(declared.shape.dim), []
        for axis, dim in enumerate(declared.shape.dim):
            if dim.HasField("dim_value") and dim.dim_value >= 0:
                shape.append(dim.dim_value)
            elif self._past and "mask" in port.name and axis == rank - 1 and dim.dim_param not in self._given:
                # Whatever the exporter called it, a decoder's mask covers the past and the new tokens.
                shape.append(self.past_length() + self._new_tokens())
            elif dim.dim_param and (dim.dim_param not in _PLACEHOLDERS or dim.dim_param in self._given):
                shape.append(self._named(dim.dim_param, port, axis, rank))
            else:
                shape.append(self.chosen.setdefault(f"{port.name}[{axis}]", self._guess("", port, axis, rank)))
        return shape

    def past_length(self) -> int:
        return self._named(self._past, ValueInfoProto(), 2, 5) if self._past else 0

    def _new_tokens(self) -> int:
        others = [port for port in self._graph.inputs if not re.search("mask|past|cache|encoder", port.name.lower())]
        shape = self.shape(min(others, key=lambda port: "input" not in port.name)) if others else []
        return shape[1] if len(shape) > 1 else 1

    def _named(self, name: str, port: ValueInfoProto, axis: int, rank: int) -> int:
        if name.isdigit():
            return int(name)
        if name not in self.chosen:
            if name in self._given:
                self.chosen[name] = self._given[name]
            elif "+" in name:
                return sum(self._named(term.strip(), port, axis, rank) for term in name.split("+"))
            elif (found := _SCALED.fullmatch(name)) and found["name"] != name:
                size = int(found["factor"] or 1) * self._named(found["name"], port, axis, rank)
                by = int(found["by"] or 1)
                return max(0, {"*": size * by, "-": size - by}.get(found["sign"], size // by))
            else:
                self.chosen[name] = self._guess(name, port, axis, rank)
        return self.chosen[name]

    def _is_batch(self, name: str, port: ValueInfoProto, axis: int, rank: int) -> bool:
        others = [tensor_type_of(other.type).shape.dim for other in self._graph.inputs]
        batched = rank > 1 or self._is_tabular or any(len(dims) > 1 and dims[0].dim_param == name for dims in others)
        # Recurrent state is layers by batch by width.
        is_of_state = (
            not name and (axis, rank) == (1, 3) and bool(re.fullmatch(r"(h|c|state|hidden)\w{0,3}", port.name))
        )
        return (
            "batch" in name.lower()
            or is_of_state
            or (axis == 0 and batched and not re.search("seq|len|time|token|node", name.lower()))
        )

    @functools.cached_property
    def _is_tabular(self) -> bool:
        return any(node.domain == "ai.onnx.ml" for node in self._graph.nodes)

    def _guess(self, name: str, port: ValueInfoProto, axis: int, rank: int) -> int:
        lower = name.lower()
        if self._is_batch(name, port, axis, rank):
            return _TABLE_ROWS if self._is_tabular else 1
        if self._past and "encoder" not in lower and (name == self._past or re.search("seq|len|token", lower)):
            # One decoding step.
            return self._tokens() - 1 if name == self._past else 1
        if axis == rank - 1 and not name and any(SAMPLE_RATE.fullmatch(other.name) for other in self._graph.inputs):
            return _AUDIO_FRAME
        for pattern, size in _BY_NAME:
            if re.search(pattern, lower):
                return size
        if rank == 4 and not re.search("seq|len|time|frame", lower):
            last = tensor_type_of(port.type).shape.dim[-1].dim_value
            return 3 if axis == 1 and last not in (1, 3, 4) else _PIXELS
        return self._tokens() if rank < 5 else 16

    def _tokens(self) -> int:
        return min(self._usual_tokens, self.most_tokens or _TOKENS)

    @functools.cached_property
    def most_tokens(self) -> int | None:
        """How many positions the model has a table for."""
        positions = re.compile(r"pos.*(emb|enc)|wpe|\bpe\b", re.I)
        tables = [t.shape for t in all_tensors(self._graph.model) if positions.search(t.name or "")]
        named = [[size for size in shape.dims if isinstance(size, int)] for shape in tables if shape.rank() in (2, 3)]
        # RoBERTa's positions start at 2.
        return min((dims[-2] - 2 * (len(dims) == 2) for dims in named if dims[-2] > 2), default=None)
