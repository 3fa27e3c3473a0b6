"""Tells the environment variables that this tool sets for itself from the user's."""

from __future__ import annotations

import os
import re

# A shell, a terminal or a CI service gives these another value for each command.
_OF_THE_MOMENT = re.compile(r"_|(OLD)?PWD|SHLVL|COLUMNS|LINES|(TERM|SSH|TMUX|XDG_SESSION|GITHUB|RUNNER|CI)(_\w+)?")
_ours: set[str] = set()


def set_for_ourselves(name: str, value: str) -> None:
    if name not in os.environ:
        os.environ[name] = value
        _ours.add(name)


def users_variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _ours}


def lasting_variables() -> dict[str, str]:
    """Those that the user may have set to steer a program."""
    return {name: value for name, value in users_variables().items() if not _OF_THE_MOMENT.fullmatch(name)}
