"""Writes a folder that shows the fault without this tool: the model, its inputs, a script and an issue text."""

from __future__ import annotations

import shutil
import statistics
from pathlib import Path

import numpy as np

from onnx_matrix._commands.explain.fault import Fault
from onnx_matrix._commands.explain.shrink import Shown
from onnx_matrix._host import this_host
from onnx_matrix._lab.lab import job_for
from onnx_matrix._plan.targets import Target
from onnx_matrix._reports.wording import explanation_lines
from onnx_matrix._runtimes import TELEMETRY_OFF
from onnx_matrix._tensors import to_array
from onnx_matrix_schemas.wire import NUMPY_TYPES, STRING, Value

_OPENING = '''\
"""Shows a fault: exits with 0 where it is absent. ISSUE.md says how to run it."""

import os

os.environ.update({quiet!r})
os.chdir(os.path.dirname(os.path.abspath(__file__)))

import numpy as np
{loading}


def arrays(path):
    with np.load(path) as file:
        return [file[f"arr_{{index}}"] for index in range(len(file.files))]


feed = dict(zip({names!r}, arrays("inputs.npz")))
outputs = run(feed)
'''
_COMPARING = """\
for output, expected, (rtol, atol) in zip(outputs, arrays("expected.npz"), {tolerances!r}):
    assert output.shape == expected.shape, f"shape {{output.shape}} instead of {{expected.shape}}"
    if expected.dtype.kind in "fc":
        assert output.dtype == expected.dtype, f"type {{output.dtype}} instead of {{expected.dtype}}"
        np.testing.assert_allclose(output, expected, rtol=rtol, atol=atol)
    else:
        np.testing.assert_array_equal(output, expected)
"""
_TIMING = """\

import timeit

ms = 1e3 * min(timeit.repeat(lambda: run(feed), number=1, repeat={repeats}))
print(f"{{ms:.4g}} ms for one inference")
# Between the good and the bad release on the machine that wrote this. Elsewhere, compare the two printed times.
assert ms < {limit:.4g}, "slower than the good release"
"""


def fits_in_npz(shown: Shown) -> bool:
    values = [*shown.model.inputs.values(), *(shown.good.outputs if shown.good and shown.accuracy else [])]
    return all(value.get("type") in (STRING, *NUMPY_TYPES) for value in values)


def write_reproduction(fault: Fault, shown: Shown, control: Target | None, folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    bad, model = fault.bad, shown.model
    shutil.copyfile(model.path, folder / "model.onnx")
    _save(folder / "inputs.npz", list(model.inputs.values()))
    loading = bad.snippet("model.onnx")
    script = _OPENING.format(quiet=TELEMETRY_OFF, loading=loading, names=list(model.inputs))
    if shown.accuracy:
        right = {**dict(zip(model.judging.outputs, shown.good.outputs if shown.good else [], strict=False))}
        right.update(fault.model.expected if shown.bad is fault.seen else {})
        _save(
            folder / "expected.npz",
            [right.get(n, own) for n, own in zip(model.judging.outputs, shown.bad.outputs, strict=True)],
        )
        limits = [
            (item.tolerance.get("rtol", 1e-3), item.tolerance.get("atol", 1e-5)) for item in shown.accuracy.outputs
        ]
        script += _COMPARING.format(tolerances=limits)
    elif shown.ratio and control:
        times = [_best_ms(fault, target, shown) for target in (control, bad)]
        script += _TIMING.format(
            repeats=max(5, min(2000, int(1500 / times[1]))), limit=statistics.geometric_mean(times)
        )
    good = control if control and control.info.runtime == bad.info.runtime and control.id != bad.id else None
    texts = {"reproduce.py": script + 'print("The fault is absent.")\n', "ISSUE.md": _issue(fault, shown, good)}
    for name, target in (("requirements.txt", bad), ("requirements-good.txt", good)):
        if target:
            pins = [
                f"{package}=={version}" for package, version in target.info.packages.items() if package != "msgpack"
            ]
            texts[name] = "\n".join([f"# Python {target.info.python}", *pins, ""])
    for name, text in texts.items():
        (folder / name).write_text(text, encoding="utf-8")


def _save(path: Path, values: list[Value]) -> None:
    np.savez(path, *(to_array(value).astype(str) if value["type"] == STRING else to_array(value) for value in values))


def _best_ms(fault: Fault, target: Target, shown: Shown) -> float:
    with fault.lab.start(target) as runner:
        runner.call("load", job=job_for(target, shown.model))
        return float(min(runner.call("warm", count=5, seconds=0.5)["ms"]))


def _issue(fault: Fault, shown: Shown, good: Target | None) -> str:
    found, info, host = fault.found, fault.bad.info, this_host()
    symptom = {"broken": "fails", "mismatch": "gives other results", "slower": "is slower"}[fault.kind]
    if shown.bad.failure:
        observed = shown.bad.failure.message.replace(str(shown.model.path), "model.onnx")
    else:
        observed = (
            str(shown.accuracy.reason)
            if shown.accuracy
            else f"{shown.ratio or 0:.2f} times as long as on the good release"
        )
    facts = [f"- {name}: {text}" for name, text in explanation_lines(found) if name not in ("Reproduction", "Advice")]
    passing = f"It passes with `requirements-good.txt` ({good.info.version})." if good else "No good release is known."
    return "\n".join(
        [
            f"# {found.operator or 'A model'} {symptom} in {info.runtime} {found.first_bad or info.version}\n",
            "## What happens\n",
            *(f"    {line}" for line in observed.splitlines()),
            "\n## To reproduce\n",
            f"With the attached files, on Python {info.python}:\n",
            "    pip install -r requirements.txt\n    python reproduce.py\n",
            f"It fails on {info.version}. {passing}\n",
            "## What is known\n",
            *facts,
            f"- Seen on: {host.platform}, {host.processor}, device {info.device}\n",
        ]
    )
