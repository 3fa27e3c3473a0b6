"""The targets on each side of a change. Nothing is resolved for a runtime that need not run."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Sequence
from typing import NamedTuple

from onnx_matrix._commands.gate.runtimes import Side
from onnx_matrix._plan.matrix_file import MatrixFile
from onnx_matrix._plan.model_files import ModelSpec
from onnx_matrix._plan.targets import Resolver, Target, catalogue_of
from onnx_matrix._runtimes import runtimes
from onnx_matrix._system.errors import EnvError
from onnx_matrix._system.host import platform_name
from onnx_matrix._system.progress import Progress


class Pair(NamedTuple):
    before: Target
    after: Target
    is_moved: bool


class Sides:
    def __init__(
        self, file: MatrixFile, pairs: Sequence[tuple[Side, Side]], has_changed_models: bool, progress: Progress
    ) -> None:
        self._file = file
        self.notes: list[str] = []
        self._pairs: list[Pair] = []
        self.changes: dict[str, None] = {}
        for old, new in pairs:
            if _differ(old, new) or has_changed_models:
                progress.status("resolving versions")
                self._add(old, new)
            elif new.is_range:
                self.notes.append(f"{_unlocked(new)}. That has not changed, so a new release in it is not seen here.")
        self._pairs = _told_apart(self._pairs)
        self.targets = list({target.id: target for old, new, _ in self._pairs for target in (old, new)}.values())
        self.baselines = {target.id: old.id for old, new, _ in self._pairs for target in (old, new)}

    def cells(
        self, models: Sequence[ModelSpec], touched: Collection[str], new: Collection[str]
    ) -> dict[str, list[str]]:
        """A new model has no old self, but where the release moves it can still be set against the old one."""
        chosen = {
            spec.name: [
                target.id
                for before, after, is_moved in self._pairs
                if is_moved or spec.name in touched
                for target in ((before, after) if is_moved or spec.name not in new else (after,))
            ]
            for spec in models
        }
        return {name: targets for name, targets in chosen.items() if targets}

    def as_flags(self) -> list[str]:
        named = dict.fromkeys(f"{t.info.runtime}@{t.info.version}" for t in self.targets if not t.entry.interpreter)
        return [word for text in named for word in ("-r", text)]

    def _add(self, old: Side, new: Side) -> None:
        afters = self._targets(new, "after")
        befores = self._targets(old, "before") if _differ(old, new) else afters
        for after in afters:
            alike = [target for target in befores if target.info.device == after.info.device]
            before = next((target for target in alike if target.id == after.id), alike[0])
            if what := _what_moved(before, after):
                self.changes[what + (f", in {new.file}" if new.file and before.id != after.id else "")] = None
            self._pairs.append(Pair(before, after, bool(what)))

    def _targets(self, side: Side, when: str) -> list[Target]:
        entry = side.entry
        if not entry.interpreter:
            entry = entry.model_copy(update={"packages": [*entry.packages, *side.beside]})
            entry.versions = [self._newest_in(side, when) if side.is_range else side.wanted]
        matrix = self._file.matrix.model_copy(update={"runtime": [entry]})
        return Resolver(dataclasses.replace(self._file, matrix=matrix)).targets()

    def _newest_in(self, side: Side, when: str) -> str:
        kind = runtimes()[side.entry.name]
        provider = kind.provider_on(side.entry, kind.devices_of(side.entry)[0])
        version = catalogue_of(side.entry, provider, self._file.folder, platform_name()).newest_in(side.wanted)
        if version is None:
            raise EnvError(
                f"{_unlocked(side)}, and the index has no such release; check the range and your index settings"
            )
        self.notes.append(f"{_unlocked(side)}, so {version}, the newest in that range, is assumed {when} the change.")
        return version


def _told_apart(pairs: list[Pair]) -> list[Pair]:
    """Each new side gets one baseline, one that moved if there is any, and no id is on both sides."""
    by_id = {pair.after.id: pair for pair in sorted(pairs, key=lambda pair: pair.is_moved)}
    return [p._replace(before=p.before.labelled("before")) if p.before.id in by_id else p for p in by_id.values()]


def _differ(old: Side, new: Side) -> bool:
    def content(side: Side) -> object:
        return side.wanted, side.beside, side.entry.model_dump(exclude={"versions", "label"})

    return content(old) != content(new)


def _unlocked(side: Side) -> str:
    return f"{side.file} allows {side.entry.name}{side.wanted or ' in any release'} and no lock file pins that"


def _what_moved(before: Target, after: Target) -> str | None:
    name, was, now = after.info.runtime, before.info.packages, after.info.packages
    if before.info.version != after.info.version:
        return f"{name} {before.info.version} becomes {after.info.version}"
    moved = [key for key in {**was, **now} if was.get(key) != now.get(key)]
    if said := ", ".join(f"{key} {was.get(key, 'absent')} becomes {now.get(key, 'absent')}" for key in moved):
        return f"beside {name}, {said}"
    is_alike = before.settings == after.settings and before.asked == dataclasses.replace(after.asked, target=before.id)
    return None if is_alike else f"{name} has other settings"
