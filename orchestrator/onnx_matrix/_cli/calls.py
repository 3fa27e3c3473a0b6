"""What `orchestrate show` prints: the calls behind a finding."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np

from onnx_matrix._cli import terminal
from onnx_matrix._commands.show import Shown, arrays_of
from onnx_matrix._models.exhibit import INPUTS, Exhibit
from onnx_matrix._models.tensors import Array
from onnx_matrix._reports import wording
from onnx_matrix._verdict.verdicts import distinct_kinds

_VALUES_PRINTED = 48


def show(shown: Shown, out: Path | None, keys: Sequence[str]) -> None:
    cell = shown.cell
    for kind in distinct_kinds(cell):
        terminal.say(wording.sentence(cell, kind))
    if not cell.kinds:
        terminal.say(f"{cell.model} has no finding on {cell.target}.")
    elif not shown.calls:
        terminal.say("No call was kept: only one that fails or gives other outputs is, and only of a model.")
    for example, exhibit in shown.calls:
        terminal.heading(f'The probe "{example.source}"' if example.is_probe else f"On {example.source}")
        _call(exhibit)
    if out:
        click.echo()
        terminal.say(f"Wrote {out}, with {', '.join(keys)}.")


def _call(exhibit: Exhibit) -> None:
    for title, text in (("text", exhibit.text), ("true label", ", ".join(exhibit.labels))):
        if text:
            terminal.say(f"{title}: {text}", "  ", "    ")
    sides = {side: _arrays(exhibit, side) for side in exhibit.parts}
    for name, array in sides.pop(INPUTS).items():
        _array(f"input {name}", array)
    for name in dict.fromkeys(name for arrays in sides.values() for name in arrays):
        for side in (side for side in sides if name in sides[side]):
            _array(f"output {name} by {side}", sides[side][name])
    if exhibit.left_out:
        terminal.say(f"Too large to keep: {', '.join(exhibit.left_out)}", "  ")


def _arrays(exhibit: Exhibit, side: str) -> dict[str, Array]:
    return {key: array for item in exhibit.parts[side].items() for key, array in arrays_of(*item).items()}


def _array(title: str, array: Array) -> None:
    terminal.say(f"{title}: {'string' if array.dtype.kind == 'U' else array.dtype} {[*array.shape]}", "  ", "    ")
    terminal.verbatim(np.array2string(array, terminal.width() - 4, threshold=_VALUES_PRINTED, edgeitems=2))


def document(shown: Shown) -> dict[str, Any]:
    def listed(array: Array) -> Any:
        # JSON has no NaN, so such a value becomes its name.
        return json.loads(json.dumps(array.tolist(), default=str), parse_constant=str)

    calls = [
        {"source": example.source, "is_probe": example.is_probe, "text": exhibit.text, "labels": exhibit.labels}
        | {"values": {side: {name: listed(a) for name, a in _arrays(exhibit, side).items()} for side in exhibit.parts}}
        | {"left_out": exhibit.left_out}
        for example, exhibit in shown.calls
    ]
    return {"model": shown.cell.model, "target": shown.cell.target, "kinds": shown.cell.kinds, "calls": calls}
