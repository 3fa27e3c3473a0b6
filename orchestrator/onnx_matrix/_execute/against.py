"""Another file of a model, as its baseline."""

from __future__ import annotations

import dataclasses

from onnx_matrix._models.file import ModelFile
from onnx_matrix._sessions.session import Case


def other_file(case: Case, other: ModelFile) -> Case:
    """On the same target, under an id of its own."""
    info = case.target.info.model_copy(update={"target": f"{other.name} on {case.target.id}"})
    return in_its_place(dataclasses.replace(case, target=dataclasses.replace(case.target, info=info)), other)


def in_its_place(case: Case, other: ModelFile) -> Case:
    """Outputs are matched by name, or by position where no name is shared."""
    mine, theirs = ([port.name for port in model.graph.outputs] for model in (case.model, other))
    renamed = dict(zip(theirs, mine, strict=True)) if len(mine) == len(theirs) and not set(mine) & set(theirs) else {}
    unused = {port.name for port in case.model.graph.proto.graph.input} - {
        port.name for port in other.graph.proto.graph.input
    }
    return Case(other, case.target, renamed, unused)
