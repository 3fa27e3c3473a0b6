"""Matches a table's columns to a model's inputs, and turns its cells into their types."""

from __future__ import annotations

import itertools
import json
import math
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ValueInfoProto

from onnx_matrix._inputs.rows import Row
from onnx_matrix._inputs.tables.numbers import MISSING, Numbers, tidied
from onnx_matrix._inputs.tables.table import Table, is_blank, plain_name
from onnx_matrix._models.tensors import Array, is_float
from onnx_matrix._system.errors import BadInput, spelling_hint
from onnx_matrix_schemas.cells import Remark
from onnx_matrix_schemas.matrix import Model
from onnx_matrix_schemas.wire import STRING

_ROW_NUMBERS = re.compile(r"unnamed: 0|__index_level_0__", re.I)


class Columns:
    def __init__(self, path: Path, table: Table, entry: Model, remarks: list[Remark]) -> None:
        self._path, self._table, self._remarks = path, table, remarks
        self._numeric: list[int] = []
        self._numbers = Numbers(entry.decimal, table.decimal, self._numeric_cells)
        self._label = self._required(entry.labels, "labels") if entry.labels else None
        self._are_chosen = bool(entry.columns)
        # Row numbers, and separators at the ends of lines, make columns with no name.
        named = [index for index, name in enumerate(table.columns) if name and not _ROW_NUMBERS.fullmatch(name)]
        used = [self._required(name, "columns") for name in entry.columns] or named or range(len(table.columns))
        self._others = [index for index in used if index != self._label]

    def _numeric_cells(self) -> Iterator[Any]:
        return (cells[index] for cells in self._table.rows() for index in self._numeric)

    def _required(self, name: str, key: str) -> int:
        if (index := self._find(name)) is None:
            raise BadInput(f'{self._path}: there is no column "{name}" for {key}; {self._hint(name)}')
        return index

    def _hint(self, name: str) -> str:
        if any(self._table.columns):
            return spelling_hint(name, filter(None, self._table.columns))
        return 'the table has no header, so add one, or add header = false and columns = ["a", "b"]'

    def _find(self, name: str) -> int | None:
        columns = self._table.columns
        same = [index for index, column in enumerate(columns) if column == name]
        alike = same or [index for index, column in enumerate(columns) if plain_name(column) == plain_name(name)]
        if alike[1:]:
            raise BadInput(f'{self._path}: {len(alike)} columns are called "{name}"; give each a name of its own')
        return alike[0] if alike else None

    def _name(self, index: int) -> str:
        return f'"{name}"' if (name := self._table.columns[index]) else str(index + 1)

    def texts(self) -> Iterator[Row]:
        """For a tokenizer: the column called text, or the only one."""
        column = self._others[0] if len(self._others) == 1 else self._find("text")
        if column is None:
            raise BadInput(f'{self._path}: which of {self._listed()} holds the text? Add columns = "NAME"')
        for number, cells in self._numbered():
            yield Row(self._source(number, number), _text(cells[column]), self._labels([(number, cells)]))

    def feeds(self, needed: Sequence[ValueInfoProto], optional: Sequence[ValueInfoProto]) -> Iterator[Row]:
        taken = self._assigned(needed, optional)
        self._numeric = [i for port, columns in taken if port.type.tensor_type.elem_type != STRING for i in columns]
        # A model that takes a fixed number of rows gets that many in each sample.
        batch, numbered = _batch(taken[0][0]) if taken else 1, self._numbered()
        while group := list(itertools.islice(numbered, 1)):
            if batch > 1 and not _is_whole(taken[0][0], self._cells(*taken[0], *group[0])):
                group += itertools.islice(numbered, batch - 1)
            feed = {
                port.name: _shaped([self._cells(port, columns, *row) for row in group], port) for port, columns in taken
            }
            yield Row(self._source(group[0][0], group[-1][0]), [feed], self._labels(group))

    def _assigned(
        self, needed: Sequence[ValueInfoProto], optional: Sequence[ValueInfoProto]
    ) -> list[tuple[ValueInfoProto, list[int]]]:
        found = {port.name: self._find(port.name) for port in (*needed, *optional)}
        found = {name: index for name, index in found.items() if index in self._others or not self._are_chosen}
        if len(needed) == 1 and self._is_one_of_several(needed[0], found.get(needed[0].name)):
            del found[needed[0].name]
        named = [(port, [index]) for port in (*needed, *optional) if (index := found.get(port.name)) is not None]
        if not (absent := [port for port in needed if found.get(port.name) is None]):
            return named
        if len(needed) > 1:
            hint = self._hint(absent[0].name)
            raise BadInput(f'{self._path}: there is no column for the input "{absent[0].name}"; {hint}')
        return [
            *named,
            (absent[0], self._stacked(absent[0], [i for i in self._others if [i] not in [c for _, c in named]])),
        ]

    def _is_one_of_several(self, port: ValueInfoProto, index: int | None) -> bool:
        """A matrix called x takes the columns x, y and z, unless the first holds whole rows."""
        dims = port.type.tensor_type.shape.dim
        if index is None or len(self._others) < 2 or len(dims) != 2 or dims[1].dim_value == 1:
            return False
        first = next(self._table.rows(), None)
        return first is not None and not isinstance(first[index], list | tuple) and np.ndim(first[index]) == 0

    def _stacked(self, port: ValueInfoProto, columns: list[int]) -> list[int]:
        sizes = [dim.dim_value for dim in port.type.tensor_type.shape.dim]
        width = math.prod(sizes[1:]) if len(sizes) > 1 else 0
        if len(columns) == 1 or (columns and width in (0, len(columns))):
            if any(self._table.columns) and columns[1:] and not self._are_chosen:
                # The model does not know its columns' names, so nothing else would show a wrong order.
                self._remarks.append(Remark.of("columns_in_order", port.name, self._listed()))
            return columns
        mend = "add the others, or name the separator"
        if len(columns) > width:
            mend = 'name the true answers with labels = "COLUMN", or choose with columns = ["a", "b"]'
            mend += '. If its commas are decimal marks, add separator = ";"' * (not any(self._table.columns))
        raise BadInput(
            f"{self._path}: the input {port.name} takes {width or 'some'} columns, but there are {len(columns)}: "
            f"{self._listed()}; {mend}"
        )

    def _listed(self) -> str:
        names = [self._table.columns[index] or f"column {index + 1}" for index in self._others]
        return ", ".join(names[:12]) + ", ..." * (len(names) > 12)

    def _numbered(self) -> Iterator[tuple[int, Sequence[Any]]]:
        """At its end, it notes what was left out and may have been meant as data."""
        table, name = self._table, self._path.name
        # The first column is where row numbers stand.
        unnamed = {
            i for i, title in enumerate(table.columns) if i and not (title or self._are_chosen or i in self._others)
        }
        filled = set[int]()
        for number, cells in enumerate(table.rows(), 1):
            filled.update(index for index in unnamed if not is_blank(cells[index]))
            yield number, cells
        self._remarks += [Remark.of("unnamed_column", name, index + 1) for index in sorted(filled)]
        if table.empty_lines:
            self._remarks.append(Remark.of("empty_rows", name, len(table.empty_lines), min(table.empty_lines)))

    def _source(self, first: int, last: int) -> str:
        return f"{self._path.name}, {f'row {first}' if first == last else f'rows {first} to {last}'}"

    def _labels(self, group: Sequence[tuple[int, Sequence[Any]]]) -> list[Any]:
        if self._label is None:
            return []
        for number, cells in group:
            if is_blank(cells[self._label]):
                raise BadInput(
                    f'{self._path}, row {number}: "{self._table.columns[self._label]}" is empty; give its true answer'
                )
        return [cells[self._label] for _, cells in group]

    def _cells(self, port: ValueInfoProto, columns: list[int], number: int, cells: Sequence[Any]) -> Array:
        element_type, values = port.type.tensor_type.elem_type, []
        for index in columns:
            try:
                if columns[1:] and isinstance(cells[index], list):
                    raise ValueError("it holds a list, where each column gives one value; write a row for each sample")
                values.append(self._value(cells[index], element_type))
            except ValueError as error:
                raise BadInput(f"{self._path}, row {number}, column {self._name(index)}: {error}") from None
        try:
            return np.asarray(values if columns[1:] else values[0], str if element_type == STRING else None)
        except ValueError:
            raise BadInput(f"{self._path}, row {number}: its lists have different lengths; make them equal") from None

    def _value(self, cell: Any, element_type: int) -> Any:
        if isinstance(cell, np.ndarray | np.generic):
            return cell
        if isinstance(cell, list | tuple):
            return [self._value(item, element_type) for item in cell]
        if element_type == STRING:
            return _text(cell)
        if isinstance(cell, int | float | Decimal):
            return float(cell) if isinstance(cell, Decimal) else cell
        if (text := tidied(cell)) not in MISSING:
            number = self._numbers.read(text)
            # One 1.0 would make a whole row floats, which cannot hold every int64.
            return int(number) if not is_float(element_type) and float(number).is_integer() else number
        if not is_float(element_type):
            raise ValueError("it is empty, and only a float can be missing; give a number")
        return math.nan


def _text(cell: Any) -> str:
    if isinstance(cell, bytes):
        return cell.decode(errors="replace")
    if isinstance(cell, bool | dict):
        return json.dumps(cell, ensure_ascii=False, default=str)
    return "" if cell is None else str(cell)


def _batch(port: ValueInfoProto) -> int:
    dims = port.type.tensor_type.shape.dim
    return max(1, dims[0].dim_value) if dims else 1


def _is_whole(port: ValueInfoProto, row: Array) -> bool:
    """Whether one row fills the input by itself."""
    dims = port.type.tensor_type.shape.dim
    return row.ndim >= len(dims) or (row.size > 1 and row.size == math.prod(dim.dim_value for dim in dims))


def _shaped(rows: list[Array], port: ValueInfoProto) -> Array:
    sizes = [dim.dim_value for dim in port.type.tensor_type.shape.dim]
    if not port.type.tensor_type.HasField("shape"):
        return np.stack(rows)
    # The last group is filled with its last row.
    array = rows[0] if _is_whole(port, rows[0]) else np.stack([*rows, *rows[-1:] * (_batch(port) - len(rows))])
    if array.ndim >= len(sizes):
        return array
    if array.size == math.prod(full := [sizes[0] or len(array), *sizes[1:]]):
        return array.reshape(full)
    return array.reshape(*array.shape[:1], *[1] * (len(sizes) - array.ndim), *array.shape[1:])
