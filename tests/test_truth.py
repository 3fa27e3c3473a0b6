"""The answer follows what is right, on real faults."""

import numpy as np
import onnx
import pytest

from onnx_matrix._compare.evidence import Asked, Evidence, Policy
from onnx_matrix._models.traits import Traits
from onnx_matrix._verdict.truth import under_truth, with_precedent
from onnx_matrix_schemas.cells import Accuracy, OutputAccuracy
from samples import FAULTS, NEW, OLD, UNPINNED, UNREFEREED, Repository, fault, model, parsed, runtime, saboteur

FOREST, PADDED = "ort-forest-binary-probabilities", "ort-zero-pad-then-maxpool"
MENDED = "1.28.0"


def words(report):
    return [answer["answer"] for answer in report["answers"]]


def forest(project):
    """It takes any number of rows."""
    proto = onnx.load(FAULTS / FOREST / "model.onnx")
    for port in (*proto.graph.input, *proto.graph.output):
        port.type.tensor_type.shape.dim[0].dim_param = "rows"
    onnx.save(proto, project.folder / "m.onnx")
    return "m.onnx"


def labelled_rows(project, count, flipped=False):
    rows = np.random.default_rng(0).normal(size=(count, 2))
    lines = (f"{a},{b},{int(min(a, b) > 0 or flipped)}\n" for a, b in rows)
    (project.folder / "rows.csv").write_text("a,b,churned\n" + "".join(lines))
    return 'samples = "rows.csv"\nlabels = "churned"\n'


def test_a_fix_is_a_yes_and_the_wrong_baseline_leads_every_report(project):
    project.matrix(runtime(NEW, MENDED), fault(FOREST, expected=False))
    said = " ".join(project.run("matrix.toml", code=1).stdout.split())
    assert said.startswith("The baseline itself is wrong") and f"It is right on onnxruntime-{MENDED}-cpu" in said
    assert f"onnxruntime-{NEW}-cpu (baseline): no" in said
    report = project.json("report", code=1)
    assert (words(report), report["answers"][1]["fixes"]) == (["no", "yes"], [FOREST])
    assert [cell["accuracy"]["truth"] for cell in report["cells"]] == ["wrong", "right"]
    for name in ("report.md", "report.html"):
        text = (project.folder / "results" / name).read_text("utf-8")
        assert text.index("The baseline itself is wrong") < text.index("Can we upgrade?")
    [found] = project.json("explain", "matrix.toml", code=0)["findings"]
    assert (found["wrong_side"], found["first_fixed"], found["operator"]) == (
        "baseline",
        MENDED,
        "TreeEnsembleClassifier",
    )
    assert found["advice"].startswith("move to")


def test_a_fault_on_both_sides_is_found_with_the_setting_that_mends_it(project):
    project.matrix(runtime(OLD, NEW), model(FAULTS / PADDED / "model.onnx"))
    said = " ".join(project.run("matrix.toml", code=1).stdout.split())
    assert "as on the baseline" in said and 'graph_optimization_level = "disable"' in said
    assert words(project.json("report", code=1)) == ["no", "no"]


def test_one_release_alone_is_checked_by_another_where_no_other_runtime_can(project):
    project.matrix(runtime(NEW), fault(FOREST, expected=False))
    [cell] = project.cells(code=1)
    assert cell["accuracy"]["truth"] == "wrong" and cell["accuracy"]["seconded_by"]["target"].startswith("onnxruntime")


def test_with_no_truth_nothing_advises_staying_and_no_report_is_drafted(project):
    project.matrix(runtime("1.25.1", NEW), fault(FOREST, expected=False), measure=UNREFEREED)
    assert "known for 0 of 1 model" in " ".join(project.run("matrix.toml", code=1).stdout.split())
    [found] = project.json("explain", "matrix.toml", code=0)["findings"]
    assert (found["wrong_side"], found["first_bad"]) == (None, "1.26.0") and "stay" not in found["advice"]
    written = {path.name for path in (project.folder / found["reproduction"]["folder"]).iterdir()}
    assert "reproduce.py" in written and "ISSUE.md" not in written
    assert "Stay" not in project.run("pin", "--up-to", NEW, "--no-workarounds").stdout


@pytest.mark.parametrize("measure", ["latency = false", UNREFEREED])
def test_a_release_whose_accuracy_rises_is_not_the_bad_one(project, measure):
    agreement = 'agreement = { metric = "accuracy", most_drop = 0.01 }'
    for extra in ("", agreement):
        project.matrix(
            runtime(NEW, MENDED), model(forest(project), labelled_rows(project, 100) + extra), measure=measure
        )
        report = project.json("matrix.toml", code=1)
        assert (words(report), report["answers"][1]["fixes"]) == (["no", "yes"], ["m"])


def test_labels_do_not_vouch_for_scores_that_the_referee_finds_wrong(project):
    parsed(project.folder / "scores.onnx", "(float[N,2] x) => (float[N,2] y) { y = Softmax(x) }")
    rows = np.random.default_rng(0).normal(size=(60, 2))
    (project.folder / "rows.csv").write_text("a,b,label\n" + "".join(f"{a},{b},{int(b > a)}\n" for a, b in rows))
    entry = model("scores.onnx", 'samples = "rows.csv"\nlabels = "label"')
    project.matrix(runtime(OLD, NEW, extra=saboteur(project.folder)), entry)
    assert words(project.json("matrix.toml", code=1)) == ["no", "no"]


@pytest.mark.parametrize(("size", "verdict"), [(100, "match"), (0.01, "mismatch")])
def test_what_is_rounding_in_a_large_output_excuses_no_small_one(size, verdict):
    errors = {"name": "y", "rms_error": 0.02, "max_abs_error": 0.02}
    seen = OutputAccuracy(verdict="match", by_rounding=True, truth="right", magnitude=100, **errors)
    policy = with_precedent(Policy(Traits()), Accuracy(verdict="match", outputs=[seen]))
    evidence = Evidence(Asked("new"), calls=[{"y": np.full(4, size, "f")}])
    output = OutputAccuracy(verdict="mismatch", cause="values", **errors)
    assert under_truth(output, evidence, None, None, policy).verdict == verdict


def test_a_fall_in_the_users_own_measure_is_no_fix(project):
    project.matrix(runtime(NEW, MENDED), model(forest(project), labelled_rows(project, 100, flipped=True)))
    report = project.json("matrix.toml", code=1)
    assert (words(report), report["cells"][1]["accuracy"]["no_truth"]) == (["baseline", "no"], "labels")


def test_samples_that_the_referee_has_no_time_for_leave_a_fix_unknown(project):
    entry = model(forest(project), 'samples = "rows.csv"')
    (project.folder / "rows.csv").write_text("a,b\n" + "".join(f"-{n},1\n" for n in range(1, 2000)))
    project.matrix(runtime(NEW, MENDED), entry, measure="latency = false\nreferee = 0.05")
    done = project.run("matrix.toml", code=1)
    assert words(project.json("report", code=1)) == ["no", "unknown"] and "referee = 600" in done.stdout


def test_pin_leaves_a_wrong_release_for_a_right_one_newer_or_older(project):
    project.matrix(runtime("1.26.0"), fault(FOREST, expected=False))
    assert project.json("pin", "--up-to", MENDED, code=0)["pins"][0]["version"] == MENDED
    assert project.json("pin", "--up-to", NEW, "--no-workarounds", code=0)["pins"][0]["version"] == "1.25.1"


def test_the_gate_passes_a_fix_and_a_fault_that_was_there(project):
    repository = Repository(project)
    project.matrix(UNPINNED, fault(FOREST, expected=False), fault(PADDED, expected=False))
    repository.write({"requirements.txt": f"onnxruntime=={NEW}\n"})
    repository.commit()
    repository.write({"requirements.txt": f"onnxruntime=={MENDED}\n"})
    assert repository.gate(0)["answers"][1]["fixes"] == [FOREST]


def test_nan_inside_a_graph_is_no_fault_and_a_cast_hides_no_label(project):
    graph = "(float[4,32] x) => (int64[4,3] y) { a = Add(x, one)  b = Log(a)  v, y = TopK(b, k) }"
    parsed(project.folder / "log.onnx", graph, one=np.float32(1), k=np.array([3]))
    np.savez(project.folder / "in.npz", x=np.random.default_rng(0).uniform(0, 9, (4, 32)).astype("f"))
    graph = "(float[4,32] x) => (uint8[4,32] y) { m = Mul(x, most)  c = Clip(m, least, most)  y = Cast<to=2>(c) }"
    parsed(project.folder / "pixels.onnx", graph, least=np.float32(0), most=np.float32(255))
    project.matrix(runtime(OLD, "1.32.0"), model("log.onnx", 'inputs = "in.npz"'), model("pixels.onnx"))
    probes = {probe["name"]: probe["verdict"] for probe in project.cells(code=0)[3]["probes"]}
    assert probes["other values"] == probes["large values"] == "match"


DRAWS = {
    "normal": "(float[N,4] x) => (float[N,4] y) { r = RandomNormalLike<scale=2.0>(x)  y = Add(x, r) }",
    "uniform": "(float[3,4] x) => (float[3,4] y) { r = RandomUniform<shape=[3,4]>()  y = Add(x, r) }",
    "none": "(float[N,4] x) => (float[2,K] y) { p = Relu(x) n = NonZero(p) f = Cast<to=1>(n) y = RandomNormalLike(f) }",
    "coin": "(float[N,40] x) => (float[N,40] y) { p = Sigmoid(x)  y = Bernoulli(p) }",
    "choice": "(float[N,9] x) => (int32[N,5] y) { y = Multinomial<sample_size=5>(x) }",
}


def test_a_random_model_is_compared_on_the_same_draws(project):
    for name, graph in DRAWS.items():
        parsed(project.folder / f"{name}.onnx", graph)
    project.matrix(runtime(OLD, NEW), model("*.onnx"))
    answer = project.json("matrix.toml", code=0)["answers"][1]
    assert (
        [reason["kind"] for reason in answer["caveats"]].count("same_draws") == answer["evidence"]["truth_known"] == 5
    )
    noisy = "(float[1,1,6,6] x) => (float[1,1,4,4] y) { r = RandomNormalLike(x)  s = Add(x, r)  p = Pad(s, pads)"
    noisy += "  y = MaxPool<kernel_shape=[2,2], strides=[2,2]>(p) }"
    project.matrix(
        runtime("1.19.0", NEW), model(parsed(project.folder / "noisy.onnx", noisy, pads=np.int64([0, 0, 1, 1] * 2)))
    )
    assert words(project.json("matrix.toml", code=1)) == ["baseline", "no"]
