"""Why an answer is unknown, and the line that would resolve it."""

from __future__ import annotations

from onnx_matrix._reports import applications, wording
from onnx_matrix._system.text import counted, one_line
from onnx_matrix._system.toml_text import assignments
from onnx_matrix_schemas.cells import Cell
from onnx_matrix_schemas.results import Reason, Report

ACCEPT = "Or accept that it is unknown, in the matrix"
_SHOWN = 5
_REAL_INPUTS = 'Give it real inputs, under [[model]]: inputs = "inputs.npz"'
_RIGHT_OUTPUTS = 'Give its right outputs, under [[model]]: expected = "outputs.npz"'


def _has_untimed_baseline(cell: Cell) -> bool:
    return bool(cell.latency and cell.latency.baseline != cell.baseline)


def why(reason: Reason, cell: Cell) -> str:
    ledger = cell.ledger
    if ledger and reason.kind == "samples_not_run":
        return f"{ledger.samples.not_run:,} of {counted(ledger.planned, 'sample')} were not run"
    if ledger and reason.kind == "no_baseline":
        return f"the baseline, {ledger.stand_in_for}, did not run it"
    if ledger and (count := ledger.samples.excused.get("wrong_baseline")):
        return f"the baseline is wrong, and the truth of {counted(count, 'sample')} on which they differ is not known"
    if reason.kind == "speed_undecided" and _has_untimed_baseline(cell):
        return f"the baseline, {cell.baseline}, has no time to compare with"
    if reason.kind == "inputs_unreached":
        return "its outputs were the same for every generated input"
    if ledger and reason.kind == "not_compared" and not wording.doubts(cell):
        return f"only {ledger.samples.matched:,} of {counted(ledger.planned, 'sample')} could be compared"
    return next(iter(wording.doubts(cell) or cell.notes), "")


def remedy(report: Report, reason: Reason, cell: Cell) -> str:
    again = wording.rerun_command(report, cell)
    cause = cell.accuracy.cause if cell.accuracy else None
    if cell.app and (own := applications.remedy(reason.kind, cell)):
        return own
    if reason.kind == "speed_undecided":
        longer = f"Time it for longer: {wording.rerun_command(report, cell, '--rigorous')}"
        return "Name a baseline that can be timed here, or give --check-only" if _has_untimed_baseline(cell) else longer
    if reason.kind == "samples_not_run" and any(remark.kind == "emulation_budget" for remark in cell.remarks):
        return f"Give it fewer samples, or more time: {wording.rerun_command(report, cell, '--budget', '3600')}"
    if reason.kind == "not_compared" and cause == "open":
        return "Keep its values within what the standard defines, as with a Clip before a Cast"
    if reason.kind == "samples_rejected" and cell.workload and cell.workload.first_rejected:
        first = cell.workload.first_rejected[0].source
        return f"Mend or remove the samples that the baseline refuses, starting with {first}"
    if reason.kind == "no_baseline":
        return f'{_RIGHT_OUTPUTS}, or choose a baseline that runs it: baseline = "{cell.baseline}"'
    if reason.kind == "inputs_unreached" or (
        reason.kind == "not_compared" and cause in ("all_nan", "empty", "sensitive")
    ):
        return _REAL_INPUTS
    if cell.ledger and cell.ledger.right and cell.ledger.samples.excused.get("wrong_baseline"):
        return "Give the referee time for all its samples, under [measure]: referee = 600"
    if reason.kind == "not_compared" and cause == "unmeasured":
        return 'Give it more samples, under [[model]]: samples = "rows.csv"'
    if reason.kind == "not_compared" and cause == "random":
        return 'Turn its randomness off by the input that sets it, under [[model]]: values = { "NAME" = 0 }'
    if reason.kind == "not_compared":
        return _RIGHT_OUTPUTS
    return f"{'Run it alone' if reason.kind == 'unconfirmed' else 'Mend what stopped it, and run it again'}: {again}"


def open_reasons(report: Report) -> list[tuple[Reason, Cell]]:
    cells = {(cell.model, cell.target): cell for cell in report.cells}
    unknown = (answer for answer in report.answers if answer.answer == "unknown")
    return [
        (reason, cells[reason.model, item.target]) for item in unknown for reason in item.reasons if not reason.known
    ]


def steps(report: Report) -> list[str]:
    """One for each model, with its first reason."""
    firsts = {cell.model: (reason, cell) for reason, cell in reversed(open_reasons(report))}
    said = [one_line(f"{model}: {remedy(report, *first)}") for model, first in reversed(firsts.items())]
    return said[:_SHOWN]


def acceptance(report: Report) -> str | None:
    """To paste into the matrix."""
    if not (reasons := open_reasons(report)):
        return None
    models = [*dict.fromkeys(cell.model for _, cell in reasons)][:_SHOWN]
    entries = ({"model": model, "verdict": "unknown", "reason": "WHY THIS IS ACCEPTED"} for model in models)
    return "\n\n".join("\n".join(["[[known]]", *assignments(entry)]) for entry in entries)
