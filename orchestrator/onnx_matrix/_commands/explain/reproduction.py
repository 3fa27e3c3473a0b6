"""Writes a folder that shows the fault without this tool: the model, its inputs, a script and an issue text."""

from __future__ import annotations

import shutil
import statistics
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from onnx_matrix._compare.weights import LEAK_KB_A_CALL
from onnx_matrix._models.tensors import Values, element_type_of
from onnx_matrix._plan.targets import Target
from onnx_matrix._reports import causes
from onnx_matrix._reports.bug_report import bug_report
from onnx_matrix._reports.explanations import lacks_truth
from onnx_matrix._runtimes import telemetry_off
from onnx_matrix._search.fault import Fault
from onnx_matrix._search.shrink import Shown
from onnx_matrix._search.trial import failure_of
from onnx_matrix._sessions.session import Case, Session
from onnx_matrix._system.host import this_host
from onnx_matrix._verdict.judge import where_it_ran
from onnx_matrix_schemas.cells import ITSELF, Accuracy
from onnx_matrix_schemas.matrix import Serve
from onnx_matrix_schemas.wire import NUMPY_TYPES, STRING

_OPENING = '''\
"""Shows a fault: exits with 0 where it is absent. It needs what requirements.txt pins."""

import os

os.environ.update({quiet!r})
os.chdir(os.path.dirname(os.path.abspath(__file__)))

import numpy as np
{loading}


def arrays(path):
    with np.load(path) as file:
        return [file[f"arr_{{index}}"] for index in range(len(file.files))]


feeds = [dict(zip({names!r}, arrays(path))) for path in {files!r}]
'''
_CALLING = "results = [run(feed) for feed in feeds]\n"
_REUSING = """\
# One set of buffers, written over for each call, as a server would keep.
buffers, results, copies = {name: value.copy() for name, value in feeds[0].items()}, [], []
for feed in feeds:
    for name, value in feed.items():
        buffers[name][...] = value
    results.append(run(buffers))
    copies.append([output.copy() for output in results[-1]])
for buffer in buffers.values():
    buffer[...] = buffer == 0
"""
_COMPARING = """

def check(outputs, right):
    for output, expected, (rtol, atol) in zip(outputs, right, {tolerances!r}):
        assert output.shape == expected.shape, f"shape {{output.shape}} instead of {{expected.shape}}"
        if expected.dtype.kind in "fc":
            assert output.dtype == expected.dtype, f"type {{output.dtype}} instead of {{expected.dtype}}"
            np.testing.assert_allclose(output, expected, rtol=rtol, atol=atol)
        else:
            np.testing.assert_array_equal(output, expected)


"""
_AGAINST_EXPECTED = 'check(results[{call}], arrays("expected.npz"))\n'
_AGAINST_ITSELF = """\
# A feed that is given again must give the same outputs.
for call, outputs in enumerate(results):
    check(outputs, results[{firsts!r}[call % len(feeds)]])
"""
_CONCURRENT = """\
from concurrent.futures import ThreadPoolExecutor

with ThreadPoolExecutor({callers}) as callers:
    results += callers.map(run, feeds * {repeats})
"""
_AGAINST_COPIES = """\
# What a call returned must not change afterwards.
for outputs, copy in zip(results, copies):
    check(outputs, copy)
"""
_RACING = """\
# It comes by chance.
for _ in range({repeats}):
    check([run(feed) for feed in feeds][{call}], arrays("expected.npz"))
"""
_TIMING = """\

import timeit

ms = 1e3 * min(timeit.repeat(lambda: run(feeds[-1]), number=1, repeat={repeats}))
print(f"{{ms:.4g}} ms for one inference")
# Between the good and the bad release on the machine that wrote this. Elsewhere, compare the two printed times.
assert ms < {limit:.4g}, "slower than the good release"
"""
_LEAKING = """\

import psutil


def kilobytes_after(calls):
    for call in range(calls):
        run(feeds[call % len(feeds)])
    return psutil.Process().memory_info().rss / 1024


# A cache has filled by the end of the first lap.
before, after = kilobytes_after({calls}), kilobytes_after({calls})
print(f"{{(after - before) / {calls}:.3g}} KB more after each call")
assert after - before < {limit}, "memory keeps growing"
"""


def fits_in_npz(shown: Shown) -> bool:
    held = [*shown.piece.sample.calls, *(shown.bad.evidence.calls if shown.accuracy else [])]
    values = [value for values in held for value in values.values()]
    return all(isinstance(v, np.ndarray) and element_type_of(v.dtype) in (STRING, *NUMPY_TYPES) for v in values)


def write_reproduction(fault: Fault, shown: Shown, control: Target | None, folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    bad, (model, sample) = fault.bad, shown.piece
    shutil.copyfile(model.path, folder / "model.onnx")
    files = _save_feeds(sample.calls, folder) * (2 if fault.against == ITSELF or fault.kind == "broken" else 1)
    script = _OPENING.format(
        quiet=telemetry_off(), loading=bad.snippet("model.onnx"), names=list(sample.calls[0]), files=files
    )
    script += _REUSING if sample.reuses_buffers else _CALLING
    script += _CONCURRENT.format(callers=sample.callers, repeats=sample.repeats) if sample.callers else ""
    if shown.accuracy:
        script += _comparing(fault, shown, shown.accuracy, files, folder)
    elif fault.is_heavy:
        calls = 2 * (fault.lab.settings.serve or Serve()).requests
        script += _LEAKING.format(calls=calls, limit=round(LEAK_KB_A_CALL * calls))
    elif shown.ratio and control:
        times = [_best_ms(fault, target, shown) for target in (control, bad)]
        script += _TIMING.format(
            repeats=max(5, min(2000, int(1500 / times[1]))), limit=statistics.geometric_mean(times)
        )
    good = control if control and control.info.runtime == bad.info.runtime and control.id != bad.id else None
    observed = "The process's memory grows with every call." if fault.is_heavy else _observed(shown)
    issue = bug_report(fault.found, bad.info, good.info if good else None, observed, this_host())
    more = "psutil\n" if fault.is_heavy else ""
    texts = {
        "reproduce.py": script + 'print("The fault is absent.")\n',
        "requirements.txt": _pins(bad) + more,
    }
    # With no truth, the release that changed may be the one that was mended.
    texts |= {} if lacks_truth(fault.found) else {"ISSUE.md": issue}
    for name, text in {**texts, **({"requirements-good.txt": _pins(good) + more} if good else {})}.items():
        (folder / name).write_text(text, encoding="utf-8")


def _save_feeds(calls: Sequence[Values], folder: Path) -> list[str]:
    """Each call's file. A feed that is given again is saved once."""
    files: list[str] = []
    for feed in calls:
        file = next((name for earlier, name in zip(calls, files, strict=False) if earlier is feed), None)
        if file is None:
            file = f"inputs-{len({*files}) + 1}.npz" if files else "inputs.npz"
            _save(folder / file, feed)
        files.append(file)
    return files


def _comparing(fault: Fault, shown: Shown, accuracy: Accuracy, files: list[str], folder: Path) -> str:
    limits = [(item.tolerance.get("rtol", 1e-3), item.tolerance.get("atol", 1e-5)) for item in accuracy.outputs]
    script = _COMPARING.format(tolerances=limits)
    if accuracy.cause == "changed_later":
        return script + _AGAINST_COPIES
    if fault.against == ITSELF:
        return script + _AGAINST_ITSELF.format(firsts=[files.index(file) for file in files])
    call = next(
        (item.call - 1 for item in accuracy.outputs if item.verdict == "mismatch" and item.call), len(files) - 1
    )
    call %= len(files)
    right = {**shown.bad.evidence.calls[call], **(shown.good.evidence.calls[call] if shown.good else {})}
    _save(folder / "expected.npz", {**right, **(shown.bad.sample.expected if call == len(files) - 1 else {})})
    return script + (_RACING if fault.is_of_threads else _AGAINST_EXPECTED).format(
        call=call, repeats=shown.bad.sample.repeats
    )


def _save(path: Path, values: Values) -> None:
    arrays = [np.asarray(value) for value in values.values()]
    np.savez(path, *(array.astype(str) if array.dtype.kind == "O" else array for array in arrays))


def _pins(target: Target) -> str:
    pins = [f"{package}=={version}" for package, version in target.info.packages.items() if package != "msgpack"]
    return "\n".join([f"# Python {target.info.python}", *pins, ""])


def _best_ms(fault: Fault, target: Target, shown: Shown) -> float:
    with fault.lab.start(target) as runner:
        Session(runner, Case(shown.piece.model, target).measured()).bind(shown.piece.sample.calls[-1:])
        return min(runner.warm(5, seconds=0.5))


def _observed(shown: Shown) -> str | float:
    if failure := failure_of(shown.bad):
        said = causes.of_status(where_it_ran(shown.bad.evidence), shown.bad.evidence) or failure.message
        return said.replace(str(shown.bad.case.model.path), "model.onnx")
    return str(causes.of_accuracy(shown.accuracy)) if shown.accuracy else shown.ratio or 0
