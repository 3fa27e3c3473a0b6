"""What each execution provider must be told, so that it runs on the device, and at the precision, that were asked."""

from __future__ import annotations

import json
import re
from collections.abc import Callable

from onnx_matrix._runtimes.kind import Where
from onnx_matrix._runtimes.settings import Settings, as_text
from onnx_matrix._system.host import platform_name
from onnx_matrix_schemas.setups import OrtSetup

# These ignore "True". TensorRT, for one, refuses "1".
_READ_DIGITS = ("qnn", "coreml", "cuda", "rocm", "webgpu", "nvtensorrtrtx")
# Each after those that it needs. preload_dlls() came in 1.21, and in 1.27 looks in the folders of CUDA 12.
_CUDA_LIBRARIES = ("cudart", "nvJitLink", "nvrtc-builtins", "nvrtc", "cublasLt", "cublas", "cufft", "curand", "cudnn*")
_TENSORRT_LIBRARIES = ("nvinfer", "nvinfer_plugin", "nvonnxparser")
_COMPUTE_UNITS = {"cpu": "CPUOnly", "gpu": "CPUAndGPU", "npu": "CPUAndNeuralEngine", "auto": "ALL"}
_OPENVINO_PRECISIONS = {"FP16": "f16", "FP32": "f32"}
_LAVAPIPE = (
    "install a recent one, as with `micromamba create -p vulkan -c conda-forge mesa-lavapipe libvulkan-loader`, "
    "and set VK_ICD_FILENAMES to its lvp_icd file and LD_LIBRARY_PATH to its lib"
)


def configure(setup: OrtSetup, where: Where, settings: Settings, by_device: bool) -> None:
    words = ("1", "0") if where.provider in _READ_DIGITS else ("True", "False")
    setup.provider_options = {key: as_text(value, *words) for key, value in settings.provider_options.items()}
    if own := _PROVIDERS.get(where.provider or ""):
        own(setup, where, settings, by_device)


def _is_on(setup: OrtSetup, option: str) -> bool:
    return setup.provider_options.get(option, "").lower() in ("1", "true")


def _is_before(where: Where, version: str) -> bool:
    return [*map(int, re.findall(r"\d+", where.version)[:2])] < [*map(int, version.split("."))]


def _openvino(setup: OrtSetup, where: Where, settings: Settings, by_device: bool) -> None:
    options, threads = setup.provider_options, str(settings.threads or 1)
    is_exact = where.device == "gpu" and settings.wants_model_precision
    if by_device:
        config = {"CPU": {"INFERENCE_NUM_THREADS": threads}} | (
            {"GPU": {"INFERENCE_PRECISION_HINT": "f32"}} if is_exact else {}
        )
        is_exact &= "load_config" not in options
        options.setdefault("load_config", json.dumps(config))
        named = "FP32" if is_exact else ""
    elif _is_before(where, "1.18"):
        suffix = {"cpu": "_FP32", "gpu": "_FP32" if is_exact else "_FP16"}.get(where.device, "")
        named = options.setdefault("device_type", where.device.upper() + suffix).partition("_")[2]
    else:
        options.setdefault("device_type", where.device.upper())
        named = options.setdefault("precision", "FP32") if is_exact else options.get("precision", "")
    if not by_device:
        options.setdefault("num_of_threads", threads)
    setup.precision = _OPENVINO_PRECISIONS.get(named, "f32" if where.device == "cpu" or named else "f16")


def _qnn(setup: OrtSetup, where: Where, settings: Settings, by_device: bool) -> None:
    options, backend = setup.provider_options, "gpu" if where.device == "gpu" else "htp"
    if chosen := options.get("backend_type") or options.get("backend_path"):
        backend = chosen.replace("\\", "/").rpartition("/")[2].lower()
    elif where.plugin:
        setup.plugin_paths["backend_path"] = f"get_qnn_{backend}_path"
    elif not by_device:
        options["backend_path"] = f"Qnn{backend.title()}.dll"
    elif backend == "gpu":
        options["backend_type"] = backend
    # The HTP has no wider float, whatever its options say. Its simulator has, until it is told which chip to be.
    is_a_chip = where.device != "cpu" or "soc_model" in options
    setup.precision = "f16" if "htp" in backend and is_a_chip else None


def _cuda(setup: OrtSetup, where: Where, settings: Settings, by_device: bool) -> None:
    setup.libraries = [
        f"nvidia/**/{name}64_*.dll" if platform_name() == "windows" else f"nvidia/**/lib{name}.so.*"
        for name in _CUDA_LIBRARIES
    ]
    if settings.wants_model_precision and "use_tf32" not in setup.provider_options:
        if where.provider == "tensorrt" or _is_before(where, "1.18"):
            setup.variables["NVIDIA_TF32_OVERRIDE"] = "0"  # They have no option for it.
        else:
            setup.provider_options["use_tf32"] = "0"
    is_off = setup.variables or ("use_tf32" in setup.provider_options and not _is_on(setup, "use_tf32"))
    setup.precision = "f32" if is_off else "tf32"


def _tensorrt(setup: OrtSetup, where: Where, settings: Settings, by_device: bool) -> None:
    _cuda(setup, where, settings, by_device)
    setup.helpers = ["CUDAExecutionProvider"]
    setup.libraries += [
        f"tensorrt_libs/{name}_[0-9]*.dll" if platform_name() == "windows" else f"tensorrt_libs/lib{name}.so.*"
        for name in _TENSORRT_LIBRARIES
    ]
    for option, precision in (("trt_fp16_enable", "f16"), ("trt_bf16_enable", "bf16")):
        setup.precision = precision if _is_on(setup, option) else setup.precision


def _coreml(setup: OrtSetup, where: Where, settings: Settings, by_device: bool) -> None:
    options = setup.provider_options
    if not _is_before(where, "1.21"):
        options.setdefault("MLComputeUnits", _COMPUTE_UNITS[where.device])
        if where.device == "gpu" and settings.wants_model_precision:
            options.setdefault("ModelFormat", "MLProgram")  # The older format is float16 off the CPU.
    units, is_program = options.get("MLComputeUnits"), options.get("ModelFormat") == "MLProgram"
    setup.precision = "f32" if units == "CPUOnly" or (units == "CPUAndGPU" and is_program) else "f16"


def _directml(setup: OrtSetup, where: Where, settings: Settings, by_device: bool) -> None:
    setup.attributes["enable_mem_pattern"] = False


def _webgpu(setup: OrtSetup, where: Where, settings: Settings, by_device: bool) -> None:
    if where.device == "cpu":
        setup.variables["ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"] = "1"


def unfit(where: Where, settings: Settings) -> str | None:
    if where.provider != "coreml":
        return None
    if _is_before(where, "1.21"):
        return None if where.device == "auto" else 'before 1.21, Core ML chooses the device; use devices = ["auto"]'
    if (units := settings.provider_options.get("MLComputeUnits")) not in (None, _COMPUTE_UNITS[where.device]):
        return f"MLComputeUnits = {units} is not the {where.device}; remove it, and choose with devices"
    return None


def lack_of_host(where: Where, error: str) -> str | None:
    if (where.provider, where.device) != ("webgpu", "cpu"):
        return None
    if "Failed to get a WebGPU adapter" in error:
        return f"WebGPU found no software Vulkan driver; {_LAVAPIPE}"
    return f"this Vulkan driver has no float16; {_LAVAPIPE}" if "requires f16 but the device" in error else None


_PROVIDERS: dict[str, Callable[[OrtSetup, Where, Settings, bool], None]] = {
    "openvino": _openvino,
    "qnn": _qnn,
    "cuda": _cuda,
    "tensorrt": _tensorrt,
    "coreml": _coreml,
    "directml": _directml,
    "webgpu": _webgpu,
}
