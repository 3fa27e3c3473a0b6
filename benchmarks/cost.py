"""Five targets and both MiniLM files, warm, against the script in nox/, which does the same naively. Needs nox.

python benchmarks/cost.py [RUNS]
"""

import json
import os
import random
import statistics
import sys
from pathlib import Path

from harness import MINILM, MINILM_INT8, SCRATCH, model, orchestrate, runtime, seconds, timed, verdict, write_matrix

RUNS = int(sys.argv[1]) if sys.argv[1:] else 10
targets = runtime("1.24.4", "1.25.1", "1.26.0", "1.27.0") + runtime("2026.5.1", name="openvino")
models = model(MINILM, 'name = "float32"') + model(MINILM_INT8, 'name = "int8"')
files = dict.fromkeys(
    c["model_info"]["path"] for c in orchestrate(write_matrix(targets, models), "--check-only")["cells"]
)
peer = [sys.executable, "-m", "nox", "-f", Path(__file__).parent / "nox" / "noxfile.py", "--envdir", SCRATCH / "nox"]
environment = {**os.environ, "PEER_MODELS": os.pathsep.join(files), "PEER_OUT": str(SCRATCH / "out")}


def theirs(*flags: str) -> float:
    taken = seconds([*peer, *flags], env=environment)
    results = [json.loads(path.read_text()) for path in (SCRATCH / "out").glob("*/*/result.json")]
    assert len(results) == 10 and not any("error" in result for result in results), "the nox script failed"
    return taken


def ours(seed: int) -> tuple[float, dict[str, bool]]:
    taken, report = timed(write_matrix(targets, models, measure=f"seed = {seed}"))
    cells = {(cell["model"], cell["version"]): cell for cell in report["cells"]}
    assert all(cell["status"] == "ok" and cell["probes"] for cell in cells.values()), "a cell did not run"
    assert not any("mismatch" in cell["kinds"] for key, cell in cells.items() if key[0] == "float32"), "a false alarm"
    slow = {name: cells[name, "1.27.0"] for name in ("float32", "int8")}
    print(
        f"{taken:.1f} s", *(f"{c['latency']['verdict']} {c['latency']['ratio']:.3f}" for c in slow.values()), flush=True
    )
    return taken, {name: "slower" in cell["kinds"] and bool(cell["operators"]) for name, cell in slow.items()}


theirs()
runs, repeats, naive = [], [], []
# A new seed gives inputs that the referee has not seen. A warm run, such as a nightly one, finds its answers cached.
for number, seed in enumerate(random.sample(range(10**6), RUNS)):
    runs.append(ours(seed))
    if number % 3 == 0:
        repeats.append(ours(seed))
        naive.append(theirs("-R"))
first, mine = (statistics.median(taken for taken, _ in side) for side in (runs, repeats))
script = statistics.median(naive)
print(f"on new inputs: {first:.1f} s, {first / script:.2f}x")
met = [verdict(f"{mine:.1f} s against {script:.1f} s, {mine / script:.2f}x (at most 0.5)", mine <= 0.5 * script)]
for name in ("float32", "int8"):
    found = sum(slower[name] for _, slower in runs)
    met.append(verdict(f"{name}: 1.27.0 is slower, with a profile, in {found} of {RUNS}", found == RUNS))
sys.exit(not all(met))
