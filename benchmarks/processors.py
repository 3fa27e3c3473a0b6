"""Both MiniLM files on two releases and an emulated Neoverse N1, against a bare script that makes the same calls."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from harness import MINILM, MINILM_INT8, SCRATCH, model, orchestrate, runtime, timed, verdict, write_matrix

BARE = """
import json, sys, numpy as np, onnxruntime as ort
options = ort.SessionOptions()
options.intra_op_num_threads = 1
for path, shapes in json.loads(sys.argv[1]).items():
    session = ort.InferenceSession(path, options)
    for shape in shapes:
        ids = np.random.default_rng(0).integers(0, 30522, shape)
        session.run(None, {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids * 0})
"""
os.environ |= {"ONNX_MATRIX_CACHE": str(SCRATCH / "cache"), "ORT_DISABLE_TELEMETRY": "1"}
entries = runtime("1.28.0", "1.29.0", extra='processors = ["neoverse-n1"]'), model(MINILM), model(MINILM_INT8)
cold_s, report = timed(write_matrix(*entries))
assert report["exit_code"] == 0, "a false alarm"

# Without probes, the calls are known: each file's sample, twice.
warm_s, report = timed(write_matrix(*entries, measure="probe = false"))
assert report["exit_code"] == 0, "a false alarm"
infos = [cell["model_info"] for cell in report["cells"]]
calls = json.dumps({info["path"]: [info["inputs"][0]["shape"]] * 2 for info in infos})
cache = orchestrate("cache")
homes = [Path(cache["folder"], "envs", item["key"]) for item in cache["environments"]]
markers = {home: json.loads((home / "ready.json").read_text()) for home in homes}
started = time.perf_counter()
for home, marker in markers.items():
    if marker["emulated"]:
        subprocess.run([home / marker["venv"] / "bin" / "python", "-c", BARE, calls], check=True)
bare_s = time.perf_counter() - started
met = [
    verdict(f"from an empty cache, with probes: {cold_s:.0f} s (under 180)", cold_s < 180),
    verdict(f"{warm_s:.0f} s against {bare_s:.0f} s, {warm_s / bare_s:.2f}x (at most 1.5)", warm_s <= 1.5 * bare_s),
]
sys.exit(not all(met))
