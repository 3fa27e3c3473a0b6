"""Watches OpenVINO, from the file that is read to the request that runs it."""

from __future__ import annotations

import io
import json
import os
from typing import Any

import numpy as np

from .spool import Spool

_MARK = "_onnx_matrix"
# Where compiled models are kept is no setting of the model, and belongs to this machine.
_LOCAL = ("CACHE_DIR",)


def tap(openvino: Any, spool: Spool) -> None:
    ov = openvino if hasattr(openvino, "Core") else __import__("openvino.runtime").runtime
    watcher = _Watcher(ov, spool)
    spool.after(ov.Core, "read_model", watcher.read)
    spool.after(ov.Core, "compile_model", watcher.compiled)
    spool.after(ov.CompiledModel, "create_infer_request", lambda request, compiled: _inherit(request, compiled))
    spool.after(ov.AsyncInferQueue, "__init__", lambda _, queue, model, *rest, **more: _inherit(queue, model))
    spool.after(ov.InferRequest, "infer", watcher.inferred)
    for owner in (ov.InferRequest, ov.AsyncInferQueue):
        spool.after(owner, "start_async", watcher.started)


def _inherit(child: Any, parent: Any) -> None:
    vars(child)[_MARK] = vars(parent).get(_MARK)


class _Watcher:
    def __init__(self, ov: Any, spool: Spool) -> None:
        self._ov, self._spool = ov, spool

    def _copy(self, source: Any) -> dict[str, str] | None:
        source = source.getvalue() if isinstance(source, io.BytesIO) else source
        if not isinstance(source, (str, bytes, os.PathLike)):
            return getattr(source, "__dict__", {}).get(_MARK)
        is_ir = source[:1] == b"<" if isinstance(source, bytes) else os.fspath(source).lower().endswith(".xml")
        return None if is_ir else self._spool.model(source)

    def read(self, result: Any, core: Any, model: Any, *rest: Any, **more: Any) -> None:
        vars(result)[_MARK] = self._copy(model)

    def compiled(
        self, result: Any, core: Any, model: Any, device_name: Any = None, config: Any = None, **more: Any
    ) -> None:
        if not (copy := self._copy(model)):
            return self._spool.note("a model that OpenVINO did not read from an ONNX file was left out")
        device = str(device_name or "auto").lower().replace(":", ".").split(".")[0]
        properties = {str(key): _plain(value) for key, value in (config or {}).items() if str(key) not in _LOCAL}
        described = {
            "model": copy,
            "version": self._ov.get_version().split("-")[0],
            # An application computes at OpenVINO's own choice of precision, unless its properties say otherwise.
            "entry": {"name": "openvino", "devices": [device], "compute_precision": "default"},
            "lists": {},
            "settings": {"properties": properties},
        }
        vars(result)[_MARK] = json.dumps(described), result.inputs

    def inferred(self, _: Any, request: Any, *rest: Any, **more: Any) -> None:
        """However the inputs were given, the request now holds them."""
        if vars(request).get(_MARK):
            self.started(None, request, request.input_tensors)

    def started(self, _: None, owner: Any, inputs: Any = None, *rest: Any, **more: Any) -> None:
        """A busy request does not give up its tensors, so the arguments are read."""
        if not (mark := vars(owner).get(_MARK)):
            return
        described, ports = mark
        if not isinstance(inputs, dict):
            is_many = isinstance(inputs, (list, tuple)) and (len(ports) > 1 or hasattr(inputs[0], "data"))
            inputs = {} if inputs is None else dict(enumerate(inputs if is_many else [inputs]))
        if len(inputs) < len(ports):
            raise ValueError("start_async was called with tensors that were set before it")
        feed = {}
        for key, value in inputs.items():
            port = ports[key] if isinstance(key, int) else key
            port = next(item for item in ports if key in item.get_names()) if isinstance(key, str) else port
            array = value.data if isinstance(value, self._ov.Tensor) else value
            feed.update(dict.fromkeys(port.get_names(), np.asarray(array, port.get_element_type().to_dtype())))
        self._spool.call(described, feed)


def _plain(value: Any) -> Any:
    if isinstance(value, (bool, int, float, str)):
        return value
    return value.get_type_name() if hasattr(value, "get_type_name") else str(getattr(value, "name", value))
