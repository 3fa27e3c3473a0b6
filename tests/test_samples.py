"""Data sets, task measures, chains and generation, on real runtimes."""

import json
import re
import subprocess

import duckdb
import numpy as np
import onnx
import pytest

from samples import DATA, FAULTS, FLOAT, INT64, NEW, OLD, model, node, one_op, port, python_of, runtime, save
from test_cluster import cluster

BOTH = runtime(OLD, NEW)
ROWS = [(1.5, 0.25, 0), (0.5, 2.0, 1), (3.0, 1.0, 0), (-1.0, 0.5, 0)]
CLEAN = "a,b,Label\n" + "".join(f"{a},{b},{label}\n" for a, b, label in ROWS)
ACCURACY = 'labels = "label"\nagreement = { metric = "accuracy", most_drop = 0.01 }\n'


def larger_column(folder):
    """Right on three of ROWS."""
    nodes = [node("ArgMax", ["x"], ["y"], axis=1, keepdims=0)]
    return save(folder / "larger.onnx", nodes, [port("x", FLOAT, ["n", 2])], [port("y", INT64, ["n"])])


def test_a_table_gives_the_same_accuracy_however_it_was_saved(project):
    folder = project.folder
    files = {
        "clean.csv": CLEAN.encode(),
        "european.csv": CLEAN.replace(",", ";").replace(".", ",").encode("utf-8-sig"),
        "titled.csv": f"Customers\r\n\r\n{CLEAN}\n\n".encode(),
        "padded.csv": f"Customers,,\n,,\n{CLEAN}  \n,,\n".encode(),
        "wide.tsv": CLEAN.replace(",", "\t").encode("utf-16"),
        "rows.jsonl": "".join(json.dumps({"a": a, "b": b, "label": c}) + "\n" for a, b, c in ROWS).encode(),
        "loader.py": f"def samples():\n  for a, b, c in {ROWS}:\n    yield {{'x': [a, b], 'label': c}}".encode(),
    }
    for name, content in files.items():
        (folder / name).write_bytes(content)
    duckdb.read_csv(str(folder / "clean.csv")).write_parquet(str(folder / "rows.parquet"))
    np.savez(folder / "columns.npz", **dict(zip(("a", "b", "label"), zip(*ROWS, strict=True), strict=True)))
    names = [name.replace(".py", ".py:samples") for name in (*files, "rows.parquet", "columns.npz")]
    path = larger_column(folder)
    project.matrix(BOTH, *(model(path, f'name = "{name}"\nsamples = "{name}"\n{ACCURACY}') for name in names))
    found = {
        (cell["model"], cell["workload"]["samples"], cell["accuracy"]["agreement"]["value"])
        for cell in project.cells(code=0)
    }
    assert found == {(name, 4, 0.75) for name in names}
    assert "x takes the columns in the file's order: a, b" in (folder / "results" / "report.json").read_text("utf-8")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (CLEAN.replace("2.0", "n/a?"), r"rows\.csv, row 2, column .b.: this is not a number"),
        (CLEAN.replace("Label", "truth"), r"rows\.csv.*label"),
        ("a,b,c,label\n1,2,3,0\n", r"rows\.csv.*takes 2 columns"),
        ("a,b,label\n", r"rows\.csv"),
    ],
)
def test_a_bad_table_is_named_with_its_place(project, text, said):
    (project.folder / "rows.csv").write_text(text)
    project.matrix(runtime(NEW), model(larger_column(project.folder), f'samples = "rows.csv"\n{ACCURACY}'))
    (cell,) = project.cells(code=3)
    assert cell["status"] == "bad_input" and re.search(said, cell["message"])


def one_bad_among(folder, count, bad):
    """The fault is of a value that does not fit the narrow type. Only one sample has one."""
    name = "ort-cast-narrow-then-widen"
    provoking = dict(np.load(FAULTS / name / "inputs.npz"))
    (folder / "calls").mkdir()
    for index in range(count):
        harmless = {key: np.full_like(value, index % 7) for key, value in provoking.items()}
        np.savez(folder / "calls" / f"{index}.npz", **(provoking if index == bad else harmless))
    return model(FAULTS / name / "model.onnx", 'samples = "calls"')


def test_one_bad_sample_among_300_is_found_named_and_explained(project):
    project.matrix(runtime(NEW, "1.16.3"), one_bad_among(project.folder, 300, bad=217))
    workload = project.cells(code=1)[1]["workload"]
    assert (workload["samples"], workload["failed"]) == (300, 1)
    assert [note["source"] for note in workload["worst"]] == ["217.npz"]
    said = project.run("explain", "matrix.toml").stdout
    assert "217.npz" in said and "Cast" in said


def test_a_data_set_is_split_across_dask_workers(project):
    project.matrix(runtime(NEW, "1.16.3"), one_bad_among(project.folder, 2100, bad=2050))
    with cluster(project, 2) as (address, _):
        workload = project.cells("--scheduler", address, code=1)[1]["workload"]
    assert (workload["samples"], workload["failed"], workload["worst"][0]["source"]) == (2100, 1, "2050.npz")


def test_resume_and_shards_see_the_samples(project):
    (project.folder / "rows.csv").write_text(CLEAN)
    project.matrix(BOTH, model(larger_column(project.folder), f'samples = "rows.csv"\n{ACCURACY}'))
    shards = [project.cells("--shard", f"{index}/2", "--out", f"shard{index}") for index in (1, 2)]
    assert {cell["workload"]["samples"] for cells in shards for cell in cells} == {4}
    project.cells(code=0)
    (project.folder / "rows.csv").write_text(CLEAN + "0,9,1\n")
    assert [cell["accuracy"]["agreement"]["value"] for cell in project.cells("--resume", code=0)] == [0.8, 0.8]


def test_a_sample_that_the_baseline_rejects_is_named_and_is_no_finding(project):
    nodes, ports = [node("Gather", ["table", "i"], ["y"])], ([port("i", INT64, [1])], [port("y", FLOAT, [1])])
    path = save(project.folder / "lookup.onnx", nodes, *ports, table=np.float32([1, 2, 3]))
    (project.folder / "rows.csv").write_text("i\n0\n99\n" + "2\n" * 8)
    project.matrix(BOTH, model(path, 'samples = "rows.csv"'), measure='preset = "quick"\nbudget = 1\nmargin = 0.9')
    cell = project.cells(code=0)[1]
    assert (cell["workload"]["compared"], cell["workload"]["rejected"]) == (9, 1) and cell["latency"]["p50_ms"] > 0
    assert "row 2" in cell["workload"]["first_rejected"][0]["source"]


def test_state_is_fed_back_from_call_to_call(project):
    nodes = [node("Add", ["x", "total"], ["next_total"])]
    inputs = [port(name, FLOAT, [1]) for name in ("x", "total")]
    path = save(project.folder / "sum.onnx", nodes, inputs, [port("next_total", FLOAT, [1])])
    (project.folder / "calls").mkdir()
    for index in range(1, 13):
        np.savez(project.folder / "calls" / f"{index}.npz", x=[index], next_total=[index * (index + 1) // 2])
    keys = 'samples = "calls"\n'
    project.matrix(
        BOTH,
        model(path, f'name = "fed"\n{keys}feedback = {{ total = "next_total" }}'),
        model(path, f'name = "unfed"\n{keys}values = {{ total = 0 }}'),
    )
    assert [cell["verdict"] for cell in project.cells(code=1)] == ["pass", "pass", "mismatch", "mismatch"]


def test_the_serving_controls_match_with_no_inputs_given(project):
    extensions = 'packages = ["onnxruntime-extensions"]\ncustom_ops = ["onnxruntime_extensions"]'
    project.matrix(runtime(OLD, NEW, extra=extensions), model(DATA / "serving" / "*-control-*" / "model.onnx"))
    report = project.json("matrix.toml", code=0)
    assert [cell["accuracy"]["verdict"] for cell in report["cells"][1::2]] == ["match", "match"]


def counting_decoder(path, stumble=0.0):
    """After token n it says n + 1. With ``stumble`` it prefers 0 after 4, by that much."""
    table = np.roll(np.eye(16, dtype=np.float32), 1, axis=1)
    table[4, 0] = stumble and 1 + stumble
    ports = [port("input_ids", INT64, [1, "length"])], [port("logits", FLOAT, [1, "length", 16])]
    return save(path, [node("Gather", ["table", "input_ids"], ["logits"])], *ports, table=table)


def test_generation_reports_the_first_token_that_differs(project):
    old, new = counting_decoder(project.folder / "old.onnx"), counting_decoder(project.folder / "new.onnx", 0.5)
    (project.folder / "prompts.py").write_text("samples = [{'input_ids': [[1, 2]]}, {'input_ids': [[7]]}]")
    keys = f'against = "{old.name}"\nsamples = "prompts.py:samples"\ngenerate = {{ tokens = 5 }}'
    project.matrix(runtime(NEW), model(new, keys))
    cell = project.cells(code=1)[-1]
    assert (cell["generation"]["differing"], cell["accuracy"]["agreement"]["value"]) == (1, 0.5)
    (divergence,) = cell["generation"]["divergences"]
    assert (divergence["baseline_token"], divergence["token"], divergence["margin"]) == (None, None, 1)
    assert cell["generation"]["tokens_per_s"] > 0


def test_against_compares_two_files_by_each_measure_of_vectors(project):
    rng = np.random.default_rng(0)
    rows, weight = rng.standard_normal((60, 8), np.float32), rng.standard_normal((8, 8), np.float32)
    weights = {"old": weight, "new": np.round(weight * 2) / 2}
    for name, value in weights.items():
        ports = [port("x", FLOAT, ["n", 8])], [port("y", FLOAT, ["n", 8])]
        save(project.folder / f"{name}.onnx", [node("MatMul", ["x", "w"], ["y"])], *ports, w=value)
    np.savez(project.folder / "rows.npz", **{f"c{index}": column for index, column in enumerate(rows.T)})
    old, new = (rows @ value / np.linalg.norm(rows @ value, axis=1, keepdims=True) for value in weights.values())
    nearest = [np.argsort(-(side @ side.T))[:, 1:11] for side in (old, new)]
    truth = {
        "cosine": (old * new).sum(axis=1).min(),
        "neighbours": np.mean([len(set(a) & set(b)) / 10 for a, b in zip(*nearest, strict=True)]),
        "label": np.mean(old.argmax(axis=1) == new.argmax(axis=1)),
    }
    keys = 'name = "{0} {1}"\nagainst = "old.onnx"\nsamples = "rows.npz"\n'
    keys += 'agreement = {{ metric = "{0}", at_least = {1} }}'
    project.matrix(runtime(NEW), *(model("new.onnx", keys.format(name, b)) for name in truth for b in (0.5, 0.9999)))
    cells = project.cells(code=1)
    assert [cell["verdict"] for cell in cells] == ["pass", "mismatch"] * 3
    assert [cell["accuracy"]["agreement"]["value"] for cell in cells[::2]] == pytest.approx([*truth.values()], abs=1e-5)


def test_the_suggested_agreement_for_int8_search_passes_when_pasted(project):
    sentences = re.findall(
        r"[A-Z][a-z ,]{30,120}\.", (DATA.parent.parent / "docs" / "reference" / "judging.md").read_text("utf-8")
    )
    (project.folder / "lines.txt").write_text("\n".join(sentences[:12]))
    hub = "hf://Xenova/all-MiniLM-L6-v2"
    entry = model(f"{hub}/onnx/model_quantized.onnx", f'samples = "lines.txt"\ntokenizer = "{hub}/tokenizer.json"')
    project.matrix(BOTH, entry)
    accuracy = project.cells()[1]["accuracy"]
    if accuracy["verdict"] == "match":
        pytest.skip("these releases round alike on this processor")
    assert accuracy["cause"] == "rounding" and accuracy["suggested"]["at_least"] > 0.9
    project.matrix(BOTH, entry + re.search("agreement = {.*}", accuracy["reason"])[0])
    project.cells(code=0)


def test_an_ort_file_an_npy_input_and_an_overridden_initializer(project):
    folder = project.folder
    (folder / "negate" / "onnx").mkdir(parents=True)
    plain = one_op(folder / "negate" / "onnx" / "model.onnx")
    ports = [port(name, FLOAT, [4]) for name in ("x", "bias", "y")]
    biased = save(
        folder / "biased.onnx", [node("Add", ["x", "bias"], ["y"])], ports[:2], ports[2:], bias=np.ones(4, "f")
    )
    onnx.checker.check_model(biased)
    np.save(folder / "x.npy", np.ones(4, "f"))
    np.savez(folder / "negated.npz", y=-np.ones(4, "f"))
    np.savez(folder / "in.npz", x=np.ones(4, "f"), bias=np.full(4, 5, "f"))
    np.savez(folder / "six.npz", y=np.full(4, 6, "f"))
    convert = "import onnxruntime as o; s = o.SessionOptions(); s.optimized_model_filepath = 'small.ort'; "
    subprocess.run(
        [python_of(project, OLD), "-c", f"{convert}o.InferenceSession({str(plain)!r}, s)"], cwd=folder, check=True
    )
    given = 'inputs = "x.npy"\nexpected = "negated.npz"'
    project.matrix(
        runtime(NEW),
        model(plain, given),
        model("small.ort", given),
        model(biased, 'inputs = "in.npz"\nexpected = "six.npz"'),
    )
    found = {cell["model"]: cell["accuracy"]["verdict"] for cell in project.cells(code=0)}
    assert found == dict.fromkeys(("negate", "small", "biased"), "match")
