"""Matches tests and files across runs, where their names hold a time or a random id."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence

_PARAMETERS = re.compile(r"(::[^\[]*)\[.*\]")
_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
# A shorter number is more likely to count the results.
_STAMP = re.compile(rf"{_UUID}|(?<![a-z])[0-9a-f]{{8,}}|\d[-_:.T\d]{{4,}}\d")


def steady_test_ids(ids: Iterable[str], baselines: Sequence[Collection[str]]) -> list[str]:
    """Where a test's parameters vary between the baseline's runs, its cases are numbered in the order that they ran."""
    seen, steady = Counter[str](), []
    for pattern in _patterns(ids, baselines, lambda name: _PARAMETERS.sub(r"\1[*]", name)):
        seen[pattern] += 1
        steady.append(pattern if seen[pattern] == 1 else f"{pattern} (case {seen[pattern]})")
    return steady


def steady_file_names(names: Collection[str], baselines: Sequence[Collection[str]]) -> list[str]:
    """Several files of one pattern keep their names, since nothing says which is which."""
    patterns = _patterns(names, baselines, lambda name: _STAMP.sub("*", name))
    counts = Counter(patterns)
    return [pattern if counts[pattern] == 1 else name for name, pattern in zip(names, patterns, strict=True)]


def _patterns(
    names: Iterable[str], baselines: Sequence[Collection[str]], pattern_of: Callable[[str], str]
) -> list[str]:
    """A name that every run of the baseline has is its own pattern."""
    runs_with = Counter(name for run in baselines for name in run)
    varying = {pattern_of(name) for name, count in runs_with.items() if count < len(baselines)}
    return [
        pattern_of(name) if runs_with[name] < len(baselines) and pattern_of(name) in varying else name for name in names
    ]
