"""Names the node or the fused pattern at fault."""

from __future__ import annotations

import contextlib
import re
from collections import Counter
from pathlib import Path

from onnx_matrix._commands.explain.fault import Fault
from onnx_matrix._commands.explain.settings import without
from onnx_matrix._commands.explain.shrink import Shown
from onnx_matrix._errors import BadInput
from onnx_matrix._judge.operators import differences
from onnx_matrix._models.graph import all_nodes, node_label, read_graph
from onnx_matrix._plan.targets import Target
from onnx_matrix._timing.host_lock import quiet_host
from onnx_matrix._timing.measure import Contender
from onnx_matrix._timing.profile import profile

_LONGEST_PATTERN = 12


def slow_operator(fault: Fault) -> None:
    assert fault.good
    pair = [Contender(target, fault.model) for target in (fault.bad, fault.good)]
    with quiet_host(fault.lab.progress):
        profiles = profile(fault.lab, pair)
    bad, good = (profiles[contender] for contender in pair)
    if isinstance(bad, str) or isinstance(good, str):
        return
    by_type, by_node = differences(bad.kernels, good.kernels)
    if top := next((row for row in by_type if row.significant and (row.delta_ms or 0) > 0), None):
        worst = next(row for row in by_node if row.op == top.op)
        fault.found.operator, fault.found.nodes = top.op, worst.model_nodes


def faulty_pattern(fault: Fault, smallest: Shown | None, scratch: Path) -> None:
    found, said = fault.found, fault.seen.failure.message if fault.seen.failure else ""
    model = (smallest.model if smallest else fault.model).graph.model
    nodes = list(model.graph)
    quoted = set(re.findall(r"(?:Node|[Nn]ame)\s*[:(]\s*['\"]?([^\s'\")]+)", said))
    if blamed := [node for node in all_nodes(model) if node.name in quoted]:
        found.operator = f"{blamed[0].name} ({blamed[0].op_type})"
    elif len(nodes) <= _LONGEST_PATTERN:
        found.operator = " + ".join(node.op_type for node in nodes)
    if found.optimizers and not fault.seen.failure and len(nodes) > 3:
        with contextlib.suppress(BadInput):
            plain = _optimised(fault, fault.bad.with_settings(without(fault, found.optimizers)), scratch / "plain")
            fused = _optimised(fault, fault.bad, scratch / "fused") - plain
            found.operator = next((op for op, _ in fused.most_common() if op not in plain), found.operator)
    found.nodes = [node_label(node) for node in (nodes if len(nodes) <= 2 * _LONGEST_PATTERN else blamed)]


def _optimised(fault: Fault, target: Target, folder: Path) -> Counter[str]:
    folder.mkdir()
    fault.lab.try_fresh(target, fault.model, save_graph=str(folder / "graph.onnx"))
    return Counter(node.op_type for node in read_graph(folder / "graph.onnx").nodes)
