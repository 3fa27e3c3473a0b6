"""From an application's runs to its answer, with no process."""

import random
import uuid

import pytest

from onnx_matrix._apps.parts import logged, without_progress
from onnx_matrix._compare.written import written
from onnx_matrix._verdict.app_runs import AppRun
from onnx_matrix._verdict.applications import AppComparison
from onnx_matrix_schemas.cells import AppInfo
from onnx_matrix_schemas.matrix import Limits


def run(files=None, **tests):
    """Nobody named the files as results."""
    contents = {"stdout": "Scored 40 customers", **(files or {})}
    parts = {name: written(text if isinstance(text, bytes) else text.encode(), str) for name, text in contents.items()}
    ended = {name: (outcome, "") for name, outcome in tests.items()}
    return AppRun(exit_code=0, parts=parts, unnamed={*parts} - {"stdout"}, tests=ended or None)


def compared(baseline, candidate, runs=7):
    """Each makes the run with a given number."""
    sides = [*map(candidate, range(runs, 2 * runs))], [*map(baseline, range(runs))]
    return AppComparison(*sides, "old", Limits(), show_data=True).fields(AppInfo(command=["app"]))


def answer(*sides, **options):
    fields = compared(*sides, **options)
    verdict = fields["accuracy"].verdict
    is_open = verdict == "unchecked" or fields["ledger"].unconfirmed
    return "no" if verdict == "mismatch" else "unknown" if is_open else "yes"


def suite(*outcomes, name="t.py::test_labels[{}]"):
    return lambda _: run(loads="passed", **{name.format(uuid.uuid4()): outcome for outcome in outcomes})


@pytest.mark.parametrize(
    ("was", "now", "expected"),
    [
        (["passed"], ["passed"], "yes"),
        (["passed"], ["failed"], "no"),
        (["failed", "passed"], ["failed", "failed"], "no"),
        (["failed", "passed"], ["failed", "passed"], "yes"),
        (["passed", "passed"], ["passed"], "no"),
    ],
)
def test_a_test_whose_parameters_vary_is_still_compared(was, now, expected):
    assert answer(suite(*was), suite(*now)) == expected


def test_a_failure_that_the_baseline_never_had_is_not_laid_to_it():
    assert answer(suite("passed", name="{}.py::test"), suite("failed", name="{}.py::test")) == "unknown"


@pytest.mark.parametrize("name", ["out/labels-20260102-1200{:02}.csv", "runs/2026-01-02_12-00-{:02}/labels_0.csv"])
@pytest.mark.parametrize(("labels", "expected"), [("0,1", "yes"), ("1,1", "unknown")])
def test_a_file_with_a_time_in_its_name_is_still_compared(name, labels, expected):
    assert answer(lambda n: run({name.format(n): "0,1"}), lambda n: run({name.format(n): labels})) == expected


def test_a_line_of_status_earns_no_yes_beside_a_file_that_cannot_be_compared():
    def database(number):
        return run({"scores.db": bytes([0, number])})

    def log(number):
        return run({"timing.txt": f"took 0.{number + 10} s"})

    assert (answer(database, database), answer(log, log)) == ("unknown", "yes")


def test_many_random_values_raise_no_alarm_and_a_few_hide_no_change():
    def drawn(number):
        return run(
            {"stdout": "\n".join(f"{place} {random.Random(f'{number} {place}').choice('ab')}" for place in range(500))}
        )

    def beside_an_id(label):
        return lambda number: run({"stdout": f"job {random.Random(number).random()}: 1 2 3 {label}"})

    assert answer(drawn, drawn, runs=4) == "unknown"
    assert answer(beside_an_id("cat"), beside_an_id("dog")) == "no"


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("ERROR:root:the self-check failed", "unknown"),
        ("Traceback (most recent call last):", "unknown"),
        ("inference stopped: [ONNXRuntimeError] : 7", "unknown"),
        ('{"level": "error", "event": "self-check"}', "unknown"),
        ("INFO:root:start", "unknown"),
        ("INFO:root:using another kernel", "yes"),
    ],
)
def test_an_error_or_one_more_of_its_usual_lines_in_the_candidates_log_is_no_yes(line, expected):
    assert (
        answer(lambda _: run({"stderr": "INFO:root:start"}), lambda _: run({"stderr": f"INFO:root:start\n{line}"}))
        == expected
    )


@pytest.mark.parametrize("log", ["stderr", "predictions.log"])
def test_every_line_counts_where_a_log_is_all_that_there_is(log):
    def logging(text):
        return lambda _: run({"stdout": "", log: f"scored 4 customers\n{text}"})

    assert answer(logging("customer 1 is loyal"), logging("")) == "unknown"
    assert answer(logging("customer 1 is loyal"), logging("customer 1 is loyal")) == "yes"


def test_an_indented_line_is_kept_unless_it_is_a_frame():
    kept = ["Results:", "  customer 1: label 0", "Traceback (most recent call last):"]
    stderr = "\n".join([*kept, '  File "a.py", line 7', "    run()"])
    assert logged(stderr, holds_results=False).decode().strip().splitlines() == kept


def test_only_the_warnings_of_libraries_are_left_out_of_stderr():
    own = ["WARNING:root:customer 3 will churn", "  score 0.9"]
    others = ["2026-01-01 [W:onnxruntime:, graph.cc] unused", "a.py:3: UserWarning: old", "  warn(text)", " 5%|#"]
    stderr = "\n".join([*others, *own])
    assert logged(stderr, holds_results=True).decode().strip().splitlines() == own


def test_a_test_that_is_skipped_on_both_sides_is_named():
    def skipping(_):
        return run(loads="passed", outputs="skipped")

    assert compared(skipping, skipping)["app"].tests.skipped == ["outputs"]


def test_of_a_progress_bar_only_its_last_state_counts():
    def printed(steps, clock, last="loss=0.5"):
        bars = "".join(f"\r{step}%|#| {step}/100 [{clock}]" for step in steps)
        return without_progress(f"{bars}\r100%|##| 100/100 [{clock}, {last}]\r\ncat\rdog\r".encode())

    quick = printed([0, 60], "00:01<00:00, 92.10it/s")
    assert quick == printed([0, 7, 30], "01:03<00:00,  1.58s/it") != printed([0], "00:01<00:00, 92.10it/s", "loss=0.9")
    assert quick.endswith(b"cat\rdog\r")


@pytest.mark.parametrize("runs", [2, 7])
def test_a_score_that_varies_is_still_seen_to_move(runs):
    def scoring(mean):
        return lambda number: run({"stdout": f"rows: 200\nflagged: {mean + [-0.03, 0.03, 0.01][number % 3]:.3f}"})

    assert answer(scoring(0.22), scoring(0.75), runs=runs) == "no"
    assert answer(scoring(0.22), scoring(0.24), runs=runs) == "yes"


@pytest.mark.parametrize(
    ("was", "now", "expected"),
    [
        ("WARNING:root:1 will churn", "WARNING:root:3 will churn", "unknown"),
        ("WARNING:root:customer 1 will churn", "WARNING:root:customer 1 will churn\n" * 2, "unknown"),
        ("WARNING:root:this is old", "Warning: failed to pin a thread\n  error 22", "yes"),
        ("", "this is deprecated", "yes"),
    ],
)
def test_a_warning_that_both_sides_give_may_hold_a_result(was, now, expected):
    assert answer(lambda _: run({"stderr": was}), lambda _: run({"stderr": now})) == expected


def test_the_memory_that_is_logged_beside_the_results_may_differ():
    assert answer(lambda _: run({"a.log": "memory 55.5 MB"}), lambda _: run({"a.log": "memory 61.0 MB"})) == "yes"
