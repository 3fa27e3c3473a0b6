"""Matches a table's columns to a model's inputs, and turns its cells into their types."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ValueInfoProto

from onnx_matrix._inputs.rows import Row
from onnx_matrix._inputs.tables import Table
from onnx_matrix._models.tensors import Array, is_float
from onnx_matrix._system.errors import BadInput, spelling_hint
from onnx_matrix_schemas.cells import Remark
from onnx_matrix_schemas.wire import STRING

_MISSING = {"", "na", "n/a", "nan", "null", "none", "#n/a"}
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_ROW_NUMBERS = re.compile(r"column0+|unnamed: 0|__index_level_0__", re.I)


def _plain(name: str) -> str:
    """skl2onnx, for one, writes each odd character of a column's name as an underscore."""
    return re.sub(r"\W", "_", name.strip().casefold())


class Columns:
    def __init__(self, path: Path, table: Table, labels: str | None, remarks: list[Remark]) -> None:
        self._remarks = remarks
        self._path, self._table, self._decimal_comma = path, table, False
        self._label = self._find(labels) if labels else None
        if labels and self._label is None:
            raise BadInput(f'{path}: there is no column "{labels}" for labels; {spelling_hint(labels, table.columns)}')
        self._others = [index for index in range(len(table.columns)) if index != self._label]

    def _find(self, name: str) -> int | None:
        columns = self._table.columns
        alike = [index for index, column in enumerate(columns) if _plain(column) == _plain(name)]
        return columns.index(name) if name in columns else alike[0] if len(alike) == 1 else None

    def texts(self) -> Iterator[Row]:
        """For a tokenizer: the column called text, or the only one."""
        column = self._others[0] if len(self._others) == 1 else self._find("text")
        if column is None:
            raise BadInput(f'{self._path}: which of {self._listed()} holds the text? Call that column "text"')
        for number, cells in self._numbered():
            yield Row(self._source(number, number), str(cells[column] or ""), self._labels([(number, cells)]))

    def feeds(self, needed: Sequence[ValueInfoProto], optional: Sequence[ValueInfoProto]) -> Iterator[Row]:
        taken = self._assigned(needed, optional)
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
        named = [(port, [index]) for port in (*needed, *optional) if (index := self._find(port.name)) is not None]
        if not (absent := [port for port in needed if self._find(port.name) is None]):
            return named
        if len(needed) > 1:
            hint = spelling_hint(absent[0].name, self._table.columns)
            raise BadInput(f'{self._path}: there is no column for the input "{absent[0].name}"; {hint}')
        return [
            *named,
            (absent[0], self._stacked(absent[0], [i for i in self._others if [i] not in [c for _, c in named]])),
        ]

    def _stacked(self, port: ValueInfoProto, columns: list[int]) -> list[int]:
        sizes, names = [dim.dim_value for dim in port.type.tensor_type.shape.dim], self._table.columns
        width = math.prod(sizes[1:]) if len(sizes) > 1 else 0
        has_header = not all(re.fullmatch(r"column\d+", name) for name in names)
        # Separators at the ends of lines, and the row numbers that pandas writes, make columns with no name.
        named = [
            i
            for i in columns
            if not (has_header and (re.fullmatch(r"column\d+", names[i]) or _ROW_NUMBERS.fullmatch(names[i])))
        ]
        if len(columns) == 1 or width in (0, len(named), len(columns)):
            if has_header and len(named) > 1:
                # The model does not know its columns' names, so nothing else would show a wrong order.
                self._remarks.append(Remark.of("columns_in_order", port.name, self._listed()))
            return columns if width == len(columns) else named
        mend = (
            'name the true answers with labels = "COLUMN", and remove any other'
            if len(named) > width
            else "add the others"
        )
        raise BadInput(
            f"{self._path}: the input {port.name} takes {width} columns, but there are {len(named)}: "
            f"{self._listed()}; {mend}"
        )

    def _listed(self) -> str:
        return ", ".join(self._table.columns[index] for index in self._others[:12]) + ", ..." * (len(self._others) > 12)

    def _numbered(self) -> Iterator[tuple[int, Sequence[Any]]]:
        rows = (cells for cells in self._table.rows if not all(map(_is_blank, cells)))
        return enumerate(rows, 1)

    def _source(self, first: int, last: int) -> str:
        return f"{self._path.name}, {f'row {first}' if first == last else f'rows {first} to {last}'}"

    def _labels(self, group: Sequence[tuple[int, Sequence[Any]]]) -> list[Any]:
        if self._label is None:
            return []
        for number, cells in group:
            if _is_blank(cells[self._label]):
                raise BadInput(
                    f'{self._path}, row {number}: "{self._table.columns[self._label]}" is empty; give its true answer'
                )
        return [cells[self._label] for _, cells in group]

    def _cells(self, port: ValueInfoProto, columns: list[int], number: int, cells: Sequence[Any]) -> Array:
        element_type, values = port.type.tensor_type.elem_type, []
        for index in columns:
            try:
                values.append(self._value(cells[index], element_type))
            except ValueError as error:
                raise BadInput(f'{self._path}, row {number}, column "{self._table.columns[index]}": {error}') from None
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
            return "" if cell is None else str(cell)
        if isinstance(cell, int | float):
            return cell
        text = "" if cell is None else str(cell).strip().lower().replace("\u2212", "-")
        if text in _MISSING and not is_float(element_type):
            raise ValueError("it is empty, and only a float can be missing; give a number")
        return math.nan if text in _MISSING else text == "true" if text in ("true", "false") else self._number(text)

    def _number(self, text: str) -> int | float:
        if _THOUSANDS.fullmatch(text) and not self._decimal_comma:
            raise ValueError("its comma may mark decimals or thousands; write a decimal point, and no other mark")
        try:
            number = int(text) if text.lstrip("+-").isdigit() else float(text.replace(",", "."))
        except ValueError:
            raise ValueError("this is not a number; write digits with a decimal point, and no other mark") from None
        self._decimal_comma |= "," in text
        return number


def _is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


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
