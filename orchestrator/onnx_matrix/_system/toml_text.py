"""Settings as TOML to paste into a matrix."""

from __future__ import annotations

from collections.abc import Mapping

import tomlkit


def toml_value(value: object) -> str:
    if not isinstance(value, Mapping):
        return str(tomlkit.item(value).as_string())
    table = tomlkit.inline_table()
    table.update(value)
    return f"{{ {table.as_string()[1:-1].strip()} }}"


def assignments(values: Mapping[str, object]) -> list[str]:
    return [f"{key} = {toml_value(value)}" for key, value in values.items()]


def described(settings: Mapping[str, object]) -> str:
    """In one line, without the names of the tables."""
    tables = [value if isinstance(value, Mapping) else {key: value} for key, value in settings.items()]
    return ", ".join(line for table in tables for line in assignments(table)) or "the defaults"
