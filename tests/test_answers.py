import re
import shutil

import msgpack
import pytest
from junitparser import JUnitXml

import onnx_matrix
from onnx_matrix._reports import wording
from onnx_matrix._reports.publish import publish
from onnx_matrix._store.folder import ResultsFolder
from onnx_matrix._store.history import History
from onnx_matrix._store.recorder import store_whole
from onnx_matrix_schemas.cells import Accuracy, ModelInfo
from onnx_matrix_schemas.results import FORMAT
from samples import DATA, change, ledger, stored_run


def pair(baseline, candidate, night=0, **header):
    return stored_run({("m", "1"): baseline, ("m", "2"): candidate}, night, **header)


def answered(run):
    return [(item.answer, [reason.kind for reason in item.reasons]) for item in History(run).report().answers]


@pytest.mark.parametrize(
    ("baseline", "candidate", "answers"),
    [
        ("ok", "ok", [("baseline", []), ("yes", [])]),
        ("ok", "crashed", [("baseline", []), ("no", ["broken"])]),
        (1, 1.5, [("baseline", []), ("no", ["slower"])]),
        ("ok", "env_error", [("baseline", []), ("unknown", ["not_run"])]),
        ("ok", "skipped", [("baseline", []), ("skipped", [])]),
        ("crashed", "crashed", [("no", ["broken"])] * 2),
        ("bad_input", "bad_input", [("unknown", ["not_run"])] * 2),
    ],
)
def test_each_target_gets_its_answer(baseline, candidate, answers):
    assert answered(pair(baseline, candidate)) == answers


@pytest.mark.parametrize(("ratio", "answer"), [(2.29, "unknown"), (1.01, "yes")])
def test_an_undecided_speed_is_never_a_pass_and_beyond_the_margin_never_a_yes(ratio, answer):
    run = pair(1, ratio)
    run.cells[1].latency.verdict = "inconclusive"
    report = History(run).report()
    assert (report.cells[1].verdict, wording.short_label(report.cells[1], report.fail_on)) == (
        "unknown",
        ("undecided", f"{ratio}x?"),
    )
    assert (report.answers[1].answer, report.exit_code) == (answer, 3 * (answer == "unknown"))
    assert [item.kind for item in (*report.answers[1].reasons, *report.answers[1].caveats)] == ["speed_undecided"]
    run.fail_on = ["broken"]
    assert History(run).report().answers[1].answer == "yes"


def test_one_model_of_four_compared_is_no_yes_in_any_report(tmp_path):
    run = stored_run({(name, version): "ok" for name in "abcd" for version in "12"})
    for place in (3, 5, 7):
        accuracy = Accuracy(verdict="unchecked", deterministic=False, reason="it is random")
        change(run, place, accuracy=accuracy, ledger=ledger(excused={"random": 1}))
    run.fail_on.append("unknown")
    report = publish(run, ResultsFolder(tmp_path))
    assert (report.answers[1].answer, report.answers[1].evidence.compared, report.exit_code) == ("unknown", 1, 1)
    for name in ("report.md", "report.html"):
        text = re.sub(r"(?s)<(script|style).*?</\1>|<[^>]*>", "", (tmp_path / name).read_text("utf-8"))
        assert re.search(r"\bd\b.*compared", text) and "Compared 1 of 4 models" in text and "Yes" not in text
    assert JUnitXml.fromfile(str(tmp_path / "junit.xml")).failures == 3


def test_a_finding_that_is_known_or_outside_fail_on_is_a_caveat_but_a_model_must_still_run():
    run = pair(1, 1.5)
    change(run, 1, known="reported", known_kinds=["slower"])
    [_, answer] = History(run).report().answers
    assert (answer.answer, [item.kind for item in answer.caveats]) == ("yes", ["slower"])
    run = pair("ok", "crashed")
    run.fail_on = []
    assert answered(run)[1] == ("unknown", ["not_run"])


def test_a_stand_in_of_format_1_is_not_taken_for_the_baseline(tmp_path):
    run = pair("load_error", "ok")
    target = run.cells[1].target
    notes = [f"the baseline, onnxruntime-1-cpu, could not run this model; {target} stands in"]
    change(run, 1, baseline=target, accuracy=Accuracy(verdict="unchecked"), notes=notes, ledger=None)
    (tmp_path / "results.msgpack").write_bytes(msgpack.packb({**run.model_dump(exclude_defaults=True), "format": 1}))
    assert [item["answer"] for item in onnx_matrix.load(tmp_path)["answers"]] == ["no", "unknown"]


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_a_history_of_each_format_carries_on(tmp_path, number):
    folder = ResultsFolder(shutil.copytree(DATA / f"format-{number}", tmp_path / "results"))
    run = folder.newest()
    run.id, run.only_new = "30000101T000000000-abcdef", True
    changes = History(run, folder).report().changes
    assert changes.still_failing and not (changes.new or changes.fixed or changes.not_seen_again)


def changes_between(folder, first, second, **changed):
    runs = [pair("ok", first), pair("ok", second, night=1)]
    for run, facts in zip(runs, ({}, changed), strict=True):
        change(run, 1, model_info=ModelInfo(**{"source": "", "path": "", "sha256": "a", "inputs_sha256": "b", **facts}))
        store_whole(ResultsFolder(folder), run)
    changes = History(runs[1], ResultsFolder(folder)).report().changes
    return [name for name in ("new", "fixed", "still_failing", "not_seen_again") if getattr(changes, name)]


@pytest.mark.parametrize(
    ("first", "second", "changed", "listed"),
    [
        ("mismatch", "ok", {}, "fixed"),
        ("mismatch", "ok", {"sha256": "re-exported"}, "fixed"),
        ("mismatch", "ok", {"tolerance_sha256": "looser"}, "not_seen_again"),
        ("crashed", "ok", {"inputs_sha256": "milder"}, "not_seen_again"),
        ("crashed", "ok", {"tolerance_sha256": "looser"}, "fixed"),
        ("crashed", "crashed", {}, "still_failing"),
        ("crashed", "crashed", {"sha256": "re-exported"}, "new"),
        ("mismatch", "mismatch", {"sha256": "re-exported"}, "new"),
    ],
)
def test_only_a_finding_that_went_under_the_same_test_is_fixed(tmp_path, first, second, changed, listed):
    assert changes_between(tmp_path, first, second, **changed) == [listed]


def test_a_mismatch_that_now_comes_and_goes_is_not_fixed(tmp_path):
    unconfirmed = ledger(matched=1).model_copy(update={"unconfirmed": 1})
    for night, facts in enumerate([{"accuracy": Accuracy(verdict="mismatch")}, {"ledger": unconfirmed}]):
        change(run := pair("ok", "ok", night), 1, **facts)
        store_whole(ResultsFolder(tmp_path), run)
    assert not History(run, ResultsFolder(tmp_path)).report().changes.fixed


def test_an_unknown_answer_fails_a_nightly_run_only_once(tmp_path):
    codes = []
    for night in range(2):
        run = pair("ok", "ok", night, only_new=True)
        change(run, 1, accuracy=Accuracy(verdict="unchecked"), ledger=ledger(excused={"all_nan": 1}))
        store_whole(ResultsFolder(tmp_path), run)
        codes.append(History(run, ResultsFolder(tmp_path)).report().exit_code)
    assert codes == [3, 0]


def test_a_table_names_the_finding_that_fails_the_run():
    run = pair(1, 1.5)
    change(run, 1, accuracy=Accuracy(verdict="mismatch"))
    assert wording.short_label(History(run).report().cells[1], ["mismatch", "slower"]) == ("mismatch", "")
    assert wording.short_label(History(run).report().cells[1], ["slower"]) == ("slower", "1.50x")
    change(run, 1, known="reported", known_kinds=["mismatch"])
    assert wording.short_label(History(run).report().cells[1], ["mismatch", "slower"]) == ("slower", "1.50x")
