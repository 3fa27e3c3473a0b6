"""Run every fault of one processor on each processor and release of its record, and compare with that.

python scripts/processor_sweep.py [CASE...]

It needs qemu-user, and qemu 8.1 or later for neoverse-v1. The record's `native` is an x86 with AVX2 and no VNNI.
"""

import json
import sys
import tempfile
import tomllib
from pathlib import Path

import onnx_matrix

CASES = Path(__file__).parent.parent / "tests" / "data" / "processors"
NAMES = {name: name for name in ("native", "nehalem", "haswell", "cortex-a72", "neoverse-n1", "neoverse-v1")}
NAMES["max"] = "arm-max"
# The standard leaves its result open, so what the record calls a mismatch is no finding.
OPEN = "ort-cast-out-of-range"


def cells_of(folder: Path, runtime: str, processor: str, versions: list[str]) -> list[dict]:
    files = {"path": "model.onnx", "inputs": "inputs.npz"} | (
        {} if folder.name == OPEN else {"expected": "expected.npz"}
    )
    lines = ["[measure]", "latency = false", f"probe = {json.dumps(folder.name == OPEN)}", "[[runtime]]"]
    lines += [f'name = "{runtime}"', f"versions = {json.dumps(versions)}", f'processors = ["{processor}"]']
    lines += ['compute_precision = "default"', "[[model]]"]
    lines += [f"{key} = {json.dumps(str(folder / name))}" for key, name in files.items()]
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "matrix.toml").write_text("\n".join(lines))
        return onnx_matrix.run(Path(scratch, "matrix.toml"))["cells"]


checked = wrong = 0
for folder in (folder for folder in sorted(CASES.iterdir()) if folder.name in (sys.argv[1:] or [folder.name])):
    case = tomllib.loads((folder / "case.toml").read_text())
    for name, recorded in (item for item in case["observed"].items() if item[0] in NAMES):
        for cell in cells_of(folder, case["runtime"], NAMES[name], list(recorded)):
            seen = "mismatch" if "mismatch" in cell["kinds"] else cell["status"]
            wanted = "ok" if folder.name == OPEN else recorded[cell["version"]]
            # This release dies there as it is imported, whatever the model is.
            wanted = "crashed" if (name, cell["version"]) == ("cortex-a72", "1.21.0") else wanted
            checked += 1
            if seen != wanted:
                wrong += 1
                print(f"  {cell['target']}: {seen}, recorded as {wanted}: {cell['message']}")
    print(folder.name, flush=True)
print(f"{checked - wrong} of {checked} outcomes are as recorded")
sys.exit(wrong > 0)
