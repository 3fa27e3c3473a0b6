import onnx
import pytest
from onnx import helper

from samples import FAULTS, FLOAT, NEW, OLD, model, node, port, runtime, save

BEFORE = FAULTS / "ort-fp16-function-attribute" / "before-conversion.onnx"
HALF = 'precisions = ["fp32", "fp16"]\n'


def as_default(proto):
    call = next(item for item in proto.graph.node if item.name == "call")
    proto.functions[0].ClearField("attribute")
    proto.functions[0].attribute_proto.extend(call.attribute)
    call.ClearField("attribute")
    proto.ir_version = 9


def as_nested(proto):
    """The call moves into both branches of an If."""
    call = next(item for item in proto.graph.node if item.name == "call")
    inner = onnx.NodeProto.FromString(call.SerializeToString())
    inner.output[0] = "inner"
    branch = helper.make_graph([inner], "branch", [], [port("inner", FLOAT, None)])
    proto.graph.initializer.append(helper.make_tensor("always", onnx.TensorProto.BOOL, [], [True]))
    call.CopyFrom(node("If", ["always"], list(call.output), "choice", then_branch=branch, else_branch=branch))


def test_variants_are_compared_across_versions_and_with_the_original(project):
    project.matrix(runtime(OLD, NEW), model("builtin:cnn", 'precisions = ["fp32", "fp16", "int8"]\nkeep_fp32 = "Gemm"'))
    cells = project.cells()
    assert [(cell["model"], cell["status"]) for cell in cells[1::2]] == [
        ("cnn", "ok"),
        ("cnn[fp16]", "ok"),
        ("cnn[int8]", "ok"),
    ]
    assert cells[3]["accuracy"]["verdict"] == "match" and cells[0]["against_original"] is None
    assert 0 < cells[2]["against_original"]["max_abs_error"] < cells[4]["against_original"]["max_abs_error"] < 1
    assert cells[4]["model_info"]["sha256"] == cells[5]["model_info"]["sha256"] != cells[0]["model_info"]["sha256"]
    operators = {item.op_type for item in onnx.load(cells[4]["model_info"]["path"]).graph.node}
    assert "ConvInteger" in operators and "MatMulInteger" not in operators


@pytest.mark.parametrize("form", [lambda proto: None, as_default, as_nested], ids=["passed", "default", "nested"])
def test_a_graph_attribute_that_would_be_stranded_costs_only_its_variant(project, form):
    proto = onnx.load(BEFORE)
    form(proto)
    onnx.save(proto, project.folder / "m.onnx")
    project.matrix(runtime(OLD), model("m.onnx", HALF + 'keep_fp32 = ["call"]'))
    original, refused = project.cells(code=3)
    assert (original["status"], refused["status"]) == ("ok", "bad_input")
    assert all(f'"{name}"' in refused["message"] for name in ("call", "unused", "hidden"))


def test_without_keep_fp32_it_converts_and_runs_on_both(project):
    project.matrix(runtime(OLD, NEW), model(BEFORE, HALF))
    assert [cell["verdict"] for cell in project.cells(code=0)] == ["pass"] * 4


def test_kept_nodes_may_be_unnamed_or_inside_a_subgraph(project):
    ports = [port(name, FLOAT, [8]) for name in "xy"]
    nodes = [node("Softmax", ["x"], ["a"]), node("Softmax", ["a"], ["b"]), node("Add", ["a", "b"], ["y"])]
    save(project.folder / "unnamed.onnx", nodes, ports[:1], ports[1:])
    kept = HALF + 'keep_fp32 = ["Softmax", "Tanh"]'
    project.matrix(runtime(NEW), model("unnamed.onnx", kept), model("builtin:control_flow", kept))
    assert [0 < cell["against_original"]["max_abs_error"] < 0.02 for cell in project.cells(code=0)[1::2]] == [True] * 2


def test_an_invalid_variant_is_the_converters_fault_and_no_runtimes(project):
    project.matrix(runtime(NEW), model("builtin:control_flow", HALF + 'keep_fp32 = ["If"]'))
    assert "the fp16 converter made an invalid model" in project.cells(code=3)[1]["message"]


def test_spelled_out_norms_that_share_an_exponent_still_load_in_float16(project):
    proto = onnx.load(FAULTS / "ort-fp16-layernorm-pair" / "model.onnx")
    for tensor in proto.graph.initializer:
        tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor).astype("f"), tensor.name))
    for item in (*proto.graph.input, *proto.graph.output):
        item.type.tensor_type.elem_type = FLOAT
    onnx.save(proto, project.folder / "m.onnx")
    project.matrix(runtime(OLD, NEW), model("m.onnx", HALF))
    assert "Pow and ReduceMean stay float32" in project.cells(code=0)[3]["notes"][0]
