"""Native OpenVINO, 2023.0 and later. It reads the ONNX file itself."""

from __future__ import annotations

import copy
import functools
import importlib
import inspect
import json
import os
import uuid
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import numpy as np

from onnx_matrix_runner import values
from onnx_matrix_runner.adapters import Adapter, DeviceAbsent, Session, UnsupportedType
from onnx_matrix_schemas import wire
from onnx_matrix_schemas.setups import OpenVinoSetup
from onnx_matrix_schemas.wire import Job

# OpenVINO's names for the ONNX element types that numpy lacks.
_BIT_TYPES = {16: "bf16", 17: "f8e4m3", 19: "f8e5m2", 21: "u4", 22: "i4", 23: "f4e2m1", 24: "f8e8m0", 25: "u2"}
_BIT_TYPE_NUMBERS = {name: number for number, name in _BIT_TYPES.items()}
_MICROSECOND = timedelta(microseconds=1)


def start() -> OpenVinoAdapter:
    ov = importlib.import_module("openvino")
    return OpenVinoAdapter(ov if hasattr(ov, "Core") else importlib.import_module("openvino.runtime"))


class OpenVinoAdapter(Adapter):
    def __init__(self, ov: Any) -> None:
        self._ov = ov
        self.version: str = ov.get_version().split("-")[0]

    def load(self, job: Job) -> OpenVinoSession:
        if job.path.lower().endswith(".ort"):
            raise UnsupportedType("a model in ONNX Runtime's own format")
        core = self._ov.Core()
        device = job.device.upper()
        if device not in ("CPU", "AUTO") and not any(name.startswith(device) for name in core.available_devices):
            raise DeviceAbsent(f"OpenVINO's {device}", core.available_devices)
        setup = OpenVinoSetup(**job.setup)
        if setup.cpu_properties:
            core.set_property("CPU", setup.cpu_properties)
        config = dict(setup.config)
        if job.profile_dir:
            config["PERF_COUNT"] = "YES"
        model: Any = job.path
        if shapes := {name: shape for name, shape in setup.shapes.items() if name in job.input_names}:
            model = core.read_model(job.path)
            used = {name for port in model.inputs for name in port.get_names()}
            model.reshape({name: shape for name, shape in shapes.items() if name in used})
        return OpenVinoSession(self._ov, core, functools.partial(core.compile_model, model, device, config), job)


class OpenVinoSession(Session):
    def __init__(self, ov: Any, core: Any, compile_model: Callable[[], Any], job: Job) -> None:
        self._ov, self._core, self._compile_model, self._job = ov, core, compile_model, job
        self._counters: list[list[dict[str, Any]]] = []
        self._compile()
        if (count := len(self._compiled.outputs)) != len(job.output_types):
            raise RuntimeError(f"OpenVINO gives {count} outputs; the model has {len(job.output_types)}")

    def for_another_caller(self) -> OpenVinoSession:
        if self._needs_compiling:
            self._compile()
        other = copy.copy(self)
        other._request = self._compiled.create_infer_request()
        return other

    def recover(self) -> None:
        # After one input that it refuses, a compiled model can return empty tensors for valid ones.
        self._needs_compiling = True

    def _compile(self) -> None:
        self._needs_compiling = False
        self._compiled = self._compile_model()
        self._request = self._compiled.create_infer_request()
        known = inspect.signature(self._request.infer).parameters
        keys = ("share_inputs", "share_outputs") if "share_inputs" in known else ("shared_memory",)
        self._sharing = {key: True for key in keys if key in known}
        self._port_names = [port.get_names() for port in self._compiled.inputs]

    def bind(self, feed: dict[str, Any]) -> Callable[[], Any]:
        if replaced := [name for name in self._job.overrides if name in feed]:
            raise UnsupportedType(f"a value for the initializer {replaced[0]}")
        if self._needs_compiling:
            self._compile()
        by_index = {}
        for index, names in enumerate(self._port_names):
            # Unused inputs vanish in some releases, and one that leads straight to an output may take its name.
            name = next((name for name in feed if name in names), None)
            if name is None and len(self._port_names) != len(feed):
                raise RuntimeError(f"OpenVINO asks for an input that the model lacks: {sorted(names)}")
            by_index[index] = self._input(feed[name or list(feed)[index]])
        # By default it copies every input in and every output out, and ONNX Runtime's run() copies neither.
        infer = functools.partial(self._request.infer, by_index, **self._sharing)
        return functools.partial(self._infer_and_count, infer) if self._job.profile_dir else infer

    def _input(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            if value.dtype.kind == "O":
                return value.astype(str)
            # Before 2023.3, sharing an empty array's memory fails.
            return value if value.size else self._ov.Tensor(value.dtype, list(value.shape))
        if not isinstance(value, values.Bits):
            raise UnsupportedType("a sequence, a map or an empty optional as an input")
        element_type = getattr(self._ov.Type, _BIT_TYPES.get(value.type, "none"), None)
        if element_type is None:
            raise UnsupportedType(f"an input of ONNX element type {value.type}")
        tensor = self._ov.Tensor(element_type, self._ov.Shape(value.shape))
        tensor.data.reshape(-1).view(np.uint8)[:] = np.frombuffer(value.data, np.uint8)
        return tensor

    def outputs(self, returned: Any) -> list[Any]:
        # By position: names are merged or lost when Identity and Dropout are removed.
        return [self._output(self._request.get_output_tensor(index)) for index in range(len(self._job.output_types))]

    def _output(self, tensor: Any) -> Any:
        name = tensor.element_type.get_type_name()
        if name in _BIT_TYPE_NUMBERS:
            # numpy shows these under a wrong label, such as bfloat16 as float16.
            return values.Bits(_BIT_TYPE_NUMBERS[name], list(tensor.shape), tensor.data.tobytes())
        # The request writes its next result into the same memory.
        return np.array(tensor.str_data if name == "string" else tensor.data)

    def describe(self) -> wire.Loaded:
        used = self._compiled.get_property("EXECUTION_DEVICES")
        used = [used] if isinstance(used, str) else used
        device = "+".join(name.strip("()").split(".")[0].lower() for name in used)
        try:
            if self._job.device == "auto":
                hint = self._core.get_property(device.upper(), "INFERENCE_PRECISION_HINT")
            else:
                hint = self._compiled.get_property("INFERENCE_PRECISION_HINT")
        except RuntimeError:
            return {"device_used": device, "compute_precision": "f16"} if "npu" in device else {"device_used": device}
        return {"device_used": device, "compute_precision": hint.get_type_name()}

    def _infer_and_count(self, infer: Callable[[], Any]) -> None:
        infer()
        self._counters.append(
            [
                {
                    "node_name": entry.node_name,
                    "node_type": entry.node_type,
                    "status": entry.status.name,
                    "real_time_us": entry.real_time // _MICROSECOND,
                }
                for entry in self._request.profiling_info
            ]
        )

    def end_profile(self) -> wire.ProfileFiles:
        graph = {}
        for op in self._compiled.get_runtime_model().get_ordered_ops():
            names = op.get_rt_info()["originalLayersNames"]
            graph[op.get_friendly_name()] = {
                "originalLayersNames": names.astype(str) if hasattr(names, "astype") else names
            }
        path = os.path.join(str(self._job.profile_dir), f"{uuid.uuid4().hex}.json")
        with open(path, "w", encoding="utf-8") as file:
            json.dump({"runs": self._counters, "runtime_model": graph, "device": self.describe()["device_used"]}, file)
        return {"path": path}
