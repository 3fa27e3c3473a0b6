"""Tells a title, a header and the data apart, in a CSV file or a sheet."""

from __future__ import annotations

import itertools
import statistics
from collections.abc import Callable, Iterator
from pathlib import Path

from onnx_matrix._inputs.tables.numbers import is_word, tidied
from onnx_matrix._inputs.tables.table import Cells, Expected, Table, is_blank, plain_name
from onnx_matrix._system.errors import BadInput
from onnx_matrix._system.text import counted
from onnx_matrix_schemas.matrix import Model

Line = tuple[int, Cells]
"""Its number in the file, and its cells."""
_LINES_LOOKED_AT, _MOST_TITLE_LINES = 50, 12


def table_in(path: Path, lines: Callable[[], Iterator[Line]], entry: Model, expected: Expected) -> Table:
    given_line = 0 if isinstance(entry.header, bool | None) else entry.header
    top = [
        *itertools.islice((line for line in lines() if line[0] >= given_line and _is_filled(line[1])), _LINES_LOOKED_AT)
    ]
    if not top:
        raise BadInput(f"{path}: there are no rows{f' from line {given_line} on' if given_line else ''}; add some")
    (start, first), has_header = (top[0], True) if given_line else _first_line(path, top, entry, expected)
    width = max(_extent(cells) for number, cells in top if number >= start)
    width = max(1, width)
    width = min(width, len(first)) if has_header else min(len(first), max(width, len(entry.columns)))
    if has_header:
        columns = ["" if is_blank(cell) else str(cell).strip() for cell in first[:width]]
    else:
        columns = entry.columns or [""] * width

    empty_lines = set[int]()

    def rows() -> Iterator[Cells]:
        since_the_last = list[int]()
        for number, cells in (line for line in lines() if line[0] >= start + has_header):
            if not _is_filled(cells):
                since_the_last += [number] if cells[1:] else []
                continue
            empty_lines.update(since_the_last)
            since_the_last.clear()
            if not _extent(cells) <= len(columns) <= len(cells):
                raise BadInput(
                    f"{path}, line {number}: has {counted(len(cells), 'cell')}, and the table {len(columns)}; "
                    'put quotes around text that holds the separator, or name it, such as separator = ";"'
                )
            yield cells[: len(columns)]

    return Table(columns, rows, empty_lines=empty_lines)


def _is_filled(cells: Cells) -> bool:
    """In a single column, "" is how a missing value is told from an empty line."""
    return cells == [""] or not all(map(is_blank, cells))


def _extent(cells: Cells) -> int:
    """Less the empty cells at its end."""
    return next((index + 1 for index in reversed(range(len(cells))) if not is_blank(cells[index])), 0)


def _first_line(path: Path, top: list[Line], entry: Model, expected: Expected) -> tuple[Line, bool]:
    """The first line of the table, and whether it is a header."""
    usual = max(statistics.multimode(len(cells) for _, cells in top[len(top) // 2 :]))
    width = min(usual, max(_extent(cells) for _, cells in top))
    table = [*itertools.dropwhile(lambda line: _is_title(line[1], width), top)] or top
    may_hold_words = expected.takes_text or bool(entry.labels)
    if entry.header is False:
        return (top if may_hold_words else table)[0], False
    names = {*map(plain_name, entry.columns or expected.names)}
    for line in top[:_MOST_TITLE_LINES]:
        if any(plain_name(str(cell)) in names for cell in line[1] if not is_blank(cell)):
            return line, True
        # Nothing that may be data is skipped in the search.
        if line in table and not _is_all_words(line[1]):
            break
    # Where the model takes only numbers, words can only be above the data.
    while not expected.takes_text and table[1:] and _is_all_words(table[0][1]) and _is_all_words(table[1][1]):
        table = table[1:]
    has_header = entry.header or _is_header(table[0][1], [cells for _, cells in table[1:]], expected)
    above = top[: top.index(table[0])]
    if above and not has_header and (may_hold_words or len(above[-1][1]) < width):
        raise BadInput(
            f"{path}, line {above[-1][0]}: this has fewer cells than the lines below. If it is a title, remove it; "
            'if it is a sample, add header = false; if it is the header, name every column, or the separator = ";"'
        )
    if has_header is None:
        raise BadInput(
            f"{path}, line {table[0][0]}: this may be the columns' names or the first sample; "
            "add header = true or header = false"
        )
    return table[0], bool(has_header)


def _is_title(cells: Cells, width: int) -> bool:
    """Text that leaves the table's other columns empty. A spreadsheet pads it with empty cells."""
    return is_word(cells[0]) and (len(cells) < width or _extent(cells) == 1 < width)


def _is_all_words(cells: Cells) -> bool:
    return all(is_word(cell) or is_blank(cell) for cell in cells)


def _is_header(first: Cells, below: list[Cells], expected: Expected) -> bool | None:
    """None where it may be either."""
    columns = [[row[index] for row in below if index < len(row)] for index in range(len(first))]
    heads_numbers = any(
        is_word(cell) and not any(map(is_word, column)) and not all(map(is_blank, column))
        for cell, column in zip(first, columns, strict=True)
    )
    numbers = [tidied(cell) for cell in first if not (is_word(cell) or is_blank(cell))]
    # pandas writes the rows' numbers under no name, and calls columns that have none 0, 1, 2.
    if is_blank(first[0]) and below[1:] and _step_of([*map(tidied, columns[0])]) == 1:
        return True
    words = [str(cell) for cell in first if is_word(cell)]
    if words and not any(map(str.isalnum, "".join(words))):  # Such as ? or -, which may mark a missing value.
        return None
    if not numbers:
        return True if heads_numbers or (not expected.takes_text and any(map(is_word, first))) else None
    step = _step_of(numbers)
    if step and heads_numbers:
        return True
    # Names may be numbers too, such as years or wavelengths.
    has_rows_like_it = any(all(tidied(cell).isdigit() for cell in row if not is_word(cell)) for row in below)
    may_be_names = (step == 1 and numbers[0] == "0") or (step and numbers[1:] and below and not has_rows_like_it)
    return None if heads_numbers or may_be_names else False


def _step_of(texts: list[str]) -> int | None:
    """Of whole numbers that rise evenly."""
    if not all(text.isdecimal() and len(text) < 10 for text in texts):
        return None
    steps = {int(after) - int(before) for before, after in itertools.pairwise(texts)} or {1}
    return step if len(steps) == 1 and (step := steps.pop()) > 0 else None
