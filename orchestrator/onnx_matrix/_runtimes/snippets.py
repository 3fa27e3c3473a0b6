"""Settings as text to paste: into a matrix, or into the user's own Python."""

from __future__ import annotations

import json
import re
from typing import Any

from onnx_matrix_schemas.results import TargetInfo

_LEVELS = {
    "disable": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}
_PROVIDER_NAMES = {"cuda": "CUDA", "tensorrt": "Tensorrt", "directml": "Dml", "openvino": "OpenVINO", "qnn": "QNN"}
_PROVIDER_NAMES |= {"webgpu": "WebGpu", "coreml": "CoreML", "rocm": "ROCM", "migraphx": "MIGraphX"}
_BOUND_RUN = """\
binding = session.io_binding()
output_names = [output.name for output in session.get_outputs()]


def run(feed):
    for name, array in feed.items():
        binding.bind_cpu_input(name, array)
    for name in output_names:
        binding.bind_output(name)
    session.run_with_iobinding(binding)
    return binding.copy_outputs_to_cpu()"""


def toml_value(value: Any) -> str:
    if isinstance(value, dict):
        keys = [key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else toml_value(key) for key in value]
        return (
            "{ "
            + ", ".join(f"{key} = {toml_value(item)}" for key, item in zip(keys, value.values(), strict=True))
            + " }"
        )
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def described(settings: dict[str, Any]) -> str:
    flat = {
        k: v for key, value in settings.items() for k, v in (value if isinstance(value, dict) else {key: value}).items()
    }
    return ", ".join(f"{key} = {toml_value(value)}" for key, value in flat.items()) or "the defaults"


def matrix_entry(target: TargetInfo, settings: dict[str, Any], label: str, packages: list[str]) -> str:
    entry = {"name": target.runtime, "versions": [target.version], "devices": [target.device]}
    entry |= {
        key: value for key, value in (("provider", target.provider), ("packages", packages), ("label", label)) if value
    }
    return "\n".join(["[[runtime]]", *(f"{key} = {toml_value(value)}" for key, value in {**entry, **settings}.items())])


def python_snippet(api: str, target: TargetInfo, settings: dict[str, Any], path: str, plugin: str | None = None) -> str:
    """Code that loads the model as the runner does, and defines ``run(feed)``."""
    lines = _openvino(target, settings, path) if api == "openvino" else _onnxruntime(target, settings, path, plugin)
    return "\n".join(lines)


def _text(value: Any, true: str, false: str) -> str:
    return (true if value else false) if isinstance(value, bool) else str(value)


def _onnxruntime(target: TargetInfo, settings: dict[str, Any], path: str, plugin: str | None) -> list[str]:
    options = {"intra_op_num_threads": settings["threads"], **settings.get("session_options", {})}
    disabled, bound = options.pop("disabled_optimizers", None), options.pop("io_binding", False)
    lines = ["import onnxruntime as ort", "", "options = ort.SessionOptions()"]
    for key, value in options.items():
        if key == "graph_optimization_level":
            lines.append(f"options.{key} = ort.GraphOptimizationLevel.{_LEVELS[value]}")
        elif key == "execution_mode":
            lines.append(f"options.{key} = ort.ExecutionMode.ORT_{value.upper()}")
        elif "." in key:
            lines.append(f"options.add_session_config_entry({key!r}, {_text(value, '1', '0')!r})")
        else:
            lines.append(f"options.{key} = {value!r}")
    provider = f"{_PROVIDER_NAMES.get(target.provider or '', (target.provider or 'CPU'))}ExecutionProvider"
    given = {key: _text(value, "True", "False") for key, value in settings.get("provider_options", {}).items()}
    arguments = [repr(path), "options"]
    if plugin:
        backend = "'backend_path': plugin.get_qnn_htp_path(), " if target.provider == "qnn" else ""
        lines += [
            f"import {plugin} as plugin",
            "ort.register_execution_provider_library(plugin.get_ep_name(), plugin.get_library_path())",
            "devices = [d for d in ort.get_ep_devices() if d.ep_name == plugin.get_ep_name()]",
            f"device = next(d for d in devices if d.device.type.name == {target.device.upper()!r})",
            f"options.add_provider_for_devices([device], {{{backend}**{given!r}}})",
        ]
    else:
        if target.provider == "openvino":
            given = {"device_type": target.device.upper(), "num_of_threads": str(settings["threads"]), **given}
        arguments.append(f"providers=[{(provider, given) if given else provider!r}]")
    arguments += [f"disabled_optimizers={disabled!r}"] if disabled else []
    lines += ["session = ort.InferenceSession(", *(f"    {argument}," for argument in arguments), ")", "", ""]
    return [*lines, _BOUND_RUN if bound else "def run(feed):\n    return session.run(None, feed)"]


def _openvino(target: TargetInfo, settings: dict[str, Any], path: str) -> list[str]:
    config = {key: _text(value, "YES", "NO") for key, value in settings.get("properties", {}).items()}
    if target.device == "cpu":
        if settings.get("compute_precision") != "default" and not {
            "INFERENCE_PRECISION_HINT",
            "EXECUTION_MODE_HINT",
        } & set(config):
            config |= {"INFERENCE_PRECISION_HINT": "f32", "EXECUTION_MODE_HINT": "ACCURACY"}
        config = {"INFERENCE_NUM_THREADS": str(settings["threads"]), **config}
    return [
        f"import {'openvino.runtime' if target.version.startswith('2023.0') else 'openvino'} as ov",
        "",
        "config = {",
        *(f"    {key!r}: {value!r}," for key, value in config.items()),
        "}",
        f"request = ov.Core().compile_model({path!r}, {target.device.upper()!r}, config).create_infer_request()",
        "",
        "",
        "def run(feed):",
        "    request.infer(feed)",
        "    return [tensor.data.copy() for tensor in request.output_tensors]",
    ]
