import contextlib
import io
import struct

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from onnx_matrix._models import tensors
from onnx_matrix_runner import values
from onnx_matrix_schemas import wire


def sent(message):
    stream = io.BytesIO()
    wire.send(stream, message)
    return stream.getvalue()


@given(arrays.arrays(st.sampled_from(list(wire.NUMPY_TYPES.values())), arrays.array_shapes(min_dims=0, min_side=0)))
def test_a_tensor_comes_back_from_the_runner_bit_for_bit(array):
    there = values.from_wire(wire.receive(io.BytesIO(sent(tensors.to_wire(array)))))
    back = tensors.from_wire(wire.receive(io.BytesIO(sent(values.to_wire(there)))))
    assert (back.dtype, back.shape, back.tobytes()) == (array.dtype, array.shape, array.tobytes())


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.int4])
def test_types_that_numpy_lacks_keep_their_values(dtype):
    assert tensors.from_wire(tensors.to_wire(np.array([1, -2, 3], dtype))).astype(float).tolist() == [1, -2, 3]


@given(st.integers(0, 17))
def test_a_message_that_is_cut_short_is_never_half_read(length):
    assert wire.receive(io.BytesIO(sent({"stage": "loading"})[:length])) is None


@given(st.binary(max_size=40))
def test_any_bytes_are_a_message_or_a_wire_error(body):
    with contextlib.suppress(wire.WireError):
        assert isinstance(wire.receive(io.BytesIO(struct.pack("<Q", len(body)) + body)), dict)


def test_a_huge_length_is_refused_before_it_is_read():
    with pytest.raises(wire.WireError, match="limit of 2 GiB"):
        wire.receive(io.BytesIO(struct.pack("<Q", 2**50)))
