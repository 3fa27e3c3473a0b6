"""Where a change in latency comes from, by operator type and by node."""

from __future__ import annotations

import dataclasses
import math
import statistics
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from onnx_matrix._compare.statistics import t_quantile
from onnx_matrix_schemas.cells import OperatorTime

# An operator's speed differs by about this much between two processes of one release.
_BETWEEN_PROCESSES = 0.05
_LEAST_EXPLAINED = 0.25


@dataclass(frozen=True)
class Kernel:
    """One node as the runtime ran it."""

    op: str
    node: str
    native_op: str
    model_nodes: frozenset[str]
    calls: float
    ms: list[float]
    """One figure for each inference. The baseline's were taken in the same rounds."""


def differences(mine: list[Kernel], baseline: list[Kernel] | None) -> tuple[list[OperatorTime], list[OperatorTime]]:
    """Rows by operator type and by node, the largest sure increase first."""
    if baseline is not None:
        mine, baseline = _absorbed(mine, baseline, ties=True), _absorbed(baseline, mine, ties=False)
    by_type = _rows(mine, baseline, lambda kernel: (kernel.op, None))
    return by_type, _rows(mine, baseline, lambda kernel: (kernel.op, kernel.node))


def account_for(by_type: list[OperatorTime], by_node: list[OperatorTime], change_ms: float | None) -> float | None:
    """Gives each row its part of a change in the whole inference, and returns what the significant ones leave."""
    if not change_ms or any(row.delta_ms is None for row in by_type):
        return None
    for row in (*by_type, *by_node):
        row.explains = (row.delta_ms or 0) / change_ms
    return change_ms - sum(row.delta_ms or 0 for row in by_type if row.significant)


def cause_among(by_type: list[OperatorTime]) -> OperatorTime | None:
    """The operator behind a slowdown. One that explains little of it is no cause, however surely it changed."""
    slower = (row for row in by_type if row.significant and (row.delta_ms or 0) > 0)
    return next((row for row in slower if row.explains is None or _sure_part(row) >= _LEAST_EXPLAINED), None)


def _sure_part(row: OperatorTime) -> float:
    return (row.explains or 0) * _sure_ms(row) / (row.delta_ms or 1)


def _absorbed(kernels: list[Kernel], others: list[Kernel], ties: bool) -> list[Kernel]:
    """Nodes that the other side fused count under the fusion's name, so that like is set against like."""
    holder = {name: other for other in sorted(others, key=lambda k: len(k.model_nodes)) for name in other.model_nodes}
    renamed = []
    for kernel in kernels:
        other = holder.get(kernel.node)
        if other and (kernel.model_nodes < other.model_nodes or (ties and kernel.model_nodes == other.model_nodes)):
            kernel = dataclasses.replace(kernel, op=other.op, node=other.node)
        renamed.append(kernel)
    return renamed


def _rows(
    mine: list[Kernel], baseline: list[Kernel] | None, key: Callable[[Kernel], tuple[str, str | None]]
) -> list[OperatorTime]:
    groups: defaultdict[tuple[str, str | None], tuple[list[Kernel], list[Kernel]]] = defaultdict(lambda: ([], []))
    for side, kernels in enumerate((mine, baseline or [])):
        for kernel in kernels:
            groups[key(kernel)][side].append(kernel)
    rounds = min((len(kernel.ms) for kernel in (*mine, *(baseline or []))), default=0)
    rows = [
        _row(op, node, own, None if baseline is None else theirs, rounds)
        for (op, node), (own, theirs) in groups.items()
    ]
    weights = [row.ms if row.delta_ms is None else row.delta_ms for row in rows]
    total = sum(map(abs, weights))
    for row, weight in zip(rows, weights, strict=True):
        row.share = weight / total if total else 0
    return sorted(rows, key=lambda row: (-_sure_ms(row), -(row.share or 0)))


def _sure_ms(row: OperatorTime) -> float:
    """The change that is left when all that noise may have added is taken away. Large operators have the most noise."""
    change = row.delta_ms or 0
    return math.copysign(max(0, abs(change) - (row.noise_ms or 0)), change)


def _row(op: str, node: str | None, own: list[Kernel], theirs: list[Kernel] | None, rounds: int) -> OperatorTime:
    now, before = (
        [sum(kernel.ms[index] for kernel in side) for index in range(rounds)] for side in (own, theirs or [])
    )
    row = OperatorTime(op=op, node=node, ms=max(0, statistics.fmean(now)), calls=sum(k.calls for k in own))
    row.kernels = sorted({kernel.native_op for kernel in own})[:8]
    row.model_nodes = (
        sorted({name for kernel in own or theirs or [] for name in kernel.model_nodes})[:32] if node else []
    )
    if theirs is not None:
        changes = [one - other for one, other in zip(now, before, strict=True)]
        # The median of paired rounds: one disturbed inference would otherwise decide the order.
        row.baseline_ms, row.delta_ms = max(0, statistics.fmean(before)), statistics.median(changes)
        noise_ms = max(_uncertainty(changes), _BETWEEN_PROCESSES * row.baseline_ms, 2e-3)
        row.significant, row.noise_ms = abs(row.delta_ms) > noise_ms, min(noise_ms, 1e12)
    return row


def _uncertainty(changes: list[float]) -> float:
    if len(changes) < 3:
        return math.inf
    centre = statistics.median(changes)
    deviation = 1.48 * statistics.median(abs(change - centre) for change in changes)
    return t_quantile(0.01, len(changes) - 1) * 1.25 * deviation / math.sqrt(len(changes))
