"""Maps a runtime's fused and renamed nodes back to the model's, and its operator names to common ones."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable

import onnx_ir as ir

from onnx_matrix._compare.operators import Kernel
from onnx_matrix._models.graph import names_of, node_label
from onnx_matrix._runtimes.traces.events import NodeTimes, Trace
from onnx_matrix._runtimes.traces.qnn import PROVIDER as QNN_PROVIDER

_COMMON_NAMES = {
    "LayerNormalization": "SkipLayerNormalization MVN",
    "RMSNormalization": "SimplifiedLayerNormalization SkipSimplifiedLayerNormalization RMS",
    "MatMul": "FullyConnected FusedMatMul DynamicQuantizeMatMul MatMulIntegerToFloat MatMulNBits",
    "Gemm": "FusedGemm",
    "Conv": "Convolution GroupConvolution FusedConv NhwcFusedConv",
    "ConvTranspose": "Deconvolution ConvolutionBackpropData",
    "Gelu": "BiasGelu FastGelu",
    "Attention": "MultiHeadAttention ScaledDotProductAttention MHA",
    "Reorder": "ReorderInput ReorderOutput",
    "Cast": "Convert",
    "Mul": "Multiply",
    "Sub": "Subtract",
    "Div": "Divide",
    "Pow": "Power",
    "Shape": "ShapeOf",
    "Softmax": "SoftMax",
    "Resize": "Interpolate",
    "Slice": "StridedSlice",
    "Where": "Select",
    "Loop": "TensorIterator",
}
_COMMON = {alias: name for name, aliases in _COMMON_NAMES.items() for alias in aliases.split()}
_HEAVY = {"MatMul", "MatMulInteger", "QLinearMatMul", "Gemm", "Conv", "ConvInteger", "QLinearConv", "ConvTranspose"}
_GENERIC = ("Eltwise", "Subgraph", "Pooling", "Math", "Reduce", "PowerStatic")
_INSERTED = ("Reorder", "Memcpy", "Cast", "Reshape", "Transpose")
_ADDED = re.compile(r"(_token_\d+|_nchwc|/sink_port_\d+|/[A-Za-z]*Fusion/?)+$")


def _varying(graph: ir.Graph) -> set[str]:
    """The tensors that are not folded into constants."""
    found = set(names_of(graph.inputs)) - set(graph.initializers)
    for node in graph.all_nodes():
        if found.intersection(names_of(node.inputs)) or node.op_type in ("If", "Loop", "Scan"):
            found.update(names_of(node.outputs))
    return found


class Names:
    def __init__(self, model: ir.Model, optimised: ir.Model | None) -> None:
        self._nodes = list(model.graph.all_nodes())
        self._labels = [node_label(node) for node in self._nodes]
        self._maker = {name: index for index, node in enumerate(self._nodes) for name in names_of(node.outputs)}
        self._named = {**self._maker, **{node.name: index for index, node in enumerate(self._nodes) if node.name}}
        # ONNX Runtime's profile calls an unnamed node by its type and its place in the graph.
        for index, node in enumerate(model.graph):
            if not node.name and (made := names_of(node.outputs)):
                self._named.setdefault(f"{node.op_type}_{index}", self._maker[made[0]])
        self._varying = _varying(model.graph)
        saved = optimised.graph.all_nodes() if optimised else ()
        self._fused = self._grown({node.name or f"#{index}": self._ends(node) for index, node in enumerate(saved)})

    def kernels(self, trace: Trace) -> list[Kernel]:
        nodes = trace.nodes()
        in_order = sorted((times.first for times in nodes if times.first.sources), key=lambda span: span.start_us)
        self._fused.update(self._grown({span.name: self._found(span.sources) for span in in_order}))
        for span, after in itertools.pairwise(in_order):
            # One node may become two kernels, of which only the last carries its name.
            if not self._fused[span.name]:
                whole = [
                    index for index in self._fused[after.name] if self._nodes[index].op_type == _COMMON.get(span.op)
                ]
                self._fused[span.name] = whole
        return [self._kernel(times, len(trace.runs)) for times in nodes]

    def _kernel(self, times: NodeTimes, runs: int) -> Kernel:
        span = times.first
        found = self._fused.get(span.name, sorted(self._found([span.name])))
        ops = [self._nodes[index].op_type for index in found]
        op = _COMMON.get(span.op, span.op)
        heavy = [index for index, name in zip(found, ops, strict=True) if name in _HEAVY]
        if span.op.startswith(span.provider) or "subgraph_" in span.op:
            # A partition's name holds a hash or a counter, which differs between sessions.
            op, found = f"{span.provider.removesuffix('ExecutionProvider')} partition", []
        elif op == "Reorder":
            found = []
        elif len(heavy) > 1 and "Softmax" in ops:
            op = "Attention"
        elif heavy and op in (*_HEAVY, "Subgraph"):
            op = self._nodes[heavy[0]].op_type
        elif found and (op in _GENERIC or span.provider == QNN_PROVIDER):
            op = ops[-1]
        principal = self._labels[(heavy or found[-1:])[0]] if found else op if op.endswith(" partition") else span.name
        labels = frozenset(self._labels[index] for index in found)
        return Kernel(op, principal, span.op, labels, times.calls / runs, [us / 1e3 for us in times.us])

    def _found(self, names: Iterable[str]) -> set[int]:
        candidates = ((name, _ADDED.sub("", name), name.rpartition("/")[0]) for name in names)
        found = (next((self._named[name] for name in forms if name in self._named), None) for forms in candidates)
        return {index for index in found if index is not None}

    def _grown(self, ends: dict[str, set[int]]) -> dict[str, list[int]]:
        """Runtimes name a fusion after its last node. It stands for all the model's nodes back to another's end."""
        taken, fusions = set[int]().union(*ends.values()), {}
        for kernel, end in ends.items():
            covered, pending = set(end), list(end)
            while pending:
                for name in names_of(self._nodes[pending.pop()].inputs):
                    index = self._maker.get(name)
                    if name in self._varying and index is not None and index not in taken:
                        taken.add(index)
                        covered.add(index)
                        pending.append(index)
            fusions[kernel] = sorted(covered)
        return fusions

    def _ends(self, node: ir.Node) -> set[int]:
        ends = {self._maker[name] for name in names_of(node.outputs) if name in self._maker} or self._found(
            [node.name or ""]
        )
        if node.op_type.startswith(_INSERTED):
            # It may only hand on, under the model's name, a tensor that the node before it computed.
            return {index for index in ends if self._nodes[index].op_type == node.op_type}
        return ends
