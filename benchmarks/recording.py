"""1,000 calls of MiniLM on one thread, recorded and not."""

import statistics
import sys

from harness import MINILM, MINILM_FEED, ORCHESTRATE, SCRATCH, orchestrate, python_of, seconds, verdict
from onnx_matrix._system.files import cache_root

orchestrate(MINILM, "-r", "onnxruntime@1.27.0", "--check-only", "--out", SCRATCH / "results")
file = next(cache_root().glob("hub/Xenova_all-MiniLM*/onnx/model.onnx"))
code = f"""{MINILM_FEED}
import onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession({str(file)!r}, options)
for _ in range(1000):
    session.run(None, feed)
"""
application, ratios = [python_of("onnxruntime 1.27.0"), "-c", code], []
for turn in range(3):
    out = SCRATCH / str(turn)
    plain = seconds(application)
    recorded = seconds([ORCHESTRATE, "record", "--out", out, "--", *application])
    if len([*out.glob("*/calls/*.npz")]) != 301:
        sys.exit("the calls were not recorded")
    print(f"{recorded:.1f} s against {plain:.1f} s")
    ratios.append(recorded / plain)
sys.exit(not verdict(f"{statistics.median(ratios):.2f}x (at most 1.1)", statistics.median(ratios) <= 1.1))
