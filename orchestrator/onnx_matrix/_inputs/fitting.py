"""Fits the rows of a source to a model: names, types and shapes, and the inputs that a row leaves out."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from onnx import ValueInfoProto

from onnx_matrix._compare.agreement import label_text
from onnx_matrix._inputs import given
from onnx_matrix._inputs.chains import Decoder, first_state, token_input
from onnx_matrix._inputs.dimensions import Dimensions
from onnx_matrix._inputs.feed import make_feed
from onnx_matrix._inputs.rows import Row
from onnx_matrix._inputs.sources import Source
from onnx_matrix._inputs.spool import Spool
from onnx_matrix._inputs.tokens import Tokens
from onnx_matrix._models.graph import Graph
from onnx_matrix._models.samples import Sample
from onnx_matrix._models.tensors import Value, Values
from onnx_matrix._plan.model_files import ModelSpec
from onnx_matrix._system import limits
from onnx_matrix._system.errors import BadInput, spelling_hint
from onnx_matrix_schemas.cells import Remark
from onnx_matrix_schemas.wire import STRING


@dataclasses.dataclass
class Fitter:
    spec: ModelSpec
    graph: Graph
    feedback: Mapping[str, str]
    decoder: Decoder | None
    tokenizer: Path | None
    seed: int
    remarks: list[Remark]
    timeout: float

    @functools.cached_property
    def source(self) -> Source:
        entry = self.spec.entry
        supplied = {*entry.values, *entry.ranges, *self.feedback}
        if self.decoder:
            supplied |= set(self.decoder.bookkeeping(np.zeros((1, 1)), 0)) - {self.decoder.tokens}
        needed = [
            port for port in self.graph.inputs if port.name not in supplied and not port.type.HasField("optional_type")
        ]
        return Source(self.spec, self.graph, needed, self.remarks, self.timeout)

    def spooled(self) -> Spool:
        spool = Spool()
        for row in self.source.rows():
            sample, text = self._sample(row), row.content if self.tokenizer and isinstance(row.content, str) else ""
            # The text is only for the reader: what was run is told by the tokens.
            fed = sample.packed()
            spool.append(dataclasses.replace(sample, text=text).packed() if text else fed, hashed=fed)
            if len(spool) > limits.SAMPLES or spool.size > limits.SAMPLES_BYTES:
                raise BadInput(
                    f"{self.source.path}: past the limit of a million samples or 16 GiB, at {row.source}; use fewer"
                )
        if not len(spool):
            raise BadInput(
                f"{self.source.path}: holds no samples; give a table with rows, lines of text, or .npz files"
            )
        return spool

    @functools.cached_property
    def _ports(self) -> dict[str, ValueInfoProto]:
        return {port.name: port for port in (*self.graph.inputs, *self.graph.overridable)}

    @functools.cached_property
    def _outputs(self) -> dict[str, ValueInfoProto]:
        return {port.name: port for port in self.graph.outputs if port.name not in self._ports}

    @functools.cached_property
    def _tokens(self) -> Tokens:
        assert self.tokenizer
        tokens = token_input(self.graph)
        dim = self._ports[tokens].type.tensor_type.shape.dim[1] if tokens else None
        length = (dim.dim_value or self.spec.dims.get(dim.dim_param)) if dim else None
        return Tokens(self.tokenizer, self.graph, length, Dimensions(self.graph, {}).most_tokens, bool(self.decoder))

    def _sample(self, row: Row) -> Sample:
        calls = [self._of_text(row.content, row.source)] if isinstance(row.content, str) else row.content
        fitted = [self._fitted(call, row.source) for call in calls]
        feeds = tuple(
            self._completed({k: v for k, v in call.items() if k in self._ports}, row.source) for call in fitted
        )
        expected = {name: value for name, value in fitted[-1].items() if name in self._outputs}
        labels = [label_text(label) for label in np.ravel(np.asarray(row.labels, object))]
        # A sample that brings its own state, as a recorded call does, stands alone. So does a prompt.
        continues = bool(self.feedback) and not (self.decoder or feeds[1:] or self.feedback.keys() & fitted[0].keys())
        feedback = dict(self.feedback) if self.feedback and not self.decoder else {}
        return Sample(feeds, expected, row.source, (), row.from_data_set, labels, feedback, continues)

    def _of_text(self, text: str, source: str) -> Mapping[str, object]:
        if self.tokenizer:
            return self._tokens.feed(text)
        needed = self.source.needed
        if len(needed) != 1 or needed[0].type.tensor_type.elem_type != STRING:
            raise BadInput(
                f"{source}: this is read as text, which the model does not take; "
                'add tokenizer = "tokenizer.json", or name a table .csv'
            )
        return {needed[0].name: np.full((1,) * len(needed[0].type.tensor_type.shape.dim), text)}

    def _fitted(self, call: Mapping[str, object], source: str) -> dict[str, Value]:
        if list(call) == ["arr_0"] and len(self.source.needed) == 1:
            call = {self.source.needed[0].name: call["arr_0"]}
        values = {}
        for name, raw in call.items():
            if port := self._ports.get(name) or self._outputs.get(name):
                values[name] = _value(raw, port, f"{source}: {name}")
            elif (remark := Remark.of("unused_key", name)) not in self.remarks[:20]:
                self.remarks.append(remark)
        if absent := [port.name for port in self.source.needed if port.name not in values]:
            raise BadInput(
                f"{source}: the input {absent[0]} is missing ({spelling_hint(absent[0], call)}); "
                "add it there, or give it under values"
            )
        return values

    def _completed(self, feed: dict[str, Value], source: str) -> Values:
        for name, value in feed.items():
            given.check_shape(value, self._ports[name], source)
        if self.decoder and not self.feedback.keys() & feed.keys():
            feed = {**self.decoder.prompt(tokens := np.asarray(feed[self.decoder.tokens])), **feed}
            if self.spec.entry.generate and len(tokens) != 1:
                raise BadInput(f"{source}: holds {len(tokens)} prompts; generate takes one in each sample")
        batch = next((len(value) for value in feed.values() if isinstance(value, np.ndarray) and value.ndim > 1), 1)
        for port in (port for port in self.graph.inputs if port.name not in {*feed, *self.spec.entry.values}):
            if port.name in self.feedback:
                feed[port.name] = first_state(port, batch, self.spec.dims, is_cache=False)
            elif port.type.HasField("optional_type"):
                feed[port.name] = None
        if self.spec.entry.values or self.spec.entry.ranges:
            return make_feed(dataclasses.replace(self.spec, dims={}), self.graph, self.seed, [], feed).values
        return {name: feed[name] for name in self._ports if name in feed}


def _value(raw: object, port: ValueInfoProto, place: str) -> Value:
    if raw is None or isinstance(raw, dict):
        return raw
    if isinstance(raw, list) and port.type.HasField("sequence_type"):
        return [_value(item, ValueInfoProto(type=port.type.sequence_type.elem_type), place) for item in raw]
    try:
        array = np.asarray(raw)
    except (ValueError, TypeError, RuntimeError):
        raise BadInput(f"{place} is not an array; give rows of equal length") from None
    array = (
        array.astype(str) if array.dtype.kind == "O" and all(isinstance(item, str) for item in array.flat) else array
    )
    # Data sets hold their examples without the batch.
    lacks_batch = array.ndim + 1 == len(port.type.tensor_type.shape.dim)
    return given.fitted(array[None] if lacks_batch else array, port, place, [])
