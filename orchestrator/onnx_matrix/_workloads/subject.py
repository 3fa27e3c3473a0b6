"""Turns a row of the matrix into a model, its workload, and the policy that its outputs are judged by."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from onnx_matrix._errors import BadInput
from onnx_matrix._files import digest
from onnx_matrix._judge.evidence import Policy
from onnx_matrix._models.builtin import builtin_path
from onnx_matrix._models.file import ModelFile
from onnx_matrix._models.graph import Graph
from onnx_matrix._models.hub import hub_path
from onnx_matrix._plan.model_files import ModelSpec
from onnx_matrix._progress import Progress
from onnx_matrix._samples import Sample
from onnx_matrix._tensors import Values, values_sha256
from onnx_matrix._workloads import given
from onnx_matrix._workloads.feed import Feed, make_feed
from onnx_matrix_schemas.matrix import Tolerance
from onnx_matrix_schemas.results import ModelInfo, Origin


@dataclass(frozen=True, eq=False)
class Workload:
    origin: Origin
    samples: Sequence[Sample]
    arbitrary: Sequence[str] = ()
    """The generated inputs whose meaning is not known."""

    def without_expected(self) -> Workload:
        return replace(self, samples=[replace(sample, expected={}) for sample in self.samples])


@dataclass(frozen=True, eq=False)
class Subject:
    model: ModelFile
    workload: Workload
    tolerance: Tolerance
    info: ModelInfo
    notes: list[str]

    @functools.cached_property
    def policy(self) -> Policy:
        return Policy(self.model.traits, self.tolerance)


def locate(source: str, progress: Progress) -> Path:
    if source.startswith("builtin:"):
        return builtin_path(source.partition(":")[2])
    return hub_path(source, progress) if source.startswith("hf://") else Path(source)


def prepare(spec: ModelSpec, seed: int, progress: Progress) -> Subject:
    model, entry, notes = ModelFile.read(spec.name, locate(spec.source, progress)), spec.entry, list[str]()
    feed = make_feed(spec, model.graph, seed, notes)
    samples = [
        _own_sample(spec, model.graph, feed, notes),
        *(_data_set(path, model.graph, notes) for path in spec.data_sets),
    ]
    info = ModelInfo(
        source=entry.path,
        path=str(model.path),
        sha256=model.sha256,
        inputs_sha256=_sha256([sample.calls[0] for sample in samples]),
        expected_sha256=_sha256([sample.expected for sample in samples]) if any(s.expected for s in samples) else None,
        tolerance_sha256=digest(entry.tolerance.model_dump(exclude_defaults=True)) if entry.tolerance else None,
        dims=feed.dims,
        inputs=feed.described(),
    )
    workload = Workload("generated" if feed.guessed or entry.ranges else "given", samples, feed.arbitrary)
    return Subject(model, workload, entry.tolerance or Tolerance(), info, list(dict.fromkeys(notes)))


def _sha256(values: list[Values]) -> str:
    hashes = [values_sha256(item) for item in values]
    return hashes[0] if len(hashes) == 1 else digest(hashes)


def _own_sample(spec: ModelSpec, graph: Graph, feed: Feed, notes: list[str]) -> Sample:
    is_whole_data_set = spec.inputs and spec.inputs.is_dir() and not (spec.entry.values or spec.entry.ranges)
    answers = spec.expected or (spec.inputs if is_whole_data_set else None)
    expected = given.read_values(answers, graph.outputs, "output", notes) if answers else {}
    if spec.expected and not expected:
        raise BadInput(f"{spec.expected}: holds no outputs; use the model's output names as keys")
    if spec.expected and (generated := [*feed.guessed, *spec.entry.ranges]):
        raise BadInput(
            f"{spec.expected}: these outputs hold only for the inputs that made them; "
            f"give {', '.join(generated)} with inputs"
        )
    source = spec.inputs.name if spec.inputs else "the generated inputs"
    return Sample((feed.values,), expected, source, tuple(feed.guessed), bool(answers and answers.is_dir()))


def _data_set(folder: Path, graph: Graph, notes: list[str]) -> Sample:
    values = given.read_values(folder, graph.inputs, "input", notes)
    if absent := [port.name for port in graph.inputs if port.name not in values]:
        raise BadInput(f"{folder}: the input {', '.join(absent)} is missing; add it there, or move the folder away")
    feed = {port.name: values[port.name] for port in graph.inputs}
    return Sample((feed,), given.read_values(folder, graph.outputs, "output", notes), folder.name, from_data_set=True)
