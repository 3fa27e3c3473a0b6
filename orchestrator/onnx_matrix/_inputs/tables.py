"""Reads the rows of a CSV, Parquet or JSON Lines file, or of an .npz file of columns."""

from __future__ import annotations

import re
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from onnx_matrix._inputs.given import read_arrays
from onnx_matrix._system import limits
from onnx_matrix._system.errors import BadInput, lacking_extra
from onnx_matrix._system.text import decoded, one_line

# The user's data must reach no report.
_QUOTED_ROW = re.compile(r"(?m)^Original Line:.*$|(?<=[: ])[{\[\"](?!\S+\.\w+\").*$")
SEPARATED, TYPED = (".csv", ".tsv"), (".parquet", ".pq", ".jsonl", ".ndjson", ".json")
_FETCHED, _TOP_LINES = 1024, 12
# Nothing, or a title that a spreadsheet has padded with empty cells.
_ABOVE_A_TABLE = re.compile(r'(?:(?=.*[^\W\d])(?:"[^"]*"|[^,;|\t]*)[,;|\t])?[,;|\s]*')
_QUOTING = """quote = '"', escape = '"', comment = ''"""


class Table(NamedTuple):
    columns: list[str]
    rows: Iterator[tuple[Any, ...]]
    """Rows that are wholly empty are still there, so that the others keep their numbers."""


def text_of(path: Path) -> str:
    try:
        if path.stat().st_size > limits.TEXT_BYTES:
            raise BadInput(f"{path}: past the limit of 256 MiB for samples as text; use Parquet, or fewer rows")
        data = path.read_bytes()
        _check_count(path, max(data.count(b"\n"), data.count(b"\r")) - 1, "lines")
        return decoded(data)
    except (OSError, UnicodeError) as error:
        raise BadInput(f"{path}: cannot be read ({getattr(error, 'strerror', error)})") from None


def _check_count(path: Path, count: int, what: str) -> None:
    if count > limits.SAMPLES:
        raise BadInput(f"{path}: {count:,} {what} are past the limit of a million samples; use fewer")


def read_columns(path: Path) -> Table | None:
    """None unless all its arrays have the same number of rows."""
    arrays = read_arrays(path)
    lengths = {len(array) if array.ndim else 0 for array in arrays.values()}
    _check_count(path, min(lengths, default=0), "rows")
    return Table(list(arrays), zip(*arrays.values(), strict=True)) if len(lengths) == 1 and min(lengths) else None


def read_table(path: Path) -> Table:
    rows = _rows(path)
    return Table(list(next(rows)), rows)


def _rows(path: Path) -> Iterator[tuple[Any, ...]]:
    """The names of the columns, then each row."""
    try:
        import duckdb
    except ImportError:
        raise lacking_extra(path, "data") from None
    # One thread keeps it out of the runners' way, and it must never fetch an extension.
    config: Any = {"threads": 1, "autoinstall_known_extensions": False}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch, duckdb.connect(config=config) as database:
        try:
            result = _query(database, path, Path(scratch, "table"))
            yield tuple(column[0] for column in result.description)
            while rows := result.fetchmany(_FETCHED):
                yield from rows
        except duckdb.Error as error:
            said = re.split(r"Possible (fixes|Solution)|\n\n|LINE 1", str(error))[0]
            said = _QUOTED_ROW.sub("", said.replace(str(Path(scratch, "table")), path.name))
            raise BadInput(
                f"{path}: not a table that can be read ({one_line(said, 300)}); mend it, or save it again"
            ) from None


def _query(database: Any, path: Path, copy: Path) -> Any:
    suffix = path.suffix.lower()
    if suffix in (".parquet", ".pq"):
        # DuckDB reads a path as a glob.
        table, named = "from read_parquet(?, hive_partitioning = false)", [re.sub(r"[*?[]", r"[\g<0>]", str(path))]
        _check_count(path, database.execute(f"select count(*) {table}", named).fetchone()[0], "rows")
        return database.execute(table, named)
    if not (text := text_of(path)).strip():
        raise BadInput(f"{path}: the file is empty; it needs a row for each sample")
    text = re.sub(r"(?m)^ +$", "", text)
    copy.write_text(text, encoding="utf-8", newline="")
    lines = text.split("\n", _TOP_LINES)[:_TOP_LINES]
    del text
    if suffix not in SEPARATED:
        return database.execute("from read_json(?, sample_size = -1)", [str(copy)])
    delimiter, skip, header, columns = _layout(database, copy, lines)
    read = f"from read_csv(?, auto_detect = false, delim = ?, skip = ?, header = ?, columns = ?, {_QUOTING})"
    return database.execute(
        read, [str(copy), delimiter, skip, header, {column["name"]: "VARCHAR" for column in columns}]
    )


def _layout(database: Any, copy: Path, lines: list[str]) -> Any:
    """The table starts at the first line that has as many columns as most have; what is above it is a title."""
    # Found leniently and then read strictly: otherwise one ragged row makes the whole file a single column.
    sniff = f"""select Delimiter, SkipRows, HasHeader, Columns
        from sniff_csv(?, skip = ?, ignore_errors = true, sample_size = 200, {_QUOTING})"""
    starts = [number for number, line in enumerate(lines) if not _ABOVE_A_TABLE.fullmatch(line)] or [0]
    layouts = [database.execute(sniff, [str(copy), start]).fetchone() for start in starts]
    usual = max(statistics.multimode(len(layout[-1]) for layout in layouts))
    return next(layout for layout in layouts if len(layout[-1]) == usual)
