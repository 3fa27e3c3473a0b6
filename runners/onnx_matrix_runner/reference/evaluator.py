"""The reference evaluator, with a watch on every node: it sets the node's rounding, and looks at its inputs."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from onnx import NodeProto
from onnx.reference import ReferenceEvaluator

from onnx_matrix_runner.reference import open_results
from onnx_matrix_runner.reference.operators import refuse_what_is_ignored
from onnx_matrix_runner.reference.rounding import Rounding

# Each value of the result depends only on the values in the same place.
_BY_ELEMENT = {"Add", "Sub", "Mul", "Div", "Pow", "Neg", "Abs", "Min", "Max", "Clip", "Floor", "Ceil", "Round", "Cast"}
_BY_ELEMENT |= {"Exp", "Log", "Sqrt", "Identity", "Less", "Greater", "Equal", "Not", "And", "Or", "Where"}
Doubts = dict[str, Any]
"""The tensors of the top graph that a doubt has reached: True, or a mask of the values."""


@dataclass
class Watch:
    """Over one call."""

    rounding: Rounding
    open: Doubts = field(default_factory=dict)
    beyond_domain: Doubts = field(default_factory=dict)
    top_node: NodeProto | None = None

    def run(self, node: NodeProto, run: Callable[..., Any], *inputs: Any, **more: Any) -> Any:
        refuse_what_is_ignored(node, inputs)
        top = self.top_node or node
        outer, self.top_node = self.top_node, top
        try:
            outputs = self.rounding.run(node, functools.partial(run, **more), inputs)
        finally:
            self.top_node = outer
        if self.rounding.is_plain:
            _note(self.open, top, node, inputs, open_results.is_open(node, inputs, outputs))
            _note(self.beyond_domain, top, node, inputs, open_results.leaves_the_domain(node, inputs, outputs))
        return outputs


def _note(doubts: Doubts, top: NodeProto, node: NodeProto, inputs: Sequence[Any], mask: Any) -> None:
    """By value where it can be, because exporters compute both arms of a Where, and T5 takes the log of 0 in one."""
    if node is top and node.op_type in _BY_ELEMENT:
        masks = [doubts.get(name, False) for name in node.input]
        if node.op_type == "Where" and any(name in doubts for name in node.input):
            masks = [masks[0], np.where(inputs[0], *masks[1:])]
        mask = functools.reduce(operator.or_, masks, mask)
    else:
        mask = np.any(mask) or (node is top and bool(doubts) and not doubts.keys().isdisjoint(_used_by(node)))
    if mask is not False and np.any(mask):
        doubts.update(dict.fromkeys(filter(None, top.output), mask))


class Evaluator(ReferenceEvaluator):
    """It makes another of its own class for each subgraph and function, so the watch is the class's."""

    watch: ClassVar[Watch] = Watch(Rounding("plain"))

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        for step in self.rt_nodes_:
            step.run = functools.partial(self._watched, step.onnx_node, step.run)

    @classmethod
    def _watched(cls, node: NodeProto, run: Callable[..., Any], *inputs: Any, **more: Any) -> Any:
        return cls.watch.run(node, run, *inputs, **more)


def _used_by(node: NodeProto) -> Iterator[str]:
    if node.op_type not in ("Shape", "Size"):
        yield from node.input
    for attribute in node.attribute:
        yield from (port.name for port in attribute.g.output)
        for inner in attribute.g.node:
            yield from _used_by(inner)
