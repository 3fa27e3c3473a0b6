"""Decides what is measured over a model's samples, and on which output."""

from __future__ import annotations

import re
from collections.abc import Mapping

from onnx import ValueInfoProto

from onnx_matrix._inputs.chains import Decoder
from onnx_matrix._models.graph import Graph
from onnx_matrix._models.tensors import is_float
from onnx_matrix._system.errors import BadInput
from onnx_matrix_schemas.cells import Agreed
from onnx_matrix_schemas.matrix import Model

_PLAIN_CHOICE = {
    "vectors": ("sentence_embedding|^embeddings?$|_embeds$", "last_hidden_state", "logits"),
    "classes": ("label|class", "logits|prob|score"),
}


def measure_for(entry: Model, graph: Graph, feedback: Mapping[str, str], decoder: Decoder | None) -> Agreed | None:
    """The user's agreement. Without one, labels and generated tokens still get their figure."""
    if entry.agreement:
        measure = Agreed(
            **entry.agreement.model_dump(exclude=set() if entry.agreement.metric == "neighbours" else {"k"})
        )
    elif entry.labels or entry.generate:
        measure = Agreed(metric="accuracy" if entry.labels else "tokens")
    else:
        return None
    if decoder and entry.generate:
        measure.output = decoder.logits
    measure.output = measure.output or _output(
        measure, [port for port in graph.outputs if port.name not in feedback.values()] or graph.outputs
    )
    return measure


def _output(measure: Agreed, ports: list[ValueInfoProto]) -> str:
    wants = "vectors" if measure.metric in ("cosine", "neighbours") else "classes"
    whole = [port.name for port in ports if (kind := port.type.tensor_type.elem_type) and not is_float(kind)]
    names = [port.name for port in ports if wants == "classes" or port.name not in whole]
    by_name = ([name for name in names if re.search(pattern, name, re.I)] for pattern in _PLAIN_CHOICE[wants])
    for choice in (names, whole if wants == "classes" else [], *by_name):
        if len(choice) == 1:
            return choice[0]
    listed = ", ".join(port.name for port in ports[:8])
    raise BadInput(f'which of the outputs {listed} is {measure.metric} measured on? Add output = "NAME" to agreement')
