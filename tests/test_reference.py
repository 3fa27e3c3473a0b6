"""The reference evaluator, as it is made fit for real models."""

import math

import numpy as np
import onnx
import pytest

from onnx_matrix_runner.reference.evaluator import Evaluator, Watch
from onnx_matrix_runner.reference.fit import evaluator_for
from onnx_matrix_runner.reference.microsoft import OPERATORS
from onnx_matrix_runner.reference.operators import erf
from onnx_matrix_runner.reference.rounding import Rounding
from samples import NEW, graph_model, model, parsed, runtime

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.standard_normal(shape).astype("f")


def steps(*shape, dtype=np.uint8):
    return RANDOM.integers(0, 100, shape).astype(dtype)


def evaluated(graph, feed, rounding="plain", opset=17, **weights):
    watch = Evaluator.watch = Watch(Rounding(rounding))
    with np.errstate(all="ignore"):
        return evaluator_for(graph_model(graph, opset, **weights)).run(None, feed), watch


def test_erf_is_as_exact_as_the_librarys():
    x = np.linspace(-7, 7, 20_001)
    assert np.abs(erf(x) - [math.erf(value) for value in x]).max() < 1e-15


def test_old_operators_keep_their_old_meaning():
    x = floats(2, 3, 4)
    [y], _ = evaluated("(float[2,3,4] x) => (float[2,3,4] y) { y = Softmax<axis=1>(x) }", {"x": x}, opset=11)
    np.testing.assert_allclose(y.sum(axis=(1, 2)), 1, rtol=1e-5)


@pytest.mark.parametrize(
    ("body", "x", "is_open"),
    [
        ("y = Cast<to=2>(x)", [3, 255], False),
        ("y = Cast<to=2>(x)", [3, 256], True),
        ("c = Clip(x, zero, most)  y = Cast<to=2>(c)", [-3, 999], False),
        ("l = Log(x)  y = ArgMax(l)", [1, 2], False),
        ("l = Log(x)  y = ArgMax(l)", [-1, 2], True),
        ("l = Log(x)  n = Cast<to=7>(l)  k = Cast<to=7>(x)  p = Greater(x, zero)  y = Where(p, n, k)", [0, 9], False),
        ("n = Cast<to=3>(x)  y = Mul(n, n)", [3, 11], False),
        ("n = Cast<to=3>(x)  y = Mul(n, n)", [3, 12], True),
        ("n = Cast<to=7>(x)  y = ScatterElements(x, n, x)", [1, 0], False),
        ("n = Cast<to=7>(x)  y = ScatterElements(x, n, x)", [1, -1], True),
        ('s = Constant<value_floats=[2.0]>()  n = Cast<to=2>(x)  y = Resize<mode="linear">(n, , s)', [1, 4], True),
        ('s = Constant<value_floats=[2.0]>()  n = Cast<to=2>(x)  y = Resize<mode="nearest">(n, , s)', [1, 4], False),
        ('s = Constant<value_floats=[2.0]>()  y = Resize<mode="linear">(x, , s)', [1, 4], False),
    ],
)
def test_what_is_open_follows_the_values(body, x, is_open):
    bounds = {"zero": np.float32(0), "most": np.float32(255)}
    _, watch = evaluated(f"(float[2] x) => (y) {{ {body} }}", {"x": np.float32(x)}, **bounds)
    assert ("y" in watch.open) == is_open


@pytest.mark.parametrize(("norm", "x", "is_open"), [("MAX", -3, True), ("MAX", -1, False), ("L1", -3, False)])
def test_a_maximum_that_may_be_of_magnitudes_has_no_truth(norm, x, is_open):
    graph = f'(float[1,2] x) => (y) {{ y = ai.onnx.ml.Normalizer<norm="{norm}">(x) }}'
    assert ("y" in evaluated(graph, {"x": np.float32([[x, 2]])})[1].open) == is_open


def test_a_window_that_may_hang_over_the_edge_has_no_truth():
    graph = "(float[1,1,7] x) => (y) { y = AveragePool<kernel_shape=[2], ceil_mode=1, count_include_pad=1>(x) }"
    assert "y" in evaluated(graph, {"x": floats(1, 1, 7)})[1].open


@pytest.mark.parametrize("attribute", ["input_forget=1", "clip=0.1", 'activations=["Relu", "Relu", "Relu"]'])
def test_an_attribute_that_would_be_ignored_is_refused(attribute):
    graph, feed = "(float[2,1,3] x) => (y) { y = LSTM<hidden_size=2>(x, w, r) }", {"x": floats(2, 1, 3)}
    weights = {"w": floats(1, 8, 3), "r": floats(1, 8, 2)}
    assert evaluated(graph, feed, **weights)[0][0].shape == (2, 1, 1, 2)
    with pytest.raises(NotImplementedError):
        evaluated(graph.replace("<", f"<{attribute}, "), feed, **weights)


def test_a_tie_is_broken_both_ways():
    graph, feed = "(float[2] x) => (int64[1] y) { e = Exp(x)  y = ArgMax(e) }", {"x": np.float32([1, 1])}
    assert {evaluated(graph, feed, rounding)[0][0].item() for rounding in ("up", "down")} == {0, 1}


SCALE, ZERO = np.float32(0.05), np.uint8(9)
X = "(float[2,5,8] x) => (float[] y)"
U = "(uint8[2,4,8] x) => (uint8[] y)"
CASES = {
    "Gelu": (X, "(x)", {}),
    "BiasGelu": (X, "(x, b)", {"b": floats(8)}),
    "FastGelu": (X, "(x, b)", {"b": floats(8)}),
    "QuickGelu": (X, "<alpha=1.5>(x)", {}),
    "FusedMatMul": (X, "<alpha=0.5, transB=1>(x, w)", {"w": floats(3, 8)}),
    "SimplifiedLayerNormalization": (X, "(x, g)", {"g": floats(8)}),
    "SkipLayerNormalization": (X, "(x, x, g, b, b)", {"g": floats(8), "b": floats(8)}),
    "SkipSimplifiedLayerNormalization": (X, "(x, x, g)", {"g": floats(8)}),
    "EmbedLayerNormalization": (
        "(int32[2,5] x) => (float[] y)",
        "(x, s, words, places, kinds, g, g)",
        {
            "s": steps(2, 5, dtype="i") % 2,
            "words": floats(20, 8),
            "places": floats(9, 8),
            "kinds": floats(2, 8),
            "g": floats(8),
        },
    ),
    "Attention": (
        X,
        "<num_heads=2, unidirectional=1>(x, w, b, m)",
        {"w": floats(8, 24), "b": floats(24), "m": np.int32([5, 3])},
    ),
    "MultiHeadAttention": (
        X,
        "<num_heads=2>(x, x, x, b, m)",
        {"b": floats(24), "m": np.int32([[1] * 5, [1, 1, 1, 0, 0]])},
    ),
    "MatMulNBits": (
        "(float[2,32] x) => (float[] y)",
        "<K=32, N=3, bits=4, block_size=16>(x, w, s, z)",
        {"w": steps(3, 2, 8), "s": floats(6), "z": steps(3)},
    ),
    "MatMulIntegerToFloat": (
        "(uint8[2,8] x) => (float[] y)",
        "(x, w, s, s, z, z)",
        {"w": steps(8, 3), "s": SCALE, "z": ZERO},
    ),
    "QLinearAdd": (U, "(x, s, z, w, s, z, s, z)", {"w": steps(8), "s": SCALE, "z": ZERO}),
    "QLinearMul": (U, "(x, s, z, w, t, z, s, z)", {"w": steps(8), "s": SCALE, "t": np.float32(0.00713), "z": ZERO}),
    "QLinearSigmoid": (U, "(x, s, z, t, z)", {"s": SCALE, "t": np.float32(0.005), "z": ZERO}),
    "QLinearGlobalAveragePool": (U, "(x, s, z, t, z)", {"s": SCALE, "t": np.float32(0.0713), "z": ZERO}),
    "QGemm": (
        "(uint8[2,8] x) => (float[] y)",
        "<transB=1>(x, s, z, w, s, z)",
        {"w": steps(3, 8), "s": SCALE, "z": ZERO},
    ),
    "Tokenizer": ("(string[2] x) => (string[] y)", '<mark=0, mincharnum=2, pad_value="#", tokenexp="[a-m]+">(x)', {}),
}


def test_the_reference_agrees_with_a_runtime_on_each_operator_that_is_added(project):
    assert set(CASES) == {operator.__name__ for operator in OPERATORS}
    for name, (ports, call, weights) in CASES.items():
        domain, outputs = "com.microsoft." * (name != "SimplifiedLayerNormalization"), "y" + ", n" * ("Embed" in name)
        path = parsed(project.folder / f"{name}.onnx", f"{ports} {{ {outputs} = {domain}{name}{call} }}", **weights)
        proto = onnx.load(path)
        proto.graph.output[0].type.tensor_type.ClearField("shape")
        onnx.save(proto, path)
    body = "b (int64 i, bool c, float[2,2] s) => (bool d, float[2,2] t, float[2,2] u)"
    body += " { d = Identity(c)  t = Add(s, x)  u = Neg(t) }"
    others = {
        "loop": f'(float[2,2] x) => (float[2,2] y, float[3,2,2] z) {{ y, z = Loop<body = {body}>(n, "", x) }}',
        "pools": "(float[1,2,7,7] x) => (float[1,2,2,2] y)"
        " { m = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1], strides=[2,2]>(x)"
        "  y = AveragePool<kernel_shape=[3,3], pads=[0,1,1,0], strides=[2,2]>(m) }",
        "zipped": "(float[3,2] x) => (seq(map(string, float)) y)"
        ' { y = ai.onnx.ml.ZipMap<classlabels_strings=["b","a"]>(x) }',
    }
    for name, graph in others.items():
        parsed(project.folder / f"{name}.onnx", graph, n=np.int64(3))
    project.matrix(runtime(NEW), model("*.onnx"), measure="latency = false\nprobe = false")
    found = {
        cell["model"]: (cell["accuracy"] or {}).get("truth") or cell["message"] or cell["accuracy"]
        for cell in project.cells()
    }
    assert found == dict.fromkeys([*CASES, *others], "right")
