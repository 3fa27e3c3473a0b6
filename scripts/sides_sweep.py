"""Explain every recorded wrong-value fault with its expected outputs left out. No bad release may be called the better.

python scripts/sides_sweep.py [CASE...]
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from fault_sweep import cases

SOUND_PEER = ("onnxruntime", "1.32.0")


def pairs(case: dict) -> list[list[tuple[str, str]]]:
    """A good and the newest bad release, each way round. The good one is another runtime's if its own has none."""
    newest = {span["outcome"]: (case["runtime"], span["last"]) for span in case["outcomes"]}
    pair = [newest.get("ok", SOUND_PEER), newest["mismatch"]] if "mismatch" in newest else []
    return [pair, pair[::-1]] if pair else []


def main() -> int:
    wrong = 0
    for folder, case in cases(sys.argv[1:]):
        for targets, truth in zip(pairs(case), ("target", "baseline"), strict=False):
            runtimes = "".join(f'[[runtime]]\nname = "{name}"\nversions = "{version}"\n' for name, version in targets)
            files = (
                f"path = {json.dumps(str(folder / 'model.onnx'))}\ninputs = {json.dumps(str(folder / 'inputs.npz'))}"
            )
            with tempfile.TemporaryDirectory() as scratch:
                matrix = Path(scratch, "matrix.toml")
                matrix.write_text(f"[measure]\nlatency = false\n{runtimes}[[model]]\n{files}")
                command = [sys.executable, "-m", "onnx_matrix", "explain", str(matrix), "--json", "--budget", "5"]
                [found] = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)["findings"]
            outcome = {truth: "right", None: "not known"}.get(found["wrong_side"], "WRONG")
            wrong += outcome == "WRONG"
            print(f"{outcome}: {folder.name}, the bad release as {truth}. {' '.join(found['evidence'])}", flush=True)
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
