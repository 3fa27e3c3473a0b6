"""The feed that probes start from, and what each of its inputs may be changed to."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from onnx import TensorProto, ValueInfoProto

from onnx_matrix._inputs.demands import Demands
from onnx_matrix._inputs.dimensions import Dimensions
from onnx_matrix._inputs.generate import Generator
from onnx_matrix._inputs.probes.edges import Edges, edges_of
from onnx_matrix._inputs.probes.reach import Hazard, Reach, reach_of
from onnx_matrix._inputs.subject import Subject
from onnx_matrix._models.samples import Sample
from onnx_matrix._models.tensors import Array, Values, element_type_of, holds_floats
from onnx_matrix._models.traits import reached_outputs

Role = Literal["number", "flag", "index", "category", "follower", "fixed"]
"""A follower must agree with the sizes of other inputs. A fixed input keeps its values in every probe."""
Against = Literal["baseline", "earlier call", "itself", "bytes", "threads"]

_SMALL_MODEL_BYTES, _SMALL_FEED = 1024**2, 100_000
_LEAST_POSITIVE = 0.01


@dataclass(frozen=True, eq=False)
class Probe:
    sample: Sample
    cost: float
    """In calls of the ordinary size."""
    extreme: bool = False
    against: Against = "baseline"
    resizes: bool = False
    maybe_open: frozenset[str] = frozenset()
    """The outputs that the standard may leave open, by the graph's shape. Where the referee can run, it decides."""
    is_real: bool = False
    """Its values are as real data has them, so only the baseline can show that the model does not take them."""

    @property
    def name(self) -> str:
        return self.sample.source


@dataclass(frozen=True, eq=False)
class Input:
    port: ValueInfoProto
    array: Array
    role: Role
    demands: Demands = field(default_factory=Demands)
    reach: Reach = field(default_factory=Reach)
    edges: Edges = field(default_factory=Edges)
    bounds: list[float] | None = None
    """The user's own range."""
    takers: frozenset[str] = frozenset()
    """The operators that get its values unchanged."""

    @property
    def name(self) -> str:
        return str(self.port.name)

    @property
    def valid(self) -> tuple[float, float]:
        low, high = self.bounds or (_LEAST_POSITIVE if self.demands.positive else -math.inf, math.inf)
        return max(low, self.edges.low), min(high, self.edges.high)


class Start:
    def __init__(self, subject: Subject, sample: Sample, seed: int, usual_elements: int | None = None) -> None:
        self.subject = subject
        self.graph = subject.model.graph
        self.feed = sample.calls[0]
        self.guessed = sample.guessed
        self.random = np.random.default_rng([seed, 1])
        arrays = {name: value for name, value in self.feed.items() if isinstance(value, np.ndarray)}
        self.shapes = {name: list(array.shape) for name, array in arrays.items()}
        self.elements = max(1, sum(array.size for array in arrays.values()))
        self._usual_elements = usual_elements or self.elements
        self.is_small = subject.model.size < _SMALL_MODEL_BYTES and self.elements < _SMALL_FEED
        ports = [port for port in self.graph.inputs if port.name in arrays and port.type.tensor_type.elem_type]
        self.dimensions = Dimensions(self.graph, {})
        for port in ports:
            self.dimensions.learn(port, self.shapes[port.name])
        self.generator = self.generator_for(self.dimensions, self.shapes)
        self.inputs = [self._input(port, arrays[port.name]) for port in ports]

    def generator_for(self, dimensions: Dimensions, shapes: dict[str, list[int]]) -> Generator:
        return Generator(self.graph, dimensions, shapes, int(self.random.integers(2**31)), ragged=True)

    def _input(self, port: ValueInfoProto, array: Array) -> Input:
        name, entry, element_type = port.name, self.subject.entry, element_type_of(array.dtype)
        if name in self.subject.workload.feedback:
            return Input(port, array, "fixed")
        if self.generator.follows_sizes(port) and name not in entry.ranges:
            return Input(port, array, "follower")
        uses, demands = list(self.generator.tracer.uses(name)), self.generator.demands(name)
        reach = reach_of(self.graph.inlined, name, element_type, {(use.node, use.position) for use in uses})
        # One number under values says that the input is a setting; a list is an example.
        is_set = name in entry.values and (array.size == 1 or not isinstance(entry.values[name], list))
        is_unbounded = "scatter" in reach.hazards or (reach.is_index and not demands.below)
        role = "fixed" if is_set or reach.steers or is_unbounded else _role(array, demands)
        edges = edges_of(uses, element_type) if role == "number" else Edges()
        return Input(
            port,
            array,
            role,
            demands,
            reach,
            edges,
            entry.ranges.get(name),
            frozenset(use.node.op_type for use in uses),
        )

    def with_role(self, *roles: Role) -> list[Input]:
        return [item for item in self.inputs if item.role in roles and item.array.size]

    def probe(
        self,
        name: str,
        feeds: Iterable[Values],
        open_results: Sequence[Hazard] = (),
        extreme: bool = False,
        exact: bool = False,
        is_real: bool = False,
    ) -> list[Probe]:
        """With ``exact``, values sit on edges on purpose."""
        feeds = tuple(feeds)
        changed = {name for feed in feeds for name, value in feed.items() if value is not self.feed[name]}
        if not changed:
            return []
        loose = (
            item.name
            for item in self.with_role("number")
            if holds_floats(item.array) and not (exact and item.edges.decides)
        )
        sample = Sample(feeds, source=name, guessed=tuple(loose), is_probe=True)
        return [
            Probe(sample, self.cost_of(feeds), extreme, maybe_open=self.behind(changed, open_results), is_real=is_real)
        ]

    def cost_of(self, feeds: Sequence[Values]) -> float:
        sizes = sum(value.size for feed in feeds for value in feed.values() if isinstance(value, np.ndarray))
        return max(sizes / self._usual_elements, 0.1 * len(feeds))

    def behind(self, inputs: Collection[str], hazards: Sequence[Hazard]) -> frozenset[str]:
        """The outputs behind the nodes where these inputs meet these hazards."""
        found = (
            item.reach.hazards.get(hazard, ()) for item in self.inputs if item.name in inputs for hazard in hazards
        )
        nodes = {node for group in found for node in group}
        return frozenset(reached_outputs(self.graph.inlined, nodes.__contains__) if nodes else [])


def _role(array: Array, demands: Demands) -> Role:
    if array.dtype.kind == "O" or (demands.categories and not holds_floats(array)):
        return "category"
    if array.dtype.kind == "b":
        return "flag"
    if array.dtype.kind not in "fiu" and element_type_of(array.dtype) != TensorProto.BFLOAT16:
        return "fixed"
    if not demands.below:
        return "number"
    # Values that the user gave outside every table show that the input is more than an index.
    return "index" if array.size and array.max() < max(demands.below.values()) else "fixed"
