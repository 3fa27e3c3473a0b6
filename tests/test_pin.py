import onnx

import onnx_matrix
from onnx_matrix._plan.targets import Target
from onnx_matrix._runtimes.settings import Settings
from onnx_matrix._sweep.fingerprints import of_targets
from onnx_matrix_schemas.matrix import Runtime
from onnx_matrix_schemas.results import TargetInfo
from samples import FAULTS, NEW, UNREFEREED, fault, model, one_op, runtime

FOREST = "ort-forest-binary-probabilities"


def strip(pin):
    return {item["version"]: sorted(reason["model"] for reason in item["reasons"]) for item in pin["releases"]}


def test_faults_that_come_and_go_give_a_pin_with_and_without_workarounds(project):
    project.matrix(runtime("1.24.4"), fault(FOREST), fault("ort-dequantize-matmul-precision"), model("builtin:cnn"))
    found = project.json("pin", "--up-to", NEW, code=0)
    [pin] = found["pins"]
    assert (pin["runtime"], pin["device"], pin["version"]) == ("onnxruntime", "cpu", "1.24.4")
    precision = "ort-dequantize-matmul-precision"
    both = [precision, FOREST]
    assert strip(pin) == {"1.25.0": [precision], "1.25.1": [precision], "1.26.0": both, NEW: both}
    avoided = {"session_options": {"disabled_optimizers": ["QDQSelectorActionTransformer"]}}
    assert (pin["with_workarounds"]["version"], pin["with_workarounds"]["settings"]) == ("1.25.1", avoided)
    assert found["reused"] == 0 and not (project.folder / "results" / "runs").exists()

    said = project.run("pin", "--up-to", NEW, code=0).stdout
    assert "\n    onnxruntime==1.24.4\n" in said and "Reused 18 stored cells" in said
    assert max(len(line) for line in said.splitlines() if not line.startswith("    ")) <= 80


def test_only_a_release_whose_outputs_pass_is_timed_and_changed_data_is_run_again(project, monkeypatch):
    monkeypatch.setenv("ONNX_MATRIX_QUEUE", project.environment["ONNX_MATRIX_QUEUE"])
    measure = 'preset = "quick"\nmargin = 0.9\nprofile = false'
    matrix = project.matrix(runtime("1.24.4"), fault(FOREST), measure=measure)
    [pin] = onnx_matrix.pin(matrix, up_to=NEW, workarounds=False)["pins"]
    assert (pin["version"], pin["not_tried"], pin["requirements"]) == ("1.25.1", ["1.25.0"], ["onnxruntime==1.25.1"])
    cells = onnx_matrix.load(project.folder / "results" / "pin")["cells"]
    assert {cell["version"] for cell in cells if cell["latency"]} == {"1.24.4", "1.25.1"}
    project.matrix(runtime("1.24.4"), fault(FOREST, expected=False), measure=measure)
    assert onnx_matrix.pin(matrix, up_to="1.25", workarounds=False)["reused"] == 0


def test_a_model_that_the_baseline_cannot_load_is_judged_by_the_truth_or_not_at_all(project):
    parts = runtime("1.21.0"), model(FAULTS / "ort-ir-version-11" / "model.onnx")
    project.matrix(*parts)
    [pin] = project.json("pin", "--up-to", "1.25", code=0)["pins"]
    assert (pin["version"], pin["baseline_reasons"][0]["kind"]) == ("1.25.1", "broken")
    project.matrix(*parts, measure=UNREFEREED)
    [pin] = project.json("pin", "--up-to", "1.23", "--no-workarounds", code=3)["pins"]
    assert (pin["releases"][-1]["answer"], pin["releases"][-1]["reasons"][0]["kind"]) == ("unknown", "no_baseline")


def test_what_was_not_seen_pins_nothing(project):
    project.matrix(runtime("1.24.4"), model("builtin:cnn"))
    [pin] = project.json("pin", "--up-to", "1.24", code=0)["pins"]
    assert (pin["version"], pin["releases"]) == ("1.24.4", [])
    (project.folder / "models").mkdir()
    (project.folder / "models" / "cut.onnx").write_bytes(b"")
    project.matrix(runtime("1.24.4"), model("models"))
    [pin] = project.json("pin", code=3)["pins"]
    assert pin["version"] == "1.24.4" and "cut was not tested" in pin["unfinished"]


def test_a_library_of_operators_that_is_built_again_ends_the_reuse(tmp_path):
    entry = Runtime(name="onnxruntime", custom_ops=["ops.so"])
    info = TargetInfo(target="ort", runtime="onnxruntime", version=NEW, device="cpu")
    target, bases = Target(info, entry, Settings.of(entry, 1, tmp_path)), []
    for content in (b"first", b"the second", b"first"):
        (tmp_path / "ops.so").write_bytes(content)
        bases.append(of_targets(target, target))
    assert bases[0] == bases[2] != bases[1]


def test_where_no_release_is_right_the_newest_that_is_no_worse_is_given_with_its_fault(project):
    unloadable = one_op(project.folder / "unloadable.onnx", "Erf", onnx.TensorProto.UINT8)
    project.matrix(runtime("1.26.0"), model(unloadable), model("builtin:cnn"))
    [pin] = project.json("pin", "--up-to", NEW, "--no-workarounds", code=1)["pins"]
    assert (pin["version"], [(item["model"], item["kind"]) for item in pin["faults"]]) == (
        NEW,
        [("unloadable", "broken")],
    )
