"""A workload as the requests that a server would get."""

from __future__ import annotations

import random
from collections.abc import Sequence
from typing import overload

from onnx_matrix._models.samples import Sample
from onnx_matrix._models.tensors import Values


class Requests(Sequence[Values]):
    """The first call of each sample, which needs no state from another. They come in a seeded order, read as needed."""

    def __init__(self, samples: Sequence[Sample], most: int, seed: int) -> None:
        self._samples, self._order = samples, random.Random(seed).sample(range(len(samples)), min(len(samples), most))

    def __len__(self) -> int:
        return len(self._order)

    @overload
    def __getitem__(self, index: int) -> Values: ...

    @overload
    def __getitem__(self, index: slice) -> list[Values]: ...

    def __getitem__(self, index: int | slice) -> Values | list[Values]:
        if isinstance(index, slice):
            return [self[place] for place in range(len(self))[index]]
        return self._samples[self._order[index]].calls[0]
