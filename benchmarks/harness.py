"""What the benchmarks share: running the installed command on a matrix, and a few models."""

import atexit
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # It would slow every import, on either side.
SCRATCH = Path(tempfile.mkdtemp(prefix="onnx-matrix-benchmark-"))
atexit.register(shutil.rmtree, SCRATCH, ignore_errors=True)
ORCHESTRATE = str(Path(sys.executable).with_name("orchestrate"))
FAULTS = Path(__file__).parent.parent / "tests" / "data" / "faults"
MINILM = "hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx"
MINILM_INT8 = "hf://Xenova/all-MiniLM-L6-v2/onnx/model_quantized.onnx"


def runtime(*versions: str, name: str = "onnxruntime", extra: str = "") -> str:
    return f'[[runtime]]\nname = "{name}"\nversions = {json.dumps(versions)}\n{extra}\n'


def model(path: object, extra: str = "") -> str:
    return f"[[model]]\npath = {json.dumps(str(path))}\n{extra}\n"


def write_matrix(*parts: str, measure: str = "") -> Path:
    path = Path(tempfile.mkdtemp(dir=SCRATCH), "matrix.toml")
    path.write_text(f"[measure]\n{measure}\n" + "".join(parts))
    return path


def orchestrate(*arguments: object) -> dict:
    done = subprocess.run([ORCHESTRATE, *map(str, arguments), "--json"], capture_output=True, text=True)
    if done.returncode not in (0, 1, 3) or not done.stdout:
        sys.exit(done.stderr or done.stdout[:2000])
    return json.loads(done.stdout)


def timed(*arguments: object) -> tuple[float, dict]:
    """A run's seconds, and its report for the caller to check: a wrong verdict is not fast."""
    started = time.perf_counter()
    report = orchestrate(*arguments)
    return time.perf_counter() - started, report


def seconds(command: list, **options: object) -> float:
    started = time.perf_counter()
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True, **options)
    return time.perf_counter() - started


def python_of(runtime_and_version: str) -> str:
    """The Python of the cached venv that holds, say, "onnxruntime 1.27.0"."""
    cache = orchestrate("cache")
    entries = [entry for entry in cache["environments"] if entry["runtime"] == runtime_and_version]
    homes = [Path(cache["folder"], "envs", entry["key"]) for entry in entries]
    markers = {home: json.loads((home / "ready.json").read_text()) for home in homes}
    venvs = [home / marker["venv"] for home, marker in markers.items() if not marker.get("emulated")]
    venvs = [venv for venv in venvs if (venv / "lib" / "python{}.{}".format(*sys.version_info)).exists()]
    # The plainest: others hold more packages.
    return str(min(venvs, key=lambda venv: len([*venv.glob("lib/*/site-packages/*")])) / "bin" / "python")


def bare_loop_ms(python: str, code: str, duration: float = 1.0) -> float:
    """The median of a plain timing loop around ``run(feed)``, which ``code`` defines."""
    loop = f"""
import time
samples, until = [], time.perf_counter() + {duration}
while time.perf_counter() < until:
    started = time.perf_counter()
    run(feed)
    samples.append(time.perf_counter() - started)
print(sorted(samples)[len(samples) // 2] * 1e3)
"""
    environment = {
        **os.environ,
        "ORT_DISABLE_TELEMETRY": "1",
        "OPENVINO_TELEMETRY_OPTOUT": "1",
        "OPENBLAS_NUM_THREADS": "1",
    }
    return float(subprocess.check_output([python, "-I", "-c", code + loop], env=environment))


MINILM_FEED = """
import numpy as np
ids = np.random.default_rng(0).integers(0, 30522, (1, 128))
feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
"""


def layers(count: int, width: int, rows: int) -> Path:
    """A chain of equal layers that share one weight, so that the work is in proportion to their count."""
    weight = np.random.default_rng(0).standard_normal((width, width), np.float32) / np.float32(width**0.5)
    nodes = []
    for index in range(count):
        nodes.append(helper.make_node("MatMul", [f"x{index}", "w"], [f"h{index}"]))
        nodes.append(helper.make_node("Tanh", [f"h{index}"], [f"x{index + 1}"]))
    shape = [rows, width]
    return saved(f"layers-{count}-{width}-{rows}", nodes, {"x0": shape}, {f"x{count}": shape}, {"w": weight})


def saved(name: str, nodes: list, inputs: dict, outputs: dict, weights: dict | None = None) -> Path:
    """A model whose ports are float32, of these shapes."""
    ports = [
        [helper.make_tensor_value_info(port, onnx.TensorProto.FLOAT, shape) for port, shape in side.items()]
        for side in (inputs, outputs)
    ]
    tensors = [numpy_helper.from_array(np.asarray(value), key) for key, value in (weights or {}).items()]
    graph, path = helper.make_graph(nodes, name, *ports, tensors), SCRATCH / f"{name}.onnx"
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path


def verdict(text: str, met: bool) -> bool:
    print(f"{text}: {'met' if met else 'MISSED'}", flush=True)
    return met
