import csv

import numpy as np

from samples import DATA, FLOAT, NEW, OLD, OPENVINO, model, node, one_op, port, runtime, saboteur, save

LEAK = DATA / "serving" / "ort-leak-object-strings"
UNTIMED = "latency = false\nprobe = false\nserve = { callers = 4, requests = 400 }"


def test_a_real_leak_fails_the_run_and_is_in_every_report(project):
    entry = model(LEAK / "model.onnx", f"samples = '{LEAK}/calls'")
    project.matrix(runtime("1.21.0", "1.20.1"), entry, measure=UNTIMED)
    report = project.json("matrix.toml", code=1)
    sound, leaking = report["cells"]
    assert (sound["kinds"], leaking["kinds"]) == ([], ["leaks", "heavier"])
    assert sound["serving"]["growth_kb_per_call"] < 1 and 35 < leaking["serving"]["growth_kb_per_call"] < 47
    assert (report["answers"][1]["answer"], report["answers"][1]["reasons"][0]["kind"]) == ("no", "leaks")
    for name in ("report.md", "report.html", "junit.xml"):
        assert "keeps growing" in (project.folder / "results" / name).read_text("utf-8")
    with (project.folder / "results" / "report.csv").open(encoding="utf-8") as file:
        assert [row["verdict"] for row in csv.DictReader(file)] == ["pass", "leaks"]
    project.matrix(runtime("1.21.0", "1.20.1"), entry, measure=UNTIMED, top='fail_on = "broken"')
    assert "keeps growing" in " ".join(project.run("matrix.toml", code=0).stdout.split())


def test_a_cache_is_no_leak_and_outputs_under_callers_are_checked(project):
    models = [model(one_op(project.folder / f"{name}.onnx")) for name in ("cache", "crowded")]
    project.matrix(runtime(NEW, extra=saboteur(project.folder)), *models, measure=UNTIMED)
    cache, crowded = project.cells(code=1)
    assert (cache["kinds"], cache["serving"]["requests"] >= 400) == ([], True)
    assert [(probe["name"], probe["verdict"]) for probe in crowded["probes"]] == [("4 callers at once", "mismatch")]


def test_each_number_of_callers_is_timed_on_both_runtimes(project):
    measure = 'serve = { callers = [1, 3], requests = 100 }\npreset = "quick"\nprofile = false\nmargin = 0.5'
    targets = runtime(NEW) + runtime(OPENVINO, name="openvino")
    project.matrix(targets, model("builtin:encoder"), measure=measure, top='fail_on = ["broken", "mismatch"]')
    baseline, other = (cell["serving"]["callers"] for cell in project.cells(code=0))
    assert [(item["callers"], item["verdict"]) for item in baseline] == [(1, "baseline"), (3, "baseline")]
    for item in other:
        assert item["interval"][0] < item["ratio"] < item["interval"][1]
        assert 0 < item["p50_ms"] <= item["p99_ms"] and item["throughput_per_s"] > 0


def test_with_no_warm_up_enough_calls_are_still_timed(project):
    project.matrix(
        runtime(OLD, NEW), model("builtin:control_flow"), measure='warmup = 0\npreset = "quick"\nprobe = false'
    )
    latency = project.cells()[1]["latency"]
    assert latency["samples"] > 50 and latency["blocks"][0]["warmup_ms"] == []


def test_a_session_that_takes_more_memory_is_heavier(project):
    nodes = [node("Expand", ["x", "shape"], ["wide"]), node("ReduceMax", ["wide"], ["y"])]
    ports = [port("x", FLOAT, [1]), port("y", FLOAT, [1])]
    for name, size in (("new", 30_000_000), ("old", 10)):
        save(project.folder / f"{name}.onnx", nodes, ports[:1], ports[1:], shape=np.array([size]))
    measure = 'preset = "quick"\nprobe = false\nprofile = false'
    project.matrix(runtime(NEW), model("new.onnx", 'against = "old.onnx"'), measure=measure)
    [memory] = [weight for weight in project.cells(code=1)[0]["heavier"] if weight["aspect"] == "memory"]
    assert (
        memory["interval"][0] > 1.5 and 100 < memory["value"] - memory["baseline_value"] < 260
    )  # Once or twice 114 MB.
