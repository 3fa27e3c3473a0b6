"""Targets outside the matrix that can give a second opinion on a model's outputs."""

from __future__ import annotations

import contextlib
import functools
import platform
import sys
from collections.abc import Collection, Iterator
from importlib import metadata

from onnx_matrix._envs.recipe import Recipe
from onnx_matrix._plan.releases import Catalogue
from onnx_matrix._plan.targets import Target
from onnx_matrix._runtimes import REFERENCE, runtimes
from onnx_matrix._runtimes.settings import Settings
from onnx_matrix._system.errors import Error
from onnx_matrix._system.host import platform_name
from onnx_matrix_schemas.matrix import Runtime
from onnx_matrix_schemas.results import TargetInfo


@functools.cache
def reference_evaluator() -> Target:
    """It runs in this tool's own Python, so it needs no install."""
    packages = {name: metadata.version(name) for name in ("onnx", "numpy")}
    info = TargetInfo(target="onnx.reference", runtime=REFERENCE.name, version=packages["onnx"], device="cpu")
    recipe = Recipe(REFERENCE.name, platform.python_version(), packages, interpreter=sys.executable)
    return Target(info, Runtime(name=REFERENCE.name), Settings(threads=1), recipe)


def witness_releases(implementations: Collection[str], own: bool) -> Iterator[Target]:
    """Those of these implementations, or else of all others. One that cannot be had is left out."""
    for kind in runtimes().values():
        if (kind.implementation in implementations) != own:
            continue
        for version in kind.witness_releases if own else kind.witness_releases[:1]:
            catalogue = Catalogue(kind.name, (kind.packaging,), (), None, platform_name())
            info = TargetInfo(target="", runtime=kind.name, version="", device="cpu")
            with contextlib.suppress(Error, OSError):
                target = Target(info, Runtime(name=kind.name), Settings(threads=1), catalogue=catalogue)
                yield target.at(catalogue.release(version))
