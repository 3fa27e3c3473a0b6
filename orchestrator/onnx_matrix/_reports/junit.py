"""JUnit XML: a suite for each target, a case for each model. What fails the run fails; an unknown is an error."""

from __future__ import annotations

from collections import defaultdict
from xml.etree import ElementTree

from onnx_matrix._reports import doubts, wording
from onnx_matrix._reports.wording import sentence, serving_figures, task_figures
from onnx_matrix._system.text import printable
from onnx_matrix._verdict.verdicts import distinct_kinds, open_kinds
from onnx_matrix_schemas.cells import Cell
from onnx_matrix_schemas.results import Reason, Report

_COUNTED = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def junit(report: Report) -> bytes:
    root = ElementTree.Element("testsuites", name="onnx-matrix")
    new = {(change.model, change.target): change.kinds for change in report.changes.new}
    doubted = {(cell.model, cell.target): (reason, cell) for reason, cell in doubts.open_reasons(report)}
    suites = defaultdict(list)
    for cell in report.cells:
        failing = [kind for kind in open_kinds(cell) if kind in report.fail_on]
        if report.only_new:
            failing = [kind for kind in failing if kind in new.get((cell.model, cell.target), [])]
        doubt = doubted.get((cell.model, cell.target)) if report.exit_code else None
        unknown = _doubted(report, *doubt) if doubt else None
        suites[cell.target].append(_case(cell, bool(failing or (doubt and "unknown" in report.fail_on)), unknown))
    for target, cases in suites.items():
        ElementTree.SubElement(root, "testsuite", name=printable(target)).extend(cases)
    for element in (root, *root):
        element.attrib.update({name: str(len(element.findall(f".//{tag}"))) for name, tag in _COUNTED.items()})
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True))


def _doubted(report: Report, reason: Reason, cell: Cell) -> str:
    why = doubts.why(reason, cell) if cell.status == "ok" else sentence(cell)
    return f"{why.rstrip('.')}. {doubts.remedy(report, reason, cell)}"


def _case(cell: Cell, fails: bool, unknown: str | None) -> ElementTree.Element:
    case = ElementTree.Element("testcase", classname=printable(cell.target), name=printable(cell.model))
    said = " ".join(sentence(cell, kind) for kind in distinct_kinds(cell))
    tag = {"incomplete": "error", "skipped": "skipped", "unknown": "skipped"}.get(cell.verdict)
    if fails or said:
        tag = "failure" if fails else "skipped" if not open_kinds(cell) else "system-out"
    tag = "error" if unknown and not fails else tag
    if out := [said] * (tag == "system-out") + task_figures(cell) + serving_figures(cell):
        ElementTree.SubElement(case, "system-out").text = printable("\n".join(out))
    if tag and tag != "system-out":
        result = ElementTree.SubElement(
            case,
            tag,
            message=printable(unknown or said or "; ".join(wording.doubts(cell))) or sentence(cell),
            type=cell.verdict,
        )
        result.text = printable("\n".join(filter(None, [cell.message, cell.log])))
    return case
