"""Explain every recorded fault that has a good release before a bad one, and compare with its record.

python scripts/explain_sweep.py [CASE...]
"""

import itertools
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from fault_sweep import cases, matrix_for


def regression(case: dict) -> tuple[list[str], dict] | None:
    """A good and a bad release, as far apart as the record allows, and the boundaries to be found."""
    if slow := case.get("slowdown"):
        return ["1.24.4", slow["first_bad"]], slow
    spans = [*case["outcomes"], {"first": None, "outcome": "end"}]
    for (good, bad), (_, after) in itertools.pairwise(itertools.pairwise(spans)):
        if good["outcome"] == "ok":
            bounds = {"last_good": good["last"], "first_bad": bad["first"], "first_fixed": after["first"]}
            return [good["first"], bad["last"]], bounds
    return None


def main() -> int:
    wrong = 0
    for folder, case in cases(sys.argv[1:]):
        if not (wanted := regression(case)):
            continue
        started = time.monotonic()
        with tempfile.TemporaryDirectory() as scratch:
            matrix = Path(scratch, "matrix.toml")
            matrix.write_text(matrix_for(folder, case["runtime"], wanted[0], latency="slowdown" in case))
            command = [sys.executable, "-m", "onnx_matrix", "explain", str(matrix), "--json"]
            [found] = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)["findings"]
        optimisers = case.get("avoided_by_disabling")
        right = wanted[1].items() <= found.items() and (not optimisers or set(optimisers) & set(found["optimizers"]))
        wrong += not right
        facts = [found[key] for key in ("last_good", "first_bad", "first_fixed", "operator", "optimizers", "not_found")]
        print("right" if right else "WRONG", folder.name, *facts, f"{time.monotonic() - started:.0f} s", flush=True)
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
