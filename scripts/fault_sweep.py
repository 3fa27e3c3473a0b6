"""Run every recorded fault on the releases each side of every change, and compare with its record.

python scripts/fault_sweep.py [CASE...]
"""

import json
import sys
import tempfile
import tomllib
from pathlib import Path

import onnx_matrix

FAULTS = Path(__file__).parent.parent / "tests" / "data" / "faults"


def matrix_for(case: Path, runtime: str, versions: list[str], latency: bool = False) -> str:
    files = {"path": "model.onnx", "inputs": "inputs.npz", "expected": "expected.npz"}
    model = [f"{key} = {json.dumps(str(case / name))}" for key, name in files.items() if (case / name).exists()]
    runtimes = ["[[runtime]]", f'name = "{runtime}"', f"versions = {json.dumps(versions)}"]
    return "\n".join(["[measure]", f"latency = {json.dumps(latency)}", *runtimes, "[[model]]", *model])


def cases(names: list[str]) -> list[tuple[Path, dict]]:
    folders = [folder for folder in sorted(FAULTS.iterdir()) if not names or folder.name in names]
    return [(folder, tomllib.loads((folder / "case.toml").read_text())) for folder in folders]


def main() -> int:
    checked = wrong = 0
    for folder, case in cases(sys.argv[1:]):
        recorded = {span[end]: span["outcome"] for span in case["outcomes"] for end in ("first", "last")}
        with tempfile.TemporaryDirectory() as scratch:
            matrix = Path(scratch, "matrix.toml")
            matrix.write_text(matrix_for(folder, case["runtime"], list(recorded)))
            cells = onnx_matrix.run(matrix)["cells"]
        for cell in cells:
            seen = "mismatch" if cell["verdict"] == "mismatch" else cell["status"]
            checked += 1
            if seen != recorded[cell["version"]]:
                wrong += 1
                print(f"  {cell['target']}: {seen}, recorded as {recorded[cell['version']]}: {cell['message']}")
        print(folder.name, flush=True)
    print(f"{checked - wrong} of {checked} outcomes are as recorded")
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
