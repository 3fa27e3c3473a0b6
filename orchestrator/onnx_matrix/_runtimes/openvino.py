"""Native OpenVINO."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType

from onnx_matrix._runtimes.kind import Axis, Packaging, RuntimeKind, Setup, Where, built_in_adapter, option_axes
from onnx_matrix._runtimes.settings import Option, Settings, as_text
from onnx_matrix_schemas.matrix import Tune
from onnx_matrix_schemas.setups import OpenVinoSetup

# It sends an analytics event on import, and OpenVINO works without it.
TELEMETRY_PACKAGE = "openvino-telemetry"
_PRECISION, _MODE = "INFERENCE_PRECISION_HINT", "EXECUTION_MODE_HINT"
_TUNED: Mapping[str, Sequence[Option]] = {
    "PERFORMANCE_HINT": ["LATENCY", "THROUGHPUT"],
    "NUM_STREAMS": [1, 2],
    _PRECISION: ["f32", "bf16", "f16"],
}


class OpenVino(RuntimeKind):
    name = "openvino"
    adapter = built_in_adapter(name)
    devices = ("cpu", "gpu", "npu", "auto")
    has_profiler = True
    packaging = Packaging(
        "openvino", "2023.0", for_versions={"<2024.4": ("numpy<2",)}, never_installed=(TELEMETRY_PACKAGE,)
    )
    keys = ("properties", "compute_precision")
    telemetry_off = MappingProxyType({"OPENVINO_TELEMETRY_OPTOUT": "1"})
    compiles_slowly = True
    witness_releases = ("2026.5.1",)
    memory_settings = (Settings(properties={"CPU_RUNTIME_CACHE_CAPACITY": 0}),)
    remedies = (
        Settings(properties={_MODE: "ACCURACY"}),
        Settings(properties={_PRECISION: "f32", _MODE: "PERFORMANCE"}),
        Settings(properties={_PRECISION: "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0}),
        Settings(properties={"SNIPPETS_MODE": "DISABLE"}),
    )

    def setup(self, where: Where, settings: Settings) -> Setup:
        return vars(_setup(where, settings))

    def snippet(self, where: Where, settings: Settings, path: str) -> str:
        setup = _setup(where, settings)
        sharing = "shared_memory" if where.version.startswith("2023.0") else "share_inputs"
        model = "model" if setup.shapes else repr(path)
        lines = [
            f"import {'openvino.runtime' if where.version.startswith('2023.0') else 'openvino'} as ov",
            "",
            "core = ov.Core()",
            *([f"core.set_property('CPU', {setup.cpu_properties!r})"] if setup.cpu_properties else []),
            "config = {",
            *(f"    {key!r}: {value!r}," for key, value in setup.config.items()),
            "}",
            *([f"model = core.read_model({path!r})", f"model.reshape({setup.shapes!r})"] if setup.shapes else []),
            f"request = core.compile_model({model}, {where.device.upper()!r}, config).create_infer_request()",
            "",
            "",
            "def run(feed):",
            f"    request.infer(feed, {sharing}=True)",
            "    return [tensor.data.copy() for tensor in request.output_tensors]",
        ]
        return "\n".join(lines)

    def axes(self, where: Where, settings: Settings, tune: Tune, most_threads: int) -> Iterator[Axis]:
        left_to_openvino = not settings.wants_model_precision or where.device not in ("cpu", "gpu")
        own = {**({_PRECISION: None} if left_to_openvino else {}), **settings.properties}
        for key, changes in option_axes("properties", _TUNED, own, tune):
            yield Axis(key, changes, needs_threads=key == "NUM_STREAMS", lowers_precision=key == _PRECISION)


def _setup(where: Where, settings: Settings) -> OpenVinoSetup:
    config = {key: as_text(value, "YES", "NO") for key, value in settings.properties.items()}
    # Pinned, every process would take the first cores, whatever else runs there.
    cpu = {"INFERENCE_NUM_THREADS": str(settings.threads or 1), "ENABLE_CPU_PINNING": "NO"}
    # The default is bfloat16 where the CPU has it and float16 on a GPU. The hint alone leaves dynamic quantisation on.
    is_exact = settings.wants_model_precision and not {_PRECISION, _MODE} & set(config)
    exact = {_PRECISION: "f32", _MODE: "ACCURACY"} if is_exact else {}
    shapes = {name: list(shape) for name, shape in where.shapes.items()}
    if where.device == "auto":
        # AUTO would serve the first inferences from the CPU while it compiles for another device.
        passed_on = {_MODE: "ACCURACY"} if is_exact else {}
        return OpenVinoSetup({"ENABLE_STARTUP_FALLBACK": "NO", **passed_on, **config}, cpu | exact, shapes)
    # An NPU has no float32.
    return OpenVinoSetup({**{"cpu": cpu | exact, "gpu": exact}.get(where.device, {}), **config}, shapes=shapes)
