"""Samples made to provoke the faults that one ordinary call never shows. docs/reference/probes.md lists them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from onnx_matrix._inputs.probes import values
from onnx_matrix._inputs.probes.sizes import Sizes
from onnx_matrix._inputs.probes.start import Against, Probe, Start
from onnx_matrix._inputs.subject import Subject
from onnx_matrix._models.samples import Sample
from onnx_matrix._models.tensors import Values, bytes_in
from onnx_matrix._system import limits

__all__ = ["Probe", "is_too_large", "probes_for"]


def is_too_large(sample: Sample) -> bool:
    """To make other feeds from: each takes several times its size while it is made."""
    return sum(map(bytes_in, sample.calls[0].values())) > limits.PROBED_INPUT_BYTES


def probes_for(subject: Subject, sample: Sample, seed: int, keeps_shapes: bool = False) -> list[Probe]:
    """In the order in which one session takes them. With ``keeps_shapes``, only those of sizes change a shape."""
    with np.errstate(all="ignore"):
        start = Start(subject, sample, seed)
        if is_too_large(sample):
            return _threads(start, [])
        sizes, first, other = Sizes(start), start.feed, values.other_values(start)
        differing, resized = start.probe("other values", [other], ("overflow",)), list(sizes.ordinary())
        # Values provoke as much in a short text as in a long one, at a fraction of the cost.
        short = None if keeps_shapes else sizes.shortened(resized)
        light = Start(subject, replace(sample, calls=short.sample.calls), seed, start.elements) if short else start
        edgy, extreme = list(values.ordinary(light)), list(values.extreme(light))
        reused = (light.feed, light.feed, values.other_values(light) if short else other)
        empty = list(sizes.empty())

    def on_itself(name: str, against: Against, *feeds: Values, extreme: bool = False) -> Probe:
        calls = Sample(feeds, source=name, is_probe=True, reuses_buffers=against == "itself")
        return Probe(calls, start.cost_of(feeds), extreme, against)

    return [
        *differing,
        *([on_itself("after other values", "earlier call", first)] if differing else []),
        *resized,
        *([on_itself("after other sizes", "earlier call", first)] if resized else []),
        on_itself("reused buffers", "itself", *reused),
        *edgy,
        *extreme,
        *([on_itself("after extreme values", "earlier call", first, extreme=True)] if extreme else []),
        # Last, because a runtime that refuses one may have to compile the model again.
        *empty,
        on_itself("loaded from bytes", "bytes", light.feed),
        *_threads(start, [*differing, *resized]),
    ]


def _threads(start: Start, earlier: list[Probe]) -> list[Probe]:
    """Feeds that the first session took, in another order. Work is split only where there is enough of it, so a small
    model is given its largest feed too."""
    racy = start.behind(start.guessed, ("scatter",))
    only = tuple(port.name for port in start.graph.outputs if port.name not in racy) if racy else ()
    if racy and not only:
        return []
    alike = [probe for probe in earlier if probe.maybe_open <= racy]
    chosen = dict.fromkeys([*sorted(alike, key=lambda probe: probe.cost)[-1:], *alike[:1]][not start.is_small :])
    feeds = [*(probe.sample.calls[0] for probe in chosen), *([start.feed] if start.is_small or not chosen else [])]
    loose = tuple(item.name for item in start.with_role("number"))
    sample = Sample(tuple(feeds), source="several threads", guessed=loose, only=only, is_probe=True)
    return [Probe(sample, len(feeds) + sum(probe.cost - 1 for probe in chosen), against="threads")]
