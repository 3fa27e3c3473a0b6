"""All that decides a cell, as one hash: the model, its workload, both environments, the method and the host."""

from __future__ import annotations

from importlib import metadata
from pathlib import Path

from onnx_matrix._inputs.subject import Subject
from onnx_matrix._models.file import sha256_at
from onnx_matrix._models.graph import stamp_of
from onnx_matrix._plan.targets import Target
from onnx_matrix._runtimes.settings import is_module
from onnx_matrix._system.files import digest
from onnx_matrix._system.host import this_host
from onnx_matrix_schemas.matrix import Measure

_VERSION = metadata.version("onnx-matrix")


def subject_basis(subject: Subject, measure: Measure) -> str:
    info = subject.info.model_dump(exclude={"source", "path"})
    entry = subject.entry.model_dump(exclude={"path", "name"}, exclude_defaults=True)
    # Whether it was timed shows in the cell, and a decided speed holds however long that took.
    method = measure.model_dump(exclude={"latency", "profile", "budget"})
    return digest([info, entry, method, this_host().id, _VERSION])


def cell_basis(of_subject: str, target: Target, baseline: Target) -> str:
    sides = [
        [side.recipe and side.recipe.key, side.settings.redacted().document(), vars(side.asked), *library_hashes(side)]
        for side in (target, baseline)
    ]
    return digest([of_subject, sides])[:20]


def library_hashes(target: Target) -> list[str]:
    """A library of operators is built again under the same path."""
    paths = (Path(text) for text in target.settings.custom_ops if not is_module(text))
    return [sha256_at(path, stamp_of(path)) for path in paths if path.is_file()]
