"""Targets outside the matrix that can give a second opinion on a model's outputs."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import metadata

from onnx_matrix._host import platform_name
from onnx_matrix._plan.releases import Catalogue
from onnx_matrix._plan.targets import Target
from onnx_matrix._runtimes.facts import RUNTIMES, Packaging
from onnx_matrix_schemas.matrix import Runtime
from onnx_matrix_schemas.results import TargetInfo


def reference_evaluator() -> Target:
    catalogue = Catalogue("reference", (Packaging("onnx"),), (), None, platform_name())
    return _on_cpu(catalogue, metadata.version("onnx"))


def other_runtime(target: Target, matrix: Sequence[Target]) -> Target:
    """One from the matrix if there is one, which needs no install."""
    present = [other for other in matrix if other.api != target.api and other.recipe and not other.info.skipped]
    name = next(name for name, facts in RUNTIMES.items() if facts.api != target.api)
    return (
        present[-1]
        if present
        else _on_cpu(Catalogue(name, (RUNTIMES[name].packaging,), (), None, platform_name()), "latest")
    )


def _on_cpu(catalogue: Catalogue, spec: str) -> Target:
    info = TargetInfo(target="", runtime=catalogue.adapter, version="", device="cpu")
    return Target(info, Runtime(name=catalogue.adapter), {"threads": 1}, catalogue=catalogue).at(
        catalogue.releases(spec)[-1]
    )
