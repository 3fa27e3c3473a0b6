"""Derives precision variants with ONNX Runtime's own converters. Runs only in the pinned converter environment."""

from __future__ import annotations

import copy
import importlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_SQUARING = ["Pow", "ReduceMean"]


def convert(source: str, destination: str, precision: str, keep: list[str]) -> dict[str, str | None]:
    """``keep`` holds operator types and node names. Says why the result is ``invalid``, or gives a ``note`` on it."""
    operators = _write(source, destination, precision, keep)
    if (refusal := _refusal(destination, optimised=False)) and "NOT_IMPLEMENTED" not in refusal:
        return {"invalid": None if _refusal(source, optimised=False) else refusal}
    # Fusions of spelled-out norms can trip over float16. A variant that nothing loads would show no error at all.
    if precision == "fp16" and "Pow" in operators and _refusal(destination) and not _refusal(source):
        _write(source, destination, precision, [*keep, *_SQUARING])
        if not _refusal(destination):
            kept = " and ".join(_SQUARING)
            return {"note": f"{kept} stay float32, because the converter's own release could not load it otherwise"}
        _write(source, destination, precision, keep)
    return {}


def as_onnx(source: str, destination: str) -> None:
    ort = importlib.import_module("onnxruntime")
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.optimized_model_filepath = destination
    ort.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def _write(source: str, destination: str, precision: str, keep: list[str]) -> set[str]:
    """Returns the model's operator types."""
    # onnx appends to external data that exists.
    Path(destination).with_name("weights.data").unlink(missing_ok=True)
    model = importlib.import_module("onnx").load(source)
    large = sum(len(tensor.raw_data) for tensor in model.graph.initializer) > 1024**3
    operators = {node.op_type for graph in _graphs(model.graph) for node in graph.node}
    kept_nodes = _named_apart(model.graph, keep)
    if precision == "fp16":
        _to_float16(model, destination, kept_nodes, large)
    else:
        _to_int8(model, destination, keep, kept_nodes, large)
    return operators


def _graphs(graph: Any) -> Iterator[Any]:
    """Inner graphs first, so that rebuilding a graph's nodes leaves no stale reference."""
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        for inner in [attribute.g] if attribute.HasField("g") else attribute.graphs:
            yield from _graphs(inner)
    yield graph


def _named_apart(graph: Any, keep: list[str]) -> list[str]:
    """Both converters name what they add after a node, so each needs its own name. Returns those to leave alone."""
    kept, taken = [], {""}
    for index, node in enumerate(node for inner in _graphs(graph) for node in inner.node):
        is_kept = node.op_type in keep or node.name in keep
        if node.name in taken:
            node.name = f"{node.name or node.op_type}_node_{index}"
        taken.add(node.name)
        kept += [node.name] if is_kept else []
    return kept


def _to_float16(model: Any, destination: str, kept_nodes: list[str], large: bool) -> None:
    own_nodes = len(model.graph.node)
    model = importlib.import_module("onnxruntime.transformers.float16").convert_float_to_float16(
        model, keep_io_types=True, disable_shape_infer=large, node_block_list=kept_nodes
    )
    _place_casts(model.graph, own_nodes)
    importlib.import_module("onnx").save(model, destination, save_as_external_data=large, location="weights.data")


def _place_casts(top: Any, own_nodes: int) -> None:
    """The converter appends every cast to the top graph: out of order, and out of reach of a subgraph's tensors."""
    casts = {node.name: copy.deepcopy(node) for node in top.node[own_nodes:]}
    del top.node[own_nodes:]

    def taken(owner: str, side: str, count: int) -> list[Any]:
        return [casts.pop(name) for index in range(count) if (name := f"{owner}_{side}_cast{index}") in casts]

    for graph in _graphs(top):
        nodes = taken("graph", "input", len(top.input)) if graph is top else []
        for node in map(copy.deepcopy, graph.node):
            nodes += [*taken(node.name, "input", len(node.input)), node, *taken(node.name, "output", len(node.output))]
        del graph.node[:]
        graph.node.extend([*nodes, *(casts.values() if graph is top else ())])
    in_top = {name for node in top.node for name in node.output}
    hints = [copy.deepcopy(port) for port in top.value_info if port.name in in_top or "put_cast_" not in port.name]
    del top.value_info[:]
    top.value_info.extend(hints)


def _to_int8(model: Any, destination: str, keep: list[str], kept_nodes: list[str], large: bool) -> None:
    quantization = importlib.import_module("onnxruntime.quantization")
    registry = importlib.import_module("onnxruntime.quantization.registry")
    has_convolution = any(node.op_type == "Conv" for graph in _graphs(model.graph) for node in graph.node)
    quantization.quantize_dynamic(
        model,
        destination,
        op_types_to_quantize=[op for op in registry.IntegerOpsRegistry if op not in keep],
        # The quantiser turns Gemm into a MatMul named after it.
        nodes_to_exclude=[*kept_nodes, *(f"{name}_MatMul" for name in kept_nodes)],
        # Before 1.24, ConvInteger has no kernel for signed weights.
        weight_type=quantization.QuantType.QUInt8 if has_convolution else quantization.QuantType.QInt8,
        use_external_data_format=large,
        per_channel=True,
        extra_options={"EnableSubgraph": True},
    )


def _refusal(path: str, optimised: bool = True) -> str | None:
    ort = importlib.import_module("onnxruntime")
    options = ort.SessionOptions()
    if not optimised:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    except Exception as error:
        return str(error).replace(path, "the variant")
    return None
