"""Windows ML: ONNX Runtime, with providers from the system's catalog."""

from __future__ import annotations

import ctypes
import importlib.util
import sys
from pathlib import Path
from typing import Any

from onnx_matrix_runner.adapters import DeviceAbsent
from onnx_matrix_runner.adapters.onnxruntime import OrtAdapter, import_runtime
from onnx_matrix_runner.adapters.ort_providers import CPU, Choice, Providers, short_name
from onnx_matrix_schemas.wire import Job

_DIRECTML = "DmlExecutionProvider"


def start() -> OrtAdapter:
    return OrtAdapter(CatalogProviders(import_runtime()))


class CatalogProviders(Providers):
    def __init__(self, ort: Any) -> None:
        super().__init__(ort)
        self._catalog: Any = None  # Never released: that crashes on some drivers.
        self._versions: dict[str, str] = {}

    def find(self, job: Job) -> Choice:
        if job.plugin:
            return super().find(job)
        if job.provider == "directml":
            return self.among_devices(job, [_DIRECTML])
        problems = self._register(job)
        names = [name for name in self._versions if job.provider in (None, short_name(name))]
        if job.provider is None and job.device == "auto":
            names += [_DIRECTML, CPU]
        try:
            choice = self.among_devices(job, names)
        except DeviceAbsent as absent:
            absent.args = ("; ".join([str(absent), *problems]),)
            raise
        if choice.name in self._versions:
            choice.versions = {choice.name: self._versions[choice.name]}
        return choice

    def _register(self, job: Job) -> list[str]:
        """Register the wanted catalog providers, and say why any could not be."""
        if self._catalog is None:
            self._preload_runtime()
            try:
                self._catalog = importlib.import_module("windowsml").EpCatalog()
            except (ImportError, OSError) as error:
                return [f"the Windows ML catalog did not open: {error}"]
        problems = []
        for provider in self._catalog.find_all_providers():
            if provider.name in self._versions or job.provider not in (None, short_name(provider.name)):
                continue
            if getattr(provider.ready_state, "name", provider.ready_state) == "NotPresent" and not job.allow_download:
                problems.append(f"{provider.name} is not installed; set allow_download = true to fetch it")
                continue
            try:
                provider.ensure_ready()
                if not provider.library_path:
                    raise OSError("the catalog gave no library")
                self.ort.register_execution_provider_library(provider.name, provider.library_path)
            except Exception as error:
                problems.append(f"{provider.name}: {error}")
            else:
                self._versions[provider.name] = str(provider.version)
        return problems

    def _preload_runtime(self) -> None:
        # Otherwise plugins bind the copy in System32.
        library = Path(self.ort.__file__).parent / "capi" / "onnxruntime.dll"
        if sys.platform == "win32" and library.exists():
            ctypes.WinDLL(str(library))
