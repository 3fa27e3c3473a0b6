"""Reads the numbers of one table. Its decimal mark is the same throughout."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Iterable

MISSING = {"", "na", "n/a", "nan", "null", "none", "#n/a", "<na>"}
_NAMED = {"true": True, "false": False, "inf": math.inf, "infinity": math.inf}
_NAMED |= {"-inf": -math.inf, "-infinity": -math.inf}
_LONGEST_INTEGER = 20
_SPACES = " '\u2019\xa0\u202f"
_GROUPING = {".": f",{_SPACES}", ",": f".{_SPACES}"}
# In India, digits above the thousands go in pairs: 12,34,567.
_GROUPED = {
    ".": rf"[1-9]\d{{0,2}}([{_GROUPING['.']}]\d{{3}})+|[1-9]\d?(,\d\d)+,\d{{3}}",
    ",": rf"[1-9]\d{{0,2}}([{_GROUPING[',']}]\d{{3}})+",
}
_SYNTAX = {
    mark: re.compile(rf"[-+]?(?=[{mark}]?\d)({grouped}|\d*)([{mark}]\d*)?(e[-+]?\d+)?")
    for mark, grouped in _GROUPED.items()
}
_AS_PYTHON = {mark: str.maketrans(mark, ".", grouping) for mark, grouping in _GROUPING.items()}
_GIVE_DECIMAL = 'add decimal = "." or decimal = ","'


def tidied(cell: object) -> str:
    return "" if cell is None else str(cell).strip().lower().replace("\u2212", "-")


def is_word(cell: object) -> bool:
    """Neither a number nor a way to say that one is missing."""
    text = tidied(cell)
    return not (text in MISSING or text in _NAMED or _marks_that_fit(text))


def _marks_that_fit(text: str) -> list[str]:
    return [mark for mark, syntax in _SYNTAX.items() if syntax.fullmatch(text)]


class Numbers:
    def __init__(self, given: str | None, usual: str | None, cells: Callable[[], Iterable[object]]) -> None:
        """``cells`` gives all that are to be read as numbers."""
        self._given, self._usual, self._cells = given, usual, cells

    @functools.cached_property
    def _shown(self) -> str | None:
        """The first number that can be read in only one way settles it for those like 12.000."""
        fits = (_marks_that_fit(tidied(cell)) for cell in self._cells() if isinstance(cell, str))
        return self._given or next((marks[0] for marks in fits if len(marks) == 1), None)

    def read(self, text: str) -> int | float:
        """Raises ValueError with the mend."""
        if text in _NAMED:
            return _NAMED[text]
        if not (fits := _marks_that_fit(text)):
            raise ValueError("this is not a number; write digits, with no unit")
        mark: str | None = "."
        if "." in text or "," in text:
            mark = self._shown or (self._usual if "," not in text else None)
        if mark is None:
            raise ValueError(f"its mark may stand before decimals or between thousands; {_GIVE_DECIMAL}")
        if mark not in fits:
            raise ValueError(f'this table\'s decimal mark is "{mark}", and this number has another; use one throughout')
        plain = text.translate(_AS_PYTHON[mark])
        return int(plain) if plain.lstrip("+-").isdigit() and len(plain) <= _LONGEST_INTEGER else float(plain)
