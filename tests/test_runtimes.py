"""Each runtime's knowledge is in one place, and a printed snippet asks of its runtime what the runner does."""

import ast
import re
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest

import onnx_matrix
from onnx_matrix._plan.matrix_file import validated
from onnx_matrix._plan.targets import Target
from onnx_matrix._runtimes import runtimes
from onnx_matrix._runtimes.kind import Where
from onnx_matrix._runtimes.settings import Settings
from onnx_matrix_runner.adapters import ort_providers
from onnx_matrix_runner.adapters.onnxruntime import OrtAdapter
from onnx_matrix_runner.adapters.openvino import OpenVinoAdapter
from onnx_matrix_schemas.matrix import Runtime
from onnx_matrix_schemas.results import TargetInfo
from onnx_matrix_schemas.wire import Job

OPTIONS = {
    "graph_optimization_level": "basic",
    "session.x": True,
    "enable_mem_reuse": False,
    "disabled_optimizers": ["A"],
}


def test_no_other_package_tests_for_a_runtime_by_name():
    root = Path(onnx_matrix.__file__).parent
    files = [path for path in root.rglob("*.py") if "_runtimes" not in path.parts]
    texts = [
        (path.name, n.value)
        for path in files
        for n in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(n, ast.Constant)
    ]
    names = {*runtimes(), "session_options", "graph_optimization_level", "disabled_optimizers", "properties"}
    assert len(files) > 80 and [pair for pair in texts if pair[1] in names] == []


def job(kind, where, settings):
    return Job("m.onnx", [], where.device, where.provider, where.plugin, kind.setups(where, settings))


def recording_ort(monkeypatch, provider):
    """Stands in for providers that this machine lacks. It only writes down what it is asked."""
    ort, asked = MagicMock(__version__="1.27.0", __file__=__file__), {}
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")  # A snippet may set it.

    class Options(SimpleNamespace):
        def add_session_config_entry(self, key, value):
            if key != "session.record_ep_graph_assignment_info":
                setattr(self, key, value)

        def add_provider_for_devices(self, devices, options):
            self.by_device = (devices[0].ep_name, options)

    def session(path, options, providers=None, disabled_optimizers=(), enable_fallback=None):
        listed = [item if isinstance(item, tuple) else (item, {}) for item in providers or ()]
        asked.update({key: re.sub(r" id='\d+'", "", repr(value)) for key, value in vars(options).items()})
        asked.update(providers=listed, disabled=sorted(disabled_optimizers))
        return MagicMock(get_providers=lambda: [provider])

    device = SimpleNamespace(ep_name=provider, device=SimpleNamespace(type=SimpleNamespace(name="GPU")))
    ort.configure_mock(
        SessionOptions=Options,
        InferenceSession=session,
        get_available_providers=lambda: [provider],
        get_ep_devices=lambda: [device],
    )
    ort.GraphOptimizationLevel.ORT_ENABLE_BASIC = "basic"
    monkeypatch.setitem(sys.modules, "onnxruntime", ort)
    monkeypatch.setitem(
        sys.modules, "a_plugin", MagicMock(get_ep_name=lambda: provider, get_qnn_gpu_path=lambda: "libQnnGpu.so")
    )
    monkeypatch.setattr(ort_providers, "_PREPARATIONS", {})  # They only look for the device.
    return ort, asked


@pytest.mark.parametrize(
    ("provider", "where"),
    [
        ("CPU", Where("1.27.0")),
        ("Dml", Where("1.24.4", "gpu", "directml")),
        ("Tensorrt", Where("1.27.0", "gpu", "tensorrt")),
        ("OpenVINO", Where("1.17.1", "gpu", "openvino")),
        ("OpenVINO", Where("1.27.0", "gpu", "openvino", "a_plugin")),
        ("QNN", Where("1.27.0", "gpu", "qnn", "a_plugin")),
    ],
)
def test_onnx_runtimes_snippet_makes_the_runners_session(monkeypatch, provider, where):
    kind, settings = runtimes()["onnxruntime"], Settings(3, OPTIONS, {"level": 2} if where.provider else {})
    ort, by_runner = recording_ort(monkeypatch, f"{provider}ExecutionProvider")
    OrtAdapter(ort_providers.Providers(ort)).load(job(kind, where, settings))
    _, by_snippet = recording_ort(monkeypatch, f"{provider}ExecutionProvider")
    exec(kind.snippet(where, settings, "m.onnx"), {})
    assert by_snippet == by_runner and by_runner["intra_op_num_threads"] == "3"


@pytest.mark.parametrize("device", ["cpu", "auto", "gpu"])
@pytest.mark.parametrize("change", [Settings(), *runtimes()["openvino"].remedies])
def test_openvinos_snippet_makes_the_runners_session(monkeypatch, device, change):
    kind, where, settings = runtimes()["openvino"], Where("2026.5.1", device), Settings(2) | change
    by_runner, by_snippet = MagicMock(), MagicMock()
    by_runner.Core().available_devices = ["GPU"]
    OpenVinoAdapter(by_runner).load(job(kind, where, settings))
    monkeypatch.setitem(sys.modules, "openvino", by_snippet)
    exec(kind.snippet(where, settings, "m.onnx"), {})
    for method in ("compile_model", "set_property"):
        assert getattr(by_snippet.Core(), method).call_args == getattr(by_runner.Core(), method).call_args
    assert by_runner.Core().compile_model.called


def test_a_printed_matrix_entry_gives_the_same_target(tmp_path):
    entry = Runtime(
        name="ort", provider="openvino", python="3.12", allow_partial=False, session_options={'a."b': "x\\\x7f"}
    )
    info = TargetInfo(target="", runtime=entry.name, version="1.24.1", device="cpu", provider="openvino")
    target = Target(info, entry, Settings.of(entry, 2) | Settings(session_options=OPTIONS))
    document = {**tomllib.loads(target.matrix_entry("again")), "model": [{"path": "builtin:cnn"}]}
    [again] = validated(document, tmp_path).matrix.runtime
    assert (Settings.of(again, 1), again.python, again.allow_partial) == (target.settings, "3.12", False)
