"""Reads what the recorded processes left, and draws one sample from them all."""

from __future__ import annotations

import contextlib
import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from onnx_matrix._models.tensors import Array
from onnx_matrix._system import limits


@dataclass(frozen=True)
class Call:
    path: Path
    draw: float
    layout: list[tuple[str, str, list[int]]]
    """Each array's name, type and shape."""

    @property
    def sizes(self) -> list[int]:
        return [np.dtype(dtype).itemsize * math.prod(shape) for _, dtype, shape in self.layout]

    def feed(self) -> dict[str, Array]:
        with self.path.open("rb") as file:
            file.readline()
            return {
                name: np.ndarray(shape, dtype, file.read(size))
                for (name, dtype, shape), size in zip(self.layout, self.sizes, strict=True)
            }


@dataclass
class Use:
    """One model with one set of settings, in however many sessions and processes."""

    copy: Path
    path: str
    """Where the application read it; empty if it came as bytes."""
    entry: dict[str, Any]
    """The keys that make a runtime entry its own."""
    lists: dict[str, list[str]]
    """The keys of a runtime entry that models can share by adding to them."""
    settings: dict[str, dict[str, Any]]
    unlike: list[str]
    """How a replay differs from its session."""
    left_out: str | None = None
    """Why some or all of its calls could not be kept."""
    versions: set[str] = field(default_factory=set)
    calls: list[Call] = field(default_factory=list)

    def sample(self) -> list[Call]:
        """The first call of each shape, and the highest draws among the rest."""
        firsts: dict[str, Call] = {}
        for call in self.calls:
            firsts.setdefault(repr([(name, shape) for name, _, shape in call.layout]), call)
        shapes = {call.path: call for call in list(firsts.values())[: limits.RECORDED_SHAPES]}
        rest = sorted((call for call in self.calls if call.path not in shapes), key=lambda call: -call.draw)
        kept, size = set[Path](), 0
        for call in (*shapes.values(), *rest[: limits.RECORDED_CALLS]):
            if size + sum(call.sizes) <= limits.RECORDED_BYTES:
                size += sum(call.sizes)
                kept.add(call.path)
        return [call for call in self.calls if call.path in kept]


def uses_in(spool: Path) -> list[Use]:
    uses: dict[str, Use] = {}
    for file in sorted(spool.glob("*/session.json"), key=lambda file: file.stat().st_mtime_ns):
        # A process may have been killed in the middle of a file.
        with contextlib.suppress(ValueError, LookupError, TypeError):
            session = json.loads(file.read_bytes())
            described = [session[key] for key in ("entry", "lists", "settings")] + [session.get("unlike", [])]
            copy = Path(session["model"]["copy"])
            key = json.dumps([copy.name or session["model"]["path"], described], sort_keys=True)
            use = uses.setdefault(key, Use(copy, session["model"]["path"], *described))
            use.versions.add(session["version"])
            use.calls += _calls(file.parent)
            if (file.parent / "left-out").exists():
                use.left_out = (file.parent / "left-out").read_text("utf-8")
    called = {use.copy for use in uses.values() if use.calls or use.left_out}
    return [use for use in uses.values() if use.calls or use.left_out or use.copy not in called]


def _calls(folder: Path) -> Iterator[Call]:
    for path in sorted(folder.glob("*.call"), key=lambda path: int(path.stem)):
        with contextlib.suppress(ValueError, LookupError, TypeError, OSError), path.open("rb") as file:
            header = json.loads(file.readline())
            call = Call(path, header["draw"], header["arrays"])
            if file.tell() + sum(call.sizes) == path.stat().st_size:
                yield call
