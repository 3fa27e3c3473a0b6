"""Our p50 against a bare timing loop in the same venv, in alternation."""

import statistics
import sys

from harness import (
    MINILM,
    MINILM_FEED,
    bare_loop_ms,
    layers,
    model,
    orchestrate,
    python_of,
    runtime,
    verdict,
    write_matrix,
)

SMALL_FEED = "import numpy as np\nfeed = {'x0': np.random.default_rng(0).standard_normal((16, 64), np.float32)}\n"
SESSION = """
import functools, onnxruntime as ort
options = ort.SessionOptions()
options.intra_op_num_threads = {threads}
run = functools.partial(ort.InferenceSession({path!r}, options).run, None)
"""

met = []
for name, path, threads, feed in (
    ("small model", layers(6, 64, 16), 1, SMALL_FEED),
    ("MiniLM", MINILM, 2, MINILM_FEED),
):
    pairs = []
    for _ in range(9):
        matrix = write_matrix(runtime("1.24.4", "1.27.0"), model(path), measure=f"threads = {threads}\nprofile = false")
        cell = orchestrate(matrix, "--quick")["cells"][1]
        code = feed + SESSION.format(threads=threads, path=cell["model_info"]["path"])
        pairs.append((cell["latency"]["p50_ms"], bare_loop_ms(python_of("onnxruntime 1.27.0"), code, 2)))
    ratio, bare = statistics.median(ours / bare for ours, bare in pairs), statistics.median(bare for _, bare in pairs)
    text = f"{name}, {threads} threads: {ratio:.3f} of the bare loop's {bare:.4f} ms (within 3%, or 2 us)"
    met.append(verdict(text, abs(ratio - 1) <= max(0.03, 0.002 / bare)))
sys.exit(not all(met))
