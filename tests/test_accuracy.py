import ml_dtypes
import numpy as np
import pytest

from onnx_matrix._judge.accuracy import Judging, compare
from onnx_matrix._tensors import from_python
from onnx_matrix_schemas.matrix import Tolerance

NORMAL = np.random.default_rng(0).standard_normal(1000).astype("f")
MASKED = np.where(np.arange(1000) % 3 == 0, NORMAL, -1e9).astype("f")


BOXES = (np.abs(NORMAL).reshape(-1, 5) * [500, 500, 500, 500, 0.01]).astype("f")


def judged(actual, reference, **tolerance):
    return compare([from_python(actual)], {"y": from_python(reference)}, Judging(["y"], Tolerance(**tolerance)), "r")


def nudged(array, by):
    return array + np.where(np.arange(array.size) == 3, by, 0).astype(array.dtype)


@pytest.mark.parametrize(
    ("actual", "reference", "verdict"),
    [
        (NORMAL + np.float32(2e-5), NORMAL, "match"),
        ((NORMAL + np.float32(2e-5)) * 1000, NORMAL * 1000, "match"),
        (NORMAL * np.float32(1.01e-8), NORMAL * np.float32(1e-8), "mismatch"),
        (nudged(NORMAL, 0.01), NORMAL, "mismatch"),
        (nudged(MASKED, 0.01), MASKED, "mismatch"),
        (nudged(NORMAL, np.nan), NORMAL, "mismatch"),
        (nudged(NORMAL, np.inf), nudged(NORMAL, -np.inf), "mismatch"),
        (nudged(NORMAL, np.nan), nudged(NORMAL, np.nan), "match"),
        (BOXES * np.float32([1, 1, 1, 1, 0]), BOXES, "mismatch"),
        (BOXES + np.float32(1e-4), BOXES, "match"),
        (NORMAL.astype("d"), NORMAL, "mismatch"),
        (np.zeros((0, 2), "f"), np.zeros((2, 0), "f"), "mismatch"),
        (np.int64([2**60 + 1]), np.int64([2**60]), "mismatch"),
        (nudged(NORMAL.astype("e"), 0.004), NORMAL.astype("e"), "match"),
        (nudged(NORMAL.astype(ml_dtypes.bfloat16), 0.5), NORMAL.astype(ml_dtypes.bfloat16), "mismatch"),
        (np.array(["a"]), np.array(["b"]), "mismatch"),
        ([NORMAL], [NORMAL, NORMAL], "mismatch"),
        ([{"a": 0.25, "b": 0.75}], [{"b": 0.750001, "a": 0.25}], "match"),
        ([{"a": 0.25, "b": 0.75}], [{"b": 0.25, "a": 0.75}], "mismatch"),
    ],
)
def test_default_tolerances_suit_the_type_and_the_scale(actual, reference, verdict):
    assert judged(actual, reference).verdict == verdict


def test_the_figures_and_the_worst_element():
    [output] = judged(np.float32([[3, 5]]), np.float32([[3, 4]])).outputs
    assert (output.max_abs_error, output.max_rel_error, output.worst.index, output.wrong) == (1, 0.25, [0, 1], 1)
    assert output.cosine == pytest.approx(29 / (5 * 34**0.5))


def test_the_users_limits_replace_the_defaults():
    moved = NORMAL * np.float32(1.01)
    assert judged(moved, NORMAL, rtol=0.02).verdict == judged(moved, NORMAL, cosine=0.999).verdict == "match"
    assert judged(moved, NORMAL, rtol=0.02, outputs={"y": {"rtol": 0.001}}).verdict == "mismatch"
    assert judged(moved, NORMAL, top_k=5).verdict == "match"
    assert (
        judged(nudged(NORMAL, 9), NORMAL, top_k=5).verdict == judged(-NORMAL, NORMAL, cosine=0.9).verdict == "mismatch"
    )
    assert judged(np.int64([5]), np.int64([6]), atol=2).verdict == "mismatch"


def test_the_long_tail_of_rounding_passes_but_a_lone_or_a_broad_error_of_that_size_does_not():
    random = np.random.default_rng(0)
    reference = random.standard_normal(50_000).astype("f")
    rounded = nudged(reference + (2e-5 * random.standard_t(4, reference.size)).astype("f"), 1e-3)
    assert judged(rounded, reference).verdict == "match"
    block = rounded + np.where(np.arange(reference.size) < 4000, 1e-3, 0).astype("f")
    for wrong in (nudged(reference, 1e-3), reference + np.float32(1e-3), nudged(rounded, 0.01), block):
        assert judged(wrong, reference).verdict == "mismatch"
