"""Reads JSON Lines, an array of rows, and the other layouts that pandas writes."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Self

from onnx_matrix._inputs.tables.table import Cells, Expected, Table, check_count, plain_name
from onnx_matrix._inputs.tables.text_file import text_of
from onnx_matrix._system import limits
from onnx_matrix._system.errors import BadInput
from onnx_matrix_schemas.matrix import Model

_NEXT_VALUE = re.compile(r"\S")


class _Written(float):
    """A number that keeps its spelling, for an input that takes text."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number

    def __str__(self) -> str:
        return self.text


def read(path: Path, entry: Model, expected: Expected) -> Table:
    text = text_of(path, entry.encoding)
    if text.count(",") + text.count("\n") >= limits.SAMPLES:
        # Counted without building the rows, which takes far longer.
        skimmed = [*_values(path, text, json.JSONDecoder(object_pairs_hook=len))]
        check_count(
            path, len(skimmed[0]) if len(skimmed) == 1 and isinstance(skimmed[0], list) else len(skimmed), "rows"
        )
    decoder = json.JSONDecoder(parse_float=_Written if expected.takes_text else None)
    values = _values(path, text, decoder)
    first = next(values)
    if any(True for _ in values):
        return _of_rows(path, lambda: _values(path, text, decoder))
    rows = _rows_in(path, first, expected)
    return _of_rows(path, lambda: iter(rows))


def _values(path: Path, text: str, decoder: json.JSONDecoder) -> Iterator[Any]:
    end = 0
    while start := _NEXT_VALUE.search(text, end):
        try:
            value, end = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            raise BadInput(f"{path}, line {error.lineno}: not valid JSON ({error.msg}); mend it there") from None
        except (RecursionError, ValueError):
            raise BadInput(f"{path}: a value is too deep or too long to read; give a row for each sample") from None
        yield value


def _rows_in(path: Path, document: Any, expected: Expected) -> list[Any]:
    """Of a file with one value in it."""
    if isinstance(document, list):
        return document
    if not isinstance(document, dict):
        return [document]
    if isinstance(data := document.get("data"), list):
        if isinstance(names := document.get("columns"), list) and all(isinstance(row, list) for row in data):
            return [dict(zip(map(str, names), row, strict=False)) for row in data]
        if data and all(isinstance(row, dict) for row in data):
            has_index = isinstance(schema := document.get("schema"), dict) and schema.get("primaryKey") == ["index"]
            return [{key: row[key] for key in row if not (has_index and key == "index")} for row in data]
    if not document or not all(isinstance(part, dict) for part in document.values()):
        return [document]
    inner = [*dict.fromkeys(key for part in document.values() for key in part)]

    def like_columns(keys: Iterable[str]) -> tuple[bool, bool]:
        return bool({*map(plain_name, keys)} & {*map(plain_name, expected.names)}), not all(map(str.isdigit, keys))

    if like_columns(inner) == like_columns(document):
        raise BadInput(f'{path}: its outer keys may be columns or rows; save it with orient="records"')
    if like_columns(inner) > like_columns(document):
        return [*document.values()]
    return [{name: column.get(key) for name, column in document.items()} for key in inner]


def _of_rows(path: Path, rows: Callable[[], Iterator[Any]]) -> Table:
    """A row that is no object is one cell: a list of numbers, or text."""
    names: dict[str, None] = {}
    for number, row in enumerate(rows(), 1):
        names |= dict.fromkeys(row if isinstance(row, dict) else [""])
        if "" in names and len(names) > 1 and not (isinstance(row, dict) and "" in row):
            raise BadInput(f"{path}, row {number}: some rows are objects and some are not; write them all alike")

    def cells() -> Iterator[Cells]:
        return ([row.get(name) for name in names] if isinstance(row, dict) else [row] for row in rows() if row != {})

    return Table([*names], cells)
