"""From settings to the setup of an ONNX Runtime session, and from that to the code that users paste."""

from __future__ import annotations

from onnx_matrix._runtimes.kind import Where
from onnx_matrix._runtimes.onnxruntime import providers
from onnx_matrix._runtimes.settings import Option, Settings, as_text, is_module
from onnx_matrix._system.errors import spelling_hint
from onnx_matrix_schemas.setups import OrtSetup

_ENUMS = {
    "graph_optimization_level": {
        "disable": "GraphOptimizationLevel.ORT_DISABLE_ALL",
        "basic": "GraphOptimizationLevel.ORT_ENABLE_BASIC",
        "extended": "GraphOptimizationLevel.ORT_ENABLE_EXTENDED",
        "layout": "GraphOptimizationLevel.ORT_ENABLE_LAYOUT",
        "all": "GraphOptimizationLevel.ORT_ENABLE_ALL",
    },
    "execution_mode": {"sequential": "ExecutionMode.ORT_SEQUENTIAL", "parallel": "ExecutionMode.ORT_PARALLEL"},
}
_TYPES: dict[str, type] = {
    "disabled_optimizers": list,
    **dict.fromkeys(("intra_op_num_threads", "inter_op_num_threads", "log_severity_level", "log_verbosity_level"), int),
    **dict.fromkeys(("io_binding", "enable_cpu_mem_arena", "enable_mem_pattern", "enable_mem_reuse"), bool),
    "use_deterministic_compute": bool,
    "load_from_bytes": bool,
}
_TYPE_WORDS = {list: "a list of names", int: "a whole number", bool: "true or false"}
_PROVIDER_NAMES = {"cuda": "CUDA", "tensorrt": "Tensorrt", "directml": "Dml", "openvino": "OpenVINO", "qnn": "QNN"}
_PROVIDER_NAMES |= {"webgpu": "WebGpu", "coreml": "CoreML", "rocm": "ROCM", "migraphx": "MIGraphX", "azure": "Azure"}
_PROVIDER_NAMES |= {"xnnpack": "Xnnpack", "vitisai": "VitisAI", "nvtensorrtrtx": "NvTensorRTRTX", "cann": "CANN"}
_PRELOAD = """\
import contextlib, ctypes, pathlib

for pattern in {libraries!r}:
    for library in sorted(pathlib.Path(ort.__file__).parents[1].glob(pattern)):
        with contextlib.suppress(OSError):
            ctypes.CDLL(str(library))
if hasattr(ort, 'preload_dlls'):
    ort.preload_dlls()"""
_PLAIN_RUN = "def run(feed):\n    return session.run(None, feed)"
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


def option_problem(key: str, value: Option) -> str | None:
    if key in _ENUMS:
        is_known = isinstance(value, str) and value in _ENUMS[key]
        return None if is_known else f'"{value}" is not known; {spelling_hint(str(value), _ENUMS[key])}'
    if key in _TYPES:
        return None if type(value) is _TYPES[key] else f"should be {_TYPE_WORDS[_TYPES[key]]}"
    return None if "." in key else f"not a session option; {spelling_hint(key, [*_ENUMS, *_TYPES])}"


def setup_for(where: Where, settings: Settings, by_device: bool) -> OrtSetup:
    """``by_device`` where the provider is picked among get_ep_devices(), as plugins are."""
    setup = OrtSetup(attributes={"intra_op_num_threads": settings.threads or 1}, dims=dict(where.dims))
    for text in settings.custom_ops:
        (setup.custom_op_modules if is_module(text) else setup.custom_op_libraries).append(text)
    providers.configure(setup, where, settings, by_device)
    for key, value in settings.session_options.items():
        _set(setup, key, value)
    return setup


def _set(setup: OrtSetup, key: str, value: Option) -> None:
    if key in _ENUMS:
        setup.enums[key] = _ENUMS[key][str(value)]
    elif "." in key:
        setup.config[key] = as_text(value, "1", "0")
    elif key in ("disabled_optimizers", "io_binding", "load_from_bytes"):
        setattr(setup, key, value)
    else:
        setup.attributes[key] = value


def snippet(where: Where, setup: OrtSetup, path: str, by_device: bool, preamble: str = "") -> str:
    lines = ["import onnxruntime as ort", *preamble.splitlines()]
    if setup.variables:
        lines += ["import os", f"os.environ.update({setup.variables!r})"]
    if setup.libraries:
        lines += _PRELOAD.format(libraries=setup.libraries).splitlines()
    lines += ["", "options = ort.SessionOptions()"]
    lines += [f"options.add_free_dimension_override_by_name({name!r}, {size})" for name, size in setup.dims.items()]
    lines += [f"options.{key} = {value!r}" for key, value in setup.attributes.items()]
    lines += [f"options.{key} = ort.{member}" for key, member in setup.enums.items()]
    lines += [f"options.add_session_config_entry({key!r}, {value!r})" for key, value in setup.config.items()]
    for module in setup.custom_op_modules:
        lines += [f"import {module}", f"options.register_custom_ops_library({module}.get_library_path())"]
    lines += [f"options.register_custom_ops_library({library!r})" for library in setup.custom_op_libraries]
    name = f"{_PROVIDER_NAMES.get(where.provider or '', where.provider or 'CPU')}ExecutionProvider"
    arguments = [f"open({path!r}, 'rb').read()" if setup.load_from_bytes else repr(path), "options"]
    if by_device and where.provider:
        lines += _picking_a_device(where, setup, name)
    else:
        first = (name, setup.provider_options) if setup.provider_options else name
        arguments.append(f"providers={[first, *setup.helpers]!r}")
    arguments += [f"disabled_optimizers={setup.disabled_optimizers!r}"] if setup.disabled_optimizers else []
    lines += ["session = ort.InferenceSession(", *(f"    {argument}," for argument in arguments), ")", "", ""]
    return "\n".join([*lines, _BOUND_RUN if setup.io_binding else _PLAIN_RUN])


def _picking_a_device(where: Where, setup: OrtSetup, name: str) -> list[str]:
    options = [f"{key!r}: {value!r}" for key, value in setup.provider_options.items()]
    options += [f"{key!r}: plugin.{function}()" for key, function in setup.plugin_paths.items()]
    wanted = "plugin.get_ep_name()" if where.plugin else repr(name)
    registering = [
        f"import {where.plugin} as plugin",
        "ort.register_execution_provider_library(plugin.get_ep_name(), plugin.get_library_path())",
    ]
    return [
        *(registering if where.plugin else []),
        f"devices = [d for d in ort.get_ep_devices() if d.ep_name == {wanted}]",
        f"device = next(d for d in devices if d.device.type.name == {where.device.upper()!r})",
        f"options.add_provider_for_devices([device], {{{', '.join(options)}}})",
    ]
