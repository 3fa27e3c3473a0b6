"""Real applications: a release against itself, and a warm check of three releases against a shell loop.

python benchmarks/apps.py FOLDER, after scripts/real_apps.py has made them there.
"""

import json
import statistics
import sys
import tomllib
from pathlib import Path

from harness import SCRATCH, orchestrate, runtime, seconds, timed, verdict

HOMES = [Path(sys.argv[1], "apps", name).absolute() for name in ("ocr", "translation", "suite")]
ROUNDS = 20


def matrix_of(home: Path, *runtimes: str) -> tuple[Path, list[str]]:
    command = tomllib.loads((home / "matrix.toml").read_text())["app"][0]["command"]
    (home / "benchmark.toml").write_text("".join(runtimes) + f"[[app]]\ncommand = {json.dumps(command)}\n")
    return home / "benchmark.toml", command


def venv_of(cell: dict, cache: dict) -> Path:
    key = next(item["key"] for item in cache["environments"] if item["packages"] == cell["packages"])
    home = Path(cache["folder"], "envs", key)
    return home / json.loads((home / "ready.json").read_text())["venv"]


met, alarms, options = True, 0, ["--check-only", "--out", SCRATCH / "results"]
for home in HOMES:
    matrix, command = matrix_of(home, runtime("1.24.4", "1.27.0", "1.32.0"))
    cells, cache = orchestrate(matrix, *options)["cells"], orchestrate("cache")
    loop = " && ".join(f"{venv_of(cell, cache)}/bin/{' '.join(command)}" for cell in cells)
    pairs = [(timed(matrix, *options), seconds(["sh", "-c", loop], cwd=home)) for _ in range(5)]
    assert all(report["exit_code"] == 0 for (_, report), _ in pairs), "a wrong verdict"
    ours, theirs = statistics.median(pair[0][0] for pair in pairs), statistics.median(pair[1] for pair in pairs)
    met &= verdict(
        f"{home.name}: {ours / theirs:.2f}x, {ours:.1f} s against {theirs:.1f} s (1.5)", ours <= 1.5 * theirs
    )
for home in HOMES:
    matrix, _ = matrix_of(home, *(runtime("1.27.0", extra=f'label = "{label}"') for label in "ab"))
    alarms += sum(orchestrate(matrix, *options)["exit_code"] != 0 for _ in range(ROUNDS))
met &= verdict(f"{alarms} false alarms in {ROUNDS * len(HOMES)} checks of a release against itself", not alarms)
sys.exit(not met)
