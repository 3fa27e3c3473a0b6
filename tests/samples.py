"""Small models, matrix entries, wheels and stored runs for the tests."""

import base64
import hashlib
import json
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from onnx_matrix._reports.publish import publish
from onnx_matrix._store.folder import ResultsFolder
from onnx_matrix._store.recorder import new_run_id, store_whole
from onnx_matrix_schemas.cells import (
    Accuracy,
    Block,
    Counts,
    Latency,
    LedgerTotals,
    OperatorTime,
    OutputCounts,
    Profile,
)
from onnx_matrix_schemas.results import Explanation, Run, TargetInfo

DATA = Path(__file__).parent / "data"
FAULTS, TRACES = DATA / "faults", DATA / "traces"
OLD, NEW, OPENVINO = "1.24.4", "1.27.0", "2026.5.1"
FLOAT, INT64 = TensorProto.FLOAT, TensorProto.INT64
UNPINNED = '[[runtime]]\nname = "onnxruntime"\n'
UNREFEREED = "latency = false\nreferee = false"
NASTY = "=1+1|</script><script>window.ran=1</script>[red]x[/red]\x1b[2J\x00 @team"
_PYTHONS = {}
node, port = helper.make_node, helper.make_tensor_value_info


def runtime(*versions, name="onnxruntime", extra=""):
    return f'[[runtime]]\nname = "{name}"\nversions = {json.dumps(versions)}\n{extra}\n'


def model(path, extra=""):
    return f"[[model]]\npath = {json.dumps(str(path))}\n{extra}\n"


def fault(name, extra="", expected=True):
    files = {
        "inputs": FAULTS / name / "inputs.npz",
        **({"expected": FAULTS / name / "expected.npz"} if expected else {}),
    }
    keys = "".join(f"{key} = {json.dumps(str(path))}\n" for key, path in files.items() if path.exists())
    return model(FAULTS / name / "model.onnx", keys + extra)


def save(path, nodes, inputs, outputs, opset=17, **weights):
    tensors = [numpy_helper.from_array(np.asarray(value), name) for name, value in weights.items()]
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("ai.onnx.ml", 3)]
    onnx.save(
        helper.make_model(helper.make_graph(nodes, "g", inputs, outputs, tensors), ir_version=9, opset_imports=opsets),
        path,
    )
    return path


def graph_model(graph, opset=17, **weights):
    """From ONNX's own text form."""
    opsets = f'"": {opset}, "ai.onnx.ml": 3' + ', "com.microsoft": 1' * ("com.microsoft" in graph)
    proto = onnx.parser.parse_model(f"<ir_version: 8, opset_import: [{opsets}]> g {graph}")
    proto.graph.initializer.extend(numpy_helper.from_array(np.asarray(value), name) for name, value in weights.items())
    return proto


def parsed(path, graph, **weights):
    onnx.save(graph_model(graph, **weights), path)
    return path


def one_op(path, op="Neg", element_type=FLOAT, shape=(4,), **attributes):
    ports = [port(name, element_type, shape) for name in "xy"]
    return save(path, [node(op, ["x"], ["y"], **attributes)], ports[:1], ports[1:])


def wheel(folder, name, version, files, *requirements):
    info = f"{name}-{version}.dist-info"
    files = {
        **files,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        + "".join(f"Requires-Dist: {text}\n" for text in requirements),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    sums = {
        file: base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).rstrip(b"=")
        for file, text in files.items()
    }
    record = [f"{file},sha256={sums[file].decode()},{len(text.encode())}" for file, text in files.items()]
    path = folder / f"{name}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for file, text in {**files, f"{info}/RECORD": "\n".join([*record, f"{info}/RECORD,,"])}.items():
            archive.writestr(zipfile.ZipInfo(file), text)
    return path


def saboteur(folder):
    """Matrix lines that put data/saboteur.py into a real runtime's venv."""
    files = {"saboteur.py": (DATA / "saboteur.py").read_text(), "saboteur.pth": "import saboteur\n"}
    return f'packages = ["{wheel(folder, "saboteur", "1.0", files).name}"]'


def stored_run(outcomes, night=0, spec="", **header):
    """``outcomes`` maps (model, version) to a status, "mismatch", or a ratio."""
    versions = list(dict.fromkeys(version for _, version in outcomes))
    targets = [
        TargetInfo(
            target=f"onnxruntime-{v}-cpu", runtime="onnxruntime", version=v, device="cpu", spec=(index and spec) or v
        )
        for index, v in enumerate(versions)
    ]
    started = 1.8e9 + night * 86400
    run = Run(
        id=new_run_id(started), started=started, finished=started + 1, state="complete", targets=targets, **header
    )
    run.fail_on = ["broken", "mismatch", "slower"]
    for (name, version), outcome in outcomes.items():
        run.planned.setdefault(name, []).append(versions.index(version))
        ran = outcome == "mismatch" or not isinstance(outcome, str)
        run.cells.append(targets[versions.index(version)].cell(name, "ok" if ran else outcome))
        change(run, -1, baseline=targets[0].target, finished=started, run=run.id)
        if run.cells[-1].status == "ok":
            accuracy = Accuracy(verdict="mismatch" if outcome == "mismatch" else "match", reference=targets[0].target)
            change(run, -1, accuracy=accuracy, ledger=ledger(**{"differed" if outcome == "mismatch" else "matched": 1}))
        if not isinstance(outcome, str):
            times = dict.fromkeys(("p50_ms", "p90_ms", "p99_ms", "load_ms", "first_ms", "throughput_per_s"), outcome)
            verdict = "baseline" if version == versions[0] else "slower" if outcome > 1.05 else "same"
            block = Block(load_ms=1, peak_memory_mb=1, warmup_ms=[], turns_ms=[[outcome, outcome * 1.1]])
            speed = {"verdict": verdict, "ratio": outcome, "baseline": targets[0].target}
            change(run, -1, latency=Latency(samples=2, blocks=[block], **speed, **times))
    return run


def change(run, place, /, **fields):
    run.cells[place] = run.cells[place].model_copy(update=fields)


def ledger(**outcome):
    """Of one sample with one output."""
    return LedgerTotals(planned=1, samples=Counts(**outcome), outputs={"y": OutputCounts(**outcome)})


def _venvs(project, runtime_and_version):
    cache = project.json("cache")
    homes = [
        Path(cache["folder"], "envs", item["key"])
        for item in cache["environments"]
        if item["runtime"] == runtime_and_version
    ]
    markers = {home: json.loads((home / "ready.json").read_text()) for home in homes}
    return [home / marker["venv"] for home, marker in markers.items() if not marker.get("emulated")]


def python_of(project, version, name="onnxruntime"):
    """The Python of a real venv that holds this release."""
    if (name, version) not in _PYTHONS:
        project.run(
            one_op(project.folder / "any.onnx"), "-r", f"{name}@{version}", "--check-only", "--out", "any", code=0
        )
        plainest = min(
            _venvs(project, f"{name} {version}"), key=lambda venv: len([*venv.glob("lib/*/site-packages/*")])
        )
        _PYTHONS[name, version] = str(plainest / "bin" / "python")
    return _PYTHONS[name, version]


def sabotaged_python(project):
    project.matrix(runtime(NEW, extra=saboteur(project.folder)), model(one_op(project.folder / "any.onnx")))
    project.run("matrix.toml", "--out", "any", code=0)
    current = (DATA / "saboteur.py").read_text()
    files = (
        file for venv in _venvs(project, f"onnxruntime {NEW}") for file in venv.glob("lib/*/site-packages/saboteur.py")
    )
    return str(next(file for file in files if file.read_text() == current).parents[3] / "bin" / "python")


def scale(path, factor, **saving):
    ports = [port(name, FLOAT, [300]) for name in "xy"]
    save(path, [node("Mul", ["x", "w"], ["y"])], ports[:1], ports[1:], w=np.full(300, factor, np.float32))
    if saving:
        loaded = onnx.load(path)
        (path.parent / saving["location"]).unlink(missing_ok=True)
        onnx.save(loaded, path, save_as_external_data=True, **saving)


class Repository:
    def __init__(self, project):
        self.project, self.folder = project, project.folder
        self.git("init", "-q", "-b", "main")
        scale(self.folder / "scale.onnx", 2)
        self.write({"requirements.txt": f"onnxruntime=={OLD}\n", ".gitignore": ".queue\n"})
        project.matrix(UNPINNED, model("scale.onnx"))

    def git(self, *arguments):
        who = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
        return subprocess.check_output(["git", *who, *arguments], cwd=self.folder, text=True)

    def write(self, files):
        for name, text in files.items():
            (self.folder / name).parent.mkdir(exist_ok=True, parents=True)
            (self.folder / name).write_text(text)

    def commit(self):
        self.git("add", "-A")
        self.git("commit", "-qm", "A change")

    def state(self):
        files = (path for path in self.folder.rglob("*") if not {".git", ".queue"} & set(path.parts))
        return {path: path.stat().st_mtime_ns for path in files}, self.git("status", "--porcelain")

    def gate(self, code, *more):
        before = self.state()
        report = self.project.json("gate", "matrix.toml", "--base", "main", *more, code=code)
        assert self.state() == before
        return report


def published(folder, run):
    store_whole(ResultsFolder(folder), run)
    return publish(run, ResultsFolder(folder))


def with_hostile_text(folder):
    run = stored_run({(NASTY, "1"): 1, (NASTY, "2"): "crashed", (NASTY, "3"): 2})
    change(run, 1, message=NASTY, log=NASTY)
    row = OperatorTime(op=NASTY, node=NASTY, ms=2, baseline_ms=1, delta_ms=1, share=1, significant=True)
    change(run, 2, operators=[row], profile=Profile(runs=1, nodes=[row]))
    run.findings = [Explanation(model=NASTY, target=run.cells[1].target, runtime="", kind="broken", operator=NASTY)]
    published(folder, run)
    return folder
