"""Makes one feed from what the user gave and what is generated around it."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from onnx import ValueInfoProto

from onnx_matrix._inputs import given
from onnx_matrix._inputs.dimensions import Dimensions
from onnx_matrix._inputs.generate import Generator
from onnx_matrix._models.graph import Graph
from onnx_matrix._models.tensors import Value, Values, element_type_of, kind_of, type_name
from onnx_matrix._plan.model_files import ModelSpec
from onnx_matrix._system.errors import BadInput
from onnx_matrix_schemas.cells import InputInfo, Remark


@dataclass
class Feed:
    values: dict[str, Value] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)
    guessed: list[str] = field(default_factory=list)
    arbitrary: list[str] = field(default_factory=list)
    dims: dict[str, int] = field(default_factory=dict)

    def described(self) -> list[InputInfo]:
        return [
            InputInfo(
                name=name,
                dtype=type_name(element_type_of(value.dtype)),
                shape=list(value.shape),
                source=self.sources[name],
            )
            if isinstance(value, np.ndarray)
            else InputInfo(name=name, dtype=kind_of(value), shape=None, source=self.sources[name])
            for name, value in self.values.items()
        ]


def make_feed(spec: ModelSpec, graph: Graph, seed: int, remarks: list[Remark], settled: Values | None = None) -> Feed:
    """``settled`` holds inputs that are decided already."""
    entry, feed = spec.entry, Feed(dict(settled or {}), dict.fromkeys(settled or (), "given"))
    if spec.inputs:
        _read(feed, spec.inputs, spec, graph, remarks)
    ports = [
        *graph.inputs,
        *(port for port in graph.overridable if port.name in {*feed.values, *entry.values, *entry.ranges}),
    ]
    for port in ports:
        if isinstance(entry.values.get(port.name), list):
            feed.values[port.name] = given.literal(
                entry.values[port.name], port, Dimensions(graph, spec.dims).shape(port)
            )
            feed.sources[port.name] = "values"
    dimensions = _agreeing_with(feed, spec, graph)
    # One number under values, or a range, replaces what a file gives.
    filled = {name for name, value in entry.values.items() if not isinstance(value, list)} | set(entry.ranges)
    if lacking := [port for port in ports if port.name not in feed.values or port.name in filled]:
        _generate(feed, lacking, spec, graph, dimensions, seed)
    feed.values, feed.dims = {port.name: feed.values[port.name] for port in ports}, dimensions.chosen
    return feed


def _read(feed: Feed, path: Path, spec: ModelSpec, graph: Graph, remarks: list[Remark]) -> None:
    read = given.read_values(path, [*graph.inputs, *graph.overridable], "input", remarks, len(graph.overridable))
    feed.values.update(read)
    feed.sources.update(dict.fromkeys(read, path.name))
    if absent := [
        port.name for port in graph.inputs if port.name not in {*feed.values, *spec.entry.values, *spec.entry.ranges}
    ]:
        raise BadInput(
            f"{path}: the input {', '.join(absent)} is missing; add it there, or give it under values or ranges"
        )


def _agreeing_with(feed: Feed, spec: ModelSpec, graph: Graph) -> Dimensions:
    dimensions, shapes = Dimensions(graph, spec.dims, spec.is_only_emulated), spec.entry.shapes
    for port in (*graph.inputs, *graph.overridable):
        shape = list(value.shape) if isinstance(value := feed.values.get(port.name), np.ndarray) else None
        if port.name in feed.values:
            given.check_shape(value, port, feed.sources[port.name])
            if shapes.get(port.name, shape) != shape:
                raise BadInput(f"shapes.{port.name} differs from the input that is given, {shape}; remove it")
        dimensions.learn(port, shape or shapes.get(port.name, []))
    for name, size in spec.dims.items():
        if dimensions.chosen.get(name, size) != size:
            raise BadInput(
                f"dims.{name} is {size}, but the inputs that are given have {dimensions.chosen[name]}; remove it"
            )
    return dimensions


def _generate(
    feed: Feed, lacking: list[ValueInfoProto], spec: ModelSpec, graph: Graph, dimensions: Dimensions, seed: int
) -> None:
    entry = spec.entry
    shapes = {name: list(value.shape) for name, value in feed.values.items() if isinstance(value, np.ndarray)}
    shapes.update({port.name: entry.shapes.get(port.name) or dimensions.shape(port) for port in lacking})
    generator = Generator(graph, dimensions, shapes, seed)
    for port in lacking:
        if port.name in entry.values:
            feed.values[port.name] = given.literal(entry.values[port.name], port, generator.shape_for(port))
            feed.sources[port.name] = "values"
        else:
            feed.values[port.name], how = generator.generate(port, entry.ranges.get(port.name))
            feed.sources[port.name] = f"generated: {how}"
            feed.guessed += [] if port.name in entry.ranges else [port.name]
        given.check_shape(feed.values[port.name], port, "shapes")
    feed.arbitrary = generator.arbitrary
