"""Real faults of weight: is each called heavier on its bad release, and on no other? false_alarms.py has the null."""

import sys

import numpy as np
from onnx import helper

from harness import FAULTS, MINILM, model, orchestrate, runtime, saved, verdict, write_matrix

LEAK = FAULTS.parent / "serving" / "ort-leak-object-strings"
nodes = [helper.make_node("DequantizeLinear", ["q", "scale"], ["w"]), helper.make_node("MatMul", ["x", "w"], ["y"])]
weights = {"q": np.random.default_rng(0).integers(-127, 128, (2560, 2560), np.int8), "scale": np.float32(0.01)}
slow_load = saved("slow-load", nodes, {"x": [1, 2560]}, {"y": [1, 2560]}, weights)
CASES = {
    "growth": (
        runtime("1.21.0", "1.22.1", "1.20.1"),
        model(LEAK / "model.onnx", f"samples = '{LEAK}/calls'"),
        "serve = {}",
    ),
    "load": (runtime("1.24.4", "1.23.0", "1.27.0"), model(slow_load), ""),
    "memory": (runtime("1.24.4", "1.27.0") + runtime("2026.5.1", name="openvino"), model(MINILM), ""),
}

met = []
for aspect, (targets, entry, measure) in CASES.items():
    right = 0
    for seed in range(3):
        *sound, bad = orchestrate(write_matrix(targets, entry, measure=f"seed = {seed}\n{measure}"))["cells"]
        found = next((weight for weight in bad["heavier"] if weight["aspect"] == aspect), None)
        right += bool(found) and not any(cell["heavier"] for cell in sound)
    met.append(verdict(f"{aspect} on {bad['target']} in {right} of 3, as {found}", right == 3))
sys.exit(not all(met))
