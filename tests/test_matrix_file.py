import contextlib

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from onnx_matrix import MatrixError
from onnx_matrix._plan.matrix_file import read_matrix, validated
from onnx_matrix._plan.model_files import model_specs
from onnx_matrix_schemas import matrix as schema
from samples import NEW, model, one_op, runtime

CLEAN = '[[runtime]]\nname = "onnxruntime"\nversions = ["1.24"]\ndevices = ["cpu"]\n[[model]]\npath = "builtin:cnn"\n'


def read(tmp_path, content):
    (tmp_path / "m.toml").write_bytes(content.encode() if isinstance(content, str) else content)
    return read_matrix(tmp_path / "m.toml")


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace("cpu", "CPU").replace("onnxruntime", "ONNX Runtime"),
        CLEAN.replace("onnxruntime", " ort ").replace("1.24", " v1.24 "),
        CLEAN.replace('["1.24"]', '"1.24.*"').replace('["cpu"]', '"cpu"'),
    ],
)
def test_a_matrix_reads_the_same_however_it_was_saved(tmp_path, saved):
    assert read(tmp_path, saved).matrix == read(tmp_path, CLEAN).matrix


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (CLEAN.replace('"1.24"', "1.20"), "line 3: .*in quotes: unquoted, 1.20"),
        (CLEAN.replace('"1.24"', "1.24.4"), "line 3: .*versions in quotes"),
        (CLEAN.replace('"cpu"', "“cpu”"), "line 4: curly quotes"),
        (CLEAN + 'against = "builtin:cnm"', 'line 7: .*against: there is no builtin model "cnm"; did you mean "cnn"'),
        (CLEAN + 'samples = "matrix.toml"\ntokenizer = "builtin:cnn"', "line 8: .*tokenizer: no such file"),
        (CLEAN.replace("builtin:cnn", r"C:\new\test.onnx"), "line 6: .*backslash"),
        (CLEAN.replace("builtin:cnn", r"C:\Users\m.onnx"), "line 6: .*backslash"),
        (CLEAN + "fail_on = []", "top of the file"),
        (runtime(NEW, name="openvino", extra='provider = "cuda"') + model("builtin:cnn"), "openvino would ignore"),
        (runtime(NEW, extra="properties = { A = 1 }") + model("builtin:cnn"), "onnxruntime would ignore"),
        (runtime(NEW, extra='devices = ["npu"]') + model("builtin:cnn"), "npu needs a provider"),
        (runtime(NEW, extra='packages = ["--index-url=x"]') + model("builtin:cnn"), "options are not accepted"),
        (runtime(NEW, extra='packages = ["a\\n--no-index"]') + model("builtin:cnn"), "packages"),
        (runtime(NEW, extra='packages = ["onnxruntime-openvino"]') + model("builtin:cnn"), 'provider = "openvino"'),
        (runtime(NEW, extra="session_options = { io_bindng = true }") + model("builtin:cnn"), 'mean "io_binding"'),
        ("#" * 5_000_000, "limit of 4 MiB"),
        ("a = " + "[" * 5000, "m.toml"),
    ],
    ids=lambda value: value[-25:],
)
def test_a_mistake_is_named_with_its_mend(tmp_path, text, said):
    with pytest.raises(MatrixError, match=said):
        read(tmp_path, text)


def test_all_mistakes_come_at_once_and_nothing_runs(project):
    project.matrix(runtime(NEW, name="openvinno"), runtime(NEW, extra="devises = []"), model("absent.onnx"))
    said = project.run("matrix.toml", code=2).stderr
    assert 'did you mean "openvino"' in said
    assert 'runtime[2].devises: unknown key; did you mean "devices"' in said
    assert "model[1].path: no ONNX file" in said
    assert not (project.folder / "results").exists()


def test_files_globs_folders_and_sweeps_get_distinct_names(tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    for name in ("zoo/bert/model.onnx", "zoo/a.onnx", "mes modèles/é.onnx", "x/b.onnx", "y/b.onnx"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        one_op(tmp_path / name)
    entries = [
        model("zoo"),
        model("~/mes modèles/*.onnx"),
        model("x\\b.onnx"),
        model("y/b.onnx", "dims = { n = [1, 2] }"),
    ]
    file = read(tmp_path, runtime(NEW) + "".join(entries))
    names = [spec.name for spec in model_specs(file.matrix.model, tmp_path, 1)]
    assert names == ["a", "bert", "é", "x/b", "y/b[n=1]", "y/b[n=2]"]


def test_too_many_cells_are_refused_before_they_are_listed(tmp_path):
    sizes = list(range(1000))
    file = read(tmp_path, runtime(NEW) + model("builtin:cnn", f"dims = {{ a = {sizes}, b = {sizes}, c = {sizes} }}"))
    with pytest.raises(MatrixError, match="1,000,000,000 cells are past the limit"):
        model_specs(file.matrix.model, tmp_path, 1)


LEAVES = st.booleans() | st.integers() | st.floats() | st.text(max_size=8) | st.sampled_from(["cpu", "1.24", "qnn"])
VALUES = st.recursive(
    LEAVES,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=4,
)


def table(kind):
    return st.dictionaries(st.sampled_from([name for name in kind.model_fields if name != "path"]), VALUES, max_size=3)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])
@given(table(schema.Matrix), table(schema.Runtime), table(schema.Model))
def test_any_document_is_a_matrix_or_a_matrix_error(tmp_path, top, entry, row):
    document = {"runtime": [{"name": "ort", **entry}], "model": [{"path": "builtin:cnn", **row}], **top}
    with contextlib.suppress(MatrixError):
        assert validated(document, tmp_path).matrix.runtime
