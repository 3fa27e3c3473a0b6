"""Real regressions: is each called slower, and is the right operator put first?"""

import statistics
import sys

from harness import FAULTS, MINILM, MINILM_INT8, model, orchestrate, runtime, verdict, write_matrix

met = []
for name, path, threads, needed in (
    ("int8", MINILM_INT8, 1, 10),
    ("int8", MINILM_INT8, 2, 9),
    ("float32", MINILM, 1, 5),
):
    cells = []
    for seed in range(10):
        matrix = write_matrix(runtime("1.24.4", "1.27.0"), model(path), measure=f"threads = {threads}\nseed = {seed}")
        cells.append(orchestrate(matrix)["cells"][1])
    slower = sum(cell["latency"]["verdict"] == "slower" for cell in cells)
    ratio = statistics.median(cell["latency"]["ratio"] for cell in cells)
    first = sum(cell["operators"][0]["op"] == "LayerNormalization" for cell in cells)
    title = f"{name} MiniLM, {threads} threads, {ratio:.2f}x"
    met.append(verdict(f"{title}: slower in {slower} of 10 (at least {needed})", slower >= needed))
    met.append(verdict(f"{title}: LayerNormalization first in {first} of 10", first == 10))
gemm = orchestrate(write_matrix(runtime("1.28.0", "1.29.0"), model(FAULTS / "ort-slow-fp16-gemm" / "model.onnx")))
latency = gemm["cells"][1]["latency"]
met.append(
    verdict(f"float16 Gemm on 1.29.0: {latency['verdict']}, {latency['ratio']:.0f}x", latency["verdict"] == "slower")
)
sys.exit(not all(met))
