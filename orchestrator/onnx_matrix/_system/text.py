"""Makes text from users, runtimes and other hosts safe to store and show."""

from __future__ import annotations

import functools
import os
import re
from urllib.parse import unquote

# Each ends a word: a tokenizer is no token. Nor is the place where a secret is kept.
_SECRET_NAME = re.compile(
    r"(TOKEN|SECRETS?|PASSW[A-Z]*|PASSPHRASE|CREDENTIALS?|(API|ACCESS|PRIVATE|SECRET)_?KEY)(?![A-Z])|_(KEY|PAT|AUTH)$"
)
_PLACE_NAME = re.compile(r"_(DIR|DIRECTORY|FOLDER|PATH|FILE|HOME|CACHE)$")
_URL_USER = re.compile(r"(?<=://)[^/\s]+@")
_URL_QUERY = re.compile(r"(https?://[^\s?]+\?)[^\s)'\"`]+")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
# Among all code pages, a short file would be guessed wrongly.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_SHORTEST_SECRET = 6
_learned: set[str] = set()


def decoded(data: bytes) -> str:
    """A text file as editors, shells and spreadsheets save it. Raises UnicodeError."""
    from charset_normalizer import from_bytes

    matches = from_bytes(data, cp_isolation=_ENCODINGS, threshold=1)
    # A few symbols can look more like language in another encoding, but no other is valid UTF-8 by chance.
    best = min(matches, key=lambda match: match.encoding != "utf_8" or b"\0" in data, default=None)
    if best is None:
        raise UnicodeError("this is not text; save the file as UTF-8")
    # \x1a ends a file in DOS, and csv.writer on Windows can leave \r\r\n.
    return re.sub(r"\r+\n?", "\n", str(best).removeprefix("\ufeff").removesuffix("\x1a"))


def remember_credentials(url: str) -> None:
    """Hide this URL's password from now on, wherever it turns up."""
    for user in _URL_USER.findall(url):
        secret = user[:-1].rpartition(":")[2]
        _learned.update((secret, unquote(secret)))


@functools.cache
def _environment_secrets() -> frozenset[str]:
    for value in os.environ.values():
        remember_credentials(value)
    return frozenset(value for name, value in os.environ.items() if is_secret_name(name) and not _is_a_place(value))


def is_secret_name(name: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[.-]", "_", name).upper()
    return bool(_SECRET_NAME.search(words)) and not _PLACE_NAME.search(words)


def _is_a_place(value: str) -> bool:
    return os.path.isabs(value) and os.path.exists(value)


def redact(text: str) -> str:
    for secret in sorted(_environment_secrets() | _learned, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "***")
    return _URL_QUERY.sub(r"\1***", _URL_USER.sub("***@", text))


def printable(text: str) -> str:
    """Spell out control characters, which would drive a terminal or break XML. Newlines and tabs stay."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def as_unicode(text: str) -> str:
    """Spells out the bytes of a file name that are not UTF-8."""
    return text.encode(errors="backslashreplace").decode()


def scrub(text: str) -> str:
    """What a runtime or installer printed, fit to be stored."""
    return printable(redact(_COLOUR.sub("", text).replace("\r\n", "\n"))).strip()


def one_line(text: str, width: int | None = None) -> str:
    line = printable(" ".join(text.split()))
    if width is None or len(line) <= width:
        return line
    # An error's root cause is often its last words.
    tail = width // 3
    return f"{line[: width - tail - 5]} ... {line[-tail:]}"


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"
