"""The ways to name a model that is not a local file. Free of heavy imports: planning reads it."""

from __future__ import annotations

import re

BUILTINS = ("encoder", "cnn", "control_flow")
# As the hub's own addresses: a pull request or a conversion as it is, and any other slash as %2F.
_REVISION = r"(?:@(?P<revision>refs/(?:pr|convert|heads|tags)/[\w.-]+|[\w.%+-]+))?"
_HUB = re.compile(rf"hf://(?P<repo>[\w.-]+/[\w.-]+){_REVISION}/(?P<file>.+)")


def hub_address(source: str) -> re.Match[str] | None:
    return _HUB.fullmatch(source)


def builtin_name(source: str) -> str | None:
    """The name that it asks for, which may be none of BUILTINS."""
    scheme, colon, name = source.lower().partition(":")
    return name.strip().replace("-", "_") if scheme + colon == "builtin:" else None
