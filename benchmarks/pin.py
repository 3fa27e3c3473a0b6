"""pin on recorded faults together, against a sweep of every release and against what their case.toml files imply."""

import sys
import tomllib

from packaging.version import Version

from harness import FAULTS, model, orchestrate, runtime, timed, verdict, write_matrix

CASES = {
    "1.16.3": ["ort-forest-binary-probabilities", "ort-dequantize-matmul-precision", "ort-matmul-batchnorm-rank3"],
    "1.22.1": ["ort-forest-binary-probabilities", "ort-dequantize-matmul-precision", "ort-fp16-layernorm-pair"],
}
NEWEST = "1.32.0"


def entry(name: str) -> str:
    keys = (f"{key} = '{FAULTS / name / key}.npz'" for key in ("inputs", "expected"))
    return model(FAULTS / name / "model.onnx", "\n".join(keys))


def is_sound(name: str, version: str, with_workarounds: bool) -> bool:
    case = tomllib.loads((FAULTS / name / "case.toml").read_text())
    spans = [(Version(span["first"]), Version(span["last"])) for span in case["outcomes"] if span["outcome"] == "ok"]
    is_avoided = with_workarounds and "avoided_by_disabling" in case
    return is_avoided or any(first <= Version(version) <= last for first, last in spans)


met = []
for baseline, names in CASES.items():
    models, every = [entry(name) for name in names], runtime(baseline, f">{baseline},<={NEWEST}")
    orchestrate(write_matrix(every, *models), "--check-only")  # Both sides find the venvs built.
    sweep_s, sweep = timed(write_matrix(every, *models))
    versions = {cell["target"]: cell["version"] for cell in sweep["cells"]}
    swept = max([baseline, *(versions[a["target"]] for a in sweep["answers"] if a["answer"] == "yes")], key=Version)
    implied, with_workarounds = (
        max((v for v in versions.values() if all(is_sound(name, v, avoiding) for name in names)), key=Version)
        for avoiding in (False, True)
    )
    search = ("--up-to", NEWEST)
    pin_s, found = timed("pin", write_matrix(runtime(baseline), *models), *search, "--no-workarounds")
    whole_s, whole = timed("pin", write_matrix(runtime(baseline), *models), *search)
    pinned, avoiding = found["pins"][0]["version"], whole["pins"][0]["with_workarounds"]
    said = f"from {baseline}: pin gives {pinned}, the sweep {swept}, the records {implied}"
    met.append(verdict(said, pinned == swept == implied))
    said = f"  {pin_s:.1f} s against {sweep_s:.1f} s, {pin_s / sweep_s:.2f}x (at most a third)"
    met.append(verdict(said, pin_s <= sweep_s / 3))
    said = f"  with workarounds, in {whole_s:.1f} s: {avoiding['version']}, {avoiding['settings']}"
    met.append(verdict(said, avoiding["version"] == with_workarounds))
sys.exit(not all(met))
