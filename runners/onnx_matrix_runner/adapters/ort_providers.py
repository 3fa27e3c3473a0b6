"""Selects an ONNX Runtime execution provider and device, or says that it is not there."""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import os
import sys
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from onnx_matrix_runner.adapters import DeviceAbsent, NotStarted
from onnx_matrix_schemas.setups import OrtSetup
from onnx_matrix_schemas.wire import Job

CPU = "CPUExecutionProvider"
_NO_CPU_FALLBACK = "session.disable_cpu_ep_fallback"
_GPU_FILES = ("/dev/dri/", "/dev/nvidia", "/dev/dxg", "/dev/mali", "/dev/kgsl", "/dev/nvgpu", "/dev/nvhost")
_PARTIAL_OFFLOAD = "assigned to the default CPU EP"


def short_name(provider: str) -> str:
    name = provider.lower().replace("executionprovider", "")
    return "directml" if name == "dml" else name


@dataclass
class Choice:
    name: str
    device: str
    setup: OrtSetup = field(default_factory=OrtSetup)
    ep_device: Any = None
    simulated: bool = False
    forbid_inner_fallback: bool = False
    may_be_software: bool = False
    qnn_csv: str | None = None
    versions: dict[str, str] = field(default_factory=dict)

    @property
    def accelerated(self) -> bool:
        return self.name != CPU

    def create(self, make_options: Callable[[], Any], make_session: Callable[[Any, Any], Any]) -> Any:
        if self.forbid_inner_fallback:
            try:
                return self._create(make_options, make_session, strict=True)
            except Exception as error:
                # This refusal comes after compiling, so the device did take its share.
                if _PARTIAL_OFFLOAD not in str(error) and "Conflicting session configuration" not in str(error):
                    raise
        return self._create(make_options, make_session, strict=False)

    def _create(self, make_options: Callable[[], Any], make_session: Callable[[Any, Any], Any], strict: bool) -> Any:
        options = make_options()
        if strict:
            options.add_session_config_entry(_NO_CPU_FALLBACK, "1")
        if self.ep_device is not None:
            options.add_provider_for_devices([self.ep_device], self.setup.provider_options)
            session = make_session(options, None)
        else:
            session = make_session(
                options, [(self.name, self.setup.provider_options), *((name, {}) for name in self.setup.helpers)]
            )
        if self.accelerated and self.name not in session.get_providers():
            raise NotStarted(f"{self.name} did not start on the {self.device}")
        if self.may_be_software and not _holds_a_gpu():
            raise DeviceAbsent("a GPU that Vulkan can use", ["cpu (simulated)"])
        return session


class Providers:
    def __init__(self, ort: Any) -> None:
        self.ort = ort
        self._plugins: dict[str, Any] = {}

    def choose(self, job: Job) -> Choice:
        # A plugin reads them as it is registered.
        os.environ.update(OrtSetup(**job.setup).variables)
        choice = Choice(CPU, "cpu") if job.provider is None and job.device == "cpu" else self.find(job)
        choice.setup = OrtSetup(**job.setups.get(short_name(choice.name), job.setup))
        for key, function in choice.setup.plugin_paths.items():
            choice.setup.provider_options[key] = getattr(self.plugin(str(job.plugin)), function)()
        if prepare := _PREPARATIONS.get(short_name(choice.name)):
            prepare(self, choice, job)
        return choice

    def find(self, job: Job) -> Choice:
        if job.plugin:
            return self.among_devices(job, [self.plugin(job.plugin).get_ep_name()])
        available = self.ort.get_available_providers()
        for name in available:
            if short_name(name) == job.provider:
                return Choice(name, job.device)
        raise NotStarted(f"this build has no provider {job.provider}; it has {', '.join(available)}")

    def plugin(self, module: str) -> Any:
        if module not in self._plugins:
            plugin = importlib.import_module(module)
            self.ort.register_execution_provider_library(plugin.get_ep_name(), plugin.get_library_path())
            self._plugins[module] = plugin
        return self._plugins[module]

    def among_devices(self, job: Job, names: list[str]) -> Choice:
        devices = self.ort.get_ep_devices()
        for kind in ("npu", "gpu", "cpu") if job.device == "auto" else (job.device,):
            for device in devices:
                if device.ep_name in names and device.device.type.name.lower() == kind:
                    return Choice(device.ep_name, kind, ep_device=device)
        present = [f"{device.device.type.name.lower()} ({device.ep_name})" for device in devices]
        raise DeviceAbsent(f"{job.device} through {' or '.join(names) or 'any provider'}", present)


def _openvino(providers: Providers, choice: Choice, job: Job) -> None:
    choice.forbid_inner_fallback = choice.device == "npu"
    if choice.ep_device is not None:
        return
    if sys.platform == "win32":
        importlib.import_module("onnxruntime.tools.add_openvino_win_libs").add_openvino_libs_to_path()
    wanted = job.device.upper()
    lister = getattr(providers.ort.capi._pybind_state, "get_available_openvino_device_ids", None)
    if lister and wanted != "CPU" and not any(device.startswith(wanted) for device in lister()):
        raise DeviceAbsent(f"OpenVINO's {wanted}", lister())


def _qnn(providers: Providers, choice: Choice, job: Job) -> None:
    choice.simulated = choice.device == "cpu"
    # The built-in provider would run its simulator on x64, under the same name.
    if choice.ep_device is None and job.device != "cpu" and "arm64" not in sys.version.lower():
        raise DeviceAbsent(f"a QNN {job.device}", ["cpu (simulated)"])
    if job.profile_dir:
        # QNN appends to a file that exists.
        choice.qnn_csv = os.path.join(job.profile_dir, f"{uuid.uuid4().hex}.csv")
        choice.setup.provider_options.update(profiling_level="detailed", profiling_file_path=choice.qnn_csv)


def _cuda(providers: Providers, choice: Choice, job: Job) -> None:
    os.environ.update(choice.setup.variables)
    for pattern in choice.setup.libraries:
        for library in sorted(Path(providers.ort.__file__).parents[1].glob(pattern)):
            with contextlib.suppress(OSError):  # The provider says so itself, if it needs this one.
                ctypes.CDLL(str(library))
    if hasattr(providers.ort, "preload_dlls"):
        providers.ort.preload_dlls()


def _tensorrt(providers: Providers, choice: Choice, job: Job) -> None:
    _cuda(providers, choice, job)
    options = choice.setup.provider_options
    if job.cache_dir and not any("cache" in key for key in options):
        os.makedirs(job.cache_dir, exist_ok=True)
        options.update(trt_engine_cache_enable="True", trt_engine_cache_path=job.cache_dir)


def _webgpu(providers: Providers, choice: Choice, job: Job) -> None:
    choice.simulated = choice.device == "cpu"
    # The runtime lists any display adapter as a GPU, and then takes whichever Vulkan driver it finds.
    choice.may_be_software = choice.device == "gpu" and sys.platform == "linux"


def _holds_a_gpu() -> bool:
    """A process that computes on one keeps its device file open."""
    opened = (os.path.realpath(path) for path in Path("/proc/self/fd").iterdir())
    return any(path.startswith(_GPU_FILES) for path in opened)


_PREPARATIONS = {
    "openvino": _openvino,
    "qnn": _qnn,
    "cuda": _cuda,
    "tensorrt": _tensorrt,
    "webgpu": _webgpu,
}
