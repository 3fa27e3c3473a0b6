"""Runs in tract's own environment."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tract

from onnx_matrix_runner.adapters import Adapter, Job, Session, UnsupportedType


def start() -> Adapter:
    return TractAdapter()


class TractAdapter(Adapter):
    version = tract.version()

    def load(self, job: Job) -> Session:
        return TractSession(job)


class TractSession(Session):
    def __init__(self, job: Job) -> None:
        self._names = job.input_names
        self._runnable = tract.onnx().load(job.path).into_model().into_runnable()

    def bind(self, feed: dict[str, Any]) -> Callable[[], Any]:
        if replaced := feed.keys() - set(self._names):
            raise UnsupportedType(f"a value for the initializer {min(replaced)}")
        if not all(isinstance(value, np.ndarray) and value.dtype.kind in "biuf" for value in feed.values()):
            raise UnsupportedType("inputs other than tensors of numbers")
        # tract copies what it is given, and the other runtimes are timed without a copy.
        return functools.partial(self._runnable.run, [tract.Tensor.from_numpy(feed[name]) for name in self._names])

    def outputs(self, returned: Any) -> list[Any]:
        return [tensor.to_numpy() for tensor in returned]
