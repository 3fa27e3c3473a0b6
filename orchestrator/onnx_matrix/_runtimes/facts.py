"""Packaging facts: one row for each runtime, and one for each ONNX Runtime provider."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from packaging.specifiers import SpecifierSet

from onnx_matrix_schemas.matrix import Runtime


@dataclass(frozen=True)
class Packaging:
    distribution: str
    oldest: str = "1.15"
    companions: tuple[str, ...] = ()
    for_versions: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """A version range, and the requirements that those releases need but do not declare."""
    extras: str = ""
    plugin: str | None = None
    """The module of a plugin provider."""
    platforms: tuple[str, ...] = ("linux", "windows", "macos")
    partner: str | None = None
    """A package whose release must match the runtime's. Its extra ``with-ort`` holds the pin."""
    executable_stack: str | None = None
    on_windows: Callable[[str], list[str]] = lambda version: []

    def needs(self, version: str, platform: str) -> list[str]:
        undeclared = [
            item for span, needed in self.for_versions.items() if version in SpecifierSet(span) for item in needed
        ]
        return [*self.companions, *undeclared, *(self.on_windows(version) if platform == "windows" else [])]

    def variables(self, version: str) -> dict[str, str]:
        # From 2.41, glibc refuses such a library unless the process starts with an executable stack.
        needed = self.executable_stack and version in SpecifierSet(self.executable_stack)
        return {"GLIBC_TUNABLES": "glibc.rtld.execstack=2"} if needed else {}


@dataclass(frozen=True)
class Provider:
    devices: tuple[str, ...]
    """The first is the default."""
    packagings: tuple[Packaging, ...]
    """The first that has the release is used."""
    needs_nvidia: bool = False


@dataclass(frozen=True)
class RuntimeFacts:
    packaging: Packaging
    settings: tuple[str, ...]
    """The keys of RUNTIME_SPECIFIC that it honours."""
    api: str
    """Whose settings and profile it has: onnxruntime or openvino."""
    gpu_provider: str | None = None
    providers: dict[str, Provider] | None = None
    """Set where a provider needs other packages."""


RUNTIME_SPECIFIC = (
    "provider",
    "session_options",
    "provider_options",
    "properties",
    "compute_precision",
    "allow_partial",
    "allow_download",
)
# These all own the import folder "onnxruntime", and overwrite each other.
ORT_DISTRIBUTIONS = {
    "onnxruntime",
    "ort-nightly",
    *(f"onnxruntime-{kind}" for kind in ("gpu", "openvino", "directml", "windowsml", "training", "webgpu")),
    *(f"onnxruntime-{kind}" for kind in ("rocm", "migraphx", "cann", "vitisai", "azure", "coreml", "silicon")),
}
_NUMPY_1: dict[str, tuple[str, ...]] = {"<=1.18.0": ("numpy<2",)}
# The cuda extra of 1.27 asks for these with the suffix -cu13, under which NVIDIA publishes only placeholders.
_CUDA_13 = {"nvidia-cuda-nvrtc": 13, "nvidia-cuda-runtime": 13, "nvidia-cufft": 12, "nvidia-curand": 10}
_CUDA_NEEDS = {**_NUMPY_1, "==1.27.*": tuple(f"{name}=={major}.*" for name, major in _CUDA_13.items())}
# The Windows wheels of onnxruntime-openvino neither bundle nor declare OpenVINO.
_OPENVINO_OF_WHEEL = {
    "1.17": "2023.3",
    "1.18": "2024.1",
    "1.19": "2024.3",
    "1.20": "2024.4",
    "1.21": "2025.0",
    "1.22": "2025.1",
    "1.23": "2025.3",
    "1.24": "2025.4",
}


def _matching_openvino(version: str) -> list[str]:
    series = _OPENVINO_OF_WHEEL.get(".".join(version.split(".")[:2]))
    return [f"openvino=={series}.*" if series else "openvino"]


def _plugin(package: str, oldest: str) -> Packaging:
    return Packaging("onnxruntime", oldest, (package,), plugin=package.partition(">")[0].replace("-", "_"))


_ORT = Packaging("onnxruntime", for_versions=_NUMPY_1, executable_stack="<1.17")
_GPU_PLATFORMS = ("linux", "windows")
_CUDA = Packaging("onnxruntime-gpu", for_versions=_CUDA_NEEDS, extras="[cuda,cudnn]", platforms=_GPU_PLATFORMS)
_DIRECTML = Packaging("onnxruntime-directml", for_versions=_NUMPY_1, platforms=("windows",))
_OPENVINO_WHEEL = Packaging(
    "onnxruntime-openvino", for_versions=_NUMPY_1, executable_stack=">=1.18,<1.23", on_windows=_matching_openvino
)
_PROVIDERS = {
    "openvino": Provider(("cpu", "gpu", "npu"), (_OPENVINO_WHEEL, _plugin("onnxruntime-ep-openvino", "1.23"))),
    "qnn": Provider(("npu", "gpu", "cpu"), (_plugin("onnxruntime-qnn>=2", "1.24.2"),)),
    "cuda": Provider(("gpu",), (_CUDA,), needs_nvidia=True),
    "tensorrt": Provider(("gpu",), (_CUDA,), needs_nvidia=True),
    "directml": Provider(("gpu",), (_DIRECTML,)),
    "webgpu": Provider(("gpu", "cpu"), (_plugin("onnxruntime-ep-webgpu", "1.24"),)),
}
_ORT_SETTINGS = ("provider", "session_options", "provider_options", "allow_partial")

RUNTIMES = {
    "onnxruntime": RuntimeFacts(_ORT, _ORT_SETTINGS, "onnxruntime", "cuda", _PROVIDERS),
    "openvino": RuntimeFacts(
        Packaging("openvino", "2023.0", for_versions={"<2024.4": ("numpy<2",)}),
        ("properties", "compute_precision"),
        "openvino",
    ),
    "windowsml": RuntimeFacts(
        Packaging("onnxruntime-windowsml", "1.23", platforms=("windows",), partner="windowsml"),
        (*_ORT_SETTINGS, "allow_download"),
        "onnxruntime",
        "directml",
    ),
}
# The first sends an analytics event on import, and OpenVINO works without it.
NEVER_INSTALLED = ("openvino-telemetry", *(f"{name}-cu13" for name in _CUDA_13))
# Providers that the plain wheel has on some platform.
BUILT_IN_PROVIDERS = ("coreml", "xnnpack", "azure")


def known_provider(name: str | None) -> Provider | None:
    return _PROVIDERS.get(name or "")


def provider_names() -> list[str]:
    return [*_PROVIDERS, *BUILT_IN_PROVIDERS]


def devices_of(entry: Runtime) -> list[str]:
    provider = known_provider(entry.provider)
    return [*dict.fromkeys(entry.devices)] if entry.devices else [provider.devices[0] if provider else "cpu"]


def provider_on(entry: Runtime, device: str) -> str | None:
    if entry.provider in (None, "cpu"):
        return RUNTIMES[entry.name].gpu_provider if device == "gpu" else None
    return entry.provider
