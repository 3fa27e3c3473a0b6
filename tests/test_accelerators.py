"""No GPU or NPU runs here, so these check what each would be told, and how its results would be judged."""

import dataclasses
import json
from types import SimpleNamespace

import numpy as np
import pytest

from onnx_matrix._cluster.worker import Abilities
from onnx_matrix._compare.evidence import Asked, Evidence, Facts, Policy
from onnx_matrix._compare.operators import Kernel, cause_among
from onnx_matrix._inputs.static import constant_sizes
from onnx_matrix._models.builtin import builtin_path
from onnx_matrix._models.file import ModelFile
from onnx_matrix._models.samples import Sample
from onnx_matrix._models.traits import Traits
from onnx_matrix._plan.overrides import matrix_of
from onnx_matrix._plan.targets import Resolver
from onnx_matrix._runtimes import runtimes
from onnx_matrix._runtimes.kind import Where
from onnx_matrix._runtimes.settings import Settings
from onnx_matrix._runtimes.traces.ort import read_ort
from onnx_matrix._sessions.lab import Lab
from onnx_matrix._sessions.observe import observe
from onnx_matrix._sessions.session import Case
from onnx_matrix._system.progress import Progress
from onnx_matrix._timing.profile import Profiled, accounted
from onnx_matrix._verdict.judge import judge
from onnx_matrix_runner.adapters.ort_providers import Providers
from onnx_matrix_schemas.matrix import Measure
from onnx_matrix_schemas.wire import Job
from samples import NEW, OPENVINO, TRACES, model, runtime

ORT, DEFAULT = runtimes()["onnxruntime"], Settings(compute_precision="default")


def options(**values):
    return Settings(provider_options=values)


@pytest.mark.parametrize(
    ("where", "settings", "told", "precision"),
    [
        (Where(NEW, "gpu", "cuda"), Settings(), {"use_tf32": "0"}, "f32"),
        (Where(NEW, "gpu", "cuda"), DEFAULT, {"use_tf32": None}, "tf32"),
        (Where(NEW, "gpu", "cuda"), options(use_tf32=True), {"use_tf32": "1"}, "tf32"),
        (Where("1.17.1", "gpu", "cuda"), Settings(), {"NVIDIA_TF32_OVERRIDE": "0", "use_tf32": None}, "f32"),
        (Where(NEW, "gpu", "tensorrt"), Settings(), {"NVIDIA_TF32_OVERRIDE": "0", "use_tf32": None}, "f32"),
        (Where(NEW, "gpu", "tensorrt"), options(trt_fp16_enable=True), {"trt_fp16_enable": "True"}, "f16"),
        (Where("1.24.1", "gpu", "openvino"), Settings(), {"precision": "FP32"}, "f32"),
        (Where("1.24.1", "gpu", "openvino"), DEFAULT, {"precision": None}, "f16"),
        (Where("1.17.1", "gpu", "openvino"), DEFAULT, {"device_type": "GPU_FP16"}, "f16"),
        (Where("1.24.1", "npu", "openvino"), Settings(), {"precision": None}, "f16"),
        (
            Where(NEW, "npu", "qnn"),
            options(enable_htp_spill_fill_buffer=True),
            {"enable_htp_spill_fill_buffer": "1"},
            "f16",
        ),
        (Where(NEW, "cpu", "qnn"), options(backend_type="cpu"), {"backend_path": None}, None),
        (Where(NEW, "cpu", "qnn"), Settings(), {}, None),
        (
            Where(NEW, "cpu", "coreml"),
            options(EnableOnSubgraphs=False),
            {"MLComputeUnits": "CPUOnly", "EnableOnSubgraphs": "0"},
            "f32",
        ),
        (Where(NEW, "gpu", "coreml"), Settings(), {"MLComputeUnits": "CPUAndGPU", "ModelFormat": "MLProgram"}, "f32"),
        (Where(NEW, "npu", "coreml"), Settings(), {"MLComputeUnits": "CPUAndNeuralEngine"}, "f16"),
    ],
)
def test_each_provider_is_told_in_its_own_words(where, settings, told, precision):
    setup = ORT.setup(where, settings)
    said = setup["provider_options"] | setup["variables"]
    assert ({key: said.get(key) for key in told}, setup["precision"]) == (told, precision)


def test_core_ml_is_never_labelled_with_a_device_that_it_was_not_given():
    assert "auto" in ORT.unfit(Where("1.20.1", "npu", "coreml"), Settings())
    assert "choose with devices" in ORT.unfit(Where(NEW, "npu", "coreml"), options(MLComputeUnits="CPUOnly"))
    assert not ORT.proves_device(Where(NEW, "npu", "coreml"))


@pytest.mark.parametrize(
    ("device", "settings", "hint"), [("gpu", Settings(), "f32"), ("gpu", DEFAULT, None), ("npu", Settings(), None)]
)
def test_openvino_is_asked_for_float32_where_the_device_has_it(device, settings, hint):
    config = runtimes()["openvino"].setup(Where(OPENVINO, device), settings)["config"]
    assert config.get("INFERENCE_PRECISION_HINT") == hint


@pytest.mark.parametrize(
    ("device", "precision", "error", "verdict"),
    [
        ("gpu", "tf32", 2e-3, "match"),
        ("npu", "f16", 2e-3, "match"),
        ("npu", "f16", 0.2, "mismatch"),
        ("gpu", "f32", 2e-3, "mismatch"),
        ("cpu", "bf16", 2e-3, "mismatch"),
    ],
)
def test_the_tolerance_follows_an_accelerators_precision_on_either_side(device, precision, error, verdict):
    right = np.linspace(1, 2, 50, dtype=np.float32)
    exact = Evidence(Asked("cpu"), calls=[{"y": right}])
    facts = Facts(device, compute_precision=precision)
    other = Evidence(Asked("other", device=device), calls=[{"y": right * (1 + error)}], facts=facts)
    for pair in ((other, exact), (exact, other)):
        assert judge(*pair, Sample(({},)), Policy(Traits())).verdict == verdict


def test_only_the_sizes_that_no_sample_changes_are_fixed():
    graph = ModelFile.read("encoder", builtin_path("encoder")).graph
    feeds = [dict.fromkeys(("input_ids", "attention_mask"), np.ones((2, length), int)) for length in (5, 9)]
    dims, shapes = constant_sizes(graph, [Sample((feed,)) for feed in feeds])
    assert (dims, shapes["input_ids"]) == ({"batch_size": 2}, [2, -1])


@pytest.mark.slow
def test_openvinos_reshape_makes_the_model_static():
    [free] = Resolver(matrix_of(["builtin:cnn"], [f"openvino@{OPENVINO}"])).targets()
    case = Case(ModelFile.read("cnn", builtin_path("cnn")), dataclasses.replace(free, shapes={"image": [2, 3, 64, 64]}))
    with Lab(Measure(), Progress()) as lab:
        seen = [observe(lab, case, Sample(({"image": np.ones((size, 3, 64, 64), "f")},))) for size in (2, 3)]
    assert [bool(item.evidence.failure) for item in seen] == [False, True]


def test_tensorrt_keeps_its_engines_unless_the_user_chose_a_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    ort = SimpleNamespace(
        __file__=str(tmp_path / "a" / "b"), get_available_providers=lambda: ["TensorrtExecutionProvider"]
    )

    def chosen(settings):
        job = Job(
            "",
            [],
            "gpu",
            "tensorrt",
            None,
            ORT.setups(Where(NEW, "gpu", "tensorrt"), settings),
            cache_dir=str(tmp_path),
        )
        return Providers(ort).choose(job).setup.provider_options

    assert chosen(Settings()) == {"trt_engine_cache_enable": "True", "trt_engine_cache_path": str(tmp_path)}
    assert chosen(options(trt_engine_cache_enable=False)) == {"trt_engine_cache_enable": "False"}


def test_launch_times_are_labelled_and_give_no_difference():
    text = (TRACES / "ort-1.32.0-loop.json").read_text()
    on_gpu, on_cpu = read_ort(text.replace("CPUExecutionProvider", "CUDAExecutionProvider")), read_ort(text)
    assert (on_gpu.launch_times, on_gpu.accelerator_us(), on_cpu.launch_times) == (True, None, False)
    kernel = Kernel("Conv", "a", "Conv", frozenset(), 1, [1.0] * 9)
    operators, profile = accounted(
        Profiled(on_gpu, [dataclasses.replace(kernel, ms=[2.0] * 9)]), Profiled(on_gpu, [kernel]), 1
    )
    assert profile.launch_times and cause_among(operators) is None


def test_a_worker_needs_the_device_and_the_runtime():
    def suits(devices, has_nvidia, name="onnxruntime", needs_nvidia=False):
        able = Abilities("", "", "linux", frozenset(devices), has_nvidia, frozenset({"onnxruntime"}), None)
        return able.suit(SimpleNamespace(needs_nvidia=needs_nvidia, info=SimpleNamespace(device="gpu", runtime=name)))

    assert suits({"gpu"}, False) and suits({"gpu"}, True, needs_nvidia=True)
    assert not (suits({"cpu"}, False) or suits({"gpu"}, False, needs_nvidia=True) or suits({"gpu"}, True, "other"))


@pytest.mark.parametrize("platform", ["linux", "windows"])
def test_cuda_and_tensorrt_environments_hold_their_libraries(project, platform):
    versions = ("1.20.2", "1.24.4", NEW, "1.32.0")
    project.matrix(
        *(runtime(*versions, extra=f'provider = "{name}"') for name in ("cuda", "trt")), model("builtin:cnn")
    )
    for target in project.json("plan", "--platform", platform, code=0)["targets"]:
        names, major = json.dumps(list(target["packages"])), 12 if target["version"] < NEW else 13
        assert all(part in names for part in ("nvidia-cublas", "nvidia-cuda-runtime", f"nvidia-cudnn-cu{major}"))
        assert (f"tensorrt-cu{major}-libs" in names) == (target["provider"] == "tensorrt")
