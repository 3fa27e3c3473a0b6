import numpy as np
import onnx
import pytest
from onnx import TensorProto

from onnx_matrix._inputs.subject import prepare
from onnx_matrix._plan.model_files import model_specs
from onnx_matrix._reports.remarks import in_words
from onnx_matrix._system.errors import BadInput
from onnx_matrix._system.progress import Progress
from onnx_matrix_schemas.matrix import Model
from samples import FLOAT, INT64, node, one_op, port, save


def prepared(path, seed=0, **entry):
    [spec] = model_specs([Model(path=str(path), **entry)], path.parent, 1)
    return prepare(spec, seed, Progress())


def arrays(path, **entry):
    return prepared(path, **entry).workload.samples[0].calls[0]


def test_generated_inputs_are_valid_revealing_and_seeded(tmp_path):
    nodes = [
        node("Cast", ["ids"], ["narrow"], to=TensorProto.INT32),
        node("Add", ["narrow", "two"], ["shifted"]),
        node("Gather", ["table", "shifted"], ["y"]),
        node("Log", ["power"], ["z"]),
    ]
    inputs = [port(name, INT64, ["b", "n"]) for name in ("ids", "attention_mask")]
    inputs += [port("image", FLOAT, ["b", 3, None, None]), port("power", FLOAT, [50]), port("table", FLOAT, [7, 2000])]
    weights = {"table": np.zeros((7, 2000), "f"), "two": np.int32(2)}
    path = save(tmp_path / "m.onnx", nodes, inputs, [port("y", FLOAT, None)], **weights)
    made = arrays(path)
    assert list(made) == ["ids", "attention_mask", "image", "power"]
    assert (made["ids"].shape, set(made["ids"].flat)) == ((1, 128), {0, 1, 2, 3, 4})
    assert set(made["attention_mask"].flat) == {0, 1}
    assert made["image"].shape == (1, 3, 224, 224)
    assert made["image"].min() < -1 < 0 < made["power"].min()
    assert (
        prepared(path).info.inputs_sha256 == prepared(path).info.inputs_sha256 != prepared(path, 1).info.inputs_sha256
    )


def test_a_decoder_gets_one_step_with_a_mask_over_its_past(tmp_path):
    inputs = [
        port("input_ids", INT64, ["batch_size", "sequence_length"]),
        port("attention_mask", INT64, ["batch_size", "past_sequence_length + 1"]),
        port("position_ids", INT64, ["batch_size", "sequence_length"]),
        port("past_key_values.0.key", FLOAT, ["batch_size", 2, "past_sequence_length", 4]),
    ]
    path = save(tmp_path / "m.onnx", [node("Neg", ["input_ids"], ["y"])], inputs, [port("y", INT64, None)])
    made = arrays(path, dims={"past_sequence_length": 9, "sequence_length": 3})
    assert made["attention_mask"].tolist() == [[1] * 12]
    assert made["position_ids"].tolist() == [[9, 10, 11]]


def test_values_and_ranges_set_single_inputs(tmp_path):
    path = one_op(tmp_path / "m.onnx", element_type=INT64, shape=(1, "n"))
    assert arrays(path, values={"x": [4, 5]})["x"].tolist() == [[4, 5]]
    assert arrays(path, values={"x": 7}, dims={"n": 2})["x"].tolist() == [[7, 7]]
    assert set(arrays(path, ranges={"x": [-1, 1]})["x"].flat) == {-1, 0, 1}
    with pytest.raises(BadInput, match="limit for generated inputs"):
        prepared(path, dims={"n": 10**12})


@pytest.mark.parametrize(
    ("element_type", "array"), [(FLOAT, np.linspace(0, 0.1, 4)), (INT64, np.arange(4, dtype="i4"))]
)
def test_an_npz_of_another_type_is_cast_with_a_note(tmp_path, element_type, array):
    np.savez(tmp_path / "in.npz", x=array, spare=1)
    model = prepared(one_op(tmp_path / "m.onnx", element_type=element_type), inputs="in.npz")
    assert model.workload.samples[0].calls[0]["x"].dtype == onnx.helper.tensor_dtype_to_np_dtype(element_type)
    assert "spare" in in_words(model.remarks[0])
    assert "was cast" in in_words(model.remarks[1])


@pytest.mark.parametrize(
    ("element_type", "content", "said"),
    [
        (FLOAT, {"x": np.full(4, 1e300)}, "would change"),
        (INT64, {"x": np.full(4, 0.5)}, "would change"),
        (TensorProto.UINT8, {"x": np.full(4, -1, "i1")}, "would change"),
        (FLOAT, {"input": np.zeros(4)}, "the model's inputs are x"),
        (FLOAT, {"x": np.zeros(5, "f")}, r"shape \[5\], but the model takes \[4\]"),
        (FLOAT, {"x": np.array([{}])}, "pickled"),
    ],
)
def test_an_npz_that_does_not_fit_is_refused(tmp_path, element_type, content, said):
    np.savez(tmp_path / "in.npz", **content)
    with pytest.raises(BadInput, match=said):
        prepared(one_op(tmp_path / "m.onnx", element_type=element_type), inputs="in.npz")


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda data: b"", "empty"),
        (lambda data: data[: len(data) // 2], "cut short"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
    ],
)
def test_a_file_that_is_no_model_is_named(tmp_path, spoil, said):
    path = one_op(tmp_path / "m.onnx")
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(BadInput, match=said):
        prepared(path)


def test_external_data_is_hashed_and_must_be_whole(tmp_path):
    ports = [port(name, FLOAT, [500]) for name in "xy"]
    path = save(tmp_path / "m.onnx", [node("Add", ["x", "w"], ["y"])], ports[:1], ports[1:], w=np.ones(500, "f"))
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="w.bin")
    before = prepared(path).info.sha256
    (tmp_path / "w.bin").write_bytes(bytes(2004))
    assert prepared(path).info.sha256 != before
    (tmp_path / "w.bin").write_bytes(bytes(10))
    with pytest.raises(BadInput, match="cut short"):
        prepared(path)
    (tmp_path / "w.bin").unlink()
    with pytest.raises(BadInput, match=r"w\.bin, is missing"):
        prepared(path)


def indices(tmp_path, nodes, shape, rows, name="x", **weights):
    """What is generated for an input that ``nodes`` turn into ``i``, an index into a table."""
    nodes = [*nodes, node("Gather", ["table", "i"], ["y"])]
    weights["table"] = np.zeros((rows, 1), "f")
    path = save(tmp_path / "m.onnx", nodes, [port(name, INT64, shape)], [port("y", FLOAT, None)], **weights)
    return arrays(path)[name]


def test_indices_are_followed_through_offsets_clamps_and_columns(tmp_path):
    assert set(indices(tmp_path, [node("Sub", ["x", "c"], ["i"])], [500], 12, c=1).flat) == set(range(1, 13))
    assert indices(tmp_path, [node("Add", ["x", "c"], ["i"])], [200, 2], 15, c=[0, 10]).max() == 4
    assert indices(tmp_path, [node("Max", ["x", "c"], ["i"])], [200], 5000, c=0).max() > 4000
    assert indices(tmp_path, [node("Identity", ["masked_ids"], ["i"])], [1, 500], 50, "masked_ids").max() == 49
    nodes = [node("Gather", ["x", "c0"], ["i"], axis=1), node("Gather", ["x", "c1"], ["j"], axis=1)]
    nodes.append(node("Gather", ["pair", "j"], ["z"]))
    assert indices(tmp_path, nodes, [300, 2], 9, c0=0, c1=1, pair=[1, 2]).max(axis=0).tolist() == [8, 1]
    nodes[0:1] = [node("Gather", ["x", "c0"], ["year"], axis=1), node("Sub", ["year", "first"], ["i"])]
    assert indices(tmp_path, nodes, [300, 2], 9, c0=0, c1=1, pair=[1, 2], first=2000).min(axis=0).tolist() == [2000, 0]


def test_each_kind_of_mask_keeps_most_and_hides_some(tmp_path):
    inputs = [port("x", FLOAT, [1, 32]), port("attn_mask", FLOAT, [1, 32]), port("key_padding_mask", 9, [1, 32])]
    nodes = [node("Add", ["x", "attn_mask"], ["scores"]), node("Softmax", ["scores"], ["y"])]
    made = arrays(save(tmp_path / "m.onnx", nodes, inputs, [port("y", FLOAT, None)]))
    assert made["attn_mask"].tolist() == [[0] * 30 + [-10000] * 2]
    assert made["key_padding_mask"].tolist() == [[False] * 30 + [True] * 2]


@pytest.mark.parametrize(
    ("declared", "shape"),
    [(["None", "None", "None", 3], (1, 224, 224, 3)), (["n", 3, "height", "height//2"], (1, 3, 224, 112))],
)
def test_placeholders_and_expressions_in_dimensions(tmp_path, declared, shape):
    assert arrays(one_op(tmp_path / "m.onnx", shape=declared))["x"].shape == shape


def test_a_length_follows_the_free_axis(tmp_path):
    inputs = [port("x", FLOAT, ["batch", 80, "time"]), port("length", INT64, ["batch"])]
    path = save(tmp_path / "m.onnx", [node("Neg", ["x"], ["y"])], inputs, [port("y", FLOAT, None)])
    assert arrays(path, dims={"time": 50})["length"].tolist() == [50]


def test_a_data_set_is_bound_by_its_names_and_cast(tmp_path):
    ports = [port(name, FLOAT, [1]) for name in "aby"]
    path = save(tmp_path / "mnist-12.onnx", [node("Sub", ["a", "b"], ["y"])], ports[:2], ports[2:])
    (tmp_path / "test_data_set_0").mkdir()
    for index, (name, value) in enumerate((("b", 2.0), ("a", 1.0))):
        tensor = onnx.numpy_helper.from_array(np.array([value]), name)
        onnx.save_tensor(tensor, tmp_path / "test_data_set_0" / f"input_{index}.pb")
    assert {name: (array.dtype.name, array[0]) for name, array in arrays(path).items()} == {
        "a": ("float32", 1),
        "b": ("float32", 2),
    }


def test_expected_outputs_need_their_inputs(tmp_path):
    np.savez(tmp_path / "out.npz", y=np.zeros(4, "f"))
    with pytest.raises(BadInput, match="give x with inputs"):
        prepared(one_op(tmp_path / "m.onnx"), expected="out.npz")
