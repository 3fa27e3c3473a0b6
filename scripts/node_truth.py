"""Run the standard's node tests with their expected outputs and without, and set the referee's verdicts against theirs.

python scripts/node_truth.py TESTS      (scripts/node_tests.py fetches the tests)
"""

import json
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

import onnx_matrix

MATRIX = """
measure = {{ latency = false, probe = false }}
runtime = [{{ name = "onnxruntime", versions = ["1.24.4", "1.27.0"] }}, {{ name = "openvino", versions = "2026.5.1" }}]
model = {{ path = {path} }}
"""


def accuracies(tests: Path, scratch: Path) -> dict[tuple[str, str], dict]:
    (scratch / "matrix.toml").write_text(MATRIX.format(path=json.dumps(str(tests))))
    cells = onnx_matrix.run(scratch / "matrix.toml")["cells"]
    return {(cell["model"], cell["target"]): cell["accuracy"] for cell in cells if cell["status"] == "ok"}


with tempfile.TemporaryDirectory() as name:
    tests, scratch = Path(sys.argv[1]).absolute(), Path(name)
    withheld = shutil.copytree(tests, scratch / tests.name, ignore=shutil.ignore_patterns("output_*.pb"))
    given, refereed = accuracies(tests, scratch), accuracies(withheld, scratch)
outcomes = Counter()
for key, accuracy in refereed.items():
    expected, truth = given[key]["truth"], accuracy["truth"]
    outcome = f"none: {accuracy['no_truth']}" if truth is None else "same" if expected in (truth, None) else "OPPOSITE"
    outcomes[outcome] += 1
    if outcome == "OPPOSITE":
        print(*key, f"is {expected} by its expected outputs, and {truth} by the referee")
print(dict(outcomes.most_common()))
sys.exit(outcomes["OPPOSITE"] > 0)
