"""Finds a cell in a results folder, and reads the calls that show its findings."""

from __future__ import annotations

import io
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from onnx_matrix._compare.outputs import as_table, keys_of
from onnx_matrix._models.exhibit import Exhibit
from onnx_matrix._models.tensors import Array
from onnx_matrix._reports.publish import report_of
from onnx_matrix._store.folder import ResultsFolder
from onnx_matrix._system.errors import Error, spelling_hint
from onnx_matrix._system.files import write_atomic
from onnx_matrix_schemas import wire
from onnx_matrix_schemas.cells import Cell, Example


class Shown(NamedTuple):
    cell: Cell
    calls: list[tuple[Example, Exhibit]]


def stored_finding(path: Path, name: str, run_id: str | None) -> Shown:
    """``name`` is MODEL::TARGET, with the target's id or its start."""
    folder = ResultsFolder.named_by(path)
    cells = report_of(folder.read_run(run_id) if run_id else folder.with_the_rest(folder.newest()), folder).cells
    names = {f"{cell.model}::{cell.target}": cell for cell in cells}
    begun = [cell for key, cell in names.items() if key.startswith(name if "::" in name else f"{name}::")]
    found = [names[name]] if name in names else [cell for cell in begun if cell.kinds] or begun
    if len(found) != 1:
        choices = [f"{cell.model}::{cell.target}" for cell in found[:6]]
        mend = f"choose among {', '.join(choices)}" if found else spelling_hint(name, names)
        raise Error(f'{folder.path}: {"several cells are" if found else "no cell is"} called "{name}"; {mend}')
    return Shown(found[0], [(example, _read(folder.path / example.file)) for example in found[0].examples])


def _read(path: Path) -> Exhibit:
    try:
        return Exhibit.unpacked(path.read_bytes())
    except (OSError, ValueError):
        raise Error(f"{path}: cannot be read; keep feeds/ with the results, or run the matrix again") from None


def arrays_of(name: str, value: Any) -> dict[str, Array]:
    """A sequence gives an array for each item."""
    table = as_table(value)
    if isinstance(table, np.ndarray):
        # An .npz file holds neither objects nor the types that numpy lacks, such as bfloat16.
        is_foreign = table.dtype.name not in wire.TYPE_OF_NUMPY and table.dtype.kind != "U"
        array = table.astype(str if table.dtype.kind == "O" else np.float32) if is_foreign else table
        return {name: array} | ({f"{name}.classes": np.array(keys)} if (keys := keys_of(value)) else {})
    if not isinstance(table, dict | list):
        return {} if table is None else {name: np.asarray(table)}
    items = table.items() if isinstance(table, dict) else enumerate(table)
    return {key: array for place, item in items for key, array in arrays_of(f"{name}.{place}", item).items()}


def write_npz(exhibit: Exhibit, path: Path) -> list[str]:
    """Returns its keys."""
    named = ((f"{side}/{name}", value) for side, values in exhibit.parts.items() for name, value in values.items())
    arrays, content = {key: array for item in named for key, array in arrays_of(*item).items()}, io.BytesIO()
    np.savez(content, **arrays)  # type: ignore[arg-type]
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomic(path, content.getvalue())
    return [*arrays]
