"""onnx.reference: the standard's own slow evaluator. It is a witness for explain, never a target."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any

from onnx_matrix_runner.adapters import Adapter, Session, UnsupportedType
from onnx_matrix_runner.values import Bits
from onnx_matrix_schemas.wire import Job


def start() -> ReferenceAdapter:
    return ReferenceAdapter()


class ReferenceAdapter(Adapter):
    def __init__(self) -> None:
        self.version: str = importlib.import_module("onnx").__version__

    def load(self, job: Job) -> ReferenceSession:
        return ReferenceSession(job)


class ReferenceSession(Session):
    def __init__(self, job: Job) -> None:
        model = importlib.import_module("onnx").load(job.path)
        reference = importlib.import_module("onnx.reference")
        try:
            self._evaluator = reference.ReferenceEvaluator(model)
        except RuntimeError:
            # It lacks the early versions of some operators, such as DequantizeLinear.
            converter = importlib.import_module("onnx.version_converter")
            self._evaluator = reference.ReferenceEvaluator(converter.convert_version(model, 21))

    def bind(self, feed: dict[str, Any]) -> Callable[[], Any]:
        if any(isinstance(value, Bits) for value in feed.values()):
            raise UnsupportedType("a type that numpy lacks")
        return functools.partial(self._evaluator.run, None, feed)
