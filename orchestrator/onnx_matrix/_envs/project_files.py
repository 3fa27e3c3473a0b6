"""Reads what a project on disk installs: its requirements, its lock and its Python."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

import tomli

from onnx_matrix._envs import pythons
from onnx_matrix._envs.pin_files import Demand, PinFile, is_lock, is_pin_file, python_in, read_pins
from onnx_matrix._runtimes import DEFAULT_RUNTIME, runtimes
from onnx_matrix._system.errors import MatrixError
from onnx_matrix._system.files import repository_root

_USUAL = re.compile(r"^(requirements|base|main|common|prod\w*)\.|test|dev|pyproject|pipfile", re.I)


@dataclass
class ProjectFiles:
    root: Path
    files: list[Path] = field(default_factory=list)
    python: str | None = None
    wanted: list[Demand] = field(default_factory=list)
    pins: list[Demand] = field(default_factory=list)
    """Of the lock and the constraints, which install nothing by themselves."""
    urls: list[str] = field(default_factory=list)
    packages: list[tuple[Path, str]] = field(default_factory=list)
    """The folders to build and install, the project's own among them, each with its extras."""

    def release_of(self, names: Collection[str]) -> Demand | None:
        """What it asks of a runtime. An exact pin comes first."""
        found = [demand for demand in (*self.wanted, *self.pins) if demand.name in names and demand.versions]
        return min(found, key=lambda demand: not demand.exact, default=None)

    def with_new_packages(self, later: ProjectFiles, runtime: Collection[str]) -> ProjectFiles:
        """Those that only ``later`` asks for, at its versions."""
        asked = {*runtime, *(demand.name for demand in self.wanted)}
        named = asked | {demand.name for demand in self.pins}
        wanted = [demand for demand in later.wanted if demand.name not in asked]
        pins = [demand for demand in later.pins if demand.name not in named]
        return replace(self, wanted=self.wanted + wanted, pins=self.pins + pins)


def read_project(
    folder: Path,
    names: Collection[str],
    chosen: Path | None = None,
    top: Path | None = None,
    machine: str | None = None,
) -> ProjectFiles:
    """From the nearest folder that has such files, up to ``top`` or the repository's root. Raises MatrixError."""
    folder = folder.absolute()
    top = top or repository_root(folder) or folder
    places = [place for place in (folder, *folder.parents) if place.is_relative_to(top)]
    root = next((place for place in places if _files_in(place) or (place / "setup.py").exists()), folder)
    project = ProjectFiles(root, [chosen] if chosen else _files_in(root))
    if not chosen and (root / "pyproject.toml") in project.files and not any(map(_is_lock, project.files)):
        project.files += [place / "uv.lock" for place in places if (place / "uv.lock").is_file()][:1]
    read = list(
        _with_includes([(file, _is_lock(file) or "constraints" in file.name) for file in project.files], names, set())
    )
    named = next(
        (python_in((p / ".python-version").read_bytes()) for p in places if (p / ".python-version").is_file()), None
    )
    allowed = pythons.allowed_by(next((pins.python for _, pins, _ in read if pins.python), ""))
    project.python = named or (None if pythons.OURS in allowed else allowed[0])
    is_only_a_lock = all(only_pins for _, _, only_pins in read)
    for file, pins, only_pins in read:
        _take(project, file, pins, only_pins and not is_only_a_lock, machine)
    if _is_a_package(root) and root.resolve() not in [path for path, _ in project.packages]:
        project.packages.append((root.resolve(), ""))
    return project


def runtime_pinned_in(folder: Path) -> str:
    """The default one, unless the project names only another."""
    packages = {name: {kind.packaging.distribution, *kind.packaging.rivals} for name, kind in runtimes().items()}
    project = read_project(folder, set().union(*packages.values()))
    named = {demand.name for demand in (*project.wanted, *project.pins)}
    in_order = sorted(packages, key=lambda name: name != DEFAULT_RUNTIME)
    return next((name for name in in_order if packages[name] & named), DEFAULT_RUNTIME)


def _take(project: ProjectFiles, file: Path, pins: PinFile, only_pins: bool, machine: str | None) -> None:
    for demand in (demand for demand in pins.demands if demand.holds_on(project.python or pythons.OURS, machine)):
        place = file.parent / demand.source if demand.source and "://" not in demand.source else None
        if place and place.is_dir():
            project.packages += [(place.resolve(), "")] if _is_a_package(place) else []
        elif place and place.is_file():
            project.urls.append(f"{demand.name} @ {place.resolve().as_uri()}")
        elif demand.source and "://" in demand.source:
            project.urls.append(f"{demand.name} @ {demand.source}")
        else:
            (project.pins if only_pins or demand.is_optional else project.wanted).append(demand)
    for text in pins.unnamed:
        path, bracket, extras = text.removeprefix("file:").partition("[")
        if "://" in text:
            project.urls.append(text)
        else:
            project.packages.append(((project.root / path).resolve(), bracket + extras))


def _files_in(folder: Path) -> list[Path]:
    """Its one lock, and the lists that a developer would install. Others may be for another machine."""
    found = (*sorted(folder.glob("*")), *sorted(folder.glob("requirements/*")))
    every = [
        path for path in found if is_pin_file(PurePosixPath(path.relative_to(folder).as_posix())) and path.is_file()
    ]
    lists = [
        path
        for path in every
        if not _is_lock(path) and not (path.suffix == ".in" and path.with_suffix(".txt") in every)
    ]
    usual = [path for path in lists if _USUAL.search(path.name) or "constraints" in path.name]
    return [*[path for path in every if _is_lock(path)][:1], *(usual or lists[:1])]


def _is_lock(path: Path) -> bool:
    return is_lock(PurePosixPath(path.name))


def _with_includes(
    files: list[tuple[Path, bool]], names: Collection[str], seen: set[Path]
) -> Iterator[tuple[Path, PinFile, bool]]:
    """Each with whether it only pins."""
    for file, only_pins in files:
        if file.resolve() not in seen:
            seen.add(file.resolve())
            try:
                pins = read_pins(PurePosixPath(file.as_posix()), file.read_bytes(), names)
            except OSError as error:
                raise MatrixError(f"{file}: cannot be read ({error.strerror}); check the path") from None
            yield file, pins, only_pins
            inner = [(file.parent / text, only_pins or text in pins.constraints) for text in pins.includes]
            yield from _with_includes(inner, names, seen)


def _is_a_package(folder: Path) -> bool:
    try:
        document = tomli.loads((folder / "pyproject.toml").read_text("utf-8-sig"))
    except (OSError, ValueError):
        document = {}
    tools = document.get("tool", {})
    is_declined = False in (tools.get("uv", {}).get("package"), tools.get("poetry", {}).get("package-mode"))
    return ("build-system" in document or (folder / "setup.py").is_file()) and not is_declined
