"""Turns a row of the matrix into a file, its inputs, and what its outputs are judged by."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from onnx_matrix._errors import BadInput, MatrixError, spelling_hint
from onnx_matrix._files import digest, file_sha256
from onnx_matrix._judge.accuracy import Judging
from onnx_matrix._models.builtin import builtin_path
from onnx_matrix._models.graph import Graph, Stamp, check_external_data, read_graph, stamp_of
from onnx_matrix._models.hub import hub_path
from onnx_matrix._models.traits import Traits, traits_of
from onnx_matrix._plan.model_files import ModelSpec
from onnx_matrix._plan.plan import Plan
from onnx_matrix._progress import Progress
from onnx_matrix._runtimes.kind import Place, Problems
from onnx_matrix._tensors import type_name, values_sha256
from onnx_matrix._workloads import given
from onnx_matrix._workloads.dimensions import Dimensions, dimension_names
from onnx_matrix._workloads.generate import Generator
from onnx_matrix_schemas.matrix import Model, Tolerance
from onnx_matrix_schemas.results import InputInfo, ModelInfo
from onnx_matrix_schemas.wire import Value

# What the standard's own test runner allows.
_DATA_SET_RTOL = 1e-3


@dataclass(frozen=True, eq=False)
class Prepared:
    name: str
    path: Path
    graph: Graph
    inputs: dict[str, Value]
    expected: dict[str, Value]
    judging: Judging
    info: ModelInfo
    guessed: list[str]
    """The inputs whose values nobody gave."""
    notes: list[str]
    stamps: dict[Path, Stamp]

    @property
    def output_types(self) -> list[int]:
        return [port.type.tensor_type.elem_type for port in self.graph.outputs]

    @functools.cached_property
    def traits(self) -> Traits:
        return traits_of(self.graph)

    def changed_on_disk(self) -> bool:
        return any(stamp_of(path) != stamp for path, stamp in self.stamps.items())

    def with_file(self, path: Path, **changes: object) -> Prepared:
        """The same inputs and tolerances on another file."""
        graph = read_graph(path)
        outputs = [port.name for port in graph.outputs]
        judging = dataclasses.replace(self.judging, outputs=outputs, half_type=traits_of(graph).half_type)
        return dataclasses.replace(self, **{"path": path, "graph": graph, "judging": judging, **changes})  # type: ignore[arg-type]


def locate(spec: ModelSpec, progress: Progress) -> Path:
    if spec.source.startswith("builtin:"):
        return builtin_path(spec.source.partition(":")[2])
    return hub_path(spec.source, progress) if spec.source.startswith("hf://") else Path(spec.source)


def check_named_models(specs: list[ModelSpec], plan: Plan, progress: Progress) -> None:
    """A file that the matrix names by itself must be a model, with the names that its entry uses."""
    problems, file = [], plan.file
    for spec in {spec.index: spec for spec in specs if spec.alone}.values():
        try:
            path = locate(spec, progress)
            graph = read_graph(path)
            check_external_data(path, graph)
            found = list(_name_problems(spec.entry, graph))
        except BadInput as error:
            found = [(("path",), str(error))]
        problems += [file.problem(("model", spec.index, *place), message) for place, message in found]
    # Over the whole plan: a name may fit only a file that another shard takes.
    for index, group in itertools.groupby((spec for spec in plan.models if not spec.alone), lambda spec: spec.index):
        unknown = _unknown_to_all(list(group))
        problems += [file.problem(("model", index, *place), message) for place, message in unknown.items()]
    if problems:
        raise MatrixError(*problems)


def _unknown_to_all(specs: list[ModelSpec]) -> dict[Place, str]:
    """Among the files of a glob or a folder, a name need only fit one."""
    unknown = None
    for spec in specs:
        with contextlib.suppress(BadInput):
            found = dict(_name_problems(spec.entry, read_graph(Path(spec.source))))
            unknown = {place: message for place, message in found.items() if unknown is None or place in unknown}
            if not unknown:
                break
    return unknown or {}


def prepare(spec: ModelSpec, seed: int, progress: Progress) -> Prepared:
    path = locate(spec, progress)
    stamps = {path: stamp_of(path)}
    graph = read_graph(path)
    check_external_data(path, graph)
    stamps.update({path.parent / name: stamp_of(path.parent / name) for name in graph.external_files})
    notes: list[str] = []
    dimensions = Dimensions(graph, spec.dims)
    inputs, sources, guessed = _inputs(spec, graph, dimensions, seed, notes)
    outputs = graph.outputs
    data_set = (
        spec.inputs if spec.inputs and spec.inputs.is_dir() and not (spec.entry.values or spec.entry.ranges) else None
    )
    answers = spec.expected or data_set
    expected = given.read_values(answers, outputs, "output", notes) if answers else {}
    if spec.expected and not expected:
        raise BadInput(f"{spec.expected}: holds no outputs; use the model's output names as keys")
    if spec.expected and (generated := [*guessed, *spec.entry.ranges]):
        raise BadInput(
            f"{spec.expected}: these outputs hold only for the inputs that made them; give "
            f"{', '.join(generated)} with inputs"
        )
    judging = Judging(
        outputs=[port.name for port in outputs],
        tolerance=spec.entry.tolerance or Tolerance(),
        half_type=traits_of(graph).half_type,
        least_rtol=_DATA_SET_RTOL if answers and answers.is_dir() else 0,
    )
    info = ModelInfo(
        source=spec.entry.path,
        path=str(path),
        sha256=content_sha256(stamps),
        inputs_sha256=values_sha256(inputs),
        expected_sha256=values_sha256(expected) if expected else None,
        dims=dimensions.chosen,
        inputs=[_described(name, value, sources[name]) for name, value in inputs.items()],
    )
    return Prepared(
        spec.name, path, graph, inputs, expected, judging, info, guessed, list(dict.fromkeys(notes)), stamps
    )


def content_sha256(stamps: dict[Path, Stamp]) -> str:
    hashes = [_sha256(path, stamp) for path, stamp in stamps.items()]
    return hashes[0] if len(hashes) == 1 else digest(hashes)


@functools.lru_cache(maxsize=64)
def _sha256(path: Path, stamp: Stamp) -> str:
    try:
        return file_sha256(path)
    except OSError as error:
        raise BadInput(f"{path}: cannot be read ({error.strerror})") from error


def _inputs(
    spec: ModelSpec, graph: Graph, dimensions: Dimensions, seed: int, notes: list[str]
) -> tuple[dict[str, Value], dict[str, str], list[str]]:
    entry, ports = spec.entry, graph.inputs
    values: dict[str, Value] = {}
    sources: dict[str, str] = {}
    if spec.inputs:
        values = given.read_values(spec.inputs, ports, "input", notes)
        sources = dict.fromkeys(values, spec.inputs.name)
        if absent := [port.name for port in ports if port.name not in {*values, *entry.values, *entry.ranges}]:
            mend = "add it there, or give it under values or ranges"
            raise BadInput(f"{spec.inputs}: the input {', '.join(absent)} is missing; {mend}")
    for port in ports:
        if isinstance(entry.values.get(port.name), list):
            values[port.name] = given.literal(entry.values[port.name], port, Dimensions(graph, spec.dims).shape(port))
            sources[port.name] = "values"
        if port.name in values:
            given.check_shape(values[port.name], port, sources[port.name])
            if entry.shapes.get(port.name, shape := values[port.name].get("shape")) != shape:
                raise BadInput(f"shapes.{port.name} differs from the input that is given, {shape}; remove it")
        dimensions.learn(port, values.get(port.name, {}).get("shape") or entry.shapes.get(port.name, []))
    for name, size in spec.dims.items():
        if dimensions.chosen.get(name, size) != size:
            raise BadInput(
                f"dims.{name} is {size}, but the inputs that are given have {dimensions.chosen[name]}; remove it"
            )
    lacking = [
        port
        for port in ports
        if port.name not in values or (sources[port.name] != "values" and port.name in {*entry.values, *entry.ranges})
    ]
    if lacking:
        shapes = {name: value["shape"] for name, value in values.items() if value["kind"] == "tensor"}
        shapes.update({port.name: entry.shapes.get(port.name) or dimensions.shape(port) for port in lacking})
        generator = Generator(graph, dimensions, shapes, seed)
        for port in lacking:
            if port.name in entry.values:
                values[port.name] = given.literal(entry.values[port.name], port, generator.shape_for(port))
                sources[port.name] = "values"
            else:
                values[port.name], how = generator.generate(port, entry.ranges.get(port.name))
                sources[port.name] = f"generated: {how}"
            given.check_shape(values[port.name], port, "shapes")
    guessed = [port.name for port in lacking if port.name not in {*entry.values, *entry.ranges}]
    return {port.name: values[port.name] for port in ports}, sources, guessed


def _described(name: str, value: Value, source: str) -> InputInfo:
    dtype = type_name(value["type"]) if value["kind"] == "tensor" else value["kind"]
    return InputInfo(name=name, dtype=dtype, shape=value.get("shape"), source=source)


def _name_problems(entry: Model, graph: Graph) -> Problems:
    inputs = [port.name for port in graph.inputs]
    nodes = {word for node in graph.nodes for word in (node.name, node.op_type)} if entry.keep_fp32 else ()
    outputs = [port.name for port in graph.outputs]
    uses: list[tuple[str, Iterable[str], str, Iterable[str]]] = [
        ("dims", entry.dims, "free dimension", sorted(dimension_names(graph))),
        ("shapes", entry.shapes, "input", inputs),
        ("values", entry.values, "input", inputs),
        ("ranges", entry.ranges, "input", inputs),
        ("tolerance", entry.tolerance.outputs if entry.tolerance else (), "output", outputs),
        # An operator type that the model lacks is harmless; a misspelt node is not.
        (
            "keep_fp32",
            [word for word in entry.keep_fp32 if not _is_operator(word)],
            "node",
            sorted(filter(None, nodes)),
        ),
    ]
    for key, names, what, known in uses:
        for name in names:
            if name not in known:
                yield (key, name), f'the model has no {what} "{name}"; {spelling_hint(name, known)}'


def _is_operator(word: str) -> bool:
    from onnx import defs

    return bool(defs.has(word))
