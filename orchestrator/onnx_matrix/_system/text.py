"""Makes text from users, runtimes and other hosts safe to store and show."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any

from onnx_matrix_schemas.secrets import redact

WITHHELD = "[data]"
"""Stands for the text of a sample or an output."""
_QUOTED = re.compile(r"""(?<=(["'`]))[^"'`]+(?=\1)""")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
# Among all code pages, a short file would be guessed wrongly.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]


def decoded(data: bytes, encoding: str | None = None) -> str:
    """A text file as editors, shells and spreadsheets save it. Raises UnicodeError."""
    from charset_normalizer import from_bytes

    # No chunk is scored as language: a few symbols would look more like it in another encoding.
    unscored: Any = {"steps": 1, "chunk_size": 1, "threshold": 2, "preemptive_behaviour": False}
    best = data.decode(encoding) if encoding else from_bytes(data, cp_isolation=_ENCODINGS, **unscored).best()
    if best is None or "\0" in str(best):
        raise UnicodeError("this is not text; save the file as UTF-8")
    # \x1a ends a file in DOS, and csv.writer on Windows can leave \r\r\n.
    return re.sub(r"\r+\n?", "\n", str(best).removeprefix("\ufeff").removesuffix("\x1a"))


def printable(text: str) -> str:
    """Blank secrets, and spell out what would drive a terminal or break XML. Newlines and tabs stay."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], redact(text))


def as_unicode(text: str) -> str:
    """Spells out the bytes of a file name that are not UTF-8."""
    return text.encode(errors="backslashreplace").decode()


def scrub(text: str) -> str:
    """What a runtime or installer printed, fit to be stored."""
    return printable(_COLOUR.sub("", text).replace("\r\n", "\n")).strip()


def without_data(said: str, texts: Collection[str]) -> str:
    """Less each of these texts, and any part of one that it quotes."""
    for text in sorted((text for text in texts if text.strip() and text in said), key=len, reverse=True):
        said = re.sub(rf"(?<!\w){re.escape(text)}(?!\w)", WITHHELD, said)
    return _QUOTED.sub(lambda part: WITHHELD if any(part[0] in text for text in texts) else part[0], said)


def one_line(text: str, width: int | None = None) -> str:
    line = printable(" ".join(redact(text).split()))
    if width is None or len(line) <= width:
        return line
    # An error's root cause is often its last words.
    tail = width // 3
    return f"{line[: width - tail - 5]} ... {line[-tail:]}"


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"
