"""The standard's 1,765 node tests on two releases, check only, against one process for each cell.

python benchmarks/sweep.py FOLDER      (scripts/node_tests.py fetches that folder)

The naive script is timed on every tenth test, and scaled.
"""

import contextlib
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil

from harness import ORCHESTRATE, SCRATCH, model, orchestrate, python_of, runtime, seconds, verdict, write_matrix

NAIVE = """
import glob, sys
sys.path.append(sys.argv[2])
import numpy as np, onnx, onnxruntime as ort
files = lambda role: sorted(glob.glob(f"{sys.argv[1]}/*/{role}_*"))
read = lambda role: [onnx.numpy_helper.to_array(onnx.load_tensor(file)) for file in files(role)]
session = ort.InferenceSession(sys.argv[1] + "/model.onnx")
outputs = session.run(None, dict(zip([port.name for port in session.get_inputs()], read("input"))))
for output, expected in zip(outputs, read("output")):
    np.testing.assert_allclose(output, expected, rtol=1e-3, atol=1e-7)
"""
VERSIONS = ("1.24.4", "1.27.0")


def sweep(folder: Path) -> tuple[float, float]:
    """Seconds, and the parent's peak megabytes."""
    matrix = write_matrix(runtime(*VERSIONS), model(folder), measure="latency = false")
    started, peak = time.perf_counter(), 0
    process = psutil.Popen([ORCHESTRATE, matrix], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            peak = max(peak, process.memory_info().rss)
        time.sleep(0.05)
    return time.perf_counter() - started, peak / 2**20


tests = sorted(path.parent for path in Path(sys.argv[1]).absolute().glob("*/model.onnx"))
for test in tests[::10]:
    shutil.copytree(test, SCRATCH / "tenth" / test.name)
orchestrate(write_matrix(runtime(*VERSIONS), model("builtin:cnn"), measure="latency = false"))
(small_s, small_mb), (whole_s, whole_mb) = sweep(SCRATCH / "tenth"), sweep(tests[0].parent)
site = Path(psutil.__file__).parent.parent  # For onnx, which the runtimes' venvs lack.
pythons = [python_of(f"onnxruntime {version}") for version in VERSIONS]
naive_s = sum(seconds([python, "-I", "-c", NAIVE, test, site]) for test in tests[::10] for python in pythons)
naive_s *= len(tests) / len(tests[::10])
fast = verdict(
    f"{whole_s:.0f} s against {naive_s:.0f} s: {naive_s / whole_s:.0f} times as fast (10)", naive_s >= 10 * whole_s
)
growth = (
    f"for 10 times the cells: {small_s:.1f} to {whole_s:.1f} s, {small_mb:.0f} to {whole_mb:.0f} MB (at most 10 times)"
)
sys.exit(not (verdict(growth, max(whole_s / small_s, whole_mb / small_mb) <= 10) and fast))
