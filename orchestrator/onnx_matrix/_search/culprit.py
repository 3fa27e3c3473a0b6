"""Names the node or the fused pattern at fault."""

from __future__ import annotations

import contextlib
from collections import Counter
from pathlib import Path

from onnx_matrix._compare.evidence import Failure
from onnx_matrix._compare.operators import account_for, cause_among, differences
from onnx_matrix._models.graph import bodies_of, node_label, read_graph
from onnx_matrix._plan.targets import Target
from onnx_matrix._runtimes.errors import nodes_named_in
from onnx_matrix._search.fault import Fault
from onnx_matrix._search.shrink import Shown
from onnx_matrix._search.trial import failure_of
from onnx_matrix._sessions.session import Case, Session
from onnx_matrix._system.errors import BadInput
from onnx_matrix._timing.host_lock import quiet_host
from onnx_matrix._timing.profile import are_comparable, profile

_LONGEST_PATTERN = 12


def slow_operator(fault: Fault) -> None:
    assert fault.good
    if not (fault.bad.kind.has_profiler and fault.good.kind.has_profiler):
        return
    pair = [fault.timed_case(target) for target in (fault.bad, fault.good)]
    with quiet_host(fault.lab.progress):
        profiles = profile(fault.lab, pair)
    bad, good = (profiles[timed_case] for timed_case in pair)
    if isinstance(bad, str) or isinstance(good, str) or not are_comparable(bad, good):
        return
    by_type, by_node = differences(bad.kernels, good.kernels)
    account_for(by_type, by_node, (fault.ratio - 1) * fault.baseline_ms)
    if top := cause_among(by_type):
        worst = next(row for row in by_node if row.op == top.op)
        fault.found.operator, fault.found.nodes = top.op, worst.model_nodes


def faulty_pattern(fault: Fault, smallest: Shown | None, scratch: Path) -> None:
    found, failure = fault.found, failure_of(fault.seen)
    graph = (smallest.piece.model if smallest else fault.model).graph
    nodes = list(graph.model.graph)
    quoted = nodes_named_in(str(failure or ""))
    accuracy = smallest.accuracy if smallest else None
    wrong = [item.name for item in accuracy.outputs if item.verdict == "mismatch"] if accuracy else []
    if wrong and set(wrong) <= {port.name for port in graph.inputs}:
        found.passed_through = wrong[0]
        return
    if blamed := [node for node in graph.nodes if node.name in quoted]:
        # An error in a body names the nodes around it too.
        node = next((node for node in blamed if not bodies_of(node)), blamed[-1])
        found.operator = f"{node.name} ({node.op_type})"
        found.inside += [
            node_label(outer) for outer in graph.nodes if any(node in body.all_nodes() for body in bodies_of(outer))
        ]
    elif len(nodes) <= _LONGEST_PATTERN:
        found.operator = " + ".join(node.op_type for node in nodes)
    if found.optimizers and not failure and len(nodes) > 3:
        found.operator = fusion(fault, scratch) or found.operator
    found.nodes = [node_label(node) for node in (nodes if len(nodes) <= 2 * _LONGEST_PATTERN else blamed)]


def fusion(fault: Fault, scratch: Path) -> str | None:
    """The operator that the optimisers at fault put into the graph."""
    assert fault.bad.kind.optimisers
    without = fault.bad.with_settings(fault.bad.kind.optimisers.without(fault.bad.settings, fault.found.optimizers))
    with contextlib.suppress(BadInput, Failure):
        plain = _optimised(fault, without, scratch / "plain")
        fused = _optimised(fault, fault.bad, scratch / "fused") - plain
        return next((op for op, _ in fused.most_common() if op not in plain), None)
    return None


def _optimised(fault: Fault, target: Target, folder: Path) -> Counter[str]:
    folder.mkdir()
    with fault.lab.fresh(target) as runner:
        Session(runner, Case(fault.model, target), save_graph=folder / "graph.onnx")
    return Counter(node.op_type for node in read_graph(folder / "graph.onnx").nodes)
