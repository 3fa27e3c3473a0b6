"""Reads the rows of a table as its author wrote them."""

from __future__ import annotations

from pathlib import Path

from onnx_matrix._inputs.tables import binary, json_rows, separated
from onnx_matrix._inputs.tables.table import Expected, Table
from onnx_matrix._inputs.tables.text_file import suffix_of
from onnx_matrix._system.errors import BadInput
from onnx_matrix_schemas.matrix import Model

_READERS = {
    **dict.fromkeys((".csv", ".tsv"), separated.read),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), json_rows.read),
    **dict.fromkeys((".parquet", ".pq"), binary.read_parquet),
    **dict.fromkeys((".xlsx", ".xlsm"), binary.read_workbook),
}


def read_table(path: Path, entry: Model, expected: Expected) -> Table | None:
    """None for a file that is no table. A file with any name is one if the entry gives its separator."""
    suffix = suffix_of(path)
    if suffix in (".xls", ".ods", ".numbers"):
        raise BadInput(f"{path}: this kind of workbook is not read; save it as .xlsx or .csv")
    reader = _READERS.get(suffix, separated.read if entry.separator else None)
    return reader(path, entry, expected) if reader else None
