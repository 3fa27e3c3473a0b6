"""What a gate says: a short comment for a pull request."""

from __future__ import annotations

from onnx_matrix._reports import answers, wording
from onnx_matrix._reports.markdown import answer_table, bullets, escaped
from onnx_matrix._system.text import one_line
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
    return "nothing fails, but not all of this change was seen" if is_unknown else "this change passes"


def lists(report: Report) -> list[tuple[str, list[str]]]:
    assert report.gate
    found = [(kind in open_kinds(cell), wording.sentence(cell, kind)) for cell, kind in wording.findings(report)]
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
        return []
    if explain := wording.explain_command(report):
        return [("Find the cause", explain), ("Find a release that suits", wording.command(report, "pin"))]
    return [("If a model is meant to change, give it new expected outputs or an agreement, or mark it as known", "")]


def comment(report: Report) -> str:
    blocks = [MARK, f"## onnx-matrix: {escaped(headline(report))}"]
    blocks += answer_table([item for item in answers.worded(report) if item.answer != "baseline"])
    for title, items in lists(report):
        blocks += bullets(title, items, _ITEMS)
    for words, command in next_steps(report):
        # An indented block has no end that a name could hold.
        blocks += [f"{words}:", f"    {one_line(command)}"] if command else [f"{words}."]
    return "\n\n".join(blocks) + "\n"
