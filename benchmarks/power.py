"""A model with 5% more work against the model itself, 20 times, with a margin of 2%."""

import json
import statistics
import sys

import onnx_matrix
from harness import layers, model, runtime, verdict, write_matrix

more = model(layers(21, 256, 64), f"against = {json.dumps(str(layers(20, 256, 64)))}")
results = []
for seed in range(20):
    matrix = write_matrix(runtime("1.27.0"), more, measure=f"seed = {seed}\nmargin = 0.02\nprobe = false")
    results.append(onnx_matrix.run(matrix)["cells"][0]["latency"])
caught = sum(result["verdict"] == "slower" for result in results)
print(f"median ratio {statistics.median(result['ratio'] for result in results):.3f}, against 1.050 by construction")
sys.exit(not verdict(f"slower in {caught} of 20 (at least 18)", caught >= 18))
