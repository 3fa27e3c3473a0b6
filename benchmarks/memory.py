"""The parent's peak memory while it compares an 80 MB output, by element and under each kind of cosine."""

import contextlib
import json
import subprocess
import sys
import time

import psutil
from onnx import helper

from harness import ORCHESTRATE, model, runtime, saved, verdict, write_matrix

LIMITS = {
    "by element": "",
    "a tolerance of cosine": "tolerance = { cosine = 0.99 }",
    "an agreement of cosine": 'agreement = { metric = "cosine", at_least = 0.99 }',
}


def peak_mb(entry: str) -> float:
    matrix, peak = (
        write_matrix(runtime("1.27.0"), runtime("2026.5.1", name="openvino"), entry, measure="latency = false"),
        0,
    )
    process = psutil.Popen([ORCHESTRATE, matrix], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            peak = max(peak, process.memory_info().rss)
        time.sleep(0.005)
    cells = json.loads((matrix.parent / "results" / "report.json").read_text())["cells"]
    assert cells[1]["accuracy"]["verdict"] == "match", "a wrong verdict"
    return peak / 2**20


met = []
for shape in ([1, 20_000_000], [1, 20, 1000, 1000]):
    # The two runtimes round Tanh differently, so the outputs are not the same bytes.
    nodes = [helper.make_node("Expand", ["x", "shape"], ["wide"]), helper.make_node("Tanh", ["wide"], ["y"])]
    path = saved(f"rank-{len(shape)}", nodes, {"x": [*shape[:-1], 1]}, {"y": shape}, {"shape": shape})
    for name, keys in LIMITS.items():
        peak = peak_mb(model(path, keys))
        met.append(verdict(f"{shape}, {name}: {peak:.0f} MB (at most 400)", peak <= 400))
sys.exit(not all(met))
