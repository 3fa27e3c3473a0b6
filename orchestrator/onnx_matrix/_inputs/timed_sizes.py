"""Feeds larger than the default, for costs that only size brings out. A size that the user chose is left alone."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import numpy as np

from onnx_matrix._inputs.probes import is_too_large
from onnx_matrix._inputs.probes.sizes import Sizes
from onnx_matrix._inputs.probes.start import Start
from onnx_matrix._inputs.subject import Subject
from onnx_matrix._models.samples import Sample
from onnx_matrix._models.tensors import Values

# Past a processor's caches, every kernel runs at the speed of memory.
_MOST_BYTES = 2 * 1024**2
STEP = 4
"""Each size is at most so many times the one before it."""


class TimedSizes:
    def __init__(self, subject: Subject, sample: Sample, seed: int) -> None:
        self._subject, self._sample, self._seed = subject, sample, seed

    @functools.cached_property
    def _sizes(self) -> Sizes | None:
        entry = self._subject.entry
        is_chosen = entry.inputs or entry.samples or entry.shapes or self._subject.workload.origin != "generated"
        if is_chosen or self._subject.workload.feedback or is_too_large(self._sample):
            return None
        with np.errstate(all="ignore"):
            return Sizes(Start(self._subject, self._sample, self._seed))

    def large(self, output_bytes: int) -> Iterator[Iterator[Sample]]:
        """For each dimension that may grow, ever larger samples. The model may refuse any of them."""
        factors = [_MOST_BYTES // max(1, self._sample.size, output_bytes)]
        while factors[0] > STEP:
            factors.insert(0, -(-factors[0] // STEP))
        return self._grown(factors)

    def batch(self) -> Values | None:
        return next((sample.calls[0] for samples in self._grown([2], only_ones=True) for sample in samples), None)

    def _grown(self, factors: list[int], only_ones: bool = False) -> Iterator[Iterator[Sample]]:
        return self._sizes.grown(factors, self._subject.entry.dims, only_ones) if self._sizes else iter(())
