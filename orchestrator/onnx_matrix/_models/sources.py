"""The ways to name a model that is not a local file. Free of heavy imports: planning reads it."""

from __future__ import annotations

import re

BUILTINS = ("encoder", "cnn", "control_flow")
_HUB = re.compile(r"hf://(?P<repo>[\w.-]+/[\w.-]+)(?:@(?P<revision>[\w.-]+))?/(?P<file>.+)")


def hub_address(source: str) -> re.Match[str] | None:
    return _HUB.fullmatch(source)
