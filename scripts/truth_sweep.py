"""Give each recorded fault of values its inputs alone, on every release, with a good and with a bad baseline.

python scripts/truth_sweep.py [CASE...]

It must be called wrong on exactly the releases that its record gives.
"""

import json
import sys
import tempfile
from pathlib import Path

from fault_sweep import cases
from packaging.version import Version

import onnx_matrix

checked = missed = 0
for folder, case in cases(sys.argv[1:]):
    spans = case["outcomes"]
    baselines = {span["outcome"]: span["last"] for span in spans if span["outcome"] in ("ok", "mismatch")}
    for baseline in baselines.values() if "mismatch" in baselines else ():
        files = f"path = {json.dumps(str(folder / 'model.onnx'))}\ninputs = {json.dumps(str(folder / 'inputs.npz'))}"
        runtime = f'name = "{case["runtime"]}"\nversions = ">={spans[0]["first"]},<={spans[-1]["last"]}"'
        top = f'baseline = "{case["runtime"]}-{baseline}-cpu"\n[measure]\nlatency = false'
        with tempfile.TemporaryDirectory() as scratch:
            matrix = Path(scratch, "matrix.toml")
            matrix.write_text(f"{top}\n[[runtime]]\n{runtime}\n[[model]]\n{files}")
            cells = onnx_matrix.run(matrix)["cells"]
        for cell in cells:
            recorded = next(span["outcome"] for span in spans if Version(cell["version"]) <= Version(span["last"]))
            truth = (cell["accuracy"] or {}).get("truth")
            wanted = {"ok": ("right", False), "mismatch": ("wrong", True)}.get(recorded, (None, False))
            checked += 1
            if (truth, "mismatch" in cell["kinds"]) != wanted:
                missed += 1
                print(f"  {cell['target']}: {truth}, {cell['status']}, {cell['kinds']}; recorded as {recorded}")
        print(folder.name, "against", baseline, flush=True)
print(f"{checked - missed} of {checked} verdicts are as recorded")
sys.exit(missed > 0)
