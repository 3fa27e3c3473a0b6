"""Samples that are cut short, empty, misshapen or too many, and loaders that fail."""

import io
import json
import tracemalloc

import duckdb
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from onnx_matrix._inputs.subject import prepare
from onnx_matrix._plan.model_files import model_specs
from onnx_matrix._system.errors import BadInput
from onnx_matrix._system.progress import Progress
from onnx_matrix_schemas.matrix import Model
from samples import FLOAT, one_op

CSV = b"a,b\n1.5,2\n3,4\n5,6\n"
seeded = settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.fixture
def read(tmp_path):
    def samples_in(name, content=None, timeout=60):
        if content is not None:
            (tmp_path / name.partition(":")[0]).write_bytes(content)
        one_op(tmp_path / "m.onnx", "Identity", *((8, ["n"]) if name.endswith(".txt") else (FLOAT, ["n", 2])))
        [spec] = model_specs([Model(path="m.onnx", samples=name)], tmp_path, 1)
        return [s.calls[0]["x"].tolist() for s in prepare(spec, 0, Progress(), timeout=timeout).workload.samples]

    return samples_in


def npz(**arrays):
    np.savez(file := io.BytesIO(), **arrays)
    return file.getvalue()


def parquet(folder, query="from (values (1.5, 2), (3, 4)) t(a, b)"):
    duckdb.sql(query).write_parquet(str(folder / "made.parquet"))
    return (folder / "made.parquet").read_bytes()


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("rows.csv", b"", r"rows\.csv: the file is empty"),
        ("rows.csv", CSV + b"7", r"rows\.csv.*line 5"),
        ("rows.csv", CSV + b"7,8,9\n", r"rows\.csv.*line 5"),
        ("rows.jsonl", b'{"a": 1, "b": 2}\n{"a": 3, "b"', r"rows\.jsonl.*(line|record/value) [23]"),
        ("rows.jsonl", b'{"x": [1, 2]}\n{"x": [1, 2, 3]}\n', r"rows\.jsonl, row 2"),
        ("rows.parquet", b"PAR1", r"rows\.parquet: not a table"),
        ("lines.txt", b"\n \n", r"lines\.txt: the file is empty"),
        ("lines.txt", b"one\n" + b"x" * 1_000_001, r"lines\.txt, line 2: past the limit"),
        ("call.npz", npz(x=np.ones((1, 2)))[:-30], r"call\.npz: not an \.npz"),
        ("call.npz", npz(x=np.ones((1, 3))), r"call\.npz.*\[1, 3\]"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\\" not in value else "",
)
def test_a_damaged_file_is_named_with_its_place(read, name, content, said):
    with pytest.raises(BadInput, match=said):
        read(name, content)


@pytest.mark.parametrize("name", ["long.csv", "long.txt", "long.parquet", "long.npz", "large.csv"])
def test_too_much_is_refused_before_it_is_read(read, tmp_path, name):
    contents = {
        "long.parquet": lambda: parquet(tmp_path, "select 1 a, 2 b from range(1000001)"),
        "long.npz": lambda: npz(a=np.ones(1_000_001, "i1"), b=np.ones(1_000_001, "i1")),
    }
    with (tmp_path / name).open("wb") as file:
        file.truncate(2**31) if name == "large.csv" else file.write(contents.get(name, lambda: b"1,2\n" * 10**6 * 2)())
    tracemalloc.start()
    with pytest.raises(BadInput, match=rf"{name}: .*past the limit of (a million samples|256 MiB)"):
        read(name)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("raise KeyError('k')", r"load\.py, line 4: the loader raised KeyError"),
        ("import nowhere", "add loader_python"),
        ("time.sleep(600)", r"load\.py, sample 2: the loader gave nothing within 3 s"),
        ("os._exit(9)", r"load\.py, sample 2: the loader exited with code 9"),
        ("yield os", "raised TypeError: it gave a module"),
        ("yield {'x': [1, 2, 3]}", r"load\.py, sample 2"),
    ],
)
def test_a_loader_that_fails_is_named(read, body, said):
    text = f"import os, time\ndef samples():\n  print('hello'); yield {{'x': [1, 2]}}\n  {body}\n"
    with pytest.raises(BadInput, match=said):
        read("load.py:samples", text.encode(), timeout=3 if "sleep" in body else 60)


def test_a_loader_may_use_processes_and_give_more_than_the_model_takes(read):
    text = """
import multiprocessing, pathlib
def row(number):
    return {"x": [number, 2], "path": pathlib.Path("a")}
def samples():
    with multiprocessing.Pool(2) as pool:
        return pool.map(row, [0, 1])
def one():
    return row(5)
"""
    assert read("load.py:samples", text.encode()) == [[[0, 2]], [[1, 2]]] and read("load.py:one") == [[[5, 2]]]


@seeded
@given(st.lists(st.tuples(*[st.floats(width=32, allow_nan=False, allow_infinity=False)] * 2), min_size=1, max_size=5))
def test_numbers_come_from_each_kind_of_table_as_they_were_written(read, rows):
    files = {
        "rows.csv": "a,b\n" + "".join(f"{a!r},{b!r}\n" for a, b in rows),
        "rows.jsonl": "".join(json.dumps({"a": a, "b": b}) + "\n" for a, b in rows),
    }
    for name, text in files.items():
        assert read(name, text.encode()) == [[list(row)] for row in rows]


@seeded
@given(st.lists(st.text(st.characters(categories=("L", "N", "P", "S")), min_size=1), min_size=1, max_size=5))
def test_lines_of_text_come_as_they_were_written(read, lines):
    assert read("lines.txt", "\r\n".join(lines).encode()) == [[line] for line in lines]


@pytest.mark.parametrize("name", ["rows.csv", "rows.jsonl", "rows.parquet", "rows.npz", "lines.txt"])
@seeded
@given(st.floats(0, 1), st.integers(0, 40), st.binary(max_size=4))
def test_any_damage_gives_samples_or_a_message_that_names_the_file(read, tmp_path, name, place, removed, added):
    whole = {
        "rows.jsonl": lambda: b'{"a": 1.5, "b": 2}\n{"a": 3, "b": 4}\n',
        "rows.parquet": lambda: parquet(tmp_path),
        "rows.npz": lambda: npz(x=np.ones((2, 2), "f")),
    }.get(name, lambda: CSV)()
    start, said = int(place * len(whole)), name
    try:
        assert read(name, whole[:start] + added + whole[start + removed :])
    except BadInput as error:
        said = str(error)
    assert name in said
