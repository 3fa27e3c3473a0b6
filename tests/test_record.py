"""Recording real applications in the runtimes' own venvs, and replaying them."""

import json
import sys
import tomllib

import numpy as np
import onnx

from samples import FLOAT, NEW, OLD, OPENVINO, node, one_op, parsed, port, python_of, save

HABITS = """
import multiprocessing, os, pathlib, subprocess, sys
import numpy as np
from onnxruntime import InferenceSession, OrtValue, SessionOptions, GraphOptimizationLevel

def child(value):
    session.run(None, {"x": np.full(value, value, "f"), "scale": np.array(2, "f")})
    os._exit(0)

options = SessionOptions()
options.graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_BASIC
options.add_session_config_entry("session.disable_prepacking", "1")
session = InferenceSession(pathlib.Path("scaled.onnx"), sess_options=options)
other = InferenceSession(open("negate.onnx", "rb").read())
assert isinstance(session, InferenceSession) and type(session).__name__ == "InferenceSession"
for index in range(1000):
    session.run([], {"x": [0.1, index], "scale": np.array(3, "f")})
session.run(output_names=["y"], input_feed={"x": np.ones(7, "f"), "scale": np.array(3, "f")})
other.run_with_ort_values(["y"], {"x": OrtValue.ortvalue_from_numpy(np.ones(4, "f"))})
binding = other.io_binding()
binding.bind_cpu_input("x", np.zeros(4, "f"))
binding.bind_output("y")
other.run_with_iobinding(binding)
try:
    other.run(None, {"x": np.ones(5, "f")})
except Exception:
    print("refused")
forked = multiprocessing.get_context("fork").Process(target=child, args=(9,))
forked.start()
forked.join()
print(os.environ.get("OWN_SITECUSTOMIZE"))
sys.exit(7)
"""
WITH_OPENVINO = """
import numpy as np, openvino as ov
core = ov.Core()
compiled = core.compile_model(core.read_model("negate.onnx"), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
compiled([np.full(4, 1, "f")])
request = compiled.create_infer_request()
request.infer({"x": np.full(4, 2, "f")})
request.start_async({0: np.full(4, 3, "f")})
request.wait()
queue = ov.AsyncInferQueue(compiled, 2)
queue.start_async(np.full(4, 4, "f"))
queue.wait_all()
"""


def calls_in(folder):
    return [dict(np.load(path)) for path in sorted((folder / "calls").glob("*.npz"))]


def record(project, python, script, code=0, out="out"):
    (project.folder / "app.py").write_text(script)
    return project.run("record", "--out", out, "--", python, "app.py", code=code)


def test_an_application_with_the_habits_of_real_libraries_is_recorded_and_replayed(project):
    folder, python = project.folder, python_of(project, OLD)
    one_op(folder / "negate.onnx")
    nodes = [node("Mul", ["x", "scale"], ["product"]), node("Add", ["product", "bias"], ["y"])]
    ports = [port("x", FLOAT, ["n"]), port("scale", FLOAT, [])], [port("y", FLOAT, ["n"])]
    path = save(folder / "scaled.onnx", nodes, *ports, bias=np.ones(1, "f"))
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="scaled.data", size_threshold=0)
    (folder / "site").mkdir()
    (folder / "site" / "sitecustomize.py").write_text("import os\nos.environ['OWN_SITECUSTOMIZE'] = 'ran'")
    inherited = project.environment.get("PYTHONPATH", "")
    wrapper = f"import subprocess, sys\nsys.exit(subprocess.call([sys.executable, '-c', {HABITS!r}]))"
    project.environment["PYTHONPATH"] = f"{folder / 'site'}:{inherited}".rstrip(":")

    done = record(project, python, wrapper, code=7)
    assert done.stdout == "refused\nran\n" and "holds your data" in done.stderr and "from bytes" in done.stderr
    calls = calls_in(folder / "out" / "scaled")
    assert len(calls) == 303 and {call["x"].shape for call in calls} == {(2,), (7,), (9,)}
    assert np.mean([call["x"][1] for call in calls]) > 400 and calls[0]["scale"].shape == ()
    assert [call["x"][0] for call in calls_in(folder / "out" / "negate")] == [1, 0]
    matrix = tomllib.loads((folder / "out" / "matrix.toml").read_text())
    (entry,) = matrix["runtime"]
    assert (entry["versions"], entry["python"]) == ([OLD, "latest"], "{}.{}".format(*sys.version_info))
    assert any(text.startswith("numpy==") for text in entry["packages"])
    assert [item["path"] for item in matrix["model"]] == ["../scaled.onnx", "../negate.onnx"]
    assert not list((folder / "out").rglob("*.onnx"))
    assert matrix["model"][0]["session_options"] == {
        "graph_optimization_level": "basic",
        "session.disable_prepacking": "1",
    }
    record(project, python, wrapper, code=7, out="again")
    assert [call["x"][1] for call in calls_in(folder / "again" / "scaled")] == [call["x"][1] for call in calls]

    cells = project.json("out/matrix.toml", "--check-only", code=0)["cells"]
    assert [(cell["workload"]["origin"], cell["workload"]["compared"]) for cell in cells[1::2]] == [
        ("recorded", 303),
        ("recorded", 2),
    ]


def test_openvino_is_recorded_however_it_is_called(project):
    one_op(project.folder / "negate.onnx")
    project.environment["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    assert "warning" not in record(project, python_of(project, OPENVINO, "openvino"), WITH_OPENVINO).stderr
    assert [call["x"][0] for call in calls_in(project.folder / "out" / "negate")] == [1, 2, 3, 4]
    (entry,) = tomllib.loads((project.folder / "out" / "matrix.toml").read_text())["runtime"]
    assert (entry["versions"], entry["properties"]) == ([OPENVINO, "latest"], {"INFERENCE_PRECISION_HINT": "f32"})
    project.run("out/matrix.toml", "--check-only", code=0)


SESSIONS = """
import shutil, tempfile, numpy as np, onnxruntime as ort
x = {"x": np.ones(4, "f")}
def session(name, change=lambda options: None):
    change(options := ort.SessionOptions())
    return ort.InferenceSession(name, options)
def layout(options):
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_LAYOUT
weights = ort.OrtValue.ortvalue_from_numpy(np.full(4, 9, "f"))
session("weights.onnx", lambda options: options.add_initializer("w", weights)).run(None, x)
session("fixed.onnx", lambda options: options.add_free_dimension_override_by_name("n", 4)).run(None, x)
session("layout.onnx", layout).run(None, x)
session("uncalled.onnx")
ort.InferenceSession(open("twin-2.onnx", "rb").read()).run(None, x)
session("sequence.onnx").run(None, {"x": [x["x"]]})
with tempfile.TemporaryDirectory() as folder:
    session(shutil.copy("layout.onnx", f"{folder}/homeless.onnx")).run(None, x)
moved = ort.InferenceSession("moved.onnx", providers=["AzureExecutionProvider"])
moved.set_providers(["CPUExecutionProvider"])
moved.run(None, x)
state, stateful = ort.OrtValue.ortvalue_from_numpy(np.ones(4, "f")), session("state.onnx")
binding = stateful.io_binding()
binding.bind_ortvalue_input("x", state)
binding.bind_ortvalue_output("y", state)
for _ in range(3):
    stateful.run_with_iobinding(binding)
"""


def test_a_replay_is_the_applications_session_or_says_how_it_is_not(project):
    folder = project.folder
    parsed(folder / "weights.onnx", "(float[4] x) => (float[4] y) { y = Mul(x, w) }", w=np.ones(4, "f"))
    parsed(folder / "sequence.onnx", "(seq(float[4]) x) => (int64 y) { y = SequenceLength(x) }")
    parsed(folder / "state.onnx", "(float[4] x) => (float[4] y) { y = Add(x, x) }")
    for name, op in (
        ("fixed", "Abs"),
        ("layout", "Neg"),
        ("moved", "Relu"),
        ("uncalled", "Exp"),
        ("twin-1", "Sin"),
        ("twin-2", "Sin"),
    ):
        one_op(folder / f"{name}.onnx", op, shape=["n"])
    record(project, python_of(project, NEW), SESSIONS)
    matrix = tomllib.loads((folder / "out" / "matrix.toml").read_text())
    entries = {entry["name"]: entry for entry in matrix["model"]}
    assert entries["layout"]["session_options"] == {"graph_optimization_level": "layout"}
    assert "samples" not in entries["uncalled"] and entries["twin-2"]["path"] == "../twin-2.onnx"
    assert entries["homeless"]["path"] == "homeless/model.onnx" and "provider" not in matrix["runtime"][0]
    assert [call["x"][0] for call in calls_in(folder / "out" / "state")] == [1, 2, 4]
    report = project.json("out/matrix.toml", "--check-only", "-r", f"onnxruntime@{NEW}", code=3)
    said = {cell["model"]: json.dumps(cell) for cell in report["cells"]}
    assert "add_initializer" in said["weights"] and "free dimensions" in said["fixed"]
    assert [cell["model"] for cell in report["cells"] if cell["status"] != "ok"] == ["sequence"]


OPENVINO_SESSIONS = """
import numpy as np, openvino as ov
from openvino.properties import streams
core = ov.Core()
compiled = core.compile_model("streams.onnx", "CPU", {streams.num(): streams.Num.AUTO})
ov.AsyncInferQueue(compiled, 2)[1].infer([np.full(4, 5, "f")])
core.compile_model("hetero.onnx", "HETERO:CPU")([np.ones(4, "f")])
"""


def test_openvinos_streams_queues_and_virtual_devices_are_replayed(project):
    one_op(project.folder / "streams.onnx")
    one_op(project.folder / "hetero.onnx", "Abs")
    project.environment["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    assert "HETERO:CPU" in record(project, python_of(project, OPENVINO, "openvino"), OPENVINO_SESSIONS).stderr
    assert [call["x"][0] for call in calls_in(project.folder / "out" / "streams")] == [5]
    assert 'NUM_STREAMS = "AUTO"' in (project.folder / "out" / "matrix.toml").read_text()
    cells = project.json("out/matrix.toml", "--check-only", code=0)["cells"]
    assert {(cell["status"], cell["device"]) for cell in cells} == {("ok", "cpu")}


def test_a_fault_in_recording_does_not_harm_the_application(project):
    one_op(project.folder / "negate.onnx")
    script = """
import glob, shutil, numpy, onnxruntime
session = onnxruntime.InferenceSession("negate.onnx")
shutil.rmtree(glob.glob("out/.recording/spool")[0])
print(session.run(None, {"x": numpy.ones(4, "f")})[0][0])
"""
    done = record(project, python_of(project, NEW), script)
    assert done.stdout == "-1.0\n" and "no call was recorded" in done.stderr


def test_a_folder_in_use_and_a_missing_program_are_refused_before_anything_runs(project):
    (project.folder / "mine").mkdir()
    (project.folder / "mine" / "notes.txt").write_text("keep")
    assert "not an empty folder" in project.run("record", "--out", "mine", "--", "true", code=2).stderr
    assert "no such program" in project.run("record", "--out", "new", "--", "no-such-app", code=2).stderr
    assert [path.name for path in project.folder.glob("[mn]*/*")] == ["notes.txt"]


def test_the_application_keeps_its_environment(project):
    project.environment.pop("OPENBLAS_NUM_THREADS", None)
    script = "import json, os\nprint(json.dumps(dict(os.environ)))"
    seen = json.loads(record(project, sys.executable, script).stdout)
    assert {key for key, value in seen.items() if project.environment.get(key) != value} - {"LC_CTYPE"} == {
        "PYTHONPATH"
    }
