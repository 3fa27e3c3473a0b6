"""The standard's 1,765 node tests on two releases, check only, against a plain script with one process a release.

python benchmarks/sweep.py FOLDER      (scripts/node_tests.py fetches that folder)
"""

import contextlib
import json
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import psutil

from harness import ORCHESTRATE, SCRATCH, model, orchestrate, python_of, runtime, verdict, write_matrix

PLAIN = """
import glob, os, sys
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import numpy as np, onnxruntime as ort
sys.path.append(sys.argv[2])
import onnx
options, passed = ort.SessionOptions(), 0
options.intra_op_num_threads = 1
for test in sorted(glob.glob(sys.argv[1] + "/*/")):
    files = lambda role: sorted(glob.glob(f"{test}/*/{role}_*"))
    read = lambda role: [onnx.numpy_helper.to_array(onnx.load_tensor(file)) for file in files(role)]
    try:
        session = ort.InferenceSession(test + "model.onnx", options)
        outputs = session.run(None, dict(zip([port.name for port in session.get_inputs()], read("input"))))
        for output, expected in zip(outputs, read("output")):
            np.testing.assert_allclose(output, expected, rtol=1e-3, atol=1e-7)
        passed += 1
    except Exception:
        pass
print(passed)
"""
VERSIONS, MATCHING = ("1.24.4", "1.27.0"), 1570 + 1623


def sweep(folder: Path) -> tuple[float, float, int]:
    """Seconds, the parent's peak megabytes, and matching cells. No probes or referee, like the script."""
    matrix = write_matrix(runtime(*VERSIONS), model(folder), measure="latency = false\nprobe = false\nreferee = false")
    started, peak = time.perf_counter(), 0
    process = psutil.Popen([ORCHESTRATE, matrix], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            peak = max(peak, process.memory_info().rss)
        time.sleep(0.05)
    taken, cells = (
        time.perf_counter() - started,
        json.loads((matrix.parent / "results/report.json").read_text())["cells"],
    )
    return taken, peak / 2**20, sum(bool(c["accuracy"]) and c["accuracy"]["verdict"] == "match" for c in cells)


def plain(folder: Path) -> tuple[float, int]:
    site = Path(psutil.__file__).parent.parent  # For onnx, which the runtimes' venvs lack.
    pythons, started = [python_of(f"onnxruntime {version}") for version in VERSIONS], time.perf_counter()
    said = [subprocess.check_output([p, "-I", "-c", PLAIN, folder, site], stderr=subprocess.DEVNULL) for p in pythons]
    return time.perf_counter() - started, sum(int(text.split()[-1]) for text in said)


tests = sorted(path.parent for path in Path(sys.argv[1]).absolute().glob("*/model.onnx"))
for test in tests[::10]:
    shutil.copytree(test, SCRATCH / "tenth" / test.name)
orchestrate(write_matrix(runtime(*VERSIONS), model("builtin:cnn"), measure="latency = false"))
small_s, small_mb, _ = sweep(SCRATCH / "tenth")
pairs = [(*sweep(tests[0].parent), *plain(tests[0].parent)) for _ in range(3)]
whole_s, whole_mb, matching, plain_s, passing = map(statistics.median, zip(*pairs, strict=True))
ratio = whole_s / plain_s
quick = verdict(f"{whole_s:.1f} s against the script's {plain_s:.1f} s: {ratio:.1f} times (at most 2.5)", ratio <= 2.5)
right = verdict(f"{matching} cells match; the script passes {passing}", matching >= MATCHING * 0.99)
growth = (
    f"for 10 times the cells: {small_s:.1f} to {whole_s:.1f} s, {small_mb:.0f} to {whole_mb:.0f} MB (at most 10 times)"
)
sys.exit(not (verdict(growth, max(whole_s / small_s, whole_mb / small_mb) <= 10) and right and quick))
