"""Turns a row of the matrix into a model, its workload, and the policy that its outputs are judged by."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import json
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from onnx_matrix._compare.evidence import Policy
from onnx_matrix._inputs import generated_chains, given
from onnx_matrix._inputs.chains import Decoder, feedback_of, first_state
from onnx_matrix._inputs.feed import Feed, make_feed
from onnx_matrix._inputs.fitting import Fitter
from onnx_matrix._inputs.measures import measure_for
from onnx_matrix._inputs.spool import Spool
from onnx_matrix._inputs.static import constant_sizes
from onnx_matrix._models.builtin import builtin_path
from onnx_matrix._models.draws import same_draws
from onnx_matrix._models.file import ModelFile
from onnx_matrix._models.graph import Graph
from onnx_matrix._models.hub import hub_path
from onnx_matrix._models.samples import RECORDING_MARK, Sample
from onnx_matrix._models.sources import builtin_name
from onnx_matrix._models.tensors import Values, values_sha256
from onnx_matrix._plan.model_files import ModelSpec
from onnx_matrix._plan.targets import Target
from onnx_matrix._system.errors import BadInput
from onnx_matrix._system.files import digest, resolved_path
from onnx_matrix._system.progress import Progress
from onnx_matrix._system.text import as_unicode
from onnx_matrix_schemas.cells import Agreed, ModelInfo, Origin, Remark
from onnx_matrix_schemas.matrix import Model, Tolerance


@dataclass(frozen=True, eq=False)
class Workload:
    origin: Origin
    samples: Sequence[Sample]
    arbitrary: Sequence[str] = ()
    """The generated inputs whose meaning is not known."""
    feedback: Mapping[str, str] = dataclasses.field(default_factory=dict)
    decoder: Decoder | None = None
    is_part: bool = False
    """Other hosts have the rest, so nothing can be said yet of all samples."""
    has_first: bool = True
    """Of several parts, only the one with the workload's first sample is probed."""

    def without_expected(self, outputs: Collection[str] | None = None) -> Workload:
        """Of these outputs, or of all."""

        def kept(sample: Sample) -> Values:
            return {
                name: value for name, value in sample.expected.items() if outputs is not None and name not in outputs
            }

        bare = (replace(sample, expected=kept(sample)) for sample in self.samples)
        return replace(
            self, samples=Spool(sample.packed() for sample in bare) if isinstance(self.samples, Spool) else list(bare)
        )


@dataclass(frozen=True, eq=False)
class Subject:
    model: ModelFile
    workload: Workload
    entry: Model
    info: ModelInfo
    remarks: list[Remark]
    agreement: Agreed | None = None
    against: ModelFile | None = None
    before: tuple[ModelFile, Model] | None = None
    """The file and entry that baselines run, in a gate."""
    show_data: bool = False

    @functools.cached_property
    def policy(self) -> Policy:
        traits = self.model.traits
        state = frozenset(self.workload.feedback.values())
        traits = replace(traits, state=traits.state | state) if len(state) < len(self.model.graph.outputs) else traits
        return Policy(traits, self.entry.tolerance or Tolerance(), self.agreement, self.show_data, self.entry.margin_ms)

    @functools.cached_property
    def _constant_sizes(self) -> tuple[dict[str, int], dict[str, list[int]]]:
        # A decoder's shapes grow with each call.
        return ({}, {}) if self.workload.decoder else constant_sizes(self.model.graph, self.workload.samples)

    def fitted(self, target: Target, entry: Model | None = None) -> Target:
        """With this model's own settings, and its shapes where the device needs them."""
        target = target.for_model(entry or self.entry)
        if not target.kind.needs_static_shapes(target.where):
            return target
        return replace(target, dims=self._constant_sizes[0], shapes=self._constant_sizes[1])

    @property
    def is_streamed(self) -> bool:
        """Whether one look at one sample is not all."""
        return len(self.workload.samples) > 1 or bool(self.agreement or self.entry.samples)


def with_same_draws(subject: Subject) -> Subject | None:
    """None unless each of its files has such a copy. Outputs that were expected came of other draws."""
    files = [subject.model, subject.against, subject.before and subject.before[0]]
    model, against, before = copies = [file and (same_draws(file) if file.traits.random else file) for file in files]
    is_whole = all(copy for file, copy in zip(files, copies, strict=True) if file)
    if not (model and is_whole) or all(copy is file for file, copy in zip(files, copies, strict=True)):
        return None
    workload = subject.workload.without_expected(subject.model.traits.random)
    old = (before, subject.before[1]) if before and subject.before else None
    return replace(subject, model=model, against=against, before=old, workload=workload)


def locate(source: str, progress: Progress, folder: Path = Path()) -> Path:
    if name := builtin_name(source):
        return builtin_path(name)
    return hub_path(source, progress) if source.startswith("hf://") else resolved_path(source, folder)


def prepare(
    spec: ModelSpec,
    seed: int,
    progress: Progress,
    read: Callable[[str, Path], ModelFile] = ModelFile.read,
    timeout: float = math.inf,
) -> Subject:
    """``timeout`` is the time that a loader may take for one sample."""
    if spec.entry.not_tested:
        raise BadInput(spec.entry.not_tested)
    model, entry, remarks = read(spec.name, locate(spec.source, progress)), spec.entry, list[Remark]()
    feedback = feedback_of(entry, model.graph)
    decoder = Decoder.of(model.graph, feedback) if entry.generate or any("past" in name for name in feedback) else None
    if entry.samples:
        progress.status(f"reading the samples of {spec.name}")
        tokenizer = locate(entry.tokenizer, progress, spec.folder) if entry.tokenizer else None
        workload, feed = _given(Fitter(spec, model.graph, feedback, decoder, tokenizer, seed, remarks, timeout))
    else:
        workload, feed = _made(spec, model.graph, Workload("given", (), (), feedback, decoder), seed, remarks)
    against = read(spec.against, locate(spec.against, progress, spec.folder)) if spec.against else None
    if against and (extra := [port.name for port in against.graph.inputs if port.name not in feed.values]):
        raise BadInput(
            f"{against.path}: needs the input {extra[0]}, which {model.path.name} lacks; swap path and against"
        )
    before = (read(spec.name, locate(spec.before.source, progress)), spec.before.entry) if spec.before else None
    limits = [item.model_dump(exclude_defaults=True) for item in (entry.tolerance, entry.agreement) if item]
    info = ModelInfo(
        source=entry.path,
        path=as_unicode(str(model.path)),
        sha256=model.sha256,
        tolerance_sha256=digest(limits if limits[1:] else limits[0]) if limits else None,
        against_sha256=against.sha256 if against else None,
        before_sha256=before[0].sha256 if before else None,
        dims=feed.dims,
        inputs=feed.described(),
        **_hashes(workload.samples if entry.samples else workload.samples[: 1 + len(spec.data_sets)]),
    )
    agreement = measure_for(entry, model.graph, feedback, decoder)
    return Subject(
        model,
        workload,
        entry,
        info,
        list({repr(remark): remark for remark in remarks}.values()),
        agreement,
        against,
        before,
    )


def _given(fitter: Fitter) -> tuple[Workload, Feed]:
    samples, path = fitter.spooled(), fitter.source.path
    origin: Origin = "recorded" if (path / RECORDING_MARK).is_file() else "given"
    with contextlib.suppress(OSError, ValueError, TypeError, AttributeError):
        unlike = json.loads((path / RECORDING_MARK).read_bytes()).get("unlike", ())
        fitter.remarks += [Remark.of("unlike_the_application", text) for text in unlike]
    first = samples[0].calls[0]
    return Workload(origin, samples, (), fitter.feedback, fitter.decoder), Feed(
        dict(first), dict.fromkeys(first, samples[0].source)
    )


def _made(spec: ModelSpec, graph: Graph, empty: Workload, seed: int, remarks: list[Remark]) -> tuple[Workload, Feed]:
    entry, decoder, feedback = spec.entry, empty.decoder, empty.feedback
    unset = [port for port in graph.inputs if port.name in feedback and port.name not in {*entry.values, *entry.ranges}]
    state = {} if decoder else {port.name: first_state(port, 1, spec.dims, is_cache=False) for port in unset}
    feed = make_feed(spec, graph, seed, remarks, state)
    feed.sources.update({name: "generated: zeros" for name, value in state.items() if feed.values[name] is value})
    samples = [_own_sample(spec, graph, feed, remarks), *(_data_set(path, graph, remarks) for path in spec.data_sets)]
    if decoder and entry.generate:
        samples = generated_chains.prompts(graph, decoder, feed, seed)
    elif decoder and (decoder.tokens in feed.guessed or entry.feedback):
        samples.append(generated_chains.decoding_chain(graph, decoder, feed, seed))
    elif entry.feedback:
        samples.append(generated_chains.state_chain(spec, graph, samples[0], feedback, seed))
    return replace(
        empty,
        origin="generated" if feed.guessed or entry.ranges else "given",
        samples=samples,
        arbitrary=feed.arbitrary,
    ), feed


def _hashes(samples: Sequence[Sample]) -> Any:
    def sha256(values: list[Values]) -> str:
        hashes = [values_sha256(item) for item in values]
        return hashes[0] if len(hashes) == 1 else digest(hashes)

    if isinstance(samples, Spool):
        return {"inputs_sha256": samples.sha256}
    expected = [sample.expected for sample in samples]
    return {
        "inputs_sha256": sha256([s.calls[0] for s in samples]),
        "expected_sha256": sha256(expected) if any(expected) else None,
    }


def _own_sample(spec: ModelSpec, graph: Graph, feed: Feed, remarks: list[Remark]) -> Sample:
    is_whole_data_set = spec.inputs and spec.inputs.is_dir() and not (spec.entry.values or spec.entry.ranges)
    answers = spec.expected or (spec.inputs if is_whole_data_set else None)
    expected = given.read_values(answers, graph.outputs, "output", remarks) if answers else {}
    if spec.expected and not expected:
        raise BadInput(f"{spec.expected}: holds no outputs; use the model's output names as keys")
    if spec.expected and (generated := [*feed.guessed, *spec.entry.ranges]):
        raise BadInput(
            f"{spec.expected}: these outputs hold only for the inputs that made them; "
            f"give {', '.join(generated)} with inputs"
        )
    source = spec.inputs.name if spec.inputs else "the generated inputs"
    return Sample((feed.values,), expected, source, tuple(feed.guessed), bool(answers and answers.is_dir()))


def _data_set(folder: Path, graph: Graph, remarks: list[Remark]) -> Sample:
    values = given.read_values(folder, graph.inputs, "input", remarks)
    if absent := [port.name for port in graph.inputs if port.name not in values]:
        raise BadInput(f"{folder}: the input {', '.join(absent)} is missing; add it there, or move the folder away")
    feed = {port.name: values[port.name] for port in graph.inputs}
    return Sample((feed,), given.read_values(folder, graph.outputs, "output", remarks), folder.name, from_data_set=True)
