"""Everything that the parent knows about each runtime. No other package names one."""

from __future__ import annotations

from onnx_matrix._runtimes.kind import Packaging, RuntimeKind
from onnx_matrix._runtimes.onnxruntime import OnnxRuntime
from onnx_matrix._runtimes.openvino import OpenVino
from onnx_matrix._runtimes.windowsml import WindowsMl

RUNTIMES: dict[str, RuntimeKind] = {kind.name: kind for kind in (OnnxRuntime(), OpenVino(), WindowsMl())}
DEFAULT_RUNTIME = OnnxRuntime.name
TELEMETRY_OFF = {name: value for kind in RUNTIMES.values() for name, value in kind.telemetry_off.items()}


class _Reference(RuntimeKind):
    name = implementation = "reference"
    packaging = Packaging("onnx", "1.15")
    follows_links = False


REFERENCE: RuntimeKind = _Reference()
"""onnx.reference, the standard's own slow evaluator. It is a witness, never a target."""
CONVERTER = (OnnxRuntime.name, "1.24.4", "onnx==1.20.1")
"""The runtime, release and requirement whose converters make precision variants."""


def is_runtime_package(name: str) -> bool:
    return name.startswith(tuple(kind.packaging.distribution for kind in RUNTIMES.values()))
