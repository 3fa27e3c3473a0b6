"""--help against importing click, and the wait before a warm run's first runner."""

import contextlib
import statistics
import subprocess
import sys
import time

import psutil

from harness import MINILM, ORCHESTRATE, model, orchestrate, runtime, seconds, verdict, write_matrix


def until_first_runner(matrix: object) -> float:
    started, process = time.perf_counter(), psutil.Popen([ORCHESTRATE, matrix], stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            if any("onnx_matrix_runner" in " ".join(child.cmdline()) for child in process.children()):
                break
        time.sleep(0.02)
    waited = time.perf_counter() - started
    process.terminate()
    process.wait()
    return waited


ratio = statistics.median(
    seconds([ORCHESTRATE, "--help"]) / seconds([sys.executable, "-c", "import click"]) for _ in range(21)
)
quick = verdict(f"--help takes {ratio:.2f} times as long as importing click (under 3)", ratio < 3)
matrix = write_matrix(runtime("1.24", "1.27"), runtime("2026.5", name="openvino"), model(MINILM))
orchestrate(matrix, "--check-only")
wait = statistics.median(until_first_runner(matrix) for _ in range(7))
sys.exit(not (verdict(f"{wait:.2f} s before the first runner (under 1)", wait < 1) and quick))
