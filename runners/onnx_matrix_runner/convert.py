"""Derives precision variants with ONNX Runtime's own converters. Runs only in the pinned converter environment."""

from __future__ import annotations

import importlib


def convert(source: str, destination: str, precision: str, keep: list[str]) -> None:
    """``keep`` holds operator types and node names."""
    onnx = importlib.import_module("onnx")
    model = onnx.load(source)
    large = sum(len(tensor.raw_data) for tensor in model.graph.initializer) > 1024**3
    if precision == "fp16":
        float16 = importlib.import_module("onnxruntime.transformers.float16")
        model = float16.convert_float_to_float16(
            model,
            keep_io_types=True,
            disable_shape_infer=large,
            op_block_list=[*float16.DEFAULT_OP_BLOCK_LIST, *keep],
            node_block_list=keep,
        )
        # The converter appends its casts, which leaves the nodes out of order.
        importlib.import_module("onnxruntime.transformers.onnx_model").OnnxModel(model).topological_sort()
        onnx.save(model, destination, save_as_external_data=large, location="weights.data")
        return
    quantization = importlib.import_module("onnxruntime.quantization")
    registry = importlib.import_module("onnxruntime.quantization.registry")
    keep_nodes = []
    for index, node in enumerate(model.graph.node):
        # Exclusion is by name, and the quantiser turns Gemm into a MatMul named after it.
        node.name = node.name or f"{node.op_type}_unnamed_{index}"
        if node.op_type in keep or node.name in keep:
            keep_nodes += [node.name, f"{node.name}_MatMul"]
    has_convolution = any(node.op_type == "Conv" for node in model.graph.node)
    quantization.quantize_dynamic(
        model,
        destination,
        op_types_to_quantize=[op for op in registry.IntegerOpsRegistry if op not in keep],
        nodes_to_exclude=keep_nodes,
        # Before 1.24, ConvInteger has no kernel for signed weights.
        weight_type=quantization.QuantType.QUInt8 if has_convolution else quantization.QuantType.QInt8,
        use_external_data_format=large,
    )
