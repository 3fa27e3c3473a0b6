"""Tensors that are too large to be held or compared at once."""

import hashlib
import io
import os
import sys

import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from onnx_matrix._compare import outputs
from onnx_matrix._compare.evidence import Policy
from onnx_matrix._models import tensors
from onnx_matrix._models.traits import Traits
from onnx_matrix._system import pieces
from onnx_matrix_schemas import wire
from onnx_matrix_schemas.matrix import Tolerance
from samples import FLOAT, NEW, OLD, model, node, one_op, port, runtime, save
from test_misbehaviour import eventually

SHAPE = [50, 1000, 1000]


@given(arrays.array_shapes(max_dims=4, max_side=7), st.integers(1, 30), st.booleans())
def test_pieces_cover_a_tensor_once_and_in_order(shape, most, whole_rows):
    whole = np.arange(np.prod(shape)).reshape(shape)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pieces, "PIECE", most)
        cut = [(start, piece) for start, [piece] in pieces.pieces(whole, whole_rows=whole_rows)]
    assert np.concatenate([piece.ravel() for _, piece in cut]).tolist() == whole.ravel().tolist()
    assert all(start == piece.flat[0] and piece.ndim == whole.ndim for start, piece in cut)
    row = next((size for size in reversed(shape) if size > 1), 1)
    assert all(piece.size % row == 0 if whole_rows else piece.size <= most for _, piece in cut)


@pytest.mark.parametrize(("dtype", "error"), [("f", 0), ("f", 0.5), ("f", np.nan), ("i8", 3)])
def test_a_comparison_in_pieces_says_what_a_whole_one_says(monkeypatch, dtype, error):
    wanted = (np.random.default_rng(0).standard_normal((3, 40, 50)) * 5).astype(dtype)
    got = wanted * np.array(1.000001, dtype)
    got[2, 7, 9] += 2 * error
    got[0, 1, 1] += np.nan_to_num(error)

    def compared():
        return outputs.compare({"y": got}, {"y": wanted}, Policy(Traits()))[0]

    whole = compared()
    for module in (pieces, outputs):
        monkeypatch.setattr(module, "PIECE", 700)
    parts, same = compared(), {"verdict", "cause", "wrong", "size", "max_abs_error", "error_counts"}
    assert parts.model_dump(include=same) == whole.model_dump(include=same)
    assert parts.rms_error == pytest.approx(whole.rms_error, rel=1e-4) and (not error or parts.worst == whole.worst)


@pytest.mark.parametrize(
    ("change", "verdict"), [("noise", "match"), ("one piece scaled", "mismatch"), ("beside a mask", "mismatch")]
)
def test_the_cosine_of_a_row_is_the_same_in_pieces(monkeypatch, change, verdict):
    rng = np.random.default_rng(0)
    wanted = rng.standard_normal((1, 4000), "f")
    got = wanted + rng.normal(0, 0.5 if change == "beside a mask" else 0.01, wanted.shape).astype("f")
    got[0, :500] *= 3 if change == "one piece scaled" else 1
    got[0, 777] = wanted[0, 777] = -1e9
    policy = Policy(Traits(), Tolerance(cosine=0.99))
    [whole] = outputs.compare({"y": got}, {"y": wanted}, policy)
    for module in (pieces, outputs):
        monkeypatch.setattr(module, "PIECE", 500)
    [parts] = outputs.compare({"y": got}, {"y": wanted}, policy)
    assert whole.verdict == parts.verdict == verdict and parts.cosine == pytest.approx(whole.cosine, abs=1e-3)


def test_large_data_crosses_the_wire_and_keeps_its_hash():
    values = {"small": np.ones(3), "large": np.arange(wire.BULK_BYTES // 2, dtype="f").reshape(2, -1).T}
    stream, on_wire = io.BytesIO(), tensors.values_to_wire(values)
    wire.send(stream, on_wire)
    back = tensors.values_from_wire(wire.receive(io.BytesIO(stream.getvalue()), pieces.in_a_file))
    assert all(np.array_equal(back[name], value) for name, value in values.items())
    assert wire.receive(io.BytesIO(stream.getvalue()[:-1]), pieces.in_a_file) is None
    assert tensors.values_sha256(values) == hashlib.sha256(msgpack.packb(on_wire)).hexdigest()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("has_large_input", [False, True])
def test_a_200_mb_output_takes_less_than_600_mb_in_the_parent(project, has_large_input):
    path = project.folder / "large.onnx"
    ports = [port("x", FLOAT, [1000])], [port("y", FLOAT, SHAPE)]
    one_op(path, shape=SHAPE) if has_large_input else save(path, [node("Expand", ["x", "to"], ["y"])], *ports, to=SHAPE)
    project.matrix(runtime(OLD, NEW), model(path))
    peaks = []
    with project.start("matrix.toml") as process:

        def has_ended():
            with open(f"/proc/{process.pid}/status") as status:
                peaks.extend(int(line.split()[1]) / 1000 for line in status if line.startswith("VmHWM"))
            return os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)

        eventually(has_ended, 300)
    assert process.returncode == 0 and max(peaks) < 600
