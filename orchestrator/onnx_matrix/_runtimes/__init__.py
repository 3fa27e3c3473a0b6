"""Everything that the parent knows about each runtime. No other package names one.

Each comes from an entry point, the built-in ones too. They are loaded late, because a plug-in imports this package.
"""

from __future__ import annotations

import functools
import re
from importlib import metadata

from onnx_matrix._runtimes.kind import Packaging, RuntimeKind, built_in_adapter
from onnx_matrix._system.text import one_line, scrub

GROUP = "onnx_matrix.runtimes"
DEFAULT_RUNTIME = "onnxruntime"
CONVERTER = (DEFAULT_RUNTIME, "1.24.4", "onnx==1.20.1")
"""The runtime, release and requirement whose converters make precision variants."""


class _Reference(RuntimeKind):
    name = "reference"
    packaging = Packaging("onnx", "1.15")
    adapter = built_in_adapter(name)
    follows_links = False


RECORDED_MODULES = ("onnxruntime", "openvino")
"""Those that the recorder has a watcher for."""
REFERENCE: RuntimeKind = _Reference()
"""onnx.reference, the standard's own slow evaluator. It is a witness, never a target."""


class _Unloadable(RuntimeKind):
    """Takes any entry, so that the rest of the matrix runs."""

    keys = ("properties", "compute_precision")
    devices = ("cpu", "gpu", "npu", "auto")

    def __init__(self, name: str, problem: str) -> None:
        self.name, self.problem, self.packaging = name, problem, Packaging(name, "0")


@functools.cache
def _discovered() -> tuple[dict[str, RuntimeKind], list[str]]:
    found, problems = dict[str, RuntimeKind](), list[str]()
    for point in sorted(metadata.entry_points(group=GROUP), key=lambda p: (_package_of(p) != "onnx-matrix", p.name)):
        try:
            if point.name in (*found, REFERENCE.name):
                raise ValueError("another runtime has that name")
            found[point.name] = _loaded(point)
        except (Exception, SystemExit) as error:
            said = one_line(scrub(f"{type(error).__name__}: {error}"), 300)
            problems.append(f'the plug-in "{point.name}" did not load ({said}); mend or uninstall {_package_of(point)}')
            found.setdefault(point.name, _Unloadable(point.name, problems[-1]))
    found.pop(REFERENCE.name, None)
    return found, problems


def _package_of(point: metadata.EntryPoint) -> str:
    return point.dist.name if point.dist else point.module


def _loaded(point: metadata.EntryPoint) -> RuntimeKind:
    kind = point.load()()
    if not isinstance(kind, RuntimeKind) or not isinstance(kind.packaging, Packaging):
        raise TypeError(f"{point.value} must be a subclass of RuntimeKind, with a Packaging")
    if kind.name != point.name or not re.fullmatch("[a-z][a-z0-9]*", kind.name):
        raise ValueError(f'its name, "{kind.name}", must be the entry point\'s, in small letters and digits')
    if not kind.adapter.is_file():
        raise FileNotFoundError(f"its adapter, {kind.adapter}, is missing")
    return kind


def runtimes() -> dict[str, RuntimeKind]:
    """The built-in ones first. One that did not load has a ``problem``."""
    return _discovered()[0]


def plug_in_problems() -> list[str]:
    return _discovered()[1]


def telemetry_off() -> dict[str, str]:
    return {name: value for kind in runtimes().values() for name, value in kind.telemetry_off.items()}


def stub_packages() -> list[str]:
    providers = (provider for kind in runtimes().values() for provider in kind.providers.values())
    return [name for provider in providers for row in provider.packagings for name in row.built_here]


def is_runtime_package(name: str) -> bool:
    return name.startswith(tuple(kind.packaging.distribution for kind in runtimes().values()))


def any_spelling() -> str:
    """A pattern, to be matched in any letter case."""
    names = (re.sub("[-_.]", "[-_.]?", kind.packaging.distribution) for kind in runtimes().values())
    return "|".join(dict.fromkeys([*names, *(text for kind in runtimes().values() for text in kind.spellings)]))
