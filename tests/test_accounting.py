"""A yes accounts for all that was planned. Faults are planted in a runtime that runs in this process."""

import json
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import onnx_matrix
from in_process import FIRST_ROW, Plant, lab_with, planned
from onnx_matrix._commands import run as command
from onnx_matrix._commands.merge import merge_folders
from onnx_matrix._commands.run import Options, execute
from onnx_matrix._execute import referee, witnesses
from onnx_matrix._reports import doubts
from onnx_matrix._reports.publish import FORMATS
from onnx_matrix._store.folder import ResultsFolder
from onnx_matrix._store.recorder import Recorder
from onnx_matrix._system.progress import Progress
from samples import FLOAT, NEW, OLD, model, node, port, runtime, save

AGREEMENT = 'agreement = { metric = "cosine", at_least = 0.99, output = "y" }\n'


def write_model(path, random=False):
    nodes = [node("Neg", ["x"], ["y"]), node("Add", ["x", "x"], ["z"]), node("RandomNormalLike", ["x"], ["r"])]
    ports = [port(name, FLOAT, [4]) for name in "xyzr"]
    return save(path, nodes[: 2 + random], ports[:1], ports[1 : 3 + random])


def write_matrix(
    folder, rows, *, agreement=False, against=False, expected=False, random=False, probe=True, referee=False
):
    xs = np.float32([[FIRST_ROW + row, 1, 2, 3] for row in range(rows)])
    np.savez(folder / "rows.npz", x=xs, **({"y": -xs} if expected else {}))
    for name in ("m", "other", "before"):
        write_model(folder / f"{name}.onnx", random)
    extra = 'samples = "rows.npz"\n' + AGREEMENT * agreement + 'against = "before.onnx"\n' * against
    measure = f"[measure]\nlatency = false\nprobe = {json.dumps(probe)}\nreferee = {json.dumps(referee)}\n"
    text = f"{measure}{runtime(OLD, NEW)}{model('m.onnx', extra)}{model('other.onnx')}"
    (folder / "matrix.toml").write_text(text)


def run(folder, *plants, out="results", **options):
    with mock.patch.object(command, "Lab", lab_with(plants, np.random.default_rng(0))):
        return execute(planned(folder / "matrix.toml"), Options(folder / out, **options), Progress())


def in_shards(folder, *plants):
    for index in (1, 2):
        run(folder, *plants, out=str(index), shard=(index, 2))
    return merge_folders([folder / "1", folder / "2"], folder / "results", only_new=False)


def resumed(folder, *plants):
    add = Recorder.add

    def add_and_stop(*arguments):
        add(*arguments)
        raise KeyboardInterrupt

    with mock.patch.object(Recorder, "add", add_and_stop), pytest.raises(KeyboardInterrupt):
        run(folder, *plants)
    return run(folder, *plants, resume=True)


def answer(report):
    return next(item for item in report.answers if item.target == f"onnxruntime-{NEW}-cpu")


def reasons(report):
    return answer(report).answer, [item.kind for item in (*answer(report).reasons, *answer(report).caveats)]


KEYS = st.fixed_dictionaries(dict.fromkeys(("agreement", "against", "expected", "probe", "referee"), st.booleans()))
WAYS = st.sampled_from([run, in_shards, resumed])


@pytest.fixture(autouse=True)
def nothing_real(monkeypatch, tmp_path):
    monkeypatch.setattr(referee, "witness_releases", lambda *_: ())
    monkeypatch.setattr(witnesses, "write_atomic", lambda *_: None)
    monkeypatch.setenv("ONNX_MATRIX_CACHE", str(tmp_path / "cache"))
    for name in [name for name in FORMATS if name != "json"]:
        monkeypatch.setitem(FORMATS, name, (FORMATS[name][0], lambda *_: b""))


@settings(max_examples=60)
@given(st.data(), st.sampled_from([1, 2, 12, 70]), KEYS, st.booleans(), WAYS)
def test_a_fault_planted_anywhere_never_gives_a_plain_yes(data, rows, keys, random, way):
    where = data.draw(st.sampled_from(["row", "call"]))
    plant = Plant(
        data.draw(st.sampled_from([OLD, NEW])),
        data.draw(st.sampled_from(["wrong", "error", "crash", "hang"])),
        output=data.draw(st.integers(0, 1)),
        # The first sample is called twice, and the rest go to another session.
        **{where: data.draw(st.integers(0, rows - 1) if where == "row" else st.integers(1, max(2, rows - 1)))},
    )
    with tempfile.TemporaryDirectory() as folder:
        write_matrix(Path(folder), rows, random=random, **keys)
        report = way(Path(folder), plant)
    assert plant.fired
    word, kinds = reasons(report)
    # One row that only the baseline refuses is bad data, as far as anyone can tell.
    is_bad_row = (plant.version, plant.act, where) == (OLD, "error", "row") and "samples_rejected" in kinds
    assert report.exit_code or is_bad_row, (word, kinds)
    assert word != "yes" or plant.version == OLD
    if keys["referee"] and (plant.act, where) == ("wrong", "row") and not keys["against"]:
        assert (answer(report).fixes == ["m"]) == (plant.version == OLD)


@settings(max_examples=15)
@given(st.sampled_from([1, 2, 12, 70]), KEYS, WAYS)
def test_with_nothing_planted_the_yes_is_plain(rows, keys, way):
    with tempfile.TemporaryDirectory() as folder:
        write_matrix(Path(folder), rows, **keys)
        report = way(Path(folder))
    assert (reasons(report), report.exit_code) == (("yes", []), 0)
    assert all(cell.ledger.samples.total == cell.ledger.planned for cell in report.cells)


@pytest.mark.parametrize(("refused", "word", "code"), [(3, "yes", 0), (4, "unknown", 3)])
def test_up_to_a_tenth_of_the_rows_may_be_bad(tmp_path, refused, word, code):
    write_matrix(tmp_path, 30)
    report = run(tmp_path, *(Plant(version, "error", row) for version in (OLD, NEW) for row in range(refused)))
    assert (reasons(report), report.exit_code) == ((word, ["samples_rejected"]), code)
    assert report.cells[1].ledger.samples.rejected == refused


def test_the_entry_that_an_unknown_ends_with_accepts_it(tmp_path):
    plants = [Plant(OLD, "error", row) for row in range(1, 9)]
    write_matrix(tmp_path, 12)
    report = run(tmp_path, *plants)
    assert report.exit_code == 3 and "rows.npz, row 2" in doubts.steps(report)[0]
    with (tmp_path / "matrix.toml").open("a") as file:
        file.write(doubts.acceptance(report))
    report = run(tmp_path, *plants)
    assert (answer(report).answer, report.exit_code) == ("unknown", 0)


def test_a_crash_on_a_row_that_the_baseline_refuses_is_still_a_crash(tmp_path):
    write_matrix(tmp_path, 30)
    assert reasons(run(tmp_path, Plant(OLD, "error", 5), Plant(NEW, "crash", 5))) == ("no", ["broken"])


def test_running_a_part_again_keeps_the_no_in_the_folders_reports(tmp_path):
    write_matrix(tmp_path, 2)
    run(tmp_path, Plant(NEW, "wrong", 1))
    part = run(tmp_path, select=[f"other::onnxruntime-{NEW}-cpu"])
    assert (len(part.cells), part.matrix_cells, part.exit_code) == (2, 4, 0)
    whole = onnx_matrix.load(tmp_path / "results")
    assert (len(whole["cells"]), whole["answers"][1]["answer"]) == (4, "no")
    merged = merge_folders([tmp_path / "results"], tmp_path / "merged", only_new=False)
    assert (len(merged.cells), answer(merged).answer) == (4, "no")


def test_only_the_same_gap_in_the_same_file_is_old_news(tmp_path):
    def night(*plants):
        report = run(tmp_path, *plants, only_new=True)
        ResultsFolder(tmp_path / "results").mark_reported(report.id)
        return report.exit_code

    plants = [Plant(OLD, "error", row) for row in range(1, 9)]
    write_matrix(tmp_path, 12)
    assert [night(*plants), night(*plants)] == [3, 0]
    write_model(tmp_path / "m.onnx", random=True)
    assert night(*plants) == 3
