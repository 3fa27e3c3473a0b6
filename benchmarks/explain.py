"""`explain` on the ten recorded regressions, against the release at commit 2e25e45. Both find their venvs built."""

import json
import subprocess
import sys
import time
from pathlib import Path

from harness import ORCHESTRATE, SCRATCH, verdict

ROOT = Path(__file__).absolute().parent.parent
sys.path.insert(0, str(ROOT / "scripts"))
from explain_sweep import regression  # noqa: E402
from fault_sweep import cases, matrix_for  # noqa: E402

uv, venv = [sys.executable, "-m", "uv", "-q"], SCRATCH / "released"
subprocess.run([*uv, "venv", "--python", sys.executable, venv], check=True)
released = [f"onnx-matrix @ git+{ROOT.as_uri()}@2e25e45", "ml_dtypes!=0.7.0"]
subprocess.run([*uv, "pip", "install", "--compile-bytecode", "--python", venv, *released], check=True)


def seconds(command: Path | str, matrix: Path, boundaries: dict, out: str) -> float:
    started = time.perf_counter()
    said = subprocess.run([command, "explain", matrix, "--json", "--out", matrix.parent / out], capture_output=True)
    [found] = json.loads(said.stdout)["findings"]
    assert boundaries.items() <= found.items(), f"a wrong answer for {matrix.parent.name}"
    return time.perf_counter() - started


totals = [0.0, 0.0]
for folder, case in cases(sys.argv[1:]):
    if wanted := regression(case):
        (matrix := SCRATCH / folder.name / "matrix.toml").parent.mkdir()
        matrix.write_text(matrix_for(folder, case["runtime"], wanted[0], latency="slowdown" in case))
        commands = (ORCHESTRATE, venv / "bin" / "orchestrate")
        # The quicker of two, since the first may have had to build venvs.
        pair = [min(seconds(one, matrix, wanted[1], f"{side}{n}") for n in "ab") for side, one in enumerate(commands)]
        totals = [total + taken for total, taken in zip(totals, pair, strict=True)]
        print(f"{folder.name}: {pair[0]:.1f} s against {pair[1]:.1f} s", flush=True)
ratio = totals[0] / totals[1]
sys.exit(not verdict(f"{totals[0]:.0f} s against {totals[1]:.0f} s: {ratio:.2f} times (at most 0.6)", ratio <= 0.6))
