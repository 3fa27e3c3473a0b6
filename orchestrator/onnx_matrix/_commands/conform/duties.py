"""What the verdicts rest on, each as a small model whose right outputs numpy knows. A duty raises Unmet or Failure."""

from __future__ import annotations

import dataclasses
import os
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from onnx import NodeProto, helper, numpy_helper

from onnx_matrix._compare.evidence import Evidence, Failure
from onnx_matrix._envs.runner import Pace, Runner
from onnx_matrix._models.file import ModelFile
from onnx_matrix._models.samples import Sample
from onnx_matrix._models.tensors import Array, Values, element_type_of
from onnx_matrix._plan.targets import Target
from onnx_matrix._runtimes import telemetry_off
from onnx_matrix._runtimes.traces.files import read_trace
from onnx_matrix._sessions.lab import Lab
from onnx_matrix._sessions.session import Case, Session
from onnx_matrix._system.process import run_to_end
from onnx_matrix._system.text import one_line, scrub

# No processor's thread multiplies two such matrices in that time.
_SIDE, _LEAST_MS = 512, 0.1


class Unmet(Exception):
    pass


@dataclasses.dataclass
class Bench:
    lab: Lab
    runner: Runner
    target: Target
    folder: Path

    def case(self, nodes: Sequence[NodeProto], inputs: Values, outputs: Values, **weights: Array) -> Case:
        """The ports are as these values, with the first dimension free."""
        ports = [
            [
                helper.make_tensor_value_info(name, element_type_of(v.dtype), ["n"] * bool(v.ndim) + [*v.shape[1:]])
                for name, v in ((name, np.asarray(value)) for name, value in values.items())
            ]
            for values in (inputs, outputs)
        ]
        tensors = [numpy_helper.from_array(value, name) for name, value in weights.items()]
        graph = helper.make_graph(nodes, "duty", ports[0], ports[1], tensors)
        path = self.folder / f"{uuid.uuid4().hex}.onnx"
        model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 14)])
        path.write_bytes(model.SerializeToString())
        return Case(ModelFile.read("duty", path), self.target)

    def negation(self, like: Array) -> Case:
        return self.case([helper.make_node("Neg", ["x"], ["y"])], {"x": like}, {"y": like})


def _rows(count: int) -> Array:
    return np.arange(1, 3 * count + 1, dtype=np.float32).reshape(count, 3)


def _expect(evidence: Evidence, *calls: Values) -> None:
    if evidence.failure:
        raise evidence.failure
    for got, right in zip([*evidence.calls, *(evidence.again or ())], calls * 2, strict=False):
        for name, wanted in right.items():
            one, other = np.asarray(got[name]), np.asarray(wanted)
            if one.dtype != other.dtype or not np.array_equal(one, other):
                raise Unmet(one_line(f"{name} is {one!r} instead of {other!r}", 300))


def _negating(bench: Bench, *arrays: Array, session: Session | None = None, **how: int) -> None:
    sample = dataclasses.replace(Sample(tuple({"x": array} for array in arrays)), **how)  # type: ignore[arg-type]
    session = session or Session(bench.runner, bench.negation(arrays[0]))
    _expect(session.run(sample), *({"y": np.asarray(-array)} for array in arrays))


def _version(bench: Bench) -> None:
    said, installed = bench.runner.start(bench.target.kind.name), bench.target.info.version
    if said.split(".")[:2] != installed.split(".")[:2]:
        raise Unmet(f"it says {said}, but {installed} is installed")


def _ports(bench: Bench) -> None:
    first, second = _rows(2), _rows(2) ** 2
    nodes = [helper.make_node("Add", ["b", "a"], ["y"]), helper.make_node("Sub", ["b", "a"], ["z"])]
    right: Values = {"z": first - second, "y": first + second}
    session = Session(bench.runner, bench.case(nodes, {"b": first, "a": second}, right))
    _expect(session.run(Sample(({"a": second, "b": first},))), right)


def _types(bench: Bench) -> None:
    for kind in (np.float16, np.float64, np.int32, np.int64, np.uint8, np.bool_):
        given = _rows(2).astype(kind)
        case = bench.case(
            [helper.make_node("Gather", ["x", "i"], ["y"])], {"x": given}, {"y": given}, i=np.array([1, 0])
        )
        evidence = Session(bench.runner, case).run(Sample(({"x": given},)))
        if not (evidence.failure and evidence.failure.status == "skipped"):
            _expect(evidence, {"y": given[::-1]})


def _after_a_refusal(bench: Bench) -> None:
    session = Session(bench.runner, bench.negation(_rows(2)))
    session.run(Sample(({"x": np.ones((2, 2, 2), np.float32)},)))
    _negating(bench, _rows(2), session=session)


def _bad_model(bench: Bench) -> None:
    try:
        Session(
            bench.runner,
            bench.case([helper.make_node("NoSuchOperator", ["x"], ["y"])], {"x": _rows(1)}, {"y": _rows(1)}),
        )
    except Failure as failure:
        if failure.status != "load_error":
            raise
    else:
        raise Unmet("an unknown operator loaded; load() must do the runtime's loading, or its time is not seen")


def _timed_call(bench: Bench) -> None:
    square = np.ones((_SIDE, _SIDE), np.float32)
    case = bench.case([helper.make_node("MatMul", ["x", "w"], ["y"])], {"x": square}, {"y": square}, w=square)
    Session(bench.runner, case).bind([{"x": square}])
    if (ms := min(bench.runner.turn(Pace(count=3))["ms"])) < _LEAST_MS:
        raise Unmet(f"a large product took {ms:.2g} ms; the function that bind() returns must do the inference")


def _profile(bench: Bench) -> None:
    if bench.target.kind.has_profiler:
        Session(bench.runner, bench.negation(_rows(2)), profile_dir=bench.folder).bind([{"x": _rows(2)}])
        made = len(bench.runner.turn(Pace(count=3))["ms"])
        if (count := len(read_trace(Path(bench.runner.end_profile()["path"])).runs)) != made:
            raise Unmet(f"its profile holds {count} of {made} inferences")


def _snippet(bench: Bench) -> None:
    if (code := bench.target.snippet(str(bench.negation(_rows(1)).model.path))) and bench.target.recipe:
        environment = bench.lab.environments.get(bench.target.recipe)
        script = f"{code}\nimport numpy\nassert (run({{'x': numpy.ones((1, 3), 'float32')}})[0] == -1).all()"
        variables = {**os.environ, **telemetry_off(), **environment.variables}
        ended, _, said = run_to_end([str(environment.python), "-I", "-c", script], variables, bench.folder, b"", 120)
        if ended:
            raise Unmet(one_line(scrub(said), 300))


DUTIES: dict[str, Callable[[Bench], None]] = {
    "gives its version": _version,
    "takes inputs by name, and gives outputs in the graph's order": _ports,
    "keeps each element type, or declines it": _types,
    "keeps a scalar a scalar": lambda bench: _negating(bench, np.array(2, np.float32)),
    "takes other sizes in one session": lambda bench: _negating(bench, _rows(2), _rows(9), _rows(1)),
    "gives outputs that later calls leave alone": lambda bench: _negating(
        bench, _rows(2), -_rows(2), reuses_buffers=True
    ),
    "serves several callers": lambda bench: _negating(bench, _rows(2), -_rows(2), callers=3, repeats=50),
    "goes on after a feed that it refuses": _after_a_refusal,
    "refuses a bad model when it loads": _bad_model,
    "does the inference inside the timed call": _timed_call,
    "writes a profile that can be read, if it has a profiler": _profile,
    "prints code that runs, if it prints any": _snippet,
}
