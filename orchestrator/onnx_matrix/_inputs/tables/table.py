"""What every reader of tables is given, and gives."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from onnx_matrix._system import limits
from onnx_matrix._system.errors import BadInput

Cells = Sequence[Any]


class Expected(NamedTuple):
    """What the model tells about a table before it is read."""

    names: Sequence[str] = ()
    """A row that has one of these is the header."""
    takes_text: bool = False


class Table(NamedTuple):
    columns: list[str]
    """Empty text for a column with no name."""
    rows: Callable[[], Iterator[Cells]]
    """Each call starts at the first row below the header."""
    decimal: str | None = "."
    """The mark to assume where no number shows which it is. None where the format allows either."""
    empty_lines: Collection[int] = ()
    """Those among the data that have cells, all empty. It is filled as the rows are read."""


def plain_name(name: str) -> str:
    """skl2onnx, for one, writes each odd character of a column's name as an underscore."""
    return re.sub(r"\W", "_", name.strip().casefold())


def is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def check_count(path: Path, count: int, what: str) -> None:
    if count > limits.SAMPLES:
        raise BadInput(f"{path}: {count:,} {what} are past the limit of a million samples; use fewer")
