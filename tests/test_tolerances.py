"""The rules of docs/reference/judging.md, each as examples and as a property."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from onnx_matrix._compare.evidence import Policy
from onnx_matrix._compare.outputs import compare
from onnx_matrix._models.traits import OpenOrder, Traits
from onnx_matrix_schemas.matrix import Tolerance

SEEDS = st.integers(0, 2**32 - 1).map(np.random.default_rng)
SHAPES = st.sampled_from(
    [(40,), (1, 1000), (5, 20), (200, 100), (2, 7, 16), (1, 3, 16, 16), (3, 2), (50, 2), (1, 4, 300)]
)
FILLS = st.sampled_from([-100, -1e4, -65504, -1e9, -3.4e38, 1e6, 1e30, -np.inf, np.inf, np.nan])
NORMAL = np.random.default_rng(0).standard_normal(1000).astype("f")
MASKED = np.where(np.arange(1000) % 3 == 0, NORMAL, -1e9).astype("f")


BOXES = (np.abs(NORMAL).reshape(-1, 5) * [500, 500, 500, 500, 0.01]).astype("f")


def judged(actual, reference, **tolerance):
    return compare({"y": actual}, {"y": reference}, Policy(Traits(), Tolerance(**tolerance)))[0]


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
    output = judged(np.float32([[3, 5]]), np.float32([[3, 4]]))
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


def with_rounding(values, random, size=3e-6):
    with np.errstate(invalid="ignore"):
        return (values + size * random.standard_normal(values.shape)).astype("f")


@given(SEEDS, SHAPES, FILLS, st.floats(0, 0.98), st.sampled_from([1e-3, 1, 30]), st.booleans())
def test_a_planted_error_is_caught_whatever_stands_beside_it_and_rounding_is_not(
    random, shape, fill, share, scale, added
):
    ordinary = random.standard_normal(shape) * scale
    masked = random.random(shape) < share
    masked.flat[places := random.choice(masked.size, 4, replace=False)] = False
    fill *= max(1, scale) if abs(fill) < 1e5 else 1
    right, near = (
        np.where(masked, fill + values * added, values).astype("f")
        for values in (ordinary, with_rounding(ordinary, random, 3e-6 * scale))
    )
    assert judged(near, right).verdict == "match"
    near.flat[places[0]] += 0.5 * scale
    assert judged(near, right).verdict == "mismatch"


@given(
    SEEDS,
    st.integers(2, 400),
    st.sampled_from([100, 640, 1900, 8000, 1e6]),
    st.sampled_from([0.02, 0.1, -0.3]),
    st.booleans(),
    st.booleans(),
)
def test_scores_are_held_to_their_own_column_or_channel(random, rows, pixels, shift, channels_first, only_one):
    right = np.concatenate([random.random((1, rows, 4)) * pixels, 0.45 + random.random((1, rows, 1)) * 0.04], axis=2)
    near = right * (1 + 1e-6 * random.standard_normal(right.shape))
    wrong = near.copy()
    wrong[0, : 1 if only_one else rows, 4] += shift
    right, near, wrong = (
        side.transpose(0, 2, 1).astype("f") if channels_first else side.astype("f") for side in (right, near, wrong)
    )
    assert (judged(near, right).verdict, judged(wrong, right).verdict) == ("match", "mismatch")


@given(SEEDS, st.integers(1, 3))
def test_a_small_row_is_held_to_itself(random, batch):
    right = random.standard_normal((batch, 60, 64)) * np.geomspace(1, 3000, 60)[:, None]
    wrong = right.copy()
    wrong[-1, 0, 5] += 0.05
    assert judged(wrong.astype("f"), right.astype("f")).verdict == "mismatch"


@given(SEEDS, SHAPES, st.sampled_from([1e-6, 1, 1e3]), st.sampled_from(["plain", "relu", "softmax", "cancelled"]))
def test_rounding_passes_at_any_scale_and_where_values_cancel(random, shape, scale, form):
    def formed(values):
        if form == "softmax":
            return np.exp(8 * values) / np.exp(8 * values).sum(-1, keepdims=True)
        return scale * {"plain": values, "relu": np.maximum(values, 0), "cancelled": values}[form]

    exact = random.standard_normal(shape)
    exact[..., 0] *= form != "cancelled"
    size = 1e-7 if form == "cancelled" else 1e-6
    assert judged(formed(with_rounding(exact, random, size)).astype("f"), formed(exact).astype("f")).verdict == "match"


@given(SEEDS, SHAPES, st.floats(-6, -3.5), st.floats(-4.5, -2), st.integers(0, 20))
def test_a_looser_tolerance_never_gives_a_worse_verdict(random, shape, noise, planted, count):
    right = random.standard_normal(shape).astype("f")
    near = with_rounding(right, random, 10**noise)
    near.flat[np.abs(right).argsort(axis=None)[:count]] += 10**planted
    for ever_looser in (
        [{"rtol": 0}, {}, {"rtol": 1e-4}, {"rtol": 1e-3}, {"rtol": 0.1}],
        [{"atol": 0, "rtol": 0}, {"atol": 1e-6}, {}, {"atol": 7e-4}, {"atol": 2e-3}, {"atol": 2e-3, "rtol": 1e-2}],
        [{}, {"cosine": 0.999}, {"cosine": 0.9}],
        [{}, {"top_k": 1}],
    ):
        passed = [judged(near, right, **limits).verdict == "match" for limits in ever_looser]
        assert passed == sorted(passed), ever_looser


@given(SEEDS, st.integers(4, 3000), st.sampled_from([-np.inf, -1e9]), st.integers(1, 2))
def test_the_best_classes_are_ranked_beside_masked_ones(random, size, fill, k):
    right = np.concatenate([-1 - random.permutation(size) / size, np.full(size, fill)])[None].astype("f")
    wrong = right.copy()
    wrong[0, right.argmax()] = -9
    assert (judged(right + np.float32(0.5), right, top_k=k).verdict, judged(wrong, right, top_k=k).cause) == (
        "match",
        "top_k",
    )


def test_classes_that_tie_within_rounding_may_swap():
    assert judged(np.float32([2, 2.000001, 1]), np.float32([2.000001, 2, 1]), top_k=1).verdict == "match"


@given(SEEDS, st.integers(2, 200))
def test_a_cosine_sees_one_wrong_row_and_the_scores_beside_a_mask(random, rows):
    right = random.standard_normal((1, rows, 64)).astype("f")
    wrong = right.copy()
    wrong[0, rows // 2] *= -1
    assert judged(with_rounding(right, random, 0.1), right, cosine=0.97).verdict == "match"
    assert (found := judged(wrong, right, cosine=0.5)).verdict == "mismatch" and found.wrong == 1
    right[..., 32:] = wrong[..., 32:] = -1e9
    assert judged(wrong, right, cosine=0.5).verdict == "mismatch"


def test_top_k_ranks_logits_and_asks_of_a_cache_only_that_it_is_not_lost():
    def verdicts(cache, **tolerance):
        policy = Policy(Traits(state=frozenset({"present"})), Tolerance(**tolerance))
        reference = {"logits": NORMAL, "present": NORMAL.reshape(-1, 8)}
        return [
            item.verdict for item in compare({"logits": NORMAL, "present": cache.reshape(-1, 8)}, reference, policy)
        ]

    noisy = with_rounding(NORMAL, np.random.default_rng(1), 0.1)
    assert verdicts(noisy, top_k=1) == ["match", "match"]
    assert (
        verdicts(0 * noisy, top_k=1)
        == verdicts(noisy)
        == verdicts(noisy, outputs={"present": {"top_k": 1}})
        == ["match", "mismatch"]
    )


@given(SEEDS, st.integers(2, 30), st.sampled_from([0, -1]))
def test_an_open_order_may_differ_but_not_the_set_or_the_pairing(random, k, axis):
    def verdicts(values, indices):
        sides = ({"v": v if axis else v.T, "i": i if axis else i.T} for v, i in ((values, indices), (right, places)))
        return {item.verdict for item in compare(*sides, Policy(Traits(open_orders=(OpenOrder(("v", "i"), axis),))))}

    right, places, order = (
        random.standard_normal((3, k)).astype("f"),
        np.arange(3 * k).reshape(3, k),
        np.roll(np.arange(k), 1),
    )
    assert verdicts(right[:, order], places[:, order]) == {"match"}
    assert "mismatch" in verdicts(right[:, order], places) & verdicts(right[:, order], places[:, order] + 1)
