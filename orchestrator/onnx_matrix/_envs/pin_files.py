"""Reads what a requirements file, a pyproject.toml or a lock file says of each package.

uv would ask the index about every one of them, and run the code of some, only to read such a file.
"""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import unquote

import tomli
from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from onnx_matrix._system.errors import MatrixError
from onnx_matrix._system.text import decoded, one_line

_LOCK = re.compile(r"(uv|poetry|pdm|pipfile)\.lock|pylock(\.[^.]+)?\.toml")
_REQUIREMENTS = re.compile(r"(^|/)([^/]*(requirements|constraints)[^/]*|requirements/[^/]+)\.(txt|in)$")
_INCLUDE = re.compile(r"(?:-[rc]\s*|--(?:requirement|constraint)[\s=]+)(\S.*)")
_INDEX = re.compile(r"-[if]\b|--(?:(?:extra-)?index-url|no-index|find-links)")
_NAME = re.compile(r"[A-Za-z0-9][\w.-]*")
_WHEEL = re.compile(r"([^/\\\s]+\.whl)\b")
_UNNAMED = re.compile(r"(?:(?:-e|--editable)[\s=]*)?((?:[./]|[a-z+]+://|file:)\S*)")
_FOR_TESTS = re.compile("test|dev", re.I)
_CONFLICT = re.compile(r"^(<{7}|>{7}) ", re.M)
_MEND = 'write it as NAME==VERSION, such as "==1.24.4"'


@dataclass(frozen=True)
class Demand:
    """One file's word on one package."""

    name: str
    versions: SpecifierSet
    markers: tuple[str, ...] = ()
    """It holds where any of them does; with none, everywhere."""
    source: str | None = None
    """A path, a URL or an index's name, where it does not come from the usual index."""
    extras: tuple[str, ...] = ()
    is_optional: bool = field(default=False, compare=False)
    """It is in an extra or a group that is not for tests."""

    @property
    def wheel(self) -> str | None:
        return self.source if self.source and _WHEEL.search(unquote(self.source)) else None

    def __str__(self) -> str:
        extras = f"[{','.join(self.extras)}]" if self.extras else ""
        return f"{self.name}{extras}{self.versions}"

    @property
    def exact(self) -> Version | None:
        equal = (item.version for item in self.versions if item.operator in ("==", "===") and "*" not in item.version)
        return next(map(Version, equal), None)

    def holds_on(self, python: str | None, machine: str | None = None) -> bool:
        own = {"python_version": ".".join(python.split(".")[:2]), "python_full_version": python} if python else {}
        own |= {"platform_machine": machine} if machine else {}
        # Any extra or group may be the one that is deployed.
        plain = (text for text in self.markers if not re.search(r"\b(extras?|dependency_groups)\b", text))
        return len(tested := [Marker(text).evaluate(own) for text in plain]) < len(self.markers or "1") or any(tested)


@dataclass(frozen=True)
class PinFile:
    demands: list[Demand]
    includes: list[str]
    python: str = ""
    """The range that the project supports."""
    constraints: list[str] = field(default_factory=list)
    """Those of its includes that only constrain."""
    unnamed: list[str] = field(default_factory=list)
    """Requirements that are only a path or a URL."""
    indexes: list[str] = field(default_factory=list)
    """Its options that say where packages come from."""


def is_lock(path: PurePosixPath) -> bool:
    return bool(_LOCK.fullmatch(path.name.lower()))


def is_pin_file(path: PurePosixPath) -> bool:
    return is_lock(path) or path.name in ("pyproject.toml", "Pipfile") or bool(_REQUIREMENTS.search(str(path).lower()))


def read_pins(path: PurePosixPath, data: bytes, names: Collection[str]) -> PinFile:
    """Raises MatrixError, with the line where there is one. Only of ``names`` must every entry be understood."""
    try:
        text = decoded(data)
    except UnicodeError as error:
        raise MatrixError(f"{path}: {error}") from None
    if conflict := _CONFLICT.search(text):
        raise MatrixError(f"{path}, line {_line_at(text, conflict.start())}: a merge is unfinished here; resolve it")
    if not (is_lock(path) or path.suffix == ".toml" or path.name == "Pipfile"):
        return _requirements(path, text, names)
    mend = "write it again with its own tool" if is_lock(path) else "mend it"
    try:
        if path.name.lower() == "pipfile.lock":
            document = json.loads(text)
            return _of_pipenv([document["default"], document.get("develop", {})], document.get("_meta", {}), names)
        document = tomli.loads(text)
        if path.name == "Pipfile":
            return _of_pipenv([document.get(key, {}) for key in ("packages", "dev-packages")], document, names)
        python = str(document.get("project", document).get("requires-python", ""))
        SpecifierSet(python)
        return PinFile([*(_locked if is_lock(path) else _declared)(document, names)], [], python)
    except (tomli.TOMLDecodeError, json.JSONDecodeError) as error:
        raise MatrixError(f"{path}, line {error.lineno}: {error.msg}; it may be cut short, so {mend}") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        places = (re.search(re.escape(name).replace(r"\-", "[-_.]"), text, re.I) for name in names)
        line = _line_at(text, min((found.start() for found in places if found), default=0))
        what = (
            one_line(str(error).partition("\n")[0], 200)
            if isinstance(error, ValueError)
            else "an entry has the wrong shape"
        )
        raise MatrixError(f"{path}, near line {line}: {what}; {mend}") from None


def _line_at(text: str, place: int) -> int:
    return text.count("\n", 0, place) + 1


def _requirements(path: PurePosixPath, text: str, names: Collection[str]) -> PinFile:
    found, number = PinFile([], []), 1
    for whole in re.split(r"(?<!\\)\n", text):
        line = re.sub(r"(^|\s)#.*", "", whole).replace("\\\n", " ").strip()
        if include := _INCLUDE.match(line):
            found.includes.append(include[1].strip("'\""))
            found.constraints.extend(found.includes[-1:] if line.lstrip("-").startswith("c") else ())
        elif _INDEX.match(line):
            found.indexes.append(" ".join(line.split()))
        elif (unnamed := _UNNAMED.fullmatch(line)) and not _WHEEL.search(line):
            found.unnamed.append(unnamed[1])
        try:
            found.demands.extend(_required(re.split(r"\s--?[a-z]", line)[0], names))
        except ValueError:
            raise MatrixError(f'{path}, line {number}: "{one_line(line, 80)}" names no release; {_MEND}') from None
        number += whole.count("\n") + 1
    return found


def _required(text: str, names: Collection[str]) -> Iterator[Demand]:
    """Another package's line may be of a kind that only its installer knows."""
    wheel = _WHEEL.search(unquote(text))
    first = _NAME.match(wheel[1].partition("-")[0] if wheel else text.strip())
    with _leniently(first[0] if first else "", names):
        if wheel and first:
            source, _, marker = (part.strip() for part in text.rpartition(" @ ")[2].partition(" ;"))
            yield _demand(first[0], "", [marker], source)
        elif first:
            given = Requirement(text)
            yield _demand(given.name, str(given.specifier), [str(given.marker or "")], given.url, given.extras)


def _leniently(name: str, names: Collection[str]) -> contextlib.suppress:
    return contextlib.suppress(*() if canonicalize_name(name) in names else (ValueError, LookupError, TypeError))


def _demand(
    name: str, versions: str, markers: Iterable[str], source: str | None = None, extras: Iterable[str] = ()
) -> Demand:
    if wheel := _WHEEL.search(unquote(source or "")):
        versions = f"=={parse_wheel_filename(wheel[1])[1]}"
    held = tuple(filter(None, markers))
    demand = Demand(canonicalize_name(name), SpecifierSet(versions), held, source, tuple(sorted(extras)))
    demand.holds_on(None), demand.exact  # Each raises if it is malformed.
    return demand


def _source_in(*tables: Any) -> str | None:
    """Each tool has its own keys for where a package comes from."""
    keys = ("path", "url", "file", "git", "directory", "editable", "virtual")
    places = (table.get(key) for table in tables if isinstance(table, dict) for key in keys)
    return next((place for place in places if isinstance(place, str)), None)


def _locked(document: Mapping[str, Any], names: Collection[str]) -> Iterator[Demand]:
    # Poetry ends its file with [metadata], so a file without that was cut short.
    if not ({"version", "lock-version", "metadata"} & set(document)):
        raise ValueError("it is empty or cut short")
    for package in document.get("package", document.get("packages", [])):
        with _leniently(package["name"], names):
            markers = package.get("resolution-markers") or package.get("markers") or package.get("marker") or []
            markers = [*markers.values()] if isinstance(markers, dict) else markers
            own = package.get("source")
            own = None if isinstance(own, dict) and own.get("type") == "legacy" else own  # Poetry's word for an index.
            source = _source_in(package, own, *(package.get(key) for key in ("archive", "vcs", "directory")))
            version = "" if source and "version" not in package else f"=={package['version']}"
            yield _demand(package["name"], version, [markers] if isinstance(markers, str) else markers, source)


def _of_pipenv(tables: list[Mapping[str, Any]], holder: Mapping[str, Any], names: Collection[str]) -> PinFile:
    demands = []
    for name, given in (item for table in tables for item in table.items()):
        with _leniently(name, names):
            entry = {"version": given} if isinstance(given, str) else given
            versions = entry.get("version", "").removeprefix("*")
            demands.append(
                _demand(name, versions, [entry.get("markers", "")], _source_in(entry), entry.get("extras", ()))
            )
    python = holder.get("requires", {}).get("python_version")
    return PinFile(demands, [], f"=={python}.*" if python else "")


def _declared(document: Mapping[str, Any], names: Collection[str]) -> Iterator[Demand]:
    project, tools = document.get("project", {}), document.get("tool", {})
    groups = [project.get("optional-dependencies", {}), document.get("dependency-groups", {})]
    groups.append(tools.get("pdm", {}).get("dev-dependencies", {}))
    lists = [(project.get("dependencies", []), False)]
    lists += [(items, not _FOR_TESTS.search(name)) for group in groups for name, items in group.items()]
    lists += [
        (tools.get("uv", {}).get(f"{kind}-dependencies", []), kind != "dev")
        for kind in ("dev", "constraint", "override")
    ]
    sources = {canonicalize_name(name): given for name, given in tools.get("uv", {}).get("sources", {}).items()}
    for items, is_optional in lists:
        if not isinstance(items, list):
            raise ValueError("dependencies should be a list")
        for demand in (demand for text in items if isinstance(text, str) for demand in _required(text, names)):
            given = sources.get(canonicalize_name(demand.name), {})
            for table in given if isinstance(given, list) else [given]:
                source = _source_in(table) or table.get("index") or demand.source
                markers = [table["marker"]] if "marker" in table else demand.markers
                yield replace(
                    _demand(demand.name, str(demand.versions), markers, source, demand.extras), is_optional=is_optional
                )
    poetry = tools.get("poetry", {})
    tables = [poetry.get("dependencies", {}), poetry.get("dev-dependencies", {})]
    for table in (*tables, *(group.get("dependencies", {}) for group in poetry.get("group", {}).values())):
        for name, given in (item for item in table.items() if item[0] != "python"):
            with _leniently(name, names):
                yield from (_of_poetry(name, item) for item in (given if isinstance(given, list) else [given]))


def _of_poetry(name: str, given: str | Mapping[str, Any]) -> Demand:
    from poetry.core.factory import Factory  # It takes a fifth of a second, which other projects need not pay.

    table = {"version": given} if isinstance(given, str) else given
    plain = {key: table[key] for key in ("version", "python", "platform", "markers") if key in table}
    dependency = Factory.create_dependency(name, {"version": "*", **plain})
    # A range stands for its newest release, so of several only the ends matter.
    ranges, clauses = dependency.constraint.flatten(), []
    if len(ranges) > 1:
        clauses = [part for part in str(ranges[0]).split(",") if part[0] == ">"]
        clauses += [part.replace("==", "<=") for part in _specifiers(str(ranges[-1])) if part[0] != ">"]
    versions = ",".join(clauses if len(ranges) > 1 else _specifiers(str(dependency.constraint)))
    source = _source_in(table) or table.get("source")
    demand = _demand(name, versions, [str(dependency.marker)], source, table.get("extras", ()))
    return replace(demand, is_optional=bool(table.get("optional")))


def _specifiers(text: str) -> list[str]:
    return [f"=={part}" if part[0].isdigit() else part for part in text.split(",") if part != "*"]


def python_in(content: bytes) -> str | None:
    """Of a .python-version file."""
    named = re.search(rb"(?m)^[^#\n]*?(3\.\d+)", content.replace(b"\0", b""))
    return named[1].decode() if named else None


def in_full(version: Version) -> str:
    """To pip, ==1.27 is 1.27.0. To a matrix, "1.27" is the newest patch."""
    return str(version).replace(version.base_version, version.base_version + ".0" * (3 - len(version.release)), 1)
