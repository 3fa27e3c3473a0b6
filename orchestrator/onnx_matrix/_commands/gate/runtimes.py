"""Each runtime entry as it was before a change and as it is after, with the versions that the project pins."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from onnx_matrix._commands.gate.project import Demands, Project
from onnx_matrix._commands.gate.repository import Name
from onnx_matrix._envs.pin_files import Demand
from onnx_matrix._plan.rules import requirement_of
from onnx_matrix._plan.targets import catalogue_of
from onnx_matrix._runtimes import runtimes
from onnx_matrix._system.host import platform_name
from onnx_matrix_schemas.matrix import Runtime


@dataclass(frozen=True)
class Side:
    entry: Runtime
    wanted: str
    """An exact release or the matrix's own spec; or else a range, which stands for its newest release."""
    is_range: bool = False
    beside: tuple[str, ...] = ()
    """The pins of the packages that belong to the runtime or to the entry."""
    file: Name | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Names:
    main: list[str]
    """The runtime's wheel, and then the others that are numbered as it is."""
    beside: list[str]

    @classmethod
    def of(cls, entry: Runtime, folder: Path) -> Names:
        kind = runtimes()[entry.name]
        providers = dict.fromkeys(kind.provider_on(entry, device) for device in kind.devices_of(entry))
        rows = [row for name in providers for row in catalogue_of(entry, name, folder, platform_name()).packagings]
        main = [*dict.fromkeys([*(row.distribution for row in rows), *sorted(rows[0].rivals)])]
        given = (requirement_of(text, folder) for text in entry.packages)
        free = [str(canonicalize_name(item.name)) for item in given if not (item.url or item.specifier)]
        return cls(main, [name for name in {*free, *(n for row in rows for n in row.own_names())} if name not in main])


def pairs_of(old: Runtime, new: Runtime, names: Names, project: Project, notes: list[str]) -> list[tuple[Side, Side]]:
    """One for each version that is used after the change."""
    if new.interpreter:
        return [(Side(old if old.interpreter else new, ""), Side(new, ""))]
    everything = [*names.main, *names.beside]
    before, after = project.demands(everything)
    if not new.versions:
        project.refuse_a_lost_pin(before, after, names.main[0])
    olds, news = _sides(old, names, before, []), _sides(new, names, after, notes)
    if not (news[0].file or news[0].beside or new.versions):
        notes.append(f"No pin file names {names.main[0]} and the matrix gives no versions, so the latest is assumed.")
    if after and not (before or old.versions):
        notes.append(f"No pin file named {names.main[0]} before this change, so the latest is assumed for then.")
    if news[0].file and new.versions and new.versions != old.versions:
        notes.append(f"The matrix's versions of {new.name} changed, but {news[0].file} says what ships, and is judged.")
    for file in project.changed_elsewhere(everything, {*before, *after}):
        notes.append(
            f"{file} changes {new.name} too, but is not the nearest to the matrix; name it with --pins to judge it."
        )
    pairs = [(_predecessor(side, olds), side) for side in news]
    if before != after and all(one == other for one, other in pairs) and {*before} == {*after}:
        notes.append(f"The pins of {new.name} changed, but not the release that this platform and Python would get.")
    return [pair for place, pair in enumerate(pairs) if pair not in pairs[:place]]


def _predecessor(side: Side, olds: Sequence[Side]) -> Side:
    same_file = [old for old in olds if old.file == side.file] or olds
    return next((old for old in same_file if old.wanted == side.wanted), same_file[0])


def _sides(entry: Runtime, names: Names, demands: Demands, notes: list[str]) -> list[Side]:
    holding = [(file, demand) for file, listed in demands.items() for demand in _holding(listed, entry.python)]
    exact = {demand.name: demand.exact for _, demand in reversed(holding) if demand.exact}
    beside = tuple(f"{name}=={exact[name]}" for name in sorted(names.beside) if name in exact)
    name = next((name for name in names.main if any(demand.name == name for _, demand in holding)), None)
    own = [(file, demand) for file, demand in holding if demand.name == name]
    if name and name != names.main[0]:
        notes.append(f"The project pins {name}, so that release of {names.main[0]} stands for it.")
    pinned = [(file, demand.exact) for file, demand in own if demand.exact]
    sides = [Side(entry, _in_full(version), False, beside, file) for file, version in pinned]
    # A range that a pin meets says nothing more. One that none meets has a lock that is out of date.
    ranges = [(file, d.versions) for file, d in own if not any(d.versions.contains(v, True) for _, v in pinned)]
    if ranges:
        together = SpecifierSet(",".join(str(versions) for _, versions in ranges))
        sides.append(Side(entry, str(together), True, beside, ranges[0][0]))
    # A partner's pin chooses the release by itself.
    return sides or [Side(entry, spec, False, beside) for spec in entry.versions or ["latest"]]


def _holding(demands: Sequence[Demand], python: str | None) -> list[Demand]:
    """A package that is pinned only for other platforms is still the best word on what ships."""
    here = [demand for demand in demands if demand.holds_on(python)]
    return [demand for demand in demands if demand in here or demand.name not in [other.name for other in here]]


def _in_full(version: Version) -> str:
    """To pip, ==1.27 is 1.27.0. To a matrix, "1.27" is the newest patch."""
    return str(version).replace(version.base_version, version.base_version + ".0" * (3 - len(version.release)), 1)
