"""Watches OpenVINO, from the file that is read to the request that runs it."""

from __future__ import annotations

import contextlib
import io
import json
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from .spool import Spool

_MARK = "_onnx_matrix"
_PRECISION = "INFERENCE_PRECISION_HINT"
# Where compiled models are kept is no setting of the model, and belongs to this machine.
_LOCAL = ("CACHE_DIR",)


def tap(openvino: Any, spool: Spool) -> None:
    ov = openvino if hasattr(openvino, "Core") else __import__("openvino.runtime").runtime
    watcher = _Watcher(ov, spool)
    spool.after(ov.Core, "read_model", watcher.read)
    spool.after(ov.Core, "compile_model", watcher.compiled)
    spool.after(ov.CompiledModel, "create_infer_request", _inherit)
    spool.after(ov.AsyncInferQueue, "__init__", lambda _, queue, model, *rest, **more: _inherit(queue, model))
    spool.after(ov.AsyncInferQueue, "__getitem__", lambda request, queue, index: _inherit(request, queue))
    spool.around(ov.InferRequest, "infer", watcher.starts)
    for owner in (ov.InferRequest, ov.AsyncInferQueue):
        spool.around(owner, "start_async", watcher.starts)
    if each := getattr(ov.AsyncInferQueue, "__iter__", None):
        ov.AsyncInferQueue.__iter__ = lambda queue: (_inherit(request, queue) for request in each(queue))


def _inherit(child: Any, parent: Any) -> Any:
    vars(child)[_MARK] = vars(parent).get(_MARK)
    return child


class _Watcher:
    def __init__(self, ov: Any, spool: Spool) -> None:
        self._ov, self._spool = ov, spool

    def _copy(self, source: Any) -> dict[str, str] | None:
        source = source.getvalue() if isinstance(source, io.BytesIO) else source
        if not isinstance(source, (str, bytes, os.PathLike)):
            return getattr(source, "__dict__", {}).get(_MARK)
        is_ir = source[:1] == b"<" if isinstance(source, bytes) else os.fspath(source).lower().endswith(".xml")
        path = "" if isinstance(source, bytes) else os.path.abspath(source)
        return {"copy": "", "path": path} if is_ir else self._spool.model(source)

    def read(self, result: Any, core: Any, model: Any, *rest: Any, **more: Any) -> None:
        vars(result)[_MARK] = self._copy(model)

    def compiled(
        self, result: Any, core: Any, model: Any, device_name: Any = None, config: Any = None, **more: Any
    ) -> None:
        asked, copy, unlike = str(device_name or "AUTO").upper(), self._copy(model) or {"copy": "", "path": ""}, []
        device = asked.replace(":", ".").split(".")[0]
        if device not in ("CPU", "GPU", "NPU", "AUTO") or (":" in asked):
            used = result.get_property("EXECUTION_DEVICES")
            device = (used if isinstance(used, str) else used[0]).strip("()").split(".")[0]
            unlike.append(f"the application asks for {asked}; it is run on {device}, where that put it")
        with contextlib.suppress(RuntimeError):
            if (precision := _plain(result.get_property(_PRECISION))) != "f32" and _PRECISION not in (config or {}):
                unlike.append(f"OpenVINO chose {precision} for the application; on another machine it may not")
        properties = {str(key): _plain(value) for key, value in (config or {}).items() if str(key) not in _LOCAL}
        # An application computes at OpenVINO's own choice of precision, unless its properties say otherwise.
        entry = {"name": "openvino", "devices": [device.lower()], "compute_precision": "default"}
        version = self._ov.get_version().split("-")[0]
        described = json.dumps(
            self._spool.described(copy, version, entry, settings={"properties": properties}, unlike=unlike)
        )
        if copy["copy"]:
            vars(result)[_MARK] = described, result.inputs
        else:
            self._spool.leave_out(described, "OpenVINO did not read it from an ONNX file")

    def starts(self, owner: Any, inputs: Any = None, *rest: Any, **more: Any) -> Callable[[Any], None] | None:
        """The inputs are copied first, since an output may share their memory."""
        if not (mark := vars(owner).get(_MARK)):
            return None
        described, ports = mark
        if not isinstance(inputs, dict):
            is_many = isinstance(inputs, (list, tuple)) and (len(ports) > 1 or hasattr(inputs[0], "data"))
            inputs = {} if inputs is None else dict(enumerate(inputs if is_many else [inputs]))
        if len(inputs) < len(ports):
            if not hasattr(owner, "input_tensors"):
                self._spool.leave_out(described, "a queue was started with tensors that were set before")
                return None
            inputs = {**dict(enumerate(owner.input_tensors)), **inputs}
        feed = {}
        for key, value in inputs.items():
            port = ports[key] if isinstance(key, int) else key
            port = next(item for item in ports if key in item.get_names()) if isinstance(key, str) else port
            array = value.data if isinstance(value, self._ov.Tensor) else value
            feed.update(dict.fromkeys(port.get_names(), np.array(array, port.get_element_type().to_dtype())))
        return lambda _: self._spool.call(described, feed)


def _plain(value: Any) -> Any:
    if isinstance(value, (bool, int, float, str)):
        return value
    if hasattr(value, "to_integer"):  # A number of streams.
        return {-1: "AUTO", -2: "NUMA"}.get(value.to_integer(), value.to_integer())
    return value.get_type_name() if hasattr(value, "get_type_name") else str(getattr(value, "name", value))
