"""Five targets and both MiniLM files, warm, against a nox script that does the same naively.

python benchmarks/cost.py FOLDER

FOLDER holds the script's noxfile.py, which takes PEER_MODELS and PEER_OUT from the environment. Needs nox.
"""

import os
import statistics
import sys

from harness import (
    MINILM,
    MINILM_INT8,
    ORCHESTRATE,
    SCRATCH,
    model,
    orchestrate,
    runtime,
    seconds,
    verdict,
    write_matrix,
)

targets = runtime("1.24.4", "1.25.1", "1.26.0", "1.27.0") + runtime("2026.5.1", name="openvino")
matrix = write_matrix(targets, model(MINILM), model(MINILM_INT8))
files = dict.fromkeys(cell["model_info"]["path"] for cell in orchestrate(matrix, "--check-only")["cells"])
peer = [sys.executable, "-m", "nox", "-f", os.path.join(sys.argv[1], "noxfile.py"), "--envdir", SCRATCH / "nox"]
environment = {**os.environ, "PEER_MODELS": os.pathsep.join(files), "PEER_OUT": str(SCRATCH / "out")}
environment.pop("PYTHONDONTWRITEBYTECODE", None)  # It would slow each of the script's imports.
seconds(peer, env=environment, check=True)
pairs = [(seconds([ORCHESTRATE, matrix]), seconds([*peer, "-R"], env=environment, check=True)) for _ in range(3)]
print("; ".join(f"{ours:.0f} s against {theirs:.0f} s" for ours, theirs in pairs))
ratio = statistics.median(ours / theirs for ours, theirs in pairs)
sys.exit(not verdict(f"{ratio:.2f} times the script's wall time (at most 1.5)", ratio <= 1.5))
