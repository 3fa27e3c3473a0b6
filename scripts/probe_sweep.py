"""Give the recorded faults only their model's path, and see that the probes find each and raise no false alarm.

python scripts/probe_sweep.py [CASE...]
"""

import json
import sys
import tempfile
import tomllib
from pathlib import Path

import onnx_matrix

DATA = Path(__file__).parent.parent / "tests" / "data"
# What stands in for a sound release, where a runtime has none.
WITNESS = ("onnxruntime", "1.32.0")


def cells_of(folder: Path, targets: list[tuple[str, str]]) -> list[dict]:
    entries = [f'[[runtime]]\nname = "{name}"\nversions = "{version}"' for name, version in targets]
    lines = ["[measure]", "latency = false", *entries, "[[model]]", f"path = {json.dumps(str(folder / 'model.onnx'))}"]
    with tempfile.TemporaryDirectory() as scratch:
        matrix = Path(scratch, "matrix.toml")
        matrix.write_text("\n".join(lines))
        return onnx_matrix.run(matrix)["cells"]


def releases(case: dict) -> tuple[list[str], list[str]]:
    """The first and last that are sound, and that give wrong values."""
    outcomes = case.get("observed") or {s[end]: s["outcome"] for s in case["outcomes"] for end in ("first", "last")}
    good = [version for version, outcome in outcomes.items() if outcome == "ok"]
    bad = [version for version, outcome in outcomes.items() if outcome.startswith(("mismatch", "wrong"))]
    return [list(dict.fromkeys(found[:1] + found[-1:])) for found in (good, bad)]


def main() -> int:
    faults = found = pairs = alarms = 0
    for file in sorted(DATA.glob("*/*/case.toml")):
        # processor_sweep.py has the faults of one processor.
        if file.parent.parent.name == "processors" or file.parent.name not in (sys.argv[1:] or [file.parent.name]):
            continue
        case = tomllib.loads(file.read_text())
        good, bad = ([(case["runtime"], version) for version in versions] for versions in releases(case))
        baseline = good[-1:] or ([] if WITNESS[0] == case["runtime"] else [WITNESS])
        targets = [*baseline, *good[:-1], *bad]
        cells = cells_of(file.parent, targets) if targets else []
        for target, cell in zip(targets, cells, strict=True):
            probes = ", ".join(probe["name"] for probe in cell["probes"] if probe["finding"])
            print(file.parent.name, cell["target"], "bad" if target in bad else "sound", cell["kinds"], probes)
            pairs += target not in bad
            alarms += target not in bad and cell["verdict"] not in ("pass", "unknown", "fragile")
        faults += bool(bad)
        found += bool(bad) and all({"mismatch", "fragile"} & set(cell["kinds"]) for cell in cells[-len(bad) :])
    print(f"{found} of {faults} faults were found; {alarms} false alarms on {pairs} sound releases")
    return int(found < faults or alarms > 0)


if __name__ == "__main__":
    sys.exit(main())
