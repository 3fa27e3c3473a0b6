"""Tells the environment variables that this tool sets for itself from the user's."""

from __future__ import annotations

import os

_ours: set[str] = set()


def set_for_ourselves(name: str, value: str) -> None:
    if name not in os.environ:
        os.environ[name] = value
        _ours.add(name)


def users_variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _ours}
