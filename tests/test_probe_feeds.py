"""The probes that a graph gets: that they hold what provokes its faults, and nothing that is invalid for it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator

from onnx_matrix._compare.evidence import Asked, Evidence, Policy
from onnx_matrix._inputs.probes import probes_for
from onnx_matrix._inputs.subject import prepare
from onnx_matrix._models.samples import Sample
from onnx_matrix._models.tensors import values_sha256
from onnx_matrix._models.traits import Traits
from onnx_matrix._plan.model_files import model_specs
from onnx_matrix._system.progress import Progress
from onnx_matrix._verdict.judge import judge
from onnx_matrix_schemas.matrix import Model
from samples import DATA, FLOAT, INT64, node, one_op, port, save


def probes(path, seed=0, **keys):
    subject = prepare(model_specs([Model(path=str(path), **keys)], DATA, 1)[0], seed, Progress())
    return {probe.name: probe for probe in probes_for(subject, subject.workload.samples[0], seed)}


def feeds(found, extreme=None):
    return [feed for probe in found.values() if extreme in (None, probe.extreme) for feed in probe.sample.calls]


def values(probe, name="x"):
    return np.concatenate([feed[name] for feed in probe.sample.calls])


def test_the_same_seed_gives_the_same_probes():
    def hashes(seed):
        return [values_sha256(feed) for feed in feeds(probes("builtin:cnn", seed))]

    assert hashes(0) == hashes(0) != hashes(1)


def test_a_free_dimension_gets_one_an_odd_size_one_past_a_vector_a_large_one_and_none(tmp_path):
    found = probes(one_op(tmp_path / "m.onnx", shape=("length",)))
    sizes = [len(feed["x"]) for feed in feeds(found, extreme=False)]
    assert {1, 3, 17, 65, 1025} <= set(sizes) and sizes != sorted(sizes)
    assert [name for name, probe in found.items() if not probe.sample.calls[0]["x"].size] == ["empty: length = 0"]
    assert all(np.isfinite(feed["x"]).all() and np.abs(feed["x"]).max() < 10 for feed in feeds(found, extreme=False))


def test_tokens_masks_and_lengths_stay_valid():
    for feed in feeds(probes("builtin:encoder"), extreme=False):
        assert feed["input_ids"].shape == feed["attention_mask"].shape and feed["input_ids"].min() >= 0
        assert set(np.unique(feed["attention_mask"])) <= {0, 1} and feed["attention_mask"][:, 0].all()
    mask = probes("builtin:encoder")["batch_size = 3"].sample.calls[0]["attention_mask"]
    assert len(set(mask.sum(axis=1))) == 3


def test_a_decoder_takes_every_ordinary_probe():
    path = DATA / "serving" / "ort-control-decoder-cache" / "model.onnx"
    ordinary = feeds(probes(path), extreme=False)
    assert len({feed["attention_mask"].shape for feed in ordinary}) > 8
    for feed in ordinary:
        past = next(value for name, value in feed.items() if "past" in name)
        assert feed["attention_mask"].shape == (len(past), past.shape[2] + feed["input_ids"].shape[1])


def test_indices_into_another_input_shrink_with_it(tmp_path):
    inputs = [port("x", FLOAT, ["rows", 2]), port("at", INT64, [40])]
    path = save(tmp_path / "m.onnx", [node("Gather", ["x", "at"], ["y"])], inputs, [port("y", FLOAT, None)])
    for feed in feeds(probes(path, dims={"rows": 30}), extreme=False):
        ReferenceEvaluator(str(path)).run(None, feed)
    assert {0, 29} == set(values(probes(path, dims={"rows": 30})["values from the graph"], "at"))


@pytest.mark.parametrize(
    "nodes",
    [
        [node("Expand", ["x", "n"], ["y"])],
        [node("Mul", ["n", "n"], ["m"]), node("ConstantOfShape", ["m"], ["z"]), node("Add", ["x", "z"], ["y"])],
        [node("Cast", ["x"], ["i"], to=INT64), node("Div", ["i", "n"], ["q"]), node("Cast", ["q"], ["y"], to=FLOAT)],
    ],
)
def test_a_size_or_a_divisor_is_never_changed(tmp_path, nodes):
    path = save(tmp_path / "m.onnx", nodes, [port("x", FLOAT, [1]), port("n", INT64, [1])], [port("y", FLOAT, None)])
    every = feeds(probes(path))
    assert len({int(feed["n"][0]) for feed in every}) == 1 < len({feed["x"].tobytes() for feed in every})


def test_the_users_range_and_settings_are_kept(tmp_path):
    inputs = [port("x", FLOAT, ["n"]), port("gain", FLOAT, [])]
    path = save(tmp_path / "m.onnx", [node("Mul", ["x", "gain"], ["y"])], inputs, [port("y", FLOAT, None)])
    for feed in feeds(probes(path, ranges={"x": [5, 6]}, values={"gain": 3})):
        assert ((feed["x"] >= 5) & (feed["x"] <= 6)).all() and feed["gain"] == 3


def test_each_column_meets_its_own_thresholds_and_their_neighbours(tmp_path):
    tree = node(
        "TreeEnsembleRegressor", ["x"], ["y"], domain="ai.onnx.ml", nodes_featureids=[0, 1, 0],
        nodes_values=[250.0, -7.5, 99.0], nodes_modes=["BRANCH_LEQ", "BRANCH_LT", "LEAF"],
    )  # fmt: skip
    path = save(tmp_path / "m.onnx", [tree], [port("x", FLOAT, [1, 2])], [port("y", FLOAT, None)])
    probe = probes(path)["values from the graph"]
    for column, threshold in zip(values(probe).T, (250, -7.5), strict=True):
        assert set(np.sign(column - np.float32(threshold))) == {-1, 0, 1} and np.allclose(column, threshold)
    assert probe.sample.guessed == ()  # Or a change of the last bit would explain a wrong comparison away.


@pytest.mark.parametrize(
    ("nodes", "wanted"),
    [
        ([node("Greater", ["x", "c"], ["y"])], {40}),
        ([node("Clip", ["x", "", "c"], ["y"])], {40, 80}),
        ([node("Round", ["x"], ["y"])], {0.5, 1.5, -2.5}),
        ([node("QuantizeLinear", ["x", "c"], ["y"])], {0, 255 * 40}),
        ([node("Cast", ["x"], ["y"], to=INT64)], {2.0**31, -(2.0**33)}),
    ],
)
def test_constants_and_bounds_are_read_from_the_graph(tmp_path, nodes, wanted):
    path = save(tmp_path / "m.onnx", nodes, [port("x", FLOAT, [8])], [port("y", FLOAT, None)], c=np.float32(40))
    assert wanted <= set(values(probes(path)["values from the graph"]).tolist())


def test_what_the_standard_leaves_open_is_guessed_for_a_model_with_no_referee(tmp_path):
    nodes = [
        node("Cast", ["x"], ["byte"], to=TensorProto.UINT8),
        node("ArgMax", ["x"], ["best"]),
        node("Neg", ["x"], ["y"]),
    ]
    outputs = [port("byte", TensorProto.UINT8, None), port("best", INT64, None), port("y", FLOAT, None)]
    found = probes(save(tmp_path / "m.onnx", nodes, [port("x", FLOAT, [9])], outputs))
    assert found["NaN"].maybe_open == {"best", "byte"} and found["large values"].maybe_open == {"byte"}
    for name in ("other values", "ties", "values from the graph"):
        assert not found[name].maybe_open and 0 <= values(found[name]).min() <= values(found[name]).max() <= 255


@given(st.integers(0, 2**32), st.floats(0.02, 10))
def test_a_probe_forgives_a_long_tail_of_rounding_but_no_fault(seed, fault):
    random = np.random.default_rng(seed)
    right = random.standard_normal(5000).astype(np.float32)
    rounded = right + (5e-6 * random.standard_normal(5000)).astype(np.float32)

    def verdict(got, is_probe=True):
        mine, theirs = (Evidence(Asked(name), calls=[{"y": y}]) for name, y in (("new", got), ("old", right)))
        return judge(mine, theirs, Sample(({},), is_probe=is_probe), Policy(Traits())).verdict

    def off(base, by):
        return np.concatenate([base[:1] * 0 + right[0] + np.float32(by), base[1:]])

    assert (verdict(off(rounded, 3e-3)), verdict(off(rounded, 3e-3), False)) == ("match", "mismatch")
    assert verdict(off(rounded, fault)) == verdict(off(right, 3e-3)) == verdict(right * np.float32(1.002)) == "mismatch"
