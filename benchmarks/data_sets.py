"""10,000 sentences through MiniLM on two releases, against a bare loop; and the parent's memory as samples grow."""

import json
import subprocess
import sys
import time

import numpy as np
import psutil

from harness import ORCHESTRATE, SCRATCH, layers, model, orchestrate, python_of, runtime, verdict, write_matrix
from onnx_matrix._system.files import cache_root

VERSIONS, HUB = ("1.24.4", "1.27.0"), "hf://Xenova/all-MiniLM-L6-v2"
LOOP = """
import json, sys, numpy as np, onnxruntime as ort
options = ort.SessionOptions()
options.intra_op_num_threads = 1
session = ort.InferenceSession(sys.argv[1], options)
vectors = []
for row in json.load(open(sys.argv[2])):
    ids = np.array([row])
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    vectors.append(session.run(None, feed)[0].mean(axis=1))
np.save(sys.argv[3], np.concatenate(vectors))
"""
rng = np.random.default_rng(0)


def speed() -> bool:
    rows = [[101, *rng.integers(2000, 20000, rng.integers(6, 20)).tolist(), 102] for _ in range(10_000)]
    (SCRATCH / "rows.json").write_text(json.dumps(rows))
    (SCRATCH / "rows.py").write_text(
        "import json\ndef samples():\n    for ids in json.load(open('rows.json')):\n"
        "        yield dict(input_ids=ids, attention_mask=[1] * len(ids), token_type_ids=[0] * len(ids))\n"
    )
    path = f"{HUB}/onnx/model_quantized.onnx"
    orchestrate(write_matrix(runtime(*VERSIONS), model(path)), "--check-only")
    file = next(cache_root().glob("hub/Xenova_all-MiniLM*/onnx/model_quantized.onnx"))
    pythons = [python_of(f"onnxruntime {version}") for version in VERSIONS]
    keys = f'samples = "{SCRATCH}/rows.py:samples"\nagreement = {{ metric = "cosine", at_least = 0.9 }}'
    started = time.perf_counter()
    for python in pythons:
        subprocess.run([python, "-I", "-c", LOOP, file, SCRATCH / "rows.json", SCRATCH / "vectors"], check=True)
    bare, started = time.perf_counter() - started, time.perf_counter()
    cell = orchestrate(write_matrix(runtime(*VERSIONS), model(path, keys)), "--check-only")["cells"][1]
    ours = time.perf_counter() - started
    is_right = (cell["verdict"], cell["workload"]["compared"]) == ("pass", len(rows))
    return verdict(
        f"{ours:.1f} s against {bare:.1f} s, {ours / bare:.2f}x (at most 1.2)", is_right and ours <= 1.2 * bare
    )


def peak_mb(count: int) -> float:
    table = SCRATCH / f"{count}.csv"
    header = ",".join(f"c{index}" for index in range(16))
    np.savetxt(table, rng.standard_normal((count, 16)), "%.4f", ",", header=header, comments="")
    matrix = write_matrix(runtime(*VERSIONS), model(layers(2, 16, 1), f'samples = "{table}"'))
    parent, peak = psutil.Popen([ORCHESTRATE, matrix, "--check-only"], stdout=subprocess.DEVNULL), 0
    while parent.poll() is None:
        peak = max(peak, parent.memory_info().rss)
        time.sleep(0.02)
    cell = json.loads((matrix.parent / "results" / "report.json").read_text())["cells"][1]
    if (cell["verdict"], cell["workload"]["compared"]) != ("pass", count):
        sys.exit(f"a wrong result on {count} samples")
    return peak / 1e6


def memory() -> bool:
    few, many = peak_mb(10_000), peak_mb(100_000)
    return verdict(f"{many:.0f} MB against {few:.0f} MB, {many / few:.2f}x (at most 1.5)", many <= 1.5 * few)


sys.exit(not all([speed(), memory()]))
