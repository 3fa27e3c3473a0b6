"""onnx.reference, made fit to referee real models. It runs in the parent's own Python, which has onnx."""
