"""onnx.reference: the standard's own slow evaluator. It is a witness for explain, never a target."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any

from onnx_matrix_runner import values
from onnx_matrix_runner.adapters import Job
from onnx_matrix_schemas import wire


def start() -> ReferenceAdapter:
    return ReferenceAdapter()


class ReferenceAdapter:
    def __init__(self) -> None:
        self.version: str = importlib.import_module("onnx").__version__

    def load(self, job: Job) -> ReferenceSession:
        return ReferenceSession(job)

    def optimizer_names(self) -> list[str]:
        return []


class ReferenceSession:
    def __init__(self, job: Job) -> None:
        model = importlib.import_module("onnx").load(job.path)
        reference = importlib.import_module("onnx.reference")
        try:
            evaluator = reference.ReferenceEvaluator(model)
        except RuntimeError:
            # It lacks the early versions of some operators, such as DequantizeLinear.
            converter = importlib.import_module("onnx.version_converter")
            evaluator = reference.ReferenceEvaluator(converter.convert_version(model, 21))
        feed = {name: values.from_wire(value) for name, value in job.inputs.items()}
        self.infer: Callable[[], Any] = functools.partial(evaluator.run, None, feed)

    def outputs(self) -> list[wire.Value]:
        return [values.to_wire(result) for result in self.infer()]

    def describe(self) -> wire.Message:
        return {"device_used": "cpu"}

    def end_profile(self) -> wire.Message:
        raise NotImplementedError("the reference evaluator has no profiler")
