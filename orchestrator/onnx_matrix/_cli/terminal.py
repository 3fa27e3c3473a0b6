"""Writing to the terminal. Text is never read as markup, and control characters are spelled out."""

from __future__ import annotations

import shutil
import sys
import textwrap
import threading
import time
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Self

import click

from onnx_matrix._system.progress import Progress
from onnx_matrix._system.text import one_line, printable

if TYPE_CHECKING:
    from rich.text import Text

_LOG_EVERY_S, _DRAW_EVERY_S = 5, 0.1


def width() -> int:
    return max(40, min(shutil.get_terminal_size().columns, 140))


class TerminalProgress(Progress):
    """Drawn only when told, with no thread of its own, so that it never runs during a timed turn."""

    def __init__(self) -> None:
        self._live, self._guard = sys.stderr.isatty(), threading.Lock()
        self._next, self._drawn, self._verb = 0.0, 0, ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._draw("")

    def status(self, text: str) -> None:
        with self._guard:
            verb = text.partition(" ")[0]
            if time.monotonic() < self._next and verb != "installing" and (verb == self._verb or not self._live):
                return
            self._next, self._verb = time.monotonic() + (_DRAW_EVERY_S if self._live else _LOG_EVERY_S), verb
            if self._live:
                self._draw(one_line(text, width() - 1))
            else:
                click.echo(one_line(text), err=True)

    def notice(self, text: str) -> None:
        with self._guard:
            self._draw("")
            click.echo(textwrap.fill(one_line(text), width(), break_on_hyphens=False), err=True)

    def _draw(self, line: str) -> None:
        if self._live:
            click.echo(f"\r{' ' * self._drawn}\r{line}", err=True, nl=False)
            self._drawn = len(line)


def say(text: str = "", first: str = "", rest: str | None = None) -> None:
    """Wrapped between words only, so that ids and paths can be copied."""
    indent = " " * len(first) if rest is None else rest
    click.echo(
        textwrap.fill(
            one_line(text),
            width(),
            initial_indent=first,
            subsequent_indent=indent,
            break_long_words=False,
            break_on_hyphens=False,
        )
    )


def heading(text: str) -> None:
    click.echo()
    click.secho(one_line(text), bold=True)


def bullets(title: str, items: Sequence[str], most: int = 12) -> None:
    if items:
        heading(title)
    for item in items[:most]:
        say(item, "  - ")
    if items[most:]:
        say(f"and {len(items) - most:,} more", "  ")


def verbatim(text: str, indent: str = "    ") -> None:
    click.echo(textwrap.indent(printable(text), indent))


def table(header: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    drawn = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for title in header:
        drawn.add_column(Text(printable(title)), overflow="fold")
    for row in rows:
        drawn.add_row(*(Text(one_line(field)) if isinstance(field, str) else field for field in row))
    Console(width=width(), highlight=False).print(drawn)
