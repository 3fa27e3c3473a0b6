"""What must not end in a yes, and what must not reach a report, on real runtimes."""

import numpy as np
import pytest

from samples import FAULTS, NEW, OLD, model, parsed, runtime

FOREST = FAULTS / "ort-forest-binary-probabilities" / "model.onnx"
TEXT = """(string[N] text) => (float[N,2] score) {
    words = com.microsoft.Tokenizer<mark=0, mincharnum=1, pad_value="#", tokenexp="%s">(text)
    counts = TfIdfVectorizer<mode="TF", min_gram_length=1, max_gram_length=1, max_skip_count=0, ngram_counts=[0],
        ngram_indexes=[0,1,2], pool_strings=["chargeback","firmware","invoiced"]>(words)
    score = MatMul(counts, w) }"""


def kinds(report):
    return [(answer["answer"], [reason["kind"] for reason in answer["reasons"]]) for answer in report["answers"]]


@pytest.mark.parametrize(("pattern", "answer"), [("[a-z]+", ("yes", [])), ("Q+", ("unknown", ["inputs_unreached"]))])
def test_generated_words_reach_the_weights_or_the_answer_is_unknown(project, pattern, answer):
    path = parsed(project.folder / "m.onnx", TEXT % pattern, w=np.float32([[1, -1], [-2, 2], [3, -3]]))
    project.matrix(runtime(OLD, NEW), model(path))
    assert kinds(project.json("matrix.toml"))[1] == answer


def test_measures_that_cannot_tell_good_from_bad_are_errors(project):
    graph = "(int64[B,T] input_ids) => (float[B,T,8] hidden) { hidden = Gather(table, input_ids) }"
    encoder = parsed(project.folder / "encoder.onnx", graph, table=np.eye(100, 8, dtype="f"))
    (project.folder / "rows.csv").write_text("a,b,churned\n" + "1,2,1\n-1,2,-1\n" * 2)
    labelled = 'samples = "rows.csv"\nlabels = "churned"\nagreement = { metric = "accuracy", most_drop = 0.01 }'
    project.matrix(runtime(OLD), model(encoder, "generate = { tokens = 4 }"), model(FOREST, labelled))
    cells = project.cells(code=3)
    assert [cell["status"] for cell in cells] == ["bad_input"] * 2
    assert "needs logits" in cells[0]["message"] and "no class that label gives" in cells[1]["message"]


def test_a_fault_that_both_files_meet_is_found_between_the_releases(project):
    project.matrix(runtime(OLD, NEW), model(FOREST, f'name = "m"\nagainst = "{FOREST.as_posix()}"'))
    assert "m[releases]" in [reason["model"] for reason in project.json("matrix.toml", code=1)["answers"][1]["reasons"]]


def test_neither_secrets_nor_the_text_of_samples_reach_a_report(project):
    project.environment["MY_API_TOKEN"] = "made-up\\token"
    said = "'401 for https://me:made-up-' + 'word@db.invalid ' + os.environ['MY_API_TOKEN']"
    (project.folder / "load.py").write_text(f"import os\ndef samples():\n    raise RuntimeError({said})\n")
    (project.folder / "parse.py").write_text("def samples():\n    yield float('made-' + 'up diagnosis')\n")
    (project.folder / "lines.txt").write_text("made-up diagnosis\n")
    (project.folder / "rows.csv").write_text("a,b\n1,2\n3,made-up diagnosis\n")
    (project.folder / "rows.jsonl").write_text('{"a": 1, "b": 2}\n{"a": "made-up diagnosis", "b\n')
    for name, body in (("echo", "Identity(x)"), ("other", 'Constant<value_strings=["made-up reply"]>()')):
        parsed(project.folder / f"{name}.onnx", f"(string[1] x) => (string[1] y) {{ y = {body} }}")
    parsed(project.folder / "cast.onnx", "(string[1] x) => (float[1] y) { y = Cast<to=1>(x) }")
    tables = (
        model(FOREST, f'name = "{name}"\nsamples = "{name}"')
        for name in ("load.py:samples", "parse.py:samples", "rows.csv", "rows.jsonl")
    )
    lines = 'samples = "lines.txt"\n'
    project.matrix(
        runtime(NEW), *tables, model("echo.onnx", lines + 'against = "other.onnx"'), model("cast.onnx", lines)
    )
    done = project.run("matrix.toml", code=1)
    reports = [
        path.read_text("utf-8") for path in (project.folder / "results").glob("[rj]*.*") if path.suffix != ".msgpack"
    ]
    assert len(reports) == 5 and "401" in done.stderr
    assert not [text for text in (*reports, done.stdout, done.stderr) if "made-up" in text]


def test_a_stand_in_earns_no_yes_and_gives_none(project):
    unbuilt = runtime(OLD, extra='label = "old"\npackages = ["numpy<1.0"]')
    project.matrix(unbuilt, runtime(NEW, OLD), model("builtin:cnn"), top='baseline = "old"')
    assert kinds(project.json("matrix.toml", code=3))[1:] == [("unknown", ["no_baseline"])] * 2


def test_a_lost_output_is_a_finding_and_a_model_that_only_extremes_move_is_unknown(project):
    parsed(project.folder / "two.onnx", "(float[4] x) => (float[4] y, float[4] z) { y = Neg(x)  z = Abs(x) }")
    parsed(project.folder / "one.onnx", "(float[4] x) => (float[4] y) { y = Neg(x) }")
    graph = "(float[4] x) => (float[4] y) { far = Sub(x, offset)  y = Relu(far) }"
    parsed(project.folder / "deaf.onnx", graph, offset=np.float32(50_000))
    project.matrix(runtime(NEW), model("one.onnx", 'against = "two.onnx"'), model("deaf.onnx"))
    lost, deaf = project.cells(code=1)
    assert "z: a missing output" in lost["accuracy"]["reason"] and deaf["ledger"]["inputs_unreached"]
