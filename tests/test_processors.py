"""Other processors under the real emulator, and WebGPU on a real software driver."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet

from onnx_matrix._commands.gate.project import Pinned
from onnx_matrix._commands.gate.runtimes import Names, processors_for
from onnx_matrix._envs.pin_files import Demand
from onnx_matrix._system.processors import ARM, X86, HostProcessor, named_in
from onnx_matrix_runner.adapters import DeviceAbsent
from onnx_matrix_runner.adapters.ort_providers import Choice
from onnx_matrix_schemas.matrix import Runtime
from samples import DATA, NEW, OLD, model, one_op, runtime

VULKAN = Path(__file__).parent.parent / ".tools_cache"
emulated = pytest.mark.skipif(not shutil.which("qemu-aarch64"), reason="needs qemu-user")
WEBGPU = runtime("1.32.0", extra='provider = "webgpu"\ndevices = ["gpu", "cpu"]')


def case(name):
    folder = DATA / "processors" / name
    return model(folder / "model.onnx", f"inputs = {json.dumps(str(folder / 'inputs.npz'))}")


@emulated
def test_a_fault_of_one_arm_processor_is_found_and_never_timed(project):
    project.matrix(
        runtime("1.28.0", "1.29.0", extra='processors = ["graviton2", "native"]'),
        case("ort-fp16-matmul-long-sum"),
        top='fail_on = ["mismatch"]',
        measure='preset = "quick"\nprobe = false',
    )
    report = project.json("matrix.toml", code=1)
    assert [(item["target"].removeprefix("onnxruntime-"), item["answer"]) for item in report["answers"]] == [
        ("1.28.0-cpu", "baseline"),
        ("1.29.0-cpu", "yes"),
        ("1.28.0-cpu-neoverse-n1", "yes"),
        ("1.29.0-cpu-neoverse-n1", "no"),
    ]
    assert [(cell["emulated"], bool(cell["latency"])) for cell in report["cells"]][1:3] == [
        (False, True),
        (True, False),
    ]
    assert report["cells"][3]["accuracy"]["truth"] == "wrong"
    assert "emulated" in [caveat["kind"] for caveat in report["answers"][2]["caveats"]]


@emulated
def test_saturation_shows_on_avx2_alone_and_a_native_run_points_there(project):
    project.matrix(runtime(OLD), case("ort-u8s8-dynamic-quantize"), measure="latency = false\nprobe = false")
    assert "--processor haswell" in "".join(project.cells()[0]["notes"])
    cells = project.cells("--processor", "sse4", "--processor", "AVX2", code=1)
    assert [(cell["processor"], cell["accuracy"]["truth"]) for cell in cells] == [
        ("nehalem", "right"),
        ("haswell", "wrong"),
    ]


@emulated
def test_kernels_that_are_chosen_for_the_host_do_not_break_an_emulated_target(project):
    project.environment |= {"OPENBLAS_CORETYPE": "Haswell", "NPY_ENABLE_CPU_FEATURES": "X86_V3"}
    (project.folder / "requirements.txt").write_text(f"onnxruntime=={NEW}\n")
    (project.folder / "dot.py").write_text("import numpy, onnxruntime\nprint(numpy.ones(64) @ numpy.ones(64))")
    entries = model(one_op(project.folder / "m.onnx")), '[[app]]\ncommand = ["python", "dot.py"]\n'
    project.matrix(runtime(NEW, extra='processors = "nehalem"'), *entries, measure="latency = false\nprobe = false")
    assert [cell["status"] for cell in project.cells()] == ["ok", "ok"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the emulator")
@pytest.mark.parametrize(("version", "mend"), [(None, "apt-get install"), ("3.1.0", "needs qemu 4.2 or later")])
def test_an_emulator_that_is_missing_or_old_is_unknown_with_the_command(project, version, mend):
    project.matrix(runtime(NEW, extra='processors = "nehalem"'), model("builtin:cnn"))
    programs = project.folder / "bin"
    programs.mkdir()
    (programs / "sh").symlink_to(shutil.which("sh"))
    if version:
        (programs / "qemu-x86_64").write_text(f"#!/bin/sh\necho qemu-x86_64 version {version}\n")
        (programs / "qemu-x86_64").chmod(0o755)
    project.environment["PATH"] = str(programs)
    [cell] = project.cells(code=3)
    assert cell["status"] == "env_error" and mend in cell["message"]


def test_a_host_that_is_the_processor_runs_it_natively():
    graviton = HostProcessor(ARM, named_in("CPU implementer\t: 0x41\nCPU part\t: 0xd0c\n"))
    assert [graviton.emulates(name) for name in ("native", "neoverse-n1", "cortex-a72")] == [False, False, True]
    ryzen = HostProcessor(X86, named_in("vendor_id\t: AuthenticAMD\ncpu family\t: 25\nmodel\t\t: 60\n"))
    assert ryzen.emulates("haswell")


@pytest.mark.skipif(
    not ("VK_ICD_FILENAMES" in os.environ or (VULKAN / "share" / "vulkan").exists()), reason="needs lavapipe"
)
def test_webgpu_really_runs_on_a_software_adapter_and_is_never_a_gpu(project):
    project.matrix(
        runtime("1.32.0"),
        WEBGPU,
        model("builtin:cnn"),
        case("ort-fp16-matmul-long-sum"),
        measure='preset = "quick"\nprofile = true\nprobe = false',
    )
    if "VK_ICD_FILENAMES" not in os.environ:
        project.environment["VK_ICD_FILENAMES"] = str(next(VULKAN.glob("share/vulkan/icd.d/lvp_icd*")))
        project.environment["LD_LIBRARY_PATH"] = str(VULKAN / "lib")
    _, gpu, software, _, _, summed = project.cells(code=1)
    assert (gpu["status"], software["accuracy"]["truth"], summed["accuracy"]["truth"]) == ("skipped", "right", "wrong")
    assert (software["simulated"], software["device_used"], software["latency"]) == (True, "cpu", None)
    assert "WebGpuExecutionProvider" in [item["provider"] for item in software["placement"]] and software["operators"]
    project.run("conform", "matrix.toml", code=0)

    project.environment["VK_ICD_FILENAMES"] = "absent.json"
    without = project.cells("--check-only", "-k", "cnn", code=3)[-1]
    assert without["status"] == "env_error" and "mesa-lavapipe" in without["message"]


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_session_that_holds_no_gpu_is_not_called_one():
    """A display adapter with only a software driver cannot be had here, so the session is a stand-in."""

    class Started:
        def get_providers(self):
            return ["WebGpuExecutionProvider"]

    with pytest.raises(DeviceAbsent):
        Choice("WebGpuExecutionProvider", "gpu", may_be_software=True).create(object, lambda *_: Started())


@emulated
def test_a_native_target_is_no_yes_for_its_speed_against_an_emulated_baseline(project):
    entries = runtime(OLD, extra='processors = "nehalem"'), runtime(NEW), model(one_op(project.folder / "m.onnx"))
    project.matrix(*entries, top=f'baseline = "onnxruntime-{OLD}"', measure='preset = "quick"\nprobe = false')
    [reason] = project.json("matrix.toml", code=3)["answers"][1]["reasons"]
    assert reason["kind"] == "speed_undecided"


@pytest.mark.parametrize(
    ("named", "before", "after"),
    [
        ("native", {"==": OLD, "!=": NEW}, {"": NEW}),
        ("neoverse-n1", {"==": OLD, "!=": OLD}, {"==": OLD, "!=": NEW}),
    ],
    ids=["the ARM pin joins the other", "the matrix names only ARM"],
)
def test_the_gate_runs_each_architecture_that_either_side_pins_apart(named, before, after):
    def demand(sign, version):
        markers = (f'platform_machine {sign} "aarch64"',) if sign else ()
        return Demand("onnxruntime", SpecifierSet(f"=={version}"), markers=markers)

    entry = Runtime(name="onnxruntime", processors=[named])
    sides = [Pinned({"requirements.txt": [demand(*pin) for pin in pins.items()]}) for pins in (before, after)]
    assert {*processors_for(entry, Names.of(entry, Path()), sides)} == {"native", "neoverse-n1"}
