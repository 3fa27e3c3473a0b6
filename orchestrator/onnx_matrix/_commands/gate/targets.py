"""The targets on each side of a change. Nothing is resolved for a runtime that need not run."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from packaging.utils import canonicalize_name

from onnx_matrix._commands.gate.repository import Name, Repository
from onnx_matrix._commands.gate.runtimes import Side
from onnx_matrix._envs.project import ProjectEnvironment
from onnx_matrix._envs.pythons import OURS
from onnx_matrix._plan.matrix_file import MatrixFile
from onnx_matrix._plan.rules import requirement_of
from onnx_matrix._plan.targets import Resolver, Target, can_run, catalogue_of
from onnx_matrix._runtimes import runtimes
from onnx_matrix._system.errors import EnvError
from onnx_matrix._system.host import platform_name
from onnx_matrix._system.processors import NATIVE, host_processor
from onnx_matrix._system.progress import Progress


class Pair(NamedTuple):
    before: Target
    after: Target
    is_moved: bool


class Sides:
    def __init__(self, file: MatrixFile, repository: Repository, scratch: Path, progress: Progress) -> None:
        self._file, self._repository, self._scratch, self._progress = file, repository, scratch, progress
        self.notes: list[str] = []
        self.changes: dict[str, None] = {}
        self.needed: set[str] = set()
        """The packages that the runtimes need, as far as they were resolved."""
        self.machines = {host_processor().machine}
        """The architectures whose pins were looked at."""
        self._pairs: list[Pair] = []
        self._plain: dict[str, list[Target]] = {}
        self._seen: set[str] = set()

    @property
    def targets(self) -> list[Target]:
        return list({target.id: target for old, new, _ in self._pairs for target in (old, new)}.values())

    @property
    def baselines(self) -> dict[str, str]:
        return {target.id: old.id for old, new, _ in self._pairs for target in (old, new)}

    def add(self, old: Side, new: Side, has_changed_models: bool) -> None:
        self.machines |= {host_processor().machine_of(name) for name in new.entry.processors}
        is_wheel_changed = new.wheel in self._repository.changed
        if _content(old) == _content(new) and not (has_changed_models or is_wheel_changed):
            if new.is_range:
                self.notes.append(f"{_unlocked(new)}. That has not changed, so a new release in it is not seen here.")
            return
        self._progress.status("resolving versions")
        befores = self._resolved(old, "before")
        for after in self._resolved(new, "after"):
            alike = [target for target in befores if target.info.device == after.info.device] or befores
            before = next((target for target in alike if target.id == after.id), alike[0])
            needed = {*before.info.packages, *after.info.packages} - {"msgpack"}
            self.needed |= needed
            was, now = (_environment(side, needed if can_run(after) else None) for side in (old, new))
            key = repr([(t.id, t.recipe and t.recipe.key, t.settings, e) for t, e in ((before, was), (after, now))])
            is_same = was == now and not _what_moved(before, after)
            # Another Python that the project merely allows is another comparison only if it has other pins.
            if key in self._seen or (is_same and not has_changed_models):
                continue
            self._seen.add(key)
            self._add_pair(before.in_project(_on_its_python(was, old)), after.in_project(_on_its_python(now, new)), new)

    def _add_pair(self, before: Target, after: Target, new: Side) -> None:
        if what := _what_moved(before, after):
            what += f" on {after.info.processor}" * (after.info.processor != NATIVE)
            self.changes[what + (f", in {new.file}" if new.file and before.id != after.id else "")] = None
        before = before.labelled("before") if before.id == after.id else before
        olds = {pair.before.id: pair.before for pair in self._pairs}
        taken = {pair.after.id for pair in self._pairs}
        # One id must not stand for two environments, nor be on both sides.
        while before.id in taken or (before.id in olds and olds[before.id].recipe != before.recipe):
            before = before.labelled("before")
        numbered = (after.labelled(f"pin{number}") for number in itertools.count(2))
        after = next(target for target in itertools.chain([after], numbered) if target.id not in {*taken, *olds})
        self._pairs.append(Pair(before, after, bool(what)))

    def cells(self, rows: Sequence[str], touched: Collection[str]) -> dict[str, list[str]]:
        pairs = {name: [pair for pair in self._pairs if pair.is_moved or name in touched] for name in rows}
        return {name: [t.id for pair in own for t in (pair.before, pair.after)] for name, own in pairs.items() if own}

    def as_flags(self) -> list[str]:
        named = dict.fromkeys(f"{t.info.runtime}@{t.info.version}" for t in self.targets if not t.entry.interpreter)
        processors = dict.fromkeys(target.info.processor for target in self.targets)
        flags = [("-r", text) for text in named] + [
            ("--processor", name) for name in processors if {*processors} - {NATIVE}
        ]
        return [word for pair in flags for word in pair]

    def _resolved(self, side: Side, when: str) -> list[Target]:
        """Each device's target, in the release's own environment."""
        entry, wheel = side.entry, self._wheel(side, when == "before")
        key = repr(
            [
                entry,
                side.wanted,
                side.beside,
                wheel,
                entry.packages and side.pins,
                side.is_range and [when, side.python],
            ]
        )
        if key not in self._plain:
            if not entry.interpreter:
                # Where the matrix and the project both pin a package, the project says what ships.
                pinned = {demand.name for demand in side.pins} - {text.partition("==")[0] for text in side.beside}
                given = {text: requirement_of(text, self._file.folder) for text in entry.packages}
                kept = [
                    text if item.url or canonicalize_name(item.name) not in pinned else item.name
                    for text, item in given.items()
                ]
                entry = entry.model_copy(update={"packages": [*kept, *side.beside, *filter(None, [wheel])]})
                entry.versions = [self._newest_in(side, when) if side.is_range else side.wanted]
            matrix = self._file.matrix.model_copy(update={"runtime": [entry]})
            self._plain[key] = Resolver(dataclasses.replace(self._file, matrix=matrix)).targets()
        return self._plain[key]

    def _wheel(self, side: Side, is_old: bool) -> str | None:
        if not isinstance(side.wheel, Name):
            return side.wheel and f"{unquote(side.wheel).rpartition('/')[2].partition('-')[0]} @ {side.wheel}"
        path, was = self._repository.root / side.wheel, self._repository.old_name(side.wheel)
        if is_old and was and side.wheel in self._repository.changed:
            path = self._scratch / "wheels" / side.wheel.name
            self._repository.write_old(was, path)
        if not path.is_file():
            raise EnvError(f"{side.file} takes {side.entry.name} from {side.wheel}, which is not there; build it first")
        return str(path)

    def _newest_in(self, side: Side, when: str) -> str:
        kind = runtimes()[side.entry.name]
        provider = kind.provider_on(side.entry, kind.devices_of(side.entry)[0])
        entry = side.entry.model_copy(update={"python": side.python}) if side.is_python_named else side.entry
        version = catalogue_of(entry, provider, self._file.folder, platform_name(), entry.processors[0]).newest_in(
            side.wanted
        )
        if version is None:
            raise EnvError(
                f"{_unlocked(side)}, and the index has no such release; check the range and your index settings"
            )
        self.notes.append(f"{_unlocked(side)}, so {version}, the newest in that range, is assumed {when} the change.")
        return version


def _content(side: Side) -> object:
    entry = side.entry.model_dump(exclude={"versions", "label"})
    return side.wanted, side.wheel, side.beside, side.pins, side.python, entry


def _environment(side: Side, needed: Collection[str] | None) -> ProjectEnvironment:
    """With the pins of the packages that are needed, or of all where that is not known."""
    pins = tuple(str(demand) for demand in side.pins if needed is None or demand.name in needed)
    return ProjectEnvironment(side.python if side.is_python_named else None, pins)


def _on_its_python(environment: ProjectEnvironment, side: Side) -> ProjectEnvironment:
    """Where the project names none, an old release may run on an older one than this tool does."""
    return dataclasses.replace(environment, python=environment.python or (side.python if side.python != OURS else None))


def _unlocked(side: Side) -> str:
    return f"{side.file} allows {side.entry.name}{side.wanted or ' in any release'} and no lock file pins that"


def _what_moved(before: Target, after: Target) -> str | None:
    name, was, now = after.info.runtime, before.info.packages, after.info.packages
    if before.info.version != after.info.version:
        return f"{name} {before.info.version} becomes {after.info.version}"
    if before.info.python != after.info.python:
        return f"beside {name}, Python {before.info.python} becomes {after.info.python}"
    if after.info.error or before.info.error:
        return f"the packages beside {name} change"
    moved = [key for key in {**was, **now} if was.get(key) != now.get(key)]
    if said := ", ".join(f"{key} {was.get(key, 'absent')} becomes {now.get(key, 'absent')}" for key in moved):
        return f"beside {name}, {said}"
    if (before.recipe and before.recipe.wheel_hashes) != (after.recipe and after.recipe.wheel_hashes):
        return f"{name} is another wheel"
    is_alike = before.settings == after.settings and before.asked == dataclasses.replace(after.asked, target=before.id)
    return None if is_alike else f"{name} has other settings"
