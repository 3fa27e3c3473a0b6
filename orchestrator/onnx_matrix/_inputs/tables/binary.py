"""Reads tables whose cells have types: Parquet, a workbook, and an .npz file of columns."""

from __future__ import annotations

import contextlib
import functools
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

from onnx_matrix._inputs.given import read_arrays
from onnx_matrix._inputs.tables.header import Line, table_in
from onnx_matrix._inputs.tables.table import Cells, Expected, Table, check_count
from onnx_matrix._system import limits
from onnx_matrix._system.errors import BadInput, lacking_extra, spelling_hint
from onnx_matrix._system.text import one_line
from onnx_matrix_schemas.matrix import Model

_FETCHED = 1024


def read_columns(path: Path) -> Table | None:
    """None unless all its arrays have the same number of rows."""
    arrays = read_arrays(path)
    lengths = {len(array) if array.ndim else 0 for array in arrays.values()}
    check_count(path, min(lengths, default=0), "rows")
    if len(lengths) != 1 or not min(lengths):
        return None
    return Table(list(arrays), lambda: zip(*arrays.values(), strict=True))


def read_parquet(path: Path, _entry: Model, _expected: Expected) -> Table:
    # DuckDB reads a path as a glob.
    table, named = "from read_parquet(?, hive_partitioning = false)", [re.sub(r"[*?[]", r"[\g<0>]", str(path))]
    with _database(path) as database:
        check_count(path, database.execute(f"select count(*) {table}", named).fetchone()[0], "rows")
        columns = [column[0] for column in database.execute(f"{table} limit 0", named).description]

    def rows() -> Iterator[Cells]:
        with _database(path) as database:
            result = database.execute(table, named)
            while some := result.fetchmany(_FETCHED):
                yield from some

    return Table(columns, rows)


@contextlib.contextmanager
def _database(path: Path) -> Iterator[Any]:
    try:
        import duckdb
    except ImportError:
        raise lacking_extra(path, "data") from None
    # One thread keeps it out of the runners' way, and it must never fetch an extension.
    config: Any = {"threads": 1, "autoinstall_known_extensions": False}
    with duckdb.connect(config=config) as database:
        try:
            yield database
        except duckdb.Error as error:
            # A quoted value may be the user's data, which must reach no report.
            said = one_line(re.split(r'["\n]', str(error))[0], 300)
            raise BadInput(f"{path}: not a table that can be read ({said}); mend it, or save it again") from None


def read_workbook(path: Path, entry: Model, expected: Expected) -> Table:
    with _workbook(path, computed=True) as book:
        filled = [sheet for sheet in book.worksheets if any(cell is not None for row in _rows(sheet) for cell in row)]
        names = [sheet.title for sheet in filled if entry.sheet or sheet.sheet_state == "visible"]
    chosen = [name for name in names if name.casefold() == (entry.sheet or name).casefold()]
    if not names:
        raise BadInput(f"{path}: the workbook is empty; it needs a row for each sample")
    if not chosen:
        raise BadInput(f'{path}: no sheet called "{entry.sheet}" has rows; {spelling_hint(str(entry.sheet), names)}')
    if chosen[1:]:
        raise BadInput(f'{path}: which of {", ".join(names)} holds the samples? Add sheet = "{names[0]}"')
    return table_in(path, functools.partial(_lines, path, chosen[0]), entry, expected)


def _lines(path: Path, sheet: str) -> Iterator[Line]:
    with _workbook(path, computed=True) as values, _workbook(path, computed=False) as formulas:
        starts = (next((i for i, cell in enumerate(row) if cell is not None), None) for row in _rows(values[sheet]))
        left, width = min(itertools.islice((start for start in starts if start is not None), _FETCHED)), 0
        for number, (cells, written) in enumerate(zip(_rows(values[sheet]), _rows(formulas[sheet]), strict=True), 1):
            if any(cell is None and formula is not None for cell, formula in zip(cells, written, strict=True)):
                raise BadInput(f"{path}, line {number}: a formula has no stored value; paste values in its place")
            # A sheet stores no empty cell at the end of a row.
            width = max(width, len(cells))
            yield number, [*map(_as_shown, cells), *[None] * (width - len(cells))][left:]


def _rows(sheet: Any) -> Any:
    # Some programs state a size that leaves rows out.
    sheet.reset_dimensions()
    return sheet.iter_rows(values_only=True)


def _as_shown(cell: Any) -> Any:
    return str(cell).removesuffix(" 00:00:00") if isinstance(cell, datetime) else cell


@contextlib.contextmanager
def _workbook(path: Path, computed: bool) -> Iterator[Any]:
    try:
        import openpyxl
    except ImportError:
        raise lacking_extra(path, "data") from None
    # It warns of styles and extensions, which hold no cells.
    warnings.filterwarnings("ignore", module="openpyxl")
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(item.file_size for item in archive.infolist()) > limits.INPUT_BYTES:
                raise BadInput(f"{path}: unpacks to more than the limit of 1 GiB; use Parquet, or fewer rows")
        with contextlib.closing(openpyxl.load_workbook(path, read_only=True, data_only=computed)) as book:
            yield book
    except (OSError, zipfile.BadZipFile, KeyError, ValueError, SyntaxError):
        raise BadInput(f"{path}: not a workbook that can be read; save it again as .xlsx, with no password") from None
