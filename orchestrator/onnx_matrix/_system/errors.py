"""Errors that are shown to the user as they are, with no traceback."""

from __future__ import annotations

import difflib
from collections.abc import Iterable

from onnx_matrix_schemas.secrets import redact


class Error(Exception):
    """Something outside the program went wrong, and the message says what to do about it."""

    def __str__(self) -> str:
        return redact(super().__str__())


class MatrixError(Error):
    """The matrix, or a file that it names, is wrong. Nothing ran."""

    def __init__(self, *problems: str) -> None:
        super().__init__("\n".join(problems))
        self.problems = list(problems)


class StoreError(Error):
    """Results cannot be read or written."""


class EnvError(Error):
    """An environment cannot be resolved or built."""


class BadInput(Error):
    """One model, or its inputs, cannot be used."""


def lacking_extra(path: object, extra: str) -> BadInput:
    return BadInput(f'{path}: reading this needs the extra {extra}; install onnx-matrix as in pip install ".[{extra}]"')


def spelling_hint(word: str, choices: Iterable[str]) -> str:
    options = list(choices)
    by_lower = {option.lower(): option for option in options}
    close = difflib.get_close_matches(word.lower(), by_lower, n=1)
    if close:
        return f'did you mean "{by_lower[close[0]]}"?'
    if not options:
        return "there are none to choose from"
    return "choose from " + ", ".join(options[:20]) + (", ..." if len(options) > 20 else "")
