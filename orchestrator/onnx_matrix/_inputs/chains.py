"""State that is carried from call to call: which outputs are fed back, and how a decoder is stepped."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from onnx import ValueInfoProto

from onnx_matrix._models.graph import Graph
from onnx_matrix._models.samples import Sample
from onnx_matrix._models.tensors import Array, Value, Values, dtype_of
from onnx_matrix._runtimes.kind import Problems
from onnx_matrix._system.errors import spelling_hint
from onnx_matrix_schemas.matrix import Model

# How optimum, onnxruntime-genai and ONNX Runtime's own exporters name a decoder's cache.
_USUAL = (("past_key_values*", "present*"), ("past_key_values*", "present_key_values*"), ("past*", "present*"))


def _paired(patterns: Sequence[tuple[str, str]], graph: Graph) -> dict[str, str]:
    outputs, found = {port.name for port in graph.outputs}, dict[str, str]()
    for port in graph.inputs:
        for taking, giving in patterns:
            parts = re.fullmatch("(.*)".join(map(re.escape, taking.split("*"))), port.name)
            if parts and (name := giving.replace("*", parts[1]) if parts.groups() else giving) in outputs:
                found.setdefault(port.name, name)
    return found


def feedback_of(entry: Model, graph: Graph) -> dict[str, str]:
    """Each input that is fed back, and its output. That of an encoder's decoder must be asked for."""
    if entry.feedback:
        return _paired(list(entry.feedback.items()), graph)
    return {} if any("encoder" in port.name for port in graph.inputs) else _paired(_USUAL, graph)


def feedback_problems(entry: Model, graph: Graph) -> Problems:
    for taking, giving in entry.feedback.items():
        if not _paired([(taking, giving)], graph):
            is_input = any(
                re.fullmatch(".*".join(map(re.escape, taking.split("*"))), port.name) for port in graph.inputs
            )
            what, name, ports = ("output", giving, graph.outputs) if is_input else ("input", taking, graph.inputs)
            yield (
                ("feedback", taking),
                f'the model has no {what} "{name}"; {spelling_hint(name, [port.name for port in ports])}',
            )
    if entry.generate and not Decoder.of(graph, feedback_of(entry, graph)):
        yield (
            ("generate",),
            "this is no decoder: it needs integer tokens of shape [batch, length] as an input, and logits as an output",
        )


def first_state(port: ValueInfoProto, batch: int, dims: Mapping[str, int], is_cache: bool) -> Array:
    """Zeros. A decoder's cache starts with no tokens in it."""
    declared, shape = port.type.tensor_type, []
    free = [axis for axis, dim in enumerate(declared.shape.dim) if dim.dim_value <= 0]
    for axis, dim in enumerate(declared.shape.dim):
        is_length = is_cache and free[-1:] == [axis] and axis > 0 and "batch" not in dim.dim_param
        shape.append(dim.dim_value if axis not in free else 0 if is_length else dims.get(dim.dim_param, batch))
    return np.zeros(shape, dtype_of(declared.elem_type))


@dataclass(frozen=True)
class Decoder:
    """Makes the inputs of a step agree with each other, whatever their order in the graph."""

    ports: Mapping[str, ValueInfoProto]
    feedback: Mapping[str, str]
    tokens: str
    logits: str

    @classmethod
    def of(cls, graph: Graph, feedback: Mapping[str, str]) -> Decoder | None:
        tokens, others = token_input(graph), [port.name for port in graph.outputs if port.name not in feedback.values()]
        logits = next((name for name in others if "logits" in name.lower()), others[0] if len(others) == 1 else None)
        return cls({port.name: port for port in graph.inputs}, feedback, tokens, logits) if tokens and logits else None

    def bookkeeping(self, tokens: Array, past: int) -> dict[str, Value]:
        """The new tokens, with the mask, positions and switch that go with so many before them."""
        batch, count = tokens.shape
        made = {self.tokens: tokens}
        for name, port in self.ports.items():
            rank, lower = len(port.type.tensor_type.shape.dim), name.lower()
            if "mask" in lower and "encoder" not in lower and rank == 2:
                made[name] = np.ones((batch, past + count))
            elif "position" in lower:
                made[name] = np.broadcast_to(past + np.arange(count), (batch, count)[2 - rank :])
            elif "use_cache" in lower:
                made[name] = np.full((1,) * rank, past > 0)
        return {
            name: array.astype(dtype_of(self.ports[name].type.tensor_type.elem_type)) for name, array in made.items()
        }

    def prompt(self, tokens: Array) -> dict[str, Value]:
        cache = {name: first_state(self.ports[name], len(tokens), {}, is_cache=True) for name in self.feedback}
        return {**self.bookkeeping(tokens, 0), **cache}

    def step(self, prompt: Values, generated: Sequence[int]) -> Values:
        """The feed after these tokens. Without a cache, it holds all the text so far."""
        first = np.asarray(prompt[self.tokens])
        if not self.feedback:
            return {**prompt, **self.bookkeeping(np.concatenate([first, [generated]], axis=1), 0)}
        return {**prompt, **self.bookkeeping(np.array([generated[-1:]]), first.shape[1] + len(generated) - 1)}

    def forced(self, prompt: Sample, tokens: Sequence[int]) -> Sample:
        """The chain of calls that predicts each of these tokens, with those before it fed in."""
        steps = (self.step(prompt.calls[0], tokens[:count]) for count in range(1, len(tokens)))
        return Sample((prompt.calls[0], *steps), source=prompt.source, guessed=prompt.guessed, feedback=self.feedback)


def token_input(graph: Graph) -> str | None:
    def is_tokens(port: ValueInfoProto) -> bool:
        tensor = port.type.tensor_type
        is_whole = tensor.elem_type and dtype_of(tensor.elem_type).kind == "i"
        return (
            bool(is_whole)
            and len(tensor.shape.dim) == 2
            and not re.search("mask|position|type|segment", port.name.lower())
        )

    return min(
        (port.name for port in graph.inputs if is_tokens(port)), key=lambda name: name != "input_ids", default=None
    )
