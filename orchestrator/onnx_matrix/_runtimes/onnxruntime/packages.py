"""The wheels of ONNX Runtime, and of each of its providers."""

from __future__ import annotations

import dataclasses
import functools

from onnx_matrix._runtimes.kind import Packaging, Provider
from onnx_matrix._runtimes.openvino import TELEMETRY_PACKAGE

# These all own the import folder "onnxruntime", and overwrite each other.
DISTRIBUTIONS = {
    "onnxruntime",
    "ort-nightly",
    *(f"onnxruntime-{kind}" for kind in ("gpu", "openvino", "directml", "windowsml", "training", "webgpu")),
    *(f"onnxruntime-{kind}" for kind in ("rocm", "migraphx", "cann", "vitisai", "azure", "coreml", "silicon")),
}
_NUMPY_1: dict[str, tuple[str, ...]] = {"<=1.18.0": ("numpy<2",)}
# The cuda extra of 1.27 asks for these with the suffix -cu13, under which NVIDIA publishes only placeholders.
_CUDA_13 = {"nvidia-cuda-nvrtc": 13, "nvidia-cuda-runtime": 13, "nvidia-cufft": 12, "nvidia-curand": 10}
_CUDA_PARTS = ("cuda-runtime", "cuda-nvrtc", "cublas", "cufft", "curand")
# Before 1.21 there is no cuda extra.
_CUDA_NEEDS = {
    **_NUMPY_1,
    "<1.19": (*(f"nvidia-{part}-cu11" for part in _CUDA_PARTS), "nvidia-cudnn-cu11==8.*"),
    ">=1.19,<1.21": (*(f"nvidia-{part}-cu12" for part in _CUDA_PARTS), "nvidia-cudnn-cu12==9.*"),
    "==1.27.*": tuple(f"{name}=={major}.*" for name, major in _CUDA_13.items()),
}
# The provider links TensorRT 10. Releases before 1.18 link 8, which has no wheel for their CUDA.
_TENSORRT_NEEDS = {
    "==1.18.*": ("tensorrt-cu11-libs==10.*",),
    ">=1.19.0,<1.27": ("tensorrt-cu12-libs==10.*",),
    ">=1.27": ("tensorrt-cu13-libs==10.*",),
}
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


_wheel = functools.partial(
    Packaging,
    oldest="1.15",
    for_versions=_NUMPY_1,
    plugin_prefix="onnxruntime-ep-",
    rivals=frozenset(DISTRIBUTIONS),
    never_installed=(TELEMETRY_PACKAGE, *(f"{name}-cu13" for name in _CUDA_13)),
)


def _plugin(package: str, oldest: str) -> Packaging:
    return _wheel(
        "onnxruntime", oldest=oldest, companions=(package,), plugin=package.partition(">")[0].replace("-", "_")
    )


PLAIN = _wheel("onnxruntime", executable_stack="<1.17")
WINDOWS_ML = _wheel(
    "onnxruntime-windowsml", oldest="1.23", platforms=("windows",), partner="windowsml", partner_extras="[with-ort]"
)
_CUDA = _wheel("onnxruntime-gpu", for_versions=_CUDA_NEEDS, extras="[cuda,cudnn]", platforms=("linux", "windows"))
_TENSORRT = dataclasses.replace(
    _CUDA,
    for_versions={**_CUDA_NEEDS, **_TENSORRT_NEEDS},
    built_here=tuple(f"tensorrt-cu{major}-libs" for major in (11, 12, 13)),
)
_OPENVINO = _wheel("onnxruntime-openvino", executable_stack=">=1.18,<1.23", on_windows=_matching_openvino)
PROVIDERS = {
    "openvino": Provider(("cpu", "gpu", "npu"), (_OPENVINO, _plugin("onnxruntime-ep-openvino", "1.23"))),
    "qnn": Provider(("npu", "gpu", "cpu"), (_plugin("onnxruntime-qnn>=2", "1.24.2"),)),
    "cuda": Provider(("gpu",), (_CUDA,), needs_nvidia=True),
    "tensorrt": Provider(("gpu",), (_TENSORRT,), needs_nvidia=True),
    "directml": Provider(("gpu",), (_wheel("onnxruntime-directml", platforms=("windows",)),)),
    "coreml": Provider(("cpu", "gpu", "npu", "auto"), (dataclasses.replace(PLAIN, platforms=("macos",)),)),
    "webgpu": Provider(("gpu", "cpu"), (_plugin("onnxruntime-ep-webgpu", "1.24"),)),
}
# Providers that the plain wheel has on some platform.
BUILT_IN_PROVIDERS = ("xnnpack", "azure")


def way_to(distribution: str) -> str:
    """How a matrix asks for this wheel."""
    for name, packaging in (("onnxruntime", PLAIN), ("windowsml", WINDOWS_ML)):
        if packaging.distribution == distribution:
            return f'remove it, and give name = "{name}" an entry of its own'
    for provider, row in PROVIDERS.items():
        if row.packagings[0].distribution == distribution:
            return f'remove it, and use name = "onnxruntime" with provider = "{provider}"'
    return "keep one, and name its provider"
