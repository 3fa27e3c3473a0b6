"""Lifts the body of an If, Loop or Scan out as a model of its own, with the values that it is given."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir
from onnx import GraphProto

from onnx_matrix._models.cutting import Cutter, Piece
from onnx_matrix._models.graph import attribute_of, captured_by
from onnx_matrix._models.tensors import Value, Values

Evaluate = Callable[[Piece], Values | None]
"""The right outputs of a piece's first call."""
_MOST_STEPS = 32


def lifted(cutter: Cutter, index: int, calls: Sequence[Values], evaluate: Evaluate) -> Piece | None:
    """Each step of a loop becomes a call. None if the node has no body that ran, or a value was not recorded."""
    node, scopes = cutter.nodes[index], [cutter.values_for(feed) for feed in calls]
    if node.op_type not in ("If", "Loop", "Scan"):
        return None
    given = [[scope.get(value.name or "") if value else None for value in node.inputs] for scope in scopes]
    key = "body" if node.op_type != "If" else "then_branch" if given[-1][0] else "else_branch"
    proto = next(attribute.g for attribute in cutter.protos[index].attribute if attribute.name == key)
    outer = captured_by(attribute_of(node, key))
    needed = sorted(outer - cutter.weight_names)
    if not all(isinstance(scope.get(name), np.ndarray) for scope in scopes for name in needed):
        return None
    captured = [{name: scope[name] for name in needed} for scope in scopes]
    if node.op_type == "If":
        same_way = [bool(inputs[0]) == bool(given[-1][0]) for inputs in given]
        feeds: list[Values] = [feed for feed, is_taken in zip(captured, same_way, strict=True) if is_taken]
    else:
        feeds = _steps(
            node, proto, given[-1], captured[-1], lambda feed: evaluate(cutter.as_piece(proto, outer, [feed]))
        )
    return cutter.as_piece(proto, outer, feeds) if feeds else None


def _steps(
    node: ir.Node, body: GraphProto, given: list[Value], captured: Values, step: Callable[[Values], Values | None]
) -> list[Values]:
    names, feeds = [port.name for port in body.input], list[Values]()
    if node.op_type == "Loop":
        count = _MOST_STEPS if given[0] is None else int(np.asarray(given[0]).item())
        state, rows = [np.array(True) if given[1] is None else given[1], *given[2:]], []
    else:
        split = len(given) - attribute_of(node, "num_scan_inputs")
        state, rows = given[:split], _in_step_order(node, given[split:])
        count = min(map(len, rows))
    for number in range(min(count, _MOST_STEPS)):
        inputs = (
            [np.array(number, np.int64), *state]
            if node.op_type == "Loop"
            else [*state, *(np.asarray(r[number]) for r in rows)]
        )
        if not all(isinstance(value, np.ndarray) for value in inputs) or (node.op_type == "Loop" and not state[0]):
            break
        feeds.append({**captured, **dict(zip(names, inputs, strict=False))})
        if (outputs := step(feeds[-1])) is None:
            break
        state = [outputs[port.name] for port in body.output[: len(state)]]
    return feeds


def _in_step_order(node: ir.Node, scanned: list[Value]) -> list[np.ndarray]:
    axes, backwards = (attribute_of(node, f"scan_input_{key}") or [0] * len(scanned) for key in ("axes", "directions"))
    moved = (np.moveaxis(np.atleast_1d(np.asarray(value)), axis, 0) for value, axis in zip(scanned, axes, strict=False))
    return [rows[::-1] if is_backward else rows for rows, is_backward in zip(moved, backwards, strict=False)]
