import platform
import subprocess
import sys
from types import SimpleNamespace

import pytest

from onnx_matrix._system import host
from onnx_matrix_runner.adapters import DeviceAbsent
from onnx_matrix_runner.adapters.ort_providers import Choice
from onnx_matrix_runner.adapters.windowsml import CatalogProviders
from onnx_matrix_schemas.wire import Job
from samples import NEW, OLD, TRACES, fault, model, runtime

TWO = model(TRACES / "models" / "two_partitions.onnx", "tolerance = { atol = 0.1, cosine = 0.9 }")
linux = pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="recorded on Linux x86-64")


def placed(cell):
    return {
        item["provider"].removesuffix("ExecutionProvider"): item["partitions"] or item["nodes"]
        for item in cell["placement"]
    }


@linux
def test_the_openvino_provider_offloads_partly_or_falls_back(project):
    strict = runtime("1.24.1", extra='provider = "openvino"\nlabel = "whole"\nallow_partial = false')
    npu = runtime("1.24.1", extra='provider = "openvino"\ndevices = "npu"')
    project.matrix(runtime("1.24.1", "1.22.0", extra='provider = "openvino"'), strict, npu, TWO, measure="budget = 1")
    partial, fallen, forbidden, absent = project.cells(code=1)
    assert (partial["target"], partial["status"], placed(partial)) == (
        "onnxruntime-1.24.1-openvino-cpu",
        "ok",
        {"CPU": 1, "OpenVINO": 2},
    )
    assert next(row["calls"] for row in partial["operators"] if row["op"] == "OpenVINO partition") == 2
    assert partial["profile"]["accelerator_us"] > 0
    assert (fallen["status"], fallen["latency"], list(placed(fallen))) == ("fallback", None, ["CPU"])
    assert (forbidden["status"], absent["status"]) == ("fallback", "skipped")


@linux
def test_qnns_simulator_is_labelled_and_is_never_an_npu(project):
    context = model(TRACES / "models" / "two_partitions_qnn_ctx.onnx")
    project.matrix(
        runtime("1.32.0", extra='provider = "qnn"\ndevices = ["cpu", "npu"]'),
        TWO,
        context,
        measure="latency = false\nprofile = true",
    )
    simulated, npu, compiled, _ = project.cells(code=0)
    assert (simulated["simulated"], simulated["device_used"], placed(simulated)) == (True, "cpu", {"CPU": 1, "QNN": 2})
    assert next(row for row in simulated["profile"]["nodes"] if row["node"] == "conv_a")["ms"] > 0
    assert npu["status"] == "skipped" and "available: cpu" in npu["message"]
    assert (compiled["status"], placed(compiled)["QNN"]) == ("ok", 2)


@pytest.mark.skipif(host.has_nvidia_gpu(), reason="this machine has a GPU")
def test_an_absent_gpu_is_skipped_unless_it_is_required(project):
    required = runtime(NEW, extra='provider = "tensorrt"\nrequire_device = true')
    project.matrix(runtime(NEW, extra='devices = ["cpu", "gpu"]'), required, TWO)
    cells = project.cells(code=3)
    assert [cell["status"] for cell in cells] == ["ok", "skipped", "env_error"]
    assert {"onnxruntime-gpu", "nvidia-cuda-runtime"} <= set(cells[1]["packages"]) and "onnxruntime" not in cells[1][
        "packages"
    ]


@linux
def test_free_dimensions_are_fixed_for_qnn_and_a_boolean_option_takes_effect(project):
    qnn = 'provider = "qnn"\ndevices = "cpu"\nallow_partial = false\n'
    dumping = (
        f"provider_options = {{ soc_model = 60, dump_json_qnn_graph = true, json_qnn_graph_dir = '{project.folder}' }}"
    )
    project.matrix(
        runtime(OLD), runtime("1.32.0", extra=qnn + dumping), model("builtin:cnn", "dims = { batch_size = 2 }")
    )
    report = project.json("matrix.toml", code=0)
    cell = report["cells"][1]
    assert (list(placed(cell)), cell["accuracy"]["verdict"], cell["compute_precision"]) == (["QNN"], "match", "f16")
    assert cell["accuracy"]["max_rel_error"] > 1e-4, "so float32's tolerance would have failed it"
    assert "lower_precision" in [item["kind"] for item in report["answers"][1]["caveats"]]
    assert len(cell["probes"]) > 9 and list(project.folder.glob("*QNN*.json"))


@linux
def test_a_provider_whose_libraries_do_not_load_fails_on_a_host_with_its_device(project):
    """The driver is a stand-in that only says that there is a GPU. The runtime and its loader are real."""
    venv, uv = project.folder / "mine", [sys.executable, "-m", "uv"]
    subprocess.run([*uv, "venv", "-q", "-p", sys.executable, venv], check=True)
    subprocess.run([*uv, "pip", "install", "-q", "-p", venv, f"onnxruntime-gpu=={OLD}"], check=True)
    driver = ["cc", "-shared", "-x", "c", "-", "-o", project.folder / "libcuda.so.1"]
    subprocess.run(driver, input=b"int cuInit(unsigned flags) { return 0; }", check=True)
    project.environment["LD_LIBRARY_PATH"] = str(project.folder)
    project.matrix('[[runtime]]\nname = "ort"\ninterpreter = "mine"\ndevices = "gpu"\n', model("builtin:cnn"))
    [cell] = project.cells(code=1)
    assert cell["status"] == "load_error" and "cannot open shared object file" in cell["message"]


@pytest.mark.skipif(sys.platform != "win32", reason="windowsml runs only on Windows")
def test_windowsml_pairs_run_from_real_venvs(project):
    project.matrix(runtime("1.24.5", "1.27.1", name="windowsml"), fault("ort-fp16-function-attribute"))
    old, new = project.cells(code=1)
    assert (old["status"], new["status"]) == ("ok", "load_error")
    assert "10 != 1" in new["message"]


def test_an_npu_is_first_tried_with_the_inner_fallback_forbidden():
    def create(error):
        def session(options, providers):
            if options.strict:
                raise RuntimeError(error)
            return SimpleNamespace(get_providers=lambda: ["OpenVINOExecutionProvider"])

        def options():
            made = SimpleNamespace(strict=False)
            made.add_session_config_entry = lambda *_: setattr(made, "strict", True)
            return made

        return Choice("OpenVINOExecutionProvider", "npu", forbid_inner_fallback=True).create(options, session)

    assert create("nodes are assigned to the default CPU EP")
    with pytest.raises(RuntimeError, match="NPU compilation"):
        create("NPU compilation failed")


def test_the_catalog_downloads_only_when_allowed_and_is_not_needed_for_directml(monkeypatch):
    """The catalog needs real Windows, so this one is a stand-in written from its documentation."""

    def device(name, kind):
        return SimpleNamespace(ep_name=name, device=SimpleNamespace(type=SimpleNamespace(name=kind)))

    devices, downloads = [device("DmlExecutionProvider", "GPU")], []
    ort = SimpleNamespace(__file__="absent", get_ep_devices=lambda: devices)
    ort.register_execution_provider_library = lambda name, path: devices.append(device(name, "NPU"))
    providers = CatalogProviders(ort)
    monkeypatch.setitem(sys.modules, "windowsml", None)
    assert providers.choose(Job("", [], "gpu", "directml")).name == "DmlExecutionProvider"
    assert providers.choose(Job("", [], "cpu")).name == "CPUExecutionProvider"
    entry = SimpleNamespace(
        name="VitisAIExecutionProvider", version="1.8", library_path="x.dll", ready_state="NotPresent"
    )
    entry.ensure_ready = lambda: downloads.append(entry)
    catalog = SimpleNamespace(find_all_providers=lambda: [entry])
    monkeypatch.setitem(sys.modules, "windowsml", SimpleNamespace(EpCatalog=lambda: catalog))
    with pytest.raises(DeviceAbsent, match="allow_download"):
        providers.choose(Job("", [], "npu"))
    assert downloads == []
    assert providers.choose(Job("", [], "npu", allow_download=True)).versions == {entry.name: "1.8"}
