"""Targets outside the matrix that can give a second opinion on a model's outputs."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import metadata

from onnx_matrix._plan.releases import Catalogue
from onnx_matrix._plan.targets import Target, can_run
from onnx_matrix._runtimes import REFERENCE, runtimes
from onnx_matrix._runtimes.kind import RuntimeKind
from onnx_matrix._runtimes.settings import Settings
from onnx_matrix._system.host import platform_name
from onnx_matrix_schemas.matrix import Runtime
from onnx_matrix_schemas.results import TargetInfo


def reference_evaluator() -> Target:
    return _on_cpu(REFERENCE, metadata.version("onnx"))


def other_runtime(sides: Sequence[Target], matrix: Sequence[Target]) -> Target | None:
    """One that shares no kernels with any side. From the matrix if there is one, which needs no install."""
    involved = {name for side in sides for name in (side.kind.implementation, side.info.provider)}
    present = [
        other
        for other in matrix
        if can_run(other) and not involved & {other.kind.implementation, other.info.provider or ""}
    ]
    if present:
        return present[-1].with_settings(present[-1].kind.most_exact)
    others = (kind for kind in runtimes().values() if kind.implementation not in involved and not kind.problem)
    return next((_on_cpu(kind, "latest") for kind in others), None)


def _on_cpu(kind: RuntimeKind, spec: str) -> Target:
    catalogue = Catalogue(kind.name, (kind.packaging,), (), None, platform_name())
    info = TargetInfo(target="", runtime=kind.name, version="", device="cpu")
    return Target(info, Runtime(name=kind.name), Settings(threads=1), catalogue=catalogue).at(
        catalogue.releases(spec)[-1]
    )
