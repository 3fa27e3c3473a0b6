"""What a gate says: a short comment for a pull request."""

from __future__ import annotations

from onnx_matrix._reports import answers, doubts, truth, wording
from onnx_matrix._reports.markdown import answer_table, bullets, escaped, indented, matrix_table
from onnx_matrix._system.toml_text import assignments, toml_value
from onnx_matrix._verdict.verdicts import open_kinds
from onnx_matrix_schemas.cells import Remark
from onnx_matrix_schemas.results import Report

THERE_BEFORE = "it was there before this change"
MARK = "<!-- onnx-matrix -->"
"""By which the Action finds the comment to renew."""
_ITEMS, _ROWS = 6, 40
_HAVE_IT_TESTED = "pin the release in a requirements file, a pyproject.toml's [project] or a Python lock"
_RECORD = "record its hash with `orchestrate lock --models`, and commit that"
_REFUSALS = {
    "unread_file": "{0} may choose a runtime or its packages, and gate cannot read it. To have it tested, "
    + _HAVE_IT_TESTED,
    "submodule": "{0} is a submodule whose change pins a runtime, or cannot be seen. Check it out with its history, "
    "or give it a gate of its own",
    "other_wheel": "{0} now asks for {1}, which the matrix does not install. To have it tested, give the matrix an "
    "entry with that runtime or provider, or name it under packages",
    "other_platform": "{0} now asks for {1} where {2}, which is not this machine. Run the gate there",
    "other_source": "{0} takes {1} from another place than the index. To have it tested, name a wheel of the runtime",
    "other_index": "{0} changes where packages come from, and the gate installs from its own index settings",
    "model_replaced": "{0} is new while {1} is gone, so it may replace that. To have them compared, give both the same "
    "name in the matrix; or give it expected outputs",
    "lost_pin": "{0} named {1} before this change, and no longer does. If it is cut short, restore it; or else give "
    "the matrix versions, or remove the runtime from it",
    "unheld_by_app": "{0} stands for files that an application may load, and their old selves are not to be had. "
    "Check the application's results by its own tests",
    "weights_unrecorded": "git does not hold {0}, so it may have changed. To have it compared, " + _RECORD,
    "weights_stale": "{0} is not the file whose hash was recorded. Fetch the right one, or " + _RECORD,
    "weights_changed": "{0} has another hash, and git does not hold its old self. To have it tested, give the model "
    "expected outputs, or labels with a bound",
}
_NOT_MEASURED = {
    "speed": "speed and memory",
    "serving": "leaks and concurrent callers",
    "probes": "other sizes and edge values",
    "referee": "which side is right",
}


def headline(report: Report) -> str:
    assert report.gate
    if not (report.cells or report.exit_code):
        return f"nothing that matters has changed since {report.gate.base}"
    if report.exit_code:
        return "this change fails" if report.exit_code == 1 else "this change could not be judged"
    is_unknown = any(answer.answer == "unknown" for answer in report.answers)
    return "this change passes, with unknowns that the matrix accepts" if is_unknown else "this change passes"


def lists(report: Report) -> list[tuple[str, list[str]]]:
    assert report.gate
    found = [
        (kind in open_kinds(cell), wording.sentence(cell, kind))
        for cell, kind in wording.findings(report)
        if not truth.is_wrong_today(cell, kind)
    ]
    return [
        ("Changed", report.gate.changes),
        ("It brings", [text for is_new, text in found if is_new]),
        ("Not held against it", [text for is_new, text in found if not is_new]),
        ("Not tested, so not passed", [*map(_refusal, report.gate.refused)]),
        ("Not run", wording.gaps(report)),
        ("Assumed", report.gate.assumed),
        ("Not measured", [_NOT_MEASURED.get(name, name) for name in report.gate.not_measured if report.cells]),
    ]


def _refusal(remark: Remark) -> str:
    return _REFUSALS.get(remark.kind, "{0}").format(*remark.details) + "."


def _ways_to_accept(report: Report) -> list[tuple[str, str]]:
    assert report.gate
    ways = []
    if files := [*dict.fromkeys(remark.details[0] for remark in report.gate.refused)]:
        ways.append(
            ("Or have the gate ignore what it cannot test, in the matrix", f"[gate]\nignore = {toml_value(files)}")
        )
    if skipped := [answer.target for answer in report.answers if answer.answer == "skipped" and report.exit_code]:
        entry = {
            "target": skipped[-1].partition("-")[0] + "-*-" + skipped[-1].rpartition("-")[2],
            "verdict": "unknown",
            "reason": "WHY",
        }
        ways.append(
            (
                "Run the gate where that device is, or accept that it is untested",
                "\n".join(["[[known]]", *assignments(entry)]),
            )
        )
    return ways


def next_steps(report: Report) -> list[tuple[str, str]]:
    """Each with its command, if it has one."""
    if report.exit_code != 1:
        accepted = doubts.acceptance(report)
        return [
            *((step, "") for step in doubts.steps(report)),
            *([(doubts.ACCEPT, accepted)] if accepted else []),
            *_ways_to_accept(report),
        ]
    if explain := wording.explain_command(report):
        return [("Find the cause", explain), ("Find a release that suits", wording.command(report, "pin"))]
    return [("If a model is meant to change, give it new expected outputs or an agreement, or mark it as known.", "")]


def comment(report: Report) -> str:
    blocks = [MARK, f"## onnx-matrix: {escaped(headline(report))}"]
    blocks += bullets(truth.WRONG_TODAY, truth.wrong_today(report), _ITEMS)
    blocks += answer_table([item for item in answers.worded(report) if item.answer != "baseline"])
    blocks += matrix_table(report, _ROWS)
    for title, items in lists(report):
        blocks += bullets(title, items, _ITEMS)
    for words, command in next_steps(report):
        blocks += [f"{escaped(words)}:", indented(command)] if command else [escaped(words)]
    return "\n\n".join(blocks) + "\n"
