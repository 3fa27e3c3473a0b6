"""Turns text into a model's token inputs."""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np

from onnx_matrix._inputs.chains import token_input
from onnx_matrix._models.graph import Graph
from onnx_matrix._models.tensors import Array
from onnx_matrix._system.errors import BadInput, lacking_extra
from onnx_matrix._system.text import one_line


class Tokens:
    """The tokenizer's own padding and truncation hold, unless the model needs one length or has too few positions."""

    def __init__(self, path: Path, graph: Graph, length: int | None, longest: int | None, is_prompt: bool) -> None:
        try:
            import tokenizers
        except ImportError:
            raise lacking_extra(path, "data") from None
        if not (tokens := token_input(graph)):
            raise BadInput(
                f"{path}: the model has no integer input of shape [batch, length] for tokens; remove tokenizer"
            )
        try:
            tokenizer = tokenizers.Tokenizer.from_file(str(path))
            if is_prompt:
                tokenizer.padding = None
            elif length:
                pad = tokenizer.padding or tokenizers.Padding()
                tokenizer.padding = tokenizers.Padding(
                    length=length, pad_id=pad.pad_id, pad_token=pad.pad_token, direction=pad.direction
                )
            if most := length or (longest if not tokenizer.truncation else None):
                tokenizer.truncation = tokenizers.Truncation(max_length=most)
            self._tokenizer = tokenizer.compile()
        except Exception as error:  # It raises plain exceptions.
            raise BadInput(
                f"{path}: not a tokenizer that can be used ({one_line(str(error), 200)}); give its tokenizer.json"
            ) from None
        names = [port.name for port in graph.inputs if "encoder" not in port.name]
        self._fields = {tokens: "ids"} | {
            name: "type_ids" for name in names if re.search("type_id|segment", name.lower())
        }
        self._fields |= {name: "attention_mask" for name in names if "mask" in name.lower()}
        self._positions = [name for name in names if "position" in name.lower() and not is_prompt]

    def feed(self, text: str) -> dict[str, Array]:
        encoding = self._tokenizer.encode(text)
        fields = {name: np.array([getattr(encoding, field)], np.int64) for name, field in self._fields.items()}
        return {**fields, **{name: np.arange(len(encoding))[None] for name in self._positions}}
