"""A table gives the rows that its author meant, or a message that names the key that settles it."""

import gzip
import json
import subprocess
import sys

import numpy as np
import onnx
import openpyxl
import pytest
import tokenizers

from onnx_matrix._inputs.subject import prepare
from onnx_matrix._plan.matrix_file import read_matrix
from onnx_matrix._plan.model_files import model_specs
from onnx_matrix._system.errors import Error
from onnx_matrix._system.progress import Progress

THREE = "(float[N,3] x) => (float[N,3] y) { y = Neg(x) }"
TEXT = "(string[N] s) => (string[N] y) { y = Identity(s) }"
ROWS = [[1.5, 2500, -0.25], [4.5, 12000, 0.5]]


@pytest.fixture
def fed(tmp_path):
    def read(name, content, keys="", graph=THREE):
        if content is not None:
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> g {graph}'), tmp_path / "m.onnx")
        entry = f'[[runtime]]\nname = "ort"\n[[model]]\npath = "m.onnx"\nsamples = "{name}"\n{keys}'
        (tmp_path / "m.toml").write_text(entry)
        (spec,) = model_specs(read_matrix(tmp_path / "m.toml").matrix.model, tmp_path, 1)
        feeds = [sample.calls[0] for sample in prepare(spec, 0, Progress(), timeout=60).workload.samples]
        return [value[0] if value.dtype == object else value[0].tolist() for feed in feeds for value in feed.values()]

    return read


@pytest.mark.parametrize(
    ("name", "content", "keys"),
    [
        ("r.csv", "1.5,2500,-0.25\n4.5,12000,0.5", ""),
        ("r.csv", "a, b, c\n1.5, 2500, -.25\n\n4.5, 1.2E4, 0.5\n", ""),
        ("r.csv", "1,5;2.500;-0,25\n4,5;12.000;0,5\n", ""),
        ("r.csv", "Sales, by year\n\na;b;c;\n1,5;2 500;-0,25;\n4,5;12\xa0000;0,5;\n", ""),
        ("r.csv", 'a,b,c\n1.5,"2,500",-0.25\n4.5,"12,000",0.5\n', ""),
        ("r.csv", 'a,b,c\n"1,5",2500,"-0,25"\n"4,5",12000,"0,5"\n', ""),
        ("r.csv", '"Sales, by year",,\n,,\na,b,c\n1.5,2500,-0.25\n4.5,12000,0.5\n,,\n', ""),
        ("r.csv", "sep=;\r\na;b;c\r\n1.5;2500;-0.25\r\n4.5;12000;0.5\r\n".encode("utf-16"), ""),
        ("r.csv", ",0,1,2\n0,1.5,2500,-0.25\n1,4.5,12000,0.5\n", ""),
        ("r.csv", "0,1,2\n1.5,2500,-0.25\n4.5,12000,0.5\n", "header = true"),
        ("r.csv", "1.5e+00 2.5e+03 -2.5e-01\n4.5e+00 1.2e+04 5.0e-01\n", ""),
        ("r.csv", "id,c,b,a\nk,-0.25,2500,1.5\nl,0.5,12000,4.5\n", 'columns = ["a", "b", "c"]'),
        ("r.csv", "1.5,2500,-0.25,no\n4.5,12000,0.5,yes", 'header = false\ncolumns = ["a","b","c","d"]\nlabels = "d"'),
        ("r.csv", "1,2,3\n7,8,9\n1.5,2500,-0.25\n4.5,12000,0.5\n", "header = 2"),
        ("r.csv", "x,y,z\n1.5,2500,-0.25\n4.5,12000,0.5\n", ""),
        ("r.csv", ",400,410,425\n0,1.5,2500,-0.25\n1,4.5,12000,0.5\n", ""),
        ("r.csv", "# a b c\n1.5 2500 -0.25\n4.5 12000 0.5\n", ""),
        ("r.dat", "1.5:2500:-0.25\n4.5:12000:0.5\n", 'separator = ":"'),
        ("r.CSV.gz", gzip.compress(b"a,b,c\n1.5,2500,-0.25\n4.5,12000,0.5\n", mtime=0), ""),
        ("r.json", json.dumps(ROWS, indent=2), ""),
        ("r.json", json.dumps([dict(zip("abc", row, strict=True)) for row in ROWS]), ""),
        ("r.json", json.dumps({"columns": [*"abc"], "index": [0, 1], "data": ROWS}), ""),
        ("r.json", json.dumps({key: {"0": ROWS[0][at], "1": ROWS[1][at]} for at, key in enumerate("abc")}), ""),
        ("r.jsonl", '{"a": 1.5, "b": 2500, "c": -0.25}\n\n{"c": 0.5, "b": "12000", "a": 4.500}\n', ""),
    ],
)
def test_the_same_rows_however_they_were_saved(fed, name, content, keys):
    assert fed(name, content, keys) == ROWS


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("0,1,2\n1.5,2.5,3.5\n", "line 1: .*header = true"),
        ("?,2,1.5\n1.5,2.5,3.5\n", "line 1: .*header = true"),
        ("2024,2025,2026\n1.5,2.5,3.5\n", "line 1: .*header = true"),
        ("400,410,420\n1.5,2.5,3.5\n", "line 1: .*header = true"),
        ("Preis\n1,5,2\n2,25,3\n", "line 1: this has fewer cells"),
        ("\u30c6\u30b9\u30c8,b,c\n1,2,3\n".encode("shift_jis"), "encoding = "),
        ("1.5,abc,3\n1.5,2.5,3.5\n", "line 1: .*header = true"),
        ("a;b;c\n1;2.500;3\n", 'row 1, column "b": .*decimal = '),
        ('a,b,c\n1,"2,500",3\n', 'row 1, column "b": .*decimal = '),
        ("a;b;c\n1,5;2.5;3\n", 'column "b": .*decimal mark'),
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n", "line 3: has 2 cells"),
        ('a,b,c\n1,2,3\n4,"5,6\n', "line 3: .*quote"),
        (",a,b\n0,1.5,2.5\n1,3.5,4.5\n", "takes 3 columns, but there are 2"),
        ("a,b,c\n1,1_0,3\n", "not a number"),
        ("\u0446\u0435\u043d\u0430,b,c\n1,2,3\n".encode("cp1251"), "encoding = "),
        ("a,b,c\n1,2,3\n".encode("utf-16-le"), "encoding = "),
    ],
)
def test_what_is_unclear_is_named_with_its_key(fed, content, said):
    with pytest.raises(Error, match=f"r.csv.*{said}"):
        fed("r.csv", content)


def test_a_gap_in_the_first_row_does_not_make_it_a_header(fed):
    assert np.array_equal(fed("r.csv", "1.5,,\n4,5,6\n7,8,9\n"), [[1.5, np.nan, np.nan], [4, 5, 6], [7, 8, 9]], True)


def test_text_arrives_as_written(fed):
    lines = '{"s": "10-11-12"}\n{"s": "hello"}\n{"s": 1.50}\n{"s": true}\n{"s": " 007"}\n'
    assert fed("r.jsonl", lines, graph=TEXT) == ["10-11-12", "hello", "1.50", "true", " 007"]
    assert fed("r.csv", 'S\n007\n"a, ""b""\nc"\nNA\n', graph=TEXT) == ["007", 'a, "b"\nc', "NA"]
    assert fed("r.csv", 'id, s\n1, a\n2, "b, c"\n', graph=TEXT) == ["a", "b, c"]
    assert fed("r.csv", "review\ngood film\n", "header = true", TEXT) == ["good film"]
    assert fed("r.csv", "s\nwidget; 10\ngadget; 20\n", graph=TEXT) == ["widget; 10", "gadget; 20"]
    assert fed("r.csv", "s,n\nAction|Drama,1\nComedy|Crime,2\n", graph=TEXT) == ["Action|Drama", "Comedy|Crime"]
    assert fed("r.csv", 's\na\n""\n\nb\n', graph=TEXT) == ["a", "", "b"]
    assert fed("r.csv", "Paris,\nRome,3\n", 'header = false\ncolumns = ["s", "n"]', TEXT) == ["Paris", "Rome"]
    assert fed("r.csv", "s\n\u0446\u0435\n".encode("cp1251"), 'encoding = "cp1251"', TEXT) == ["\u0446\u0435"]
    with pytest.raises(Error, match="header = true"):
        fed("r.csv", "Great\ngood film\nbad film\n", graph=TEXT)


def test_json_keeps_a_row_of_nulls_and_is_never_transposed(fed):
    assert len(fed("r.jsonl", '{"a": null, "b": null, "c": null}\n{"a": 1, "b": 2, "c": 3}')) == 2
    with pytest.raises(Error, match="orient="):
        fed("r.json", json.dumps({row: dict.fromkeys("abc", 1) for row in "klm"}))


def test_a_workbook(fed, tmp_path):
    book = openpyxl.Workbook()
    for row in (["Sales"], [], [*"abc"], ROWS[0], [], ["4.5", 12000, 0.5]):
        book.active.append([None, *row])
    book.save(tmp_path / "r.xlsx")
    assert fed("r.xlsx", None) == ROWS
    book.create_sheet("Sums").append([1, 2, "=A1+B1"])
    book.save(tmp_path / "r.xlsx")
    assert fed("r.xlsx", None, 'sheet = "sheet"') == ROWS
    for keys, said in (("", "Add sheet = "), ('sheet = "Sums"', "line 1: a formula")):
        with pytest.raises(Error, match=said):
            fed("r.xlsx", None, keys)


def test_a_json_array_past_the_limit_is_refused_before_a_row_is_read(fed):
    with pytest.raises(Error, match="1,000,001 rows are past the limit"):
        fed("r.json", "[" + '{"a":"x"},' * 1_000_000 + "{}]")


def test_a_tokenizer_keeps_its_side_of_truncation_and_its_pad_token(fed, tmp_path):
    vocabulary = {"<unk>": 0, "a": 1, "b": 2, "c": 3, "d": 4, "<pad>": 5}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unk_token="<unk>"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.truncation = tokenizers.Truncation(100, direction="left")
    tokenizer.save(str(tmp_path / "t.json"))
    fixed = "(int64[1,3] input_ids) => (int64[1,3] y) { y = Neg(input_ids) }"
    assert fed("r.txt", "a b c d\na", 'tokenizer = "t.json"', fixed) == [[2, 3, 4], [1, 5, 5]]
    few_positions = """(int64[1,L] input_ids) => (float[1,L,1] y)
        <float[5,1] position_embeddings = {0,1,2,3,4}> { y = Gather(position_embeddings, input_ids) }"""
    assert fed("r.txt", "a b c d a b c d", 'tokenizer = "t.json"', few_positions) == [[2, 3, 4]]


@pytest.mark.slow
def test_a_loader_runs_in_the_projects_environment(fed, tmp_path):
    uv = [sys.executable, "-m", "uv", "-q"]
    subprocess.run([*uv, "venv", "--python", sys.executable, ".venv"], cwd=tmp_path, check=True)
    subprocess.run([*uv, "pip", "install", "--python", ".venv", "numpy<2"], cwd=tmp_path, check=True)
    (next(tmp_path.glob(".venv/**/site-packages")) / "own_scaling.py").write_text(f"ROWS = {ROWS}")
    (tmp_path / "load.py").write_text("import numpy, own_scaling\nsamples = map(numpy.array, own_scaling.ROWS)")
    with pytest.raises(Error, match=r"own_scaling.*loader_python"):
        fed("load.py:samples", None)
    assert fed("load.py:samples", None, 'loader_python = ".venv"') == ROWS


def test_what_may_have_been_data_is_left_out_with_a_note(fed, tmp_path):
    def notes(content):
        assert fed("r.csv", content) == ROWS
        (spec,) = model_specs(read_matrix(tmp_path / "m.toml").matrix.model, tmp_path, 1)
        remarks = prepare(spec, 0, Progress(), timeout=60).remarks
        return [(remark.kind, *remark.details[1:]) for remark in remarks if remark.kind != "columns_in_order"]

    assert notes(",a,b,c,\n0,1.5,2500,-0.25,\n\n1,4.5,12000,0.5,\n,,,,\n") == []
    assert notes("a,b,c\n1.5,2500,-0.25\n,,\n,,\n4.5,12000,0.5\n") == [("empty_rows", "2", "3")]
    assert notes("a,,b,c\n1.5,,2500,-0.25\n4.5,9,12000,0.5\n") == [("unnamed_column", "2")]


def test_digits_may_be_grouped_as_in_india(fed):
    assert fed("r.csv", 'a,b,c\n"2,500","12,34,567","1,00,000.5"\n') == [[2500, 1234567, 100000.5]]
