import contextlib
import json
import random
import shutil

import msgpack
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import onnx_matrix
from onnx_matrix._reports.publish import publish
from onnx_matrix._store.folder import ResultsFolder
from onnx_matrix._store.history import History
from onnx_matrix._store.join import join
from onnx_matrix._store.recorder import store_whole
from onnx_matrix_schemas.cells import Host
from onnx_matrix_schemas.results import FORMAT
from samples import DATA, change, stored_run

OUTCOMES = st.dictionaries(
    st.tuples(st.sampled_from("abc"), st.sampled_from(["1", "2"])),
    st.sampled_from(["ok", "skipped", "env_error", "crashed", "mismatch", 1.5]),
    min_size=1,
)


def on_host(run, name):
    for place in range(len(run.cells)):
        change(run, place, host=Host(id=name, name=name, platform="", processor="", cores=1, memory_mb=1))
    return run


def nights(tmp_path, *runs):
    folder = ResultsFolder(tmp_path)
    for run in runs:
        store_whole(folder, run)
    return History(runs[-1], folder)


@given(st.lists(st.tuples(OUTCOMES, st.integers(0, 1), st.sampled_from("xy")), min_size=1, max_size=4), st.integers())
def test_a_merge_depends_neither_on_order_nor_on_repeats(drawn, seed):
    runs = [on_host(stored_run(outcomes, night), host) for outcomes, night, host in drawn]
    merged = join(runs)
    assert join(random.Random(seed).sample(runs * 2, 2 * len(runs))) == merged
    assert join([merged]) == merged
    assert join([*runs, merged]).cells == merged.cells
    assert {(c.model, c.version) for c in merged.cells} == {key for outcomes, _, _ in drawn for key in outcomes}


def test_a_cell_that_ran_beats_a_later_skip_and_no_host_hides_anothers_finding():
    def status(*outcomes):
        return (
            join(on_host(stored_run({("m", "1"): o}, night), str(night)) for night, o in enumerate(outcomes))
            .cells[0]
            .status
        )

    assert (status("ok", "skipped"), status("crashed", "ok")) == ("ok", "crashed")


def test_shards_that_disagree_on_latest_are_named():
    runs = [stored_run({(name, "1"): "ok", (name, version): "ok"}, spec="latest") for name, version in ("a2", "b3")]
    assert 'what onnxruntime "latest" means: 2 and 3' in join(runs).warnings[0]


def test_a_finding_follows_latest_and_outlasts_an_undecided_night(tmp_path):
    def night(number, version, a, b):
        return stored_run(
            {("a", "1"): 1, ("a", version): a, ("b", "1"): 1, ("b", version): b}, number, "latest", only_new=True
        )

    report = nights(
        tmp_path, night(0, "2", 1.5, "crashed"), night(1, "2", "env_error", "crashed"), night(2, "3", 1.5, 1)
    ).report()
    assert [
        [item.model for item in listed]
        for listed in (report.changes.new, report.changes.still_failing, report.changes.fixed)
    ] == [[], ["a"], ["b"]]
    assert report.changes.arrivals == ['onnxruntime 3 arrived through "latest", after 2']
    assert report.exit_code == 0


def test_a_change_of_host_breaks_the_line_instead_of_showing_a_step(tmp_path):
    def trend(folder, later_host):
        runs = [
            on_host(stored_run({("m", "1"): 1, ("m", "2"): 1 if n < 6 else 1.3}, n), "x" if n < 6 else later_host)
            for n in range(12)
        ]
        found = nights(folder, *runs).trends()["m", "onnxruntime-2-cpu"]
        return found.steps, found.breaks

    assert (trend(tmp_path / "same", "x"), trend(tmp_path / "other", "y")) == (([6], []), ([], [6]))


def test_any_stored_run_can_be_reported_until_it_is_pruned(project):
    runs = [stored_run({("m", "1"): outcome}, night) for night, outcome in enumerate(["crashed", "ok", "ok"])]
    nights(project.folder / "results", *runs)
    assert project.json("report", "--run", runs[0].id, code=1)["cells"][0]["status"] == "crashed"
    project.run("prune", "results", "--keep", 2, code=0)
    assert [run["id"] for run in project.json("report", "--list")["runs"]] == [runs[2].id, runs[1].id]
    assert "no such run" in project.run("report", "--run", runs[0].id, code=2).stderr


def test_a_truncated_file_is_named_and_then_rebuilt_from_the_runs(tmp_path):
    nights(tmp_path, stored_run({("a", "1"): "ok"}))
    latest = tmp_path / "results.msgpack"
    latest.write_bytes(latest.read_bytes()[:-9])
    assert "cut short or damaged" in onnx_matrix.load(tmp_path)["warnings"][0]
    nights(tmp_path, stored_run({("b", "1"): "ok"}, 1))
    assert [cell.model for cell in ResultsFolder(tmp_path).everything().cells] == ["a", "b"]
    assert len(list(tmp_path.glob("results.damaged-*"))) == 1


def test_a_newer_format_is_refused_and_left_alone(project):
    (project.folder / "results").mkdir()
    (project.folder / "results" / "results.msgpack").write_bytes(content := msgpack.packb({"format": 99}))
    for command in (["report"], ["builtin:cnn", "-r", "ort@1.27.0"]):
        assert "newer format 99; upgrade" in project.run(*command, code=2).stderr
    assert (project.folder / "results" / "results.msgpack").read_bytes() == content


def within(old, new):
    if isinstance(old, dict):
        return all(within(value, new[key]) for key, value in old.items())
    return len(old) == len(new) and all(map(within, old, new)) if isinstance(old, list) else old == new


@pytest.mark.parametrize("number", range(2, FORMAT + 1))
def test_a_later_format_opens_whole(tmp_path, number):
    shutil.copytree(DATA / f"format-{number}", tmp_path / "results")
    stored = msgpack.unpackb((tmp_path / "results" / "results.msgpack").read_bytes())
    assert stored["findings"] and stored["cells"][1]["workload"]["worst"] and stored.pop("format") == number
    loaded = onnx_matrix.load(tmp_path / "results")
    assert within(stored, loaded) and [answer["answer"] for answer in loaded["answers"]] == ["baseline", "no"]


def test_format_1_opens_whole(tmp_path):
    shutil.copytree(DATA / "format-1", tmp_path / "results")
    stored = msgpack.unpackb((tmp_path / "results" / "results.msgpack").read_bytes())

    loaded = onnx_matrix.load(tmp_path / "results")
    loaded["cells"].sort(key=lambda cell: (cell["model"], cell["target"]))
    assert stored["findings"] and stored["tuned"] and stored["cells"][0]["latency"]["blocks"]
    for cell in stored["cells"]:
        # Format 1 called an undecided speed a pass.
        if cell.get("verdict") == "pass" and cell.get("latency", {}).get("verdict") == "inconclusive":
            cell["verdict"] = "unknown"
    assert stored.pop("format") == 1 and within(stored, loaded)
    assert [answer["target"] for answer in loaded["answers"]] == [target["target"] for target in stored["targets"]]


HOSTILE = st.sampled_from(
    [None, -1, 0, 1e308, float("nan"), "../../x", "", b"\xff", [], {}, [[]], True, 2**63, "\x1b[2J"]
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=300)
@given(st.randoms(use_true_random=False), HOSTILE)
def test_results_from_another_host_are_reported_or_refused(tmp_path, chance, value):
    document = place = msgpack.unpackb((DATA / "format-1" / "results.msgpack").read_bytes())
    while True:
        key = chance.choice(
            [*place, *["cells"] * 20 * ("cells" in place)] if isinstance(place, dict) else range(len(place))
        )
        if not (isinstance(place[key], dict | list) and place[key]) or chance.random() < 0.1:
            break
        place = place[key]
    place[key] = value
    (tmp_path / "results.msgpack").write_bytes(msgpack.packb(document))
    with contextlib.suppress(onnx_matrix.StoreError):
        publish(join([ResultsFolder(tmp_path).newest()]), ResultsFolder(tmp_path))
        assert json.loads((tmp_path / "report.json").read_bytes(), parse_constant=pytest.fail)["format"] == FORMAT


def test_another_kind_of_failure_is_new(tmp_path):
    runs = [stored_run({("m", "1"): status}, night) for night, status in enumerate(["load_error", "crashed"])]
    assert [item.model for item in nights(tmp_path, *runs).report().changes.new] == ["m"]


def test_a_late_shard_completes_a_merge_and_last_nights_shard_does_not(project):
    def shard(index, night):
        run = stored_run({(name, "1"): "ok" for name in "ab"}, night, shard=(index, 2), own_models=["ab"[index - 1]])
        run.cells = run.cells[index - 1 : index]
        store_whole(ResultsFolder(project.folder / str(index)), run)

    shard(1, 0)
    shard(2, 0.01)
    project.run("merge", 2, "--out", "results", code=3)
    project.run("merge", 1, 2, "--out", "results", code=0)
    project.run("report", code=0)
    shard(1, 1)
    merged = project.json("merge", 1, 2, "--out", "results", code=3)
    assert [cell["status"] for cell in merged["cells"]] == ["ok", "missing"] and "earlier night" in merged["warnings"][
        0
    ]
