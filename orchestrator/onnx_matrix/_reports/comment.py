"""What a gate says: a short comment for a pull request."""

from __future__ import annotations

from onnx_matrix._reports import answers, doubts, truth, wording
from onnx_matrix._reports.markdown import answer_table, bullets, escaped, indented
from onnx_matrix._verdict.verdicts import open_kinds
from onnx_matrix_schemas.results import Report

THERE_BEFORE = "it was there before this change"
MARK = "<!-- onnx-matrix -->"
"""By which the Action finds the comment to renew."""
_ITEMS = 6


def headline(report: Report) -> str:
    assert report.gate
    if not report.cells:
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
        ("Not run", wording.gaps(report)),
        ("Assumed", report.gate.assumed),
    ]


def next_steps(report: Report) -> list[tuple[str, str]]:
    """Each with its command, if it has one."""
    if report.exit_code != 1:
        accepted = doubts.acceptance(report)
        return [*((step, "") for step in doubts.steps(report)), *([(doubts.ACCEPT, accepted)] if accepted else [])]
    if explain := wording.explain_command(report):
        return [("Find the cause", explain), ("Find a release that suits", wording.command(report, "pin"))]
    return [("If a model is meant to change, give it new expected outputs or an agreement, or mark it as known.", "")]


def comment(report: Report) -> str:
    blocks = [MARK, f"## onnx-matrix: {escaped(headline(report))}"]
    blocks += bullets(truth.WRONG_TODAY, truth.wrong_today(report), _ITEMS)
    blocks += answer_table([item for item in answers.worded(report) if item.answer != "baseline"])
    for title, items in lists(report):
        blocks += bullets(title, items, _ITEMS)
    for words, command in next_steps(report):
        blocks += [f"{escaped(words)}:", indented(command)] if command else [escaped(words)]
    return "\n\n".join(blocks) + "\n"
