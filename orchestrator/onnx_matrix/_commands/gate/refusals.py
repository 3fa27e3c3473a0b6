"""The changes that may matter and cannot be tested. The gate passes none of them, unless the matrix ignores it."""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Iterator
from pathlib import Path

import tomli

from onnx_matrix._commands.gate.project import Pinned
from onnx_matrix._commands.gate.repository import Name, Repository
from onnx_matrix._envs.pin_files import Demand, is_lock
from onnx_matrix._runtimes import any_spelling, is_runtime_package, runtimes
from onnx_matrix._system import limits
from onnx_matrix._system.errors import MatrixError
from onnx_matrix_schemas.cells import Remark

_MANIFEST = re.compile(
    r"dockerfile|containerfile|compose|lock|requirements|constraints|^(package|vcpkg|deno|devcontainer)\.json"
    r"|^(setup\.(py|cfg)|conanfile|cmakelists|pom\.xml|go\.(mod|sum)|podfile|gemfile|package\.(swift|resolved))"
    r"|^(pubspec|environment|conda|meta)[^/]*\.ya?ml$|^(cargo|pixi|pyproject|libs\.versions)\.toml$|^(build|workspace|module)\b"
    r"|\.(csproj|fsproj|vcxproj|props|targets|config|gradle|gradle\.kts|cmake|nix|def|podspec|bzl|gitmodules)$"
)
_PROSE = re.compile(
    r"(readme|change(log|s)|licen[cs]e|notice|authors|news|notes|todo|history)(\.txt)?"
    r"|.*\.(md|rst|adoc|tex|ipynb|html|svg|csv|tsv|log|jsonl|onnx|ort|np[yz])"
)
_SOURCE = re.compile(r".*\.(py[ix]?|[mc]?js|[jt]sx?|vue|cs|java|kt|cc?|cpp|cu|h|hpp|mm?|rs|go|swift|rb|php|dart)")
_CONTAINER = re.compile(r"dockerfile|containerfile")
# What a container file says of the Python and the packages that the runtime has beside it.
_BESIDE = re.compile(
    r"python:?3\.\d+|[\w./-]*(?:requirements|constraints)[\w./-]*|(?:numpy|protobuf) ?[=<>~!][^\s\"']*"
)
_VARIABLE = re.compile(r"\$\W{0,3}(?:cat |env\.|matrix\.)?([\w./-]+)")
_MANIFESTS_IN_CODE = re.compile(r"(setup|conanfile|noxfile)\.py|package\.swift")
_SCRIPT_PINS = re.compile(r"(?ms)^# /// script$.*?^# ///$")
_READ_TOOLS = re.compile(r" (uv|poetry|pdm) ")
_VERSION = r"\d+\.\d+[.\d]*"


def unread_files(repository: Repository, read: Collection[Name], foreign: Collection[Name]) -> Iterator[Remark]:
    """Any changed file that may pin a runtime in a way that is not read, however little of it changed."""
    spelling = re.compile(any_spelling(), re.I | re.M)
    variables = _variables_that_pin(repository, spelling) if repository.changed else set()
    for name in repository.changed:
        if not {*foreign}.isdisjoint(name.parents):
            continue
        if name in read:
            if name.name == "pyproject.toml" and _another_tool_pins(repository, name, spelling):
                yield Remark.of("unread_file", name)
        elif name in repository.submodules:
            yield from _of_submodule(repository, name, spelling)
        elif _may_pin(repository, name, spelling, variables):
            yield Remark.of("unread_file", name)


def _another_tool_pins(repository: Repository, name: Name, spelling: re.Pattern[str]) -> bool:
    """Whether a pin changed in a table that is not read, such as pixi's or Hatch's."""
    pin = re.compile(rf"(?:{spelling.pattern})[\w\[\],-]*\W+(?:version\W+)?\d+\.[\d*]", spelling.flags)

    def lines(value: object, path: str) -> Iterator[str]:
        if isinstance(value, dict):
            yield from (line for key, item in value.items() for line in lines(item, f"{path} {key}"))
        elif isinstance(value, list):
            yield from (line for item in value for line in lines(item, path))
        else:
            yield from (f"{path} {line}" for line in str(value).splitlines())

    def pins(text: str) -> set[str]:
        try:
            tools = tomli.loads(text.lstrip("\ufffd\ufeff")).get("tool", {})
        except tomli.TOMLDecodeError:  # Reading its pins reports that.
            return set()
        found = (line for line in lines(tools, "") if not _READ_TOOLS.match(line))
        return {line for line in found if pin.search(line)}

    old, new = map(pins, _texts(repository, name))
    return old != new


def _of_submodule(repository: Repository, name: Name, spelling: re.Pattern[str]) -> Iterator[Remark]:
    try:
        inner = repository.submodule(name)
        is_harmless = not spelling.search(name.name) and not any(unread_files(inner, (), ()))
    except MatrixError:
        is_harmless = False
    if not is_harmless:
        yield Remark.of("submodule", name)


def _variables_that_pin(repository: Repository, spelling: re.Pattern[str]) -> set[str]:
    """Those by which a container file chooses a runtime. Another file may set them."""
    paths = (repository.root / name for name in repository.files if _CONTAINER.search(name.name.lower()))
    lines = (line for path in paths if path.is_file() for line in path.read_text(errors="replace").splitlines())
    return {Name(found).name for line in lines if spelling.search(line) for found in _VARIABLE.findall(line)}


def _may_pin(repository: Repository, name: Name, spelling: re.Pattern[str], variables: Collection[str]) -> bool:
    lower, suffix = name.name.lower(), name.suffix.lower()
    if suffix in (".whl", ".so", ".dll", ".dylib", ".jar", ".aar", ".nupkg", ".tgz") or ".so." in lower:
        return bool(spelling.search(lower))
    is_code = _SOURCE.fullmatch(lower) and not _MANIFESTS_IN_CODE.fullmatch(lower)
    if (is_code and suffix != ".py") or _PROSE.fullmatch(lower):
        return False
    old, new = _texts(repository, name)
    if is_code:
        old, new = ("".join(_SCRIPT_PINS.findall(text)) for text in (old, new))
    if old == new or (suffix == ".toml" and "[[runtime]]" in new):  # Another matrix pins nothing that ships.
        return False
    if (is_code or _MANIFEST.search(lower)) and spelling.search(f"{old}\n{new}"):
        return True
    if old and _CONTAINER.search(lower) and {*_BESIDE.findall(old)} != {*_BESIDE.findall(new)}:
        return True
    if (spelling.search(lower) and not is_code) or name.name in variables:
        return re.findall(_VERSION, old) != re.findall(_VERSION, new)
    # In a file of any other kind, a line must change that has the runtime beside a version, or such a variable.
    naming = "|".join([spelling.pattern, *(rf"\b{re.escape(variable)}\b" for variable in variables)])
    lines = rf"^.*(?:{naming}).*(?:\n\W*(?:version|rev|tag|ref|\d).*)*"
    was, now = ([found[0] for found in re.finditer(lines, text, re.I | re.M)] for text in (old, new))
    if any(re.search(r"\$|{{", line) for line in now) and re.findall(_VERSION, old) != re.findall(_VERSION, new):
        return True
    return any(re.search(_VERSION, line) for line in {*was} ^ {*now})


def _texts(repository: Repository, name: Name) -> list[str]:
    """Before and after. Empty for what is absent, or too large to be a manifest."""
    was, path, sides = repository.old_name(name), Path(repository.root, name), [b"", b""]
    if path.is_file() and path.stat().st_size <= limits.PIN_FILE_BYTES:
        sides[1] = path.read_bytes()
    if sides[1] and was and repository.old_files[was][2] <= limits.PIN_FILE_BYTES:
        sides[0] = repository.old_bytes(was)
    # The names are ASCII, so this reads UTF-16 too.
    return [side.replace(b"\0", b"").decode(errors="replace") for side in sides]


def untested_pins(
    before: Pinned, after: Pinned, tested: Collection[str], needed: Collection[str], machines: Collection[str]
) -> Iterator[Remark]:
    """``tested`` holds the runtimes' packages that the matrix installs, and ``needed`` what those depend on."""
    was = {demand for listed in before.demands.values() for demand in listed}
    now = [(file, demand) for file, listed in after.demands.items() for demand in listed]
    unused = {name for kind in runtimes().values() for name in kind.packaging.never_installed}

    def holds_here(demand: Demand) -> bool:
        return any(demand.holds_on(python, machine) for python in after.pythons() for machine in machines)

    def is_for_other_pythons(demand: Demand) -> bool:
        return any(demand.holds_on(f"3.{minor}") for minor in range(6, 20))

    if after.names_any(tested) and {*itertools.chain(*after.indexes.values())} != {
        *itertools.chain(*before.indexes.values())
    }:
        files = (
            file for file in {**after.indexes, **before.indexes} if before.indexes.get(file) != after.indexes.get(file)
        )
        yield from (Remark.of("other_index", file) for file in files if before.demands)
    for file, demand in (item for item in now if item[1] not in was):
        is_runtime = is_runtime_package(demand.name) and demand.name not in unused
        alike = [other for _, other in now if other.name == demand.name]
        # A range beside a lock that holds says nothing more.
        if (
            not demand.exact
            and not demand.source
            and any(other.exact and other.exact in demand.versions and other in was for other in alike)
        ):
            continue
        if is_runtime and demand.name not in tested:
            yield Remark.of("other_wheel", file, demand)
        elif (is_runtime or demand.name in needed) and not (holds_here(demand) or is_for_other_pythons(demand)):
            if not any(other.versions == demand.versions and holds_here(other) for other in alike if other not in was):
                yield Remark.of("other_platform", file, demand, " or ".join(demand.markers))
        elif _is_from_elsewhere(demand, was) and (not demand.wheel if is_runtime else demand.name in needed):
            yield Remark.of("other_source", file, demand.name)


def _is_from_elsewhere(demand: Demand, was: Collection[Demand]) -> bool:
    """An index that was in use before is taken to be among this tool's too."""
    source = demand.source
    return bool(source and ("/" in source or "." in source or all(old.source != source for old in was)))


def lost_pins(repository: Repository, before: Pinned, after: Pinned, names: Collection[str]) -> Iterator[Remark]:
    """A file that was emptied or cut short would pass for one that allows the newest release."""
    left = [demand for listed in after.demands.values() for demand in listed if demand.name in names]
    for file, listed in before.demands.items():
        lost = next((demand for demand in listed if demand.name in names), None)
        if lost and not any(demand.name in names for demand in after.demands.get(file, ())):
            is_a_damaged_lock = is_lock(file) and (repository.root / file).exists()
            if not left or (is_a_damaged_lock and not any(demand.exact for demand in left)):
                yield Remark.of("lost_pin", file, lost.name)
