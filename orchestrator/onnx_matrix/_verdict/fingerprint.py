"""Whether stored evidence still holds. A fingerprint is a hash of each thing that decided a result, by its name."""

from __future__ import annotations

from collections.abc import Collection

from onnx_matrix._system.files import digest

Fingerprint = dict[str, str]

CIRCUMSTANCES = ("effort", "host", "tool")
"""They decide how well a result is known, and where. A finding that was made under others is still a finding."""


def fingerprint(**parts: object) -> Fingerprint:
    return {name: digest(part)[:16] for name, part in parts.items()}


def holds(stored: Fingerprint, now: Fingerprint, apart_from: Collection[str] = ()) -> bool:
    return bool(now) and all(stored.get(name) == part for name, part in now.items() if name not in apart_from)
