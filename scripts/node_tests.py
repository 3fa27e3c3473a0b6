"""Fetch the ONNX standard's node tests into FOLDER, run them on three targets, and count the outcomes.

python scripts/node_tests.py FOLDER
"""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import onnx_matrix

MATRIX = """
measure = {{ latency = false }}
runtime = [{{ name = "onnxruntime", versions = ["1.24.4", "1.27.0"] }}, {{ name = "openvino", versions = "2026.5.1" }}]
model = {{ path = {path} }}
"""

folder = Path(sys.argv[1]).absolute()
tests = folder / "onnx" / "backend" / "test" / "data" / "node"
if not tests.exists():
    # The last wheel that has them on disk.
    subprocess.run(
        [sys.executable, "-m", "uv", "pip", "install", "--no-deps", "--target", folder, "onnx==1.22.0"], check=True
    )
(folder / "matrix.toml").write_text(MATRIX.format(path=json.dumps(str(tests))))
cells = onnx_matrix.run(folder / "matrix.toml")["cells"]
for target in dict.fromkeys(cell["target"] for cell in cells):
    mine = [cell for cell in cells if cell["target"] == target]
    outcomes = Counter(cell["accuracy"]["verdict"] if cell["status"] == "ok" else cell["status"] for cell in mine)
    print(target, dict(outcomes.most_common()))
print(f"The tests are in {tests}")
