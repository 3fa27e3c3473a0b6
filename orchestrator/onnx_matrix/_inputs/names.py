"""Checks, before anything runs, that the names in a model entry are the model's."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable
from pathlib import Path

from onnx import defs

from onnx_matrix._inputs.chains import feedback_problems
from onnx_matrix._inputs.dimensions import dimension_names
from onnx_matrix._inputs.subject import locate
from onnx_matrix._models.file import ModelFile
from onnx_matrix._models.graph import Graph, read_graph
from onnx_matrix._plan.model_files import ModelSpec
from onnx_matrix._plan.plan import Plan
from onnx_matrix._runtimes.kind import Place, Problems
from onnx_matrix._system.errors import BadInput, MatrixError, spelling_hint
from onnx_matrix._system.progress import Progress
from onnx_matrix_schemas.matrix import Model


def check_named_models(specs: list[ModelSpec], plan: Plan, progress: Progress) -> None:
    """A file that the matrix names by itself must be a model, with the names that its entry uses."""
    problems, file = [], plan.file
    for spec in {
        spec.index: spec for spec in specs if spec.alone and not spec.source.lower().endswith(".ort")
    }.values():
        try:
            found = list(_name_problems(spec.entry, ModelFile.read(spec.name, locate(spec.source, progress)).graph))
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


def _name_problems(entry: Model, graph: Graph) -> Problems:
    inputs = [port.name for port in (*graph.inputs, *graph.overridable)]
    nodes = {word for node in graph.nodes for word in (node.name or "", node.op_type)} if entry.keep_fp32 else ()
    outputs = [port.name for port in graph.outputs]
    uses: list[tuple[str, Iterable[str], str, Iterable[str]]] = [
        ("dims", entry.dims, "free dimension", sorted(dimension_names(graph))),
        ("shapes", entry.shapes, "input", inputs),
        ("values", entry.values, "input", inputs),
        ("ranges", entry.ranges, "input", inputs),
        ("tolerance", entry.tolerance.outputs if entry.tolerance else (), "output", outputs),
        (
            "agreement",
            [entry.agreement.output] if entry.agreement and entry.agreement.output else (),
            "output",
            outputs,
        ),
        # An operator type that the model lacks is harmless; a misspelt node is not.
        (
            "keep_fp32",
            [word for word in entry.keep_fp32 if not defs.has(word)],
            "node",
            sorted(filter(None, nodes)),
        ),
    ]
    for key, names, what, known in uses:
        for name in names:
            if name not in known:
                yield (key, name), f'the model has no {what} "{name}"; {spelling_hint(name, known)}'
    yield from feedback_problems(entry, graph)
