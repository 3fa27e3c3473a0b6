"""Reads what a requirements file, a pyproject.toml or a lock file says of some packages."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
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

_LOCK = re.compile(r"uv\.lock|poetry\.lock|pylock(\.[^.]+)?\.toml")
_REQUIREMENTS = re.compile(r"(^|/)([^/]*(requirements|constraints)[^/]*|requirements/[^/]+)\.(txt|in)$")
_INCLUDE = re.compile(r"(?:-[rc]\s*|--(?:requirement|constraint)[\s=]+)(\S.*)")
_NAME = re.compile(r"[A-Za-z0-9][\w.-]*")
_CONFLICT = re.compile(r"^(<{7}|>{7}) ", re.M)
_MEND = 'write it as NAME==VERSION, such as "==1.24.4"'


@dataclass(frozen=True)
class Demand:
    """One file's word on one package."""

    name: str
    versions: SpecifierSet
    markers: tuple[str, ...] = ()
    """It holds where any of them does; with none, everywhere."""

    @property
    def exact(self) -> Version | None:
        equal = (item.version for item in self.versions if item.operator in ("==", "===") and "*" not in item.version)
        return next(map(Version, equal), None)

    def holds_on(self, python: str | None) -> bool:
        own = {"python_version": ".".join(python.split(".")[:2]), "python_full_version": python} if python else {}
        # Any extra or group may be the one that is deployed.
        plain = (text for text in self.markers if not re.search(r"\b(extras?|dependency_groups)\b", text))
        return len(tested := [Marker(text).evaluate(own) for text in plain]) < len(self.markers or "1") or any(tested)


@dataclass(frozen=True)
class PinFile:
    demands: list[Demand]
    includes: list[str]


def is_lock(path: PurePosixPath) -> bool:
    return bool(_LOCK.fullmatch(path.name.lower()))


def is_pin_file(path: PurePosixPath) -> bool:
    return is_lock(path) or path.name == "pyproject.toml" or bool(_REQUIREMENTS.search(str(path).lower()))


def read_pins(path: PurePosixPath, data: bytes, names: Collection[str]) -> PinFile:
    """Raises MatrixError, with the line where there is one."""
    try:
        text = decoded(data)
    except UnicodeError as error:
        raise MatrixError(f"{path}: {error}") from None
    if conflict := _CONFLICT.search(text):
        raise MatrixError(f"{path}, line {_line_at(text, conflict.start())}: a merge is unfinished here; resolve it")
    if not (is_lock(path) or path.suffix == ".toml"):
        return _requirements(path, text, names)
    mend = "write it again with its own tool" if is_lock(path) else "mend it"
    try:
        document = tomli.loads(text)
        return PinFile([*(_locked if is_lock(path) else _declared)(document, names)], [])
    except tomli.TOMLDecodeError as error:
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
        try:
            found.demands.extend(_required(re.split(r"\s--?[a-z]", line)[0], names))
        except ValueError:
            raise MatrixError(f'{path}, line {number}: "{one_line(line, 80)}" names no release; {_MEND}') from None
        number += whole.count("\n") + 1
    return found


def _required(text: str, names: Collection[str]) -> Iterator[Demand]:
    """Another package's line is never parsed: it may be of a kind that only its installer knows."""
    wheel = re.search(r"([^/\\\s]+\.whl)\b", unquote(text))
    first = _NAME.match(wheel[1].partition("-")[0] if wheel else text.strip())
    if not first or (name := canonicalize_name(first[0])) not in names:
        return
    if wheel:
        marker = text.partition(" ;")[2].strip()
        yield _demand(name, f"=={parse_wheel_filename(wheel[1])[1]}", [marker] if marker else [])
        return
    requirement = Requirement(text)
    if requirement.url:
        raise ValueError(f"{name} comes from a URL that names no release")
    yield _demand(name, str(requirement.specifier), [str(requirement.marker)] if requirement.marker else [])


def _demand(name: str, versions: str, markers: list[str]) -> Demand:
    demand = Demand(name, SpecifierSet(versions), tuple(markers))
    demand.holds_on(None), demand.exact
    return demand


def _locked(document: Mapping[str, Any], names: Collection[str]) -> Iterator[Demand]:
    # Poetry ends its file with [metadata], so a file without that was cut short.
    if not ({"version", "lock-version", "metadata"} & set(document)):
        raise ValueError("it is empty or cut short")
    for package in document.get("package", document.get("packages", [])):
        if (name := canonicalize_name(package["name"])) in names:
            markers = package.get("resolution-markers") or package.get("markers") or package.get("marker") or []
            markers = [*markers.values()] if isinstance(markers, dict) else markers
            yield _demand(name, f"=={package['version']}", [markers] if isinstance(markers, str) else markers)


def _declared(document: Mapping[str, Any], names: Collection[str]) -> Iterator[Demand]:
    project, tools = document.get("project", {}), document.get("tool", {})
    lists = [project.get("dependencies", []), *project.get("optional-dependencies", {}).values()]
    lists += document.get("dependency-groups", {}).values()
    lists += [tools.get("uv", {}).get(f"{kind}-dependencies", []) for kind in ("dev", "constraint", "override")]
    for items in lists:
        if not isinstance(items, list):
            raise ValueError("dependencies should be a list")
        yield from (demand for text in items if isinstance(text, str) for demand in _required(text, names))
    poetry = tools.get("poetry", {})
    tables = [poetry.get("dependencies", {}), poetry.get("dev-dependencies", {})]
    for table in (*tables, *(group.get("dependencies", {}) for group in poetry.get("group", {}).values())):
        for key, given in table.items():
            if (name := canonicalize_name(key)) in names:
                yield from (_of_poetry(name, item) for item in (given if isinstance(given, list) else [given]))


def _of_poetry(name: str, given: str | Mapping[str, Any]) -> Demand:
    table = {"version": given} if isinstance(given, str) else given
    markers = [table["markers"]] if "markers" in table else []
    if "python" in table:
        clauses = [f'python_full_version {item.operator} "{item.version}"' for item in _poetry_range(table["python"])]
        markers = [" and ".join([*clauses, *(f"({text})" for text in markers)])] if clauses else markers
    return _demand(name, str(_poetry_range(table.get("version", "*"))), markers)


def _poetry_range(text: str) -> SpecifierSet:
    clauses = []
    for clause in re.findall(r"[<>=!~^]*\s*[^\s,<>=!~^]+", text):
        if found := re.fullmatch(r"(\^|~)\s*(\d.*)", clause.strip()):
            parts = Version(found[2]).release
            fixed = 2 if found[1] == "~" else next((place for place, part in enumerate(parts, 1) if part), len(parts))
            clauses += [f">={found[2]}", f"=={'.'.join(map(str, parts[:fixed]))}.*"]
        elif clause.strip() != "*":
            clauses.append(f"=={clause.strip()}" if clause.strip()[0].isdigit() else clause)
    return SpecifierSet(",".join(clauses))
