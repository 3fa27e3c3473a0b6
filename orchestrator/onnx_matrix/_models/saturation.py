"""Whether a quantised model's sums can saturate on x86 with AVX2 and no VNNI."""

from __future__ import annotations

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from onnx_matrix._models.file import ModelFile

# That instruction adds two products of a byte and a weight in 16 bits: 2 * 255 * 64 is the most that fits.
_LARGEST_SAFE_WEIGHT = 64


def can_saturate(model: ModelFile) -> bool:
    def weights(proto: onnx.ModelProto) -> list[TensorProto]:
        return [item for item in proto.graph.initializer if item.data_type == TensorProto.INT8 and item.dims[1:]]

    if not (model.traits.quantised and weights(model.graph.proto)):
        return False
    # Weights outside the file may be gigabytes, so they are taken to use their whole range, as by default they do.
    return any(
        item.data_location == TensorProto.EXTERNAL
        or np.abs(numpy_helper.to_array(item).astype(np.int16)).max(initial=0) > _LARGEST_SAFE_WEIGHT
        for item in weights(onnx.load(model.as_onnx or model.path, load_external_data=False))
    )
