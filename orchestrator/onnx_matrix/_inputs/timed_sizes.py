"""Feeds larger than the default, for costs that only size brings out. A size that the user chose is left alone."""

from __future__ import annotations

import functools

import numpy as np

from onnx_matrix._inputs.probes import is_too_large
from onnx_matrix._inputs.probes.sizes import Sizes
from onnx_matrix._inputs.probes.start import Start
from onnx_matrix._inputs.subject import Subject
from onnx_matrix._models.samples import Sample
from onnx_matrix._models.tensors import Values

# Past a processor's caches, every kernel runs at the speed of memory.
_MOST_BYTES = 2 * 1024**2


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

    def large(self, output_bytes: int) -> list[Sample]:
        """One for each dimension that may grow. The model may refuse any of them."""
        factor = _MOST_BYTES // max(1, self._sample.size, output_bytes)
        return self._grown(factor) if factor > 1 else []

    def batch(self) -> Values | None:
        return next((sample.calls[0] for sample in self._grown(2, only_ones=True)), None)

    def _grown(self, factor: int, only_ones: bool = False) -> list[Sample]:
        with np.errstate(all="ignore"):
            return [*self._sizes.grown(factor, self._subject.entry.dims, only_ones)] if self._sizes else []
