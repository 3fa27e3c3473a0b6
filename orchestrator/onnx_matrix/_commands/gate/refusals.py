"""The changes that may matter and cannot be tested. The gate passes none of them, unless the matrix ignores it."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from pathlib import Path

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
_PROSE_OR_SOURCE = {".md", ".rst", ".adoc", ".tex", ".ipynb", ".html", ".svg", ".csv", ".tsv", ".log", ".jsonl"}
_PROSE_OR_SOURCE |= {".py", ".pyi", ".pyx", ".js", ".mjs", ".cjs", ".jsx", ".ts", ".tsx", ".vue", ".cs", ".java", ".kt"}
_PROSE_OR_SOURCE |= {
    ".c",
    ".cc",
    ".cpp",
    ".cu",
    ".h",
    ".hpp",
    ".m",
    ".mm",
    ".rs",
    ".go",
    ".swift",
    ".rb",
    ".php",
    ".dart",
}
_PROSE_NAME = re.compile(r"readme|change(log|s)|licen[cs]e|notice|authors|news|notes|todo|history")
_MANIFESTS_IN_CODE = re.compile(r"(setup|conanfile|noxfile)\.py|package\.swift")
_SCRIPT_PINS = re.compile(r"(?ms)^# /// script$.*?^# ///$")
_VERSION = r"\d+\.\d+"


def unread_files(repository: Repository, read: Collection[Name], foreign: Collection[Name]) -> Iterator[Remark]:
    """Any changed file that may pin a runtime in a way that is not read, however little of it changed."""
    spelling = re.compile(any_spelling(), re.I | re.M)
    for name in repository.changed:
        if name in read or not {*foreign}.isdisjoint(name.parents):
            continue
        if name in repository.submodules:
            yield from _of_submodule(repository, name, spelling)
        elif _may_pin(repository, name, spelling):
            yield Remark.of("unread_file", name)


def _of_submodule(repository: Repository, name: Name, spelling: re.Pattern[str]) -> Iterator[Remark]:
    try:
        inner = repository.submodule(name)
        is_harmless = not spelling.search(name.name) and not any(unread_files(inner, (), ()))
    except MatrixError:
        is_harmless = False
    if not is_harmless:
        yield Remark.of("submodule", name)


def _may_pin(repository: Repository, name: Name, spelling: re.Pattern[str]) -> bool:
    lower, suffix = name.name.lower(), name.suffix.lower()
    if suffix in (".whl", ".so", ".dll", ".dylib", ".jar", ".aar", ".nupkg", ".tgz") or ".so." in lower:
        return bool(spelling.search(lower))
    is_code = suffix in _PROSE_OR_SOURCE and not _MANIFESTS_IN_CODE.fullmatch(lower)
    if (is_code and suffix != ".py") or _PROSE_NAME.match(lower) or suffix in (".onnx", ".ort", ".npz", ".npy"):
        return False
    old, new = _texts(repository, name)
    if is_code:
        old, new = ("".join(_SCRIPT_PINS.findall(text)) for text in (old, new))
    if old == new or not spelling.search(new):
        return False
    if _MANIFEST.search(lower) or is_code:
        return True
    # In a file of any other kind, the runtime must stand beside a version or a variable, and a version must change.
    is_pinned = re.search(rf"(?:{spelling.pattern})(?:.*\n){{0,2}}.*?(?:{_VERSION}|\$|{{{{)", new, re.I | re.M)
    return bool(is_pinned) and re.findall(rf"{_VERSION}[.\d]*", old) != re.findall(rf"{_VERSION}[.\d]*", new)


def _texts(repository: Repository, name: Name) -> list[str]:
    """Before and after. Empty for what is absent, or too large to be a manifest."""
    was, path, sides = repository.old_name(name), Path(repository.root, name), [b"", b""]
    if path.is_file() and path.stat().st_size <= limits.PIN_FILE_BYTES:
        sides[1] = path.read_bytes()
    if sides[1] and was and repository.old_files[was][2] <= limits.PIN_FILE_BYTES:
        sides[0] = repository.old_bytes(was)
    # The names are ASCII, so this reads UTF-16 too.
    return [side.replace(b"\0", b"").decode(errors="replace") for side in sides]


def untested_pins(before: Pinned, after: Pinned, tested: Collection[str], needed: Collection[str]) -> Iterator[Remark]:
    """``tested`` holds the runtimes' packages that the matrix installs, and ``needed`` what those depend on."""
    was = {demand for listed in before.demands.values() for demand in listed}
    now = [(file, demand) for file, listed in after.demands.items() for demand in listed]
    unused = {name for kind in runtimes().values() for name in kind.packaging.never_installed}

    def holds_here(demand: Demand) -> bool:
        return any(map(demand.holds_on, after.pythons()))

    def is_for_other_pythons(demand: Demand) -> bool:
        return any(demand.holds_on(f"3.{minor}") for minor in range(6, 20))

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
            if not any(other.versions == demand.versions and holds_here(other) for other in alike):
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
