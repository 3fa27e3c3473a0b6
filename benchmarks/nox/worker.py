"""One (runtime, model) cell: outputs, latency samples, per-op-type times. BERT-style inputs only."""

import collections
import json
import os
import sys
import time
from pathlib import Path

import numpy as np

spec, model = sys.argv[1:]
out = Path(os.environ["PEER_OUT"], Path(model).stem, spec)
out.mkdir(parents=True, exist_ok=True)
ids = np.random.default_rng(0).integers(1000, 30000, (1, 128))
feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
WARMUP, RUNS, PROFILED = 10, 50, 10


def load(profile):
    """Return (run, ops); ops() gives (op type, microseconds) for PROFILED runs."""
    if spec.startswith("onnxruntime"):
        import onnxruntime as ort

        so = ort.SessionOptions()
        so.intra_op_num_threads, so.enable_profiling, so.profile_file_prefix = 1, profile, str(out / "trace")
        sess = ort.InferenceSession(model, so, providers=["CPUExecutionProvider"])
        run = lambda: sess.run(None, feed)[0]

        def ops():
            for _ in range(PROFILED):
                run()
            events = json.loads(Path(sess.end_profiling()).read_text())
            start = [e["ts"] for e in events if e["name"] == "model_run"][-PROFILED]
            return [(e["args"]["op_name"], e["dur"]) for e in events if e["cat"] == "Node" and e["ts"] >= start]
    else:
        import openvino as ov

        config = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32", "PERF_COUNT": profile}
        req = ov.Core().compile_model(model, "CPU", config).create_infer_request()
        run = lambda: req.infer(feed)[0]

        def ops():
            for _ in range(PROFILED):
                run()
            return [(p.node_type, p.real_time.total_seconds() * 1e6 * PROFILED) for p in req.profiling_info]

    for _ in range(WARMUP):
        run()
    return run, ops


try:
    run, _ = load(False)
    np.save(out / "y.npy", run())
    ms = []
    for _ in range(RUNS):
        t = time.perf_counter()
        run()
        ms.append((time.perf_counter() - t) * 1e3)
    by_op = collections.Counter()
    for op, us in load(True)[1]():
        by_op[op] += us / PROFILED / 1e3
    result = {"ms": ms, "ops": by_op}
except Exception as e:
    result = {"error": str(e)}
(out / "result.json").write_text(json.dumps(result))
