"""Turns text into a model's token inputs."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import numpy as np

from onnx_matrix._inputs.chains import token_input
from onnx_matrix._models.graph import Graph
from onnx_matrix._models.tensors import Array
from onnx_matrix._system.errors import BadInput, lacking_extra
from onnx_matrix._system.text import one_line

# Where tokenizer.json names none. A decoder that has no pad token pads with its end of text.
_PAD_TOKENS = ("[PAD]", "<pad>", "<|pad|>", "<|padding|>", "<PAD>", "<|endoftext|>", "</s>", "<eos>", "<|end_of_text|>")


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
            own = tokenizer.truncation
            if most := length or min(filter(None, [longest, own and own.max_length]), default=None):
                tokenizer.truncation = tokenizers.Truncation(most, direction=own.direction if own else "right")
            tokenizer.padding = None if is_prompt else _padding(tokenizer, path, length, most)
            self._tokenizer = tokenizer.compile()
        except BadInput:
            raise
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
        # Padding on the left takes no position.
        positions = np.maximum(np.cumsum([encoding.attention_mask], axis=1, dtype=np.int64) - 1, 0)
        return {**fields, **dict.fromkeys(self._positions, positions)}


def _padding(tokenizer: Any, path: Path, length: int | None, most: int | None) -> Any:
    from tokenizers import Padding

    if own := tokenizer.padding:
        fixed = length or (own.length and min(own.length, most or own.length))
        return Padding(own.direction, own.pad_id, own.pad_type_id, own.pad_token, fixed)
    if not length:
        return None
    vocabulary = tokenizer.compile()
    for token in _PAD_TOKENS:
        if (number := vocabulary.token_to_id(token)) is not None:
            return Padding(pad_id=number, pad_token=token, length=length)
    raise BadInput(
        f"{path}: the model takes exactly {length} tokens, and this tokenizer has no token to pad with; "
        "save it with padding enabled"
    )
