"""Each runtime entry as it was before a change and as it is after: one pair for each distinct pin of the project's."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from onnx_matrix._commands.gate.project import Pinned, beside
from onnx_matrix._commands.gate.repository import Name
from onnx_matrix._envs import pythons
from onnx_matrix._envs.pin_files import Demand, in_full
from onnx_matrix._plan.rules import requirement_of
from onnx_matrix._plan.targets import catalogue_of
from onnx_matrix._runtimes import runtimes
from onnx_matrix._system.host import platform_name
from onnx_matrix._system.processors import ARM, NATIVE, host_processor
from onnx_matrix_schemas.matrix import Runtime

_USUAL_ARM = "neoverse-n1"


@dataclass(frozen=True)
class Side:
    entry: Runtime
    wanted: str
    """An exact release or the matrix's own spec; or else a range, which stands for its newest release."""
    is_range: bool = False
    wheel: Name | str | None = None
    """A file of the repository, or a URL, where the release does not come from the index."""
    beside: tuple[str, ...] = ()
    """The pins of the packages that belong to the runtime or to the entry."""
    pins: tuple[Demand, ...] = ()
    """Those of all other packages, of which the runtime may need some."""
    python: str | None = None
    is_python_named: bool = False
    """False where it is only one of those that the project allows."""
    file: Name | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Names:
    own: list[str]
    """The wheels that the entry installs."""
    rivals: list[str]
    """The others that are numbered as they are."""
    beside: list[str]

    @property
    def every(self) -> list[str]:
        return [*self.own, *self.rivals, *self.beside]

    @classmethod
    def of(cls, entry: Runtime, folder: Path) -> Names:
        kind = runtimes()[entry.name]
        providers = dict.fromkeys(kind.provider_on(entry, device) for device in kind.devices_of(entry))
        rows = [row for name in providers for row in catalogue_of(entry, name, folder, platform_name()).packagings]
        own = [*dict.fromkeys(row.distribution for row in rows)]
        given = (requirement_of(text, folder) for text in entry.packages)
        free = [str(canonicalize_name(item.name)) for item in given if not (item.url or item.specifier)]
        others = sorted({*free, *(name for row in rows for name in row.own_names())} - {*own})
        return cls(own, sorted(rows[0].rivals - {*own, *others}), others)


def pairs_of(
    entries: tuple[Runtime, Runtime], names: Names, before: Pinned, after: Pinned
) -> Iterator[tuple[Side, Side]]:
    """Each file of a folder may be what is installed, on each Python, so each is looked at in turn."""
    for processor in processors_for(entries[1], names, (before, after)):
        update = {"processors": [processor]}
        yield from _pairs_on(
            entries[0].model_copy(update=update), entries[1].model_copy(update=update), names, before, after
        )


def processors_for(entry: Runtime, names: Names, sides: Sequence[Pinned]) -> list[str]:
    """The entry's; and this host or an ARM, if the entry names none such and either side pins it apart."""
    machines = {host_processor().machine_of(name) for name in entry.processors}

    def pins_on(machine: str, pinned: Pinned) -> set[str]:
        own = (demand for listed in pinned.demands.values() for demand in listed if demand.name in names.own)
        return {str(demand) for demand in own if any(demand.holds_on(python, machine) for python in pinned.pythons())}

    def is_apart(machine: str) -> bool:
        return any(pins_on(machine, side).difference(*(pins_on(named, side) for named in machines)) for side in sides)

    others = {ARM: _USUAL_ARM} if runtimes()[entry.name].devices_of(entry) == ["cpu"] else {}
    others |= {host_processor().machine: NATIVE}
    return [*entry.processors, *(processor for machine, processor in others.items() if is_apart(machine))]


def _pairs_on(old: Runtime, new: Runtime, names: Names, before: Pinned, after: Pinned) -> Iterator[tuple[Side, Side]]:
    usual = before.pythons()[0]
    own = [new.python] if new.python and not after.python else after.pythons()
    for python in (*own, *after.other_pythons(names.every)):
        was = before.python or old.python or (python if python in before.pythons() else usual)
        was = was if python in own else python
        for file in list[Name | None](after.files_that_name(names.every)) or [None]:
            olds = _sides(old, names, before, file if file in before.installed_with else None, was)
            news = _sides(new, names, after, file, python)
            for side in news:
                yield next((item for item in olds if item.wanted == side.wanted), olds[0]), side
            # Whatever had a release that is gone now has one of those that are left.
            gone = (item for item in olds if all(item.wanted != side.wanted for side in news))
            yield from ((item, side) for item in gone for side in news)


def _sides(entry: Runtime, names: Names, pinned: Pinned, first: Name | None, python: str) -> list[Side]:
    machine = host_processor().machine_of(entry.processors[0])
    first = first or next(iter(pinned.files_that_name(names.every)), None)
    files = pinned.installed_with[first] if first else [*pinned.demands]
    ordered = [(file, pinned.demands.get(file, [])) for file in files]
    every = [(file, demand) for file, listed in ordered for demand in listed]
    holding: dict[str, list[tuple[Name, Demand]]] = {}
    for file, demand in (item for item in every if item[1].holds_on(python, machine)):
        holding.setdefault(demand.name, []).append((file, demand))
    chosen = {name: _chosen(found)[0][1] for name, found in holding.items() if name not in (*names.own, *names.rivals)}
    own_pins = tuple(f"{name}=={chosen[name].exact}" for name in names.beside if name in chosen and chosen[name].exact)
    others = tuple(Demand(name, demand.versions) for name, demand in sorted(chosen.items()) if demand.versions)
    is_named = bool(pinned.python or entry.python) or pythons.OURS not in pinned.pythons()

    def side(wanted: str, is_range: bool = False, wheel: Name | str | None = None, file: Name | None = None) -> Side:
        return Side(entry, wanted, is_range, wheel, own_pins, others, python, is_named, file)

    # What is pinned only as another wheel, or for other platforms, is still the best word on which release ships.
    words = [holding.get(name) for name in (*names.own, *names.rivals)]
    words += [[item for item in every if item[1].name == name] for name in (*names.own, *names.rivals)]
    sides = []
    for file, demand in _chosen(next(filter(None, words), [])):
        wheel = demand.wheel if demand.name in names.own and demand.holds_on(python, machine) else None
        place = wheel if not wheel or "://" in wheel else beside(file, wheel)
        sides.append(
            side(in_full(demand.exact), False, place, file)
            if demand.exact
            else side(str(demand.versions), True, file=file)
        )
    # A partner's pin chooses the release by itself.
    return sides or [side(spec) for spec in entry.versions or ["latest"]]


def _chosen(found: Sequence[tuple[Name, Demand]]) -> list[tuple[Name, Demand]]:
    """The first file's exact pins; or else another file's that meets its range, as a lock does; or else that range."""
    if not found:
        return []
    own = [(file, demand) for file, demand in found if file == found[0][0]]
    if exact := [item for item in own if item[1].exact]:
        return exact
    allowed = SpecifierSet(",".join(str(demand.versions) for _, demand in own))
    locked = [item for item in found if item[1].exact and allowed.contains(item[1].exact, True)]
    if not locked:
        allowed = SpecifierSet(",".join(str(demand.versions) for _, demand in found if not demand.exact))
    return locked[:1] or [(own[0][0], Demand(own[0][1].name, allowed))]
