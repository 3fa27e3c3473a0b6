"""The chains of calls that a model with state gets when the user gives no samples."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

import numpy as np

from onnx_matrix._inputs.chains import Decoder
from onnx_matrix._inputs.demands import Tracer
from onnx_matrix._inputs.feed import Feed, make_feed
from onnx_matrix._models.graph import Graph
from onnx_matrix._models.samples import Sample
from onnx_matrix._plan.model_files import ModelSpec

_PROMPT_LENGTHS, _CALLS = (8, 5, 17, 3), 4


def prompts(graph: Graph, decoder: Decoder, feed: Feed, seed: int) -> list[Sample]:
    """The user's own tokens if they gave any, or else random ones of the vocabulary."""
    tokens = np.asarray(feed.values[decoder.tokens])
    drawn = [tokens[:1]]
    if decoder.tokens in feed.guessed:
        below = Tracer(graph, {decoder.tokens: list(tokens.shape)}).demands(decoder.tokens).below
        random = np.random.default_rng(seed)
        fixed = decoder.ports[decoder.tokens].type.tensor_type.shape.dim[1].dim_value
        drawn = [
            random.integers(min(below.values(), default=10), size=(1, fixed or length)) for length in _PROMPT_LENGTHS
        ]
    feeds = [{**feed.values, **decoder.prompt(row)} for row in drawn]
    return [
        Sample((values,), source=f"prompt {number}", guessed=tuple(feed.guessed))
        for number, values in enumerate(feeds, 1)
    ]


def decoding_chain(graph: Graph, decoder: Decoder, feed: Feed, seed: int) -> Sample:
    """A prompt and a few steps, each on the cache that the one before left."""
    prompt = prompts(graph, decoder, feed, seed)[0]
    tokens = np.resize(np.asarray(prompt.calls[0][decoder.tokens])[0, ::-1], _CALLS)
    return dataclasses.replace(decoder.forced(prompt, tokens.tolist()), source="a prompt and three steps")


def state_chain(spec: ModelSpec, graph: Graph, first: Sample, feedback: Mapping[str, str], seed: int) -> Sample:
    """The first feed, then others like it that take their state from the call before."""
    state = {name: first.calls[0][name] for name in feedback}
    later = (make_feed(spec, graph, seed + step, [], state).values for step in range(1, _CALLS))
    return Sample(
        (first.calls[0], *later),
        source=f"{_CALLS} calls with their state fed back",
        guessed=first.guessed,
        feedback=feedback,
    )
