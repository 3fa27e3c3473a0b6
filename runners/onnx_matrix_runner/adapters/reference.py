"""onnx.reference: the standard's own slow evaluator. It is the referee's first witness, never a target."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

from onnx_matrix_runner.adapters import Adapter, Session
from onnx_matrix_runner.reference.evaluator import Evaluator, Watch
from onnx_matrix_runner.reference.fit import evaluator_for
from onnx_matrix_runner.reference.rounding import Rounding
from onnx_matrix_runner.values import Bits, needs_bits
from onnx_matrix_schemas.wire import STRING, Job


def start() -> ReferenceAdapter:
    return ReferenceAdapter()


class ReferenceAdapter(Adapter):
    version = onnx.__version__

    def load(self, job: Job) -> ReferenceSession:
        return ReferenceSession(job)


class ReferenceSession(Session):
    def __init__(self, job: Job) -> None:
        model = onnx.load(job.path)
        self._ports = [onnx.ValueInfoProto(name=port.name, type=port.type) for port in model.graph.output]
        self._evaluator = evaluator_for(model)
        self._rounding, self._doubts = Rounding("plain"), {"open": set[int](), "beyond_domain": set[int]()}

    def watch(self, rounding: str) -> Callable[[], dict[str, list[int]]]:
        """Rounds so from now on. What it returns names the outputs that each doubt has reached since, by index."""
        self._rounding, self._doubts = Rounding(rounding), {"open": set(), "beyond_domain": set()}
        return lambda: {kind: sorted(places) for kind, places in self._doubts.items()}

    def bind(self, feed: dict[str, Any]) -> Callable[[], Any]:
        return functools.partial(self._infer, {name: _from_bits(value) for name, value in feed.items()})

    def _infer(self, feed: dict[str, Any]) -> list[Any]:
        watch = Evaluator.watch = Watch(self._rounding)
        with np.errstate(all="ignore"):
            outputs = self._evaluator.run(None, feed)
            for kind, places in self._doubts.items():
                places.update(place for place, port in enumerate(self._ports) if port.name in getattr(watch, kind))
            return [_as_declared(value, port.type) for value, port in zip(outputs, self._ports, strict=True)]


def _from_bits(value: Any) -> Any:
    if not isinstance(value, Bits):
        return value
    tensor = onnx.TensorProto(data_type=value.type, dims=value.shape, raw_data=bytes(value.data))
    return onnx.numpy_helper.to_array(tensor)


def _as_declared(value: Any, declared: onnx.TypeProto) -> Any:
    """numpy widens many a result, and so do the other roundings."""
    if declared.HasField("optional_type"):
        return None if value is None else _as_declared(value, declared.optional_type.elem_type)
    if isinstance(value, list):
        return [_as_declared(item, declared.sequence_type.elem_type) for item in value]
    element_type = declared.tensor_type.elem_type
    if element_type in (0, STRING):
        return value
    array = np.asarray(value).astype(onnx.helper.tensor_dtype_to_np_dtype(element_type), copy=False)
    if needs_bits(element_type):
        return Bits(element_type, list(array.shape), onnx.numpy_helper.from_array(array).raw_data)
    return array
