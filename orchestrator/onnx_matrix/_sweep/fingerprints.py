"""All that decides a cell: the model, its workload, both environments, the method and the host."""

from __future__ import annotations

from importlib import metadata
from pathlib import Path

from onnx_matrix._inputs.subject import Subject
from onnx_matrix._models.file import sha256_at
from onnx_matrix._models.graph import stamp_of
from onnx_matrix._plan.targets import Target
from onnx_matrix._runtimes.settings import is_module
from onnx_matrix._system.host import this_host
from onnx_matrix._verdict.fingerprint import Fingerprint, fingerprint
from onnx_matrix_schemas.matrix import Measure

_VERSION = metadata.version("onnx-matrix")


def of_subject(subject: Subject, measure: Measure, host: str | None = None) -> Fingerprint:
    return fingerprint(
        model=subject.info.model_dump(exclude={"source", "path"}),
        entry=[subject.entry.model_dump(exclude={"path", "name"}, exclude_defaults=True), subject.show_data],
        # Whether it was timed shows in the cell, and a decided speed holds however long that took.
        method=measure.model_dump(exclude={"latency", "profile", "budget", "preset"}),
        effort=measure.preset,
        host=host or this_host().id,
        tool=_VERSION,
    )


def of_targets(target: Target, baseline: Target) -> Fingerprint:
    return fingerprint(target=_content(target), baseline=_content(baseline))


def _content(target: Target) -> list[object]:
    # A library of operators is built again under the same path.
    paths = (Path(text) for text in target.settings.custom_ops if not is_module(text))
    libraries = [sha256_at(path, stamp_of(path)) for path in paths if path.is_file()]
    environment = [target.recipe and target.recipe.key, target.info.packages]
    return [environment, target.settings.redacted().document(), vars(target.asked), libraries]
