"""The free dimensions that a workload never changes. A device that needs static shapes is told them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from onnx_matrix._models.graph import Graph
from onnx_matrix._models.samples import Sample

FREE = -1


def constant_sizes(graph: Graph, samples: Iterable[Sample]) -> tuple[dict[str, int], dict[str, list[int]]]:
    """By each dimension's name, and as each input's shape."""
    ports = {port.name: port.type.tensor_type.shape.dim for port in graph.inputs}
    seen: defaultdict[tuple[str, int], set[int]] = defaultdict(set)
    for feed in (feed for sample in samples for feed in sample.calls):
        for name, value in feed.items():
            if isinstance(value, np.ndarray) and value.ndim == len(ports.get(name, ())):
                for axis, size in enumerate(value.shape):
                    seen[name, axis].add(size)
    named: defaultdict[str, set[int]] = defaultdict(set)
    shapes: dict[str, list[int]] = {}
    for (name, axis), sizes in seen.items():
        if any(dim.dim_value <= 0 for dim in ports[name]):
            named[ports[name][axis].dim_param] |= sizes
            shapes.setdefault(name, []).append(min(sizes) if len(sizes) == 1 else FREE)
    return {name: min(sizes) for name, sizes in named.items() if name and len(sizes) == 1}, shapes


def fits(sample: Sample, shapes: Mapping[str, Sequence[int]]) -> bool:
    return all(
        fixed in (FREE, size)
        for feed in sample.calls
        for name, value in feed.items()
        if name in shapes and isinstance(value, np.ndarray)
        for fixed, size in zip(shapes[name], value.shape, strict=False)
    )
