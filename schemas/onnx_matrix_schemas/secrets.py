"""Blanks secrets. Every record's free text passes through here as it is written, and so does all that is shown."""

from __future__ import annotations

import functools
import json
import os
import re
from collections.abc import Iterable
from urllib.parse import quote, unquote

# Each ends a word: a tokenizer is no token. Nor is the place where a secret is kept.
_SECRET_NAME = re.compile(
    r"(TOKEN|SECRETS?|PASSW[A-Z]*|PASSPHRASE|CREDENTIALS?|(API|ACCESS|PRIVATE|SECRET)_?KEY)(?![A-Z])|_(KEY|PAT|AUTH|PWD|PASS)$"
)
_PLACE_NAME = re.compile(r"_(DIR|DIRECTORY|FOLDER|PATH|FILE|HOME|CACHE)$")
_URL_USER = re.compile(r"(?<=://)[^/\s]+@")
_URL_QUERY = re.compile(r"(https?://[^\s?]+\?)[^\s)'\"`]+")
_SHORTEST_SECRET = 6
_learned: set[str] = set()


def remember_credentials(url: str) -> None:
    """Hide this URL's password from now on, wherever it turns up."""
    for user in _URL_USER.findall(url):
        secret = user[:-1].rpartition(":")[2]
        _learned.update((secret, unquote(secret)))


def remember_assigned(texts: Iterable[str]) -> None:
    """Hide the values of those that read NAME=VALUE or --NAME=VALUE, where the name is a secret's."""
    for name, _, value in (text.partition("=") for text in texts):
        value = value.strip().strip("'\"")
        remember_credentials(value)
        if value and is_secret_name(name.strip()) and not _is_a_place(value):
            _learned.update(_spellings(value))


@functools.cache
def _environment_secrets() -> frozenset[str]:
    for value in os.environ.values():
        remember_credentials(value)
    secrets = (value for name, value in os.environ.items() if is_secret_name(name) and not _is_a_place(value))
    return frozenset(spelling for secret in secrets for spelling in _spellings(secret))


def _spellings(secret: str) -> set[str]:
    """As errors quote it, too."""
    return {secret, repr(secret)[1:-1], json.dumps(secret)[1:-1], quote(secret, safe="", errors="replace")}


def is_secret_name(name: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[.-]", "_", name).upper()
    return bool(_SECRET_NAME.search(words)) and not _PLACE_NAME.search(words)


def _is_a_place(value: str) -> bool:
    return os.path.isabs(value) and os.path.exists(value)


@functools.lru_cache(1)
def _longest_first(learned: int) -> list[str]:
    """``learned`` counts the secrets, which are only ever added to."""
    known = _environment_secrets() | _learned
    return sorted((secret for secret in known if len(secret) >= _SHORTEST_SECRET), key=len, reverse=True)


def redact(text: str) -> str:
    for secret in _longest_first(len(_learned)):
        text = text.replace(secret, "***")
    return _URL_QUERY.sub(r"\1***", _URL_USER.sub("***@", text)) if "://" in text else text
