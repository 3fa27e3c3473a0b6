"""The plain words that every report shares."""

from __future__ import annotations

import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from pathlib import PurePath

from onnx_matrix._compare.operators import cause_among
from onnx_matrix._reports import applications
from onnx_matrix._reports.causes import of_agreement, of_generation, of_weight
from onnx_matrix._reports.figures import milliseconds, times, with_interval
from onnx_matrix._runtimes.errors import gist
from onnx_matrix._store.explained import explanation_for
from onnx_matrix._system.processors import NATIVE
from onnx_matrix._system.text import counted, one_line
from onnx_matrix._verdict.verdicts import (
    KINDS,
    deciding_verdict,
    distinct_kinds,
    gaps_in,
    heaviest,
    is_as_on_baseline,
    is_known,
    is_only_by_probes,
    is_unchecked,
    is_undecided,
    open_kinds,
    shown_by_probes,
    slowdowns_of,
    speeds_of,
    unconfirmed_probes,
)
from onnx_matrix_schemas.cells import (
    EXPECTED,
    ITSELF,
    LABELS,
    REFEREE,
    Accuracy,
    Cell,
    Kind,
    LargeSize,
    ProbeResult,
    Served,
)
from onnx_matrix_schemas.results import CellChange, Changes, Report, TargetInfo

_VISIBLE_CHANGE = 0.05
_WHAT_BROKE = {
    "load_error": "does not load",
    "run_error": "fails to run",
    "crashed": "crashes",
    "timeout": "hangs",
    "out_of_memory": "runs out of memory",
    "fallback": "falls back",
    "bad_input": "was not tested",
    "env_error": "was not tested",
    "missing": "has no result",
    "skipped": "was skipped",
}


def short_label(cell: Cell, fail_on: Collection[str]) -> tuple[str, str]:
    """A word and a figure, for a table."""
    if cell.status != "ok":
        return cell.status.replace("_", " "), ""
    latency, figure = cell.latency, ""
    if latency:
        figure = milliseconds(latency.p50_ms) if latency.verdict == "baseline" else times(latency.ratio or 1)
    if latency and latency.verdict == "same" and latency.ratio and abs(latency.ratio - 1) > _VISIBLE_CHANGE:
        # Such a ratio would look like a finding. It is none because the time is so short.
        added_ms = latency.p50_ms * (1 - 1 / latency.ratio)
        figure = f"{'+' if added_ms > 0 else '-'}{milliseconds(abs(added_ms))}"
    # The figure is that of the finding which the word names.
    verdict = deciding_verdict(cell, fail_on)
    if verdict == "slower":
        figure = times(slowdowns_of(cell)[0].ratio or 1)
    elif verdict == "heavier":
        weight = heaviest(cell)
        added = f"+{weight.value - (weight.baseline_value or 0):,.0f} MB"
        figure = added if weight.aspect == "address_space" else times(weight.ratio or 1)
    elif verdict in KINDS:
        figure = ""
    return verdict if verdict in KINDS else _word(cell), figure and figure + "?" * is_undecided(cell)


def place_of(of: Cell | TargetInfo) -> str:
    """What tells a target from others of its release."""
    return " ".join(filter(None, [of.provider, of.device, None if of.processor == NATIVE else of.processor, of.label]))


def _word(cell: Cell) -> str:
    if cell.verdict not in ("pass", "unknown"):
        return cell.verdict
    if is_unchecked(cell):
        return "random" if cell.accuracy and not cell.accuracy.deterministic else "unchecked"
    if gaps_in(cell):
        return "unknown"
    if cell.simulated or cell.emulated:
        return "simulated" if cell.simulated else "ok, emulated"
    if is_undecided(cell):
        return "undecided"
    return "faster" if cell.latency and cell.latency.verdict == "faster" else "ok"


def sentence(cell: Cell, kind: Kind | None = None, width: int = 300) -> str:
    """One finding, or why the cell has no result."""
    return one_line(f"{cell.model} {predicate(cell, kind, f' on {cell.target}', width)}")


def predicate(cell: Cell, kind: Kind | None, on: str = "", width: int = 300, lists_probes: bool = True) -> str:
    """What the model does, for where its name and target are shown already."""
    probes = shown_by_probes(cell, kind) if kind else []
    listed = _probes_too(probes) if lists_probes else ""
    if kind and is_only_by_probes(cell, kind):
        said = _under_probe(probes[0], on + ", as on the baseline," * is_as_on_baseline(cell), width) + (
            listed if probes[1:] else ""
        )
    elif kind == "mismatch" and cell.accuracy:
        said = _differs(cell, cell.accuracy, on) + listed
    elif kind == "slower":
        said = _is_slower(cell, on)
    elif kind == "leaks":
        said = f"leaks{on}: {'; '.join(of_weight(weight) for weight in cell.heavier if weight.aspect == 'growth')}"
    elif kind == "heavier":
        than = f" than on {cell.latency.baseline}" if cell.latency and cell.heavier[0].ratio else ""
        said = f"is heavier{on}{than}: {'; '.join(map(of_weight, cell.heavier))}"
    else:
        said = f"{_WHAT_BROKE.get(cell.status, 'ran')}{on}: {one_line(gist(cell.message or ''), width)}"
    known = f" (known: {cell.known})" if kind and is_known(cell, kind) else ""
    return one_line(f"{said.rstrip('. :')}{known}.")


def _other_side(accuracy: Accuracy) -> str | None:
    words = {EXPECTED: "the expected outputs", ITSELF: "itself", LABELS: "the labels"}
    return words.get(accuracy.reference or "", accuracy.reference)


def _unlike(accuracy: Accuracy, on: str) -> str:
    if accuracy.reference == REFEREE:
        return f"is wrong{on}"
    is_proved = accuracy.truth == "wrong" and accuracy.reference not in (EXPECTED, ITSELF, LABELS)
    return f"differs{on} from {_other_side(accuracy)}" + ", which is right" * is_proved


def _under_probe(probe: ProbeResult, on: str, width: int) -> str:
    found = probe.finding
    assert found
    what = _unlike(found.accuracy, on) if found.accuracy else f"{_WHAT_BROKE[found.status]}{on}"
    threads = f" ({found.threads} against 1)" if found.threads else ""
    return f'{what} under the probe "{probe.name}"{threads}: {one_line(found.reason or "", width).rstrip(". ")}'


def _probes_too(probes: list[ProbeResult]) -> str:
    return f". Probes that show it: {', '.join(probe.name for probe in probes)}" if probes else ""


def _differs(cell: Cell, accuracy: Accuracy, on: str) -> str:
    workload, share = cell.workload, ""
    if workload and workload.worst and workload.failed:
        share = f" on {workload.failed:,} of {counted(workload.samples, 'sample')}"
        share = f"{',' * (accuracy.truth == 'wrong')}{share} (the worst: {workload.worst[0].source})"
    if cell.app and accuracy.truth == "wrong":
        return f"does worse{on} than on {cell.baseline}: {accuracy.reason}"
    if accuracy.cause == "labels":
        return f"is wrong{on}: {accuracy.reason}"
    alike = ", as on the baseline" * is_as_on_baseline(cell)
    return f"{_unlike(accuracy, on)}{alike}{share}: {accuracy.reason}"


def _is_slower(cell: Cell, on: str) -> str:
    latency, *_ = slower = slowdowns_of(cell)
    said = f"takes {with_interval(latency)} as long{on} as on {cell.latency and cell.latency.baseline}"
    if isinstance(latency, LargeSize):
        said += f" at {latency.size}; at the default size, a call is too short to show it"
    if concurrent := [counted(speed.callers, "caller") for speed in slower if isinstance(speed, Served)]:
        said += f"{', and is slower' * (latency is cell.latency)} with {' and with '.join(concurrent)}"
    return said + (f"; {accounted}" if latency is cell.latency and (accounted := accounting(cell)) else "")


def accounting(cell: Cell) -> str | None:
    """What the operators explain of a slowdown, and what they leave."""
    top, profile = cause_among(cell.operators or []), cell.profile
    if not (profile and profile.change_ms and profile.change_ms > 0):
        return f"{top.op} adds {milliseconds(top.delta_ms or 0)}" if top else None
    whole = milliseconds(profile.change_ms)
    if top is None:
        explained = min(1, max(0, 1 - (profile.rest_ms or 0) / profile.change_ms))
        if explained < 0.1:
            return f"the added {whole} is not in any operator"
        return f"no operator stands out in the added {whole}; together they explain {explained:.0%} of it"
    share = "enough to explain" if (top.explains or 0) >= 0.995 else f"which is {top.explains:.0%} of"
    return f"{top.op} adds {milliseconds(top.delta_ms or 0)}, {share} the added {whole}"


def serving_figures(cell: Cell) -> list[str]:
    if not (serving := cell.serving):
        return []
    said = [_with_callers(item) for item in serving.callers if item.requests]
    if serving.growth_kb_per_call is not None:
        leaks = any(weight.aspect == "growth" for weight in cell.heavier)
        said.append(f"memory {'keeps growing' if leaks else 'levels off'} over {counted(serving.requests, 'request')}")
    return said


def _with_callers(item: Served) -> str:
    rate, p50, p99 = item.throughput_per_s or 0, milliseconds(item.p50_ms or 0), milliseconds(item.p99_ms or 0)
    ratio = f", {times(item.ratio)} as long" if item.ratio and item.verdict != "baseline" else ""
    return f"{counted(item.callers, 'caller')}: {rate:,.{int(rate < 100)}f} a second, p50 {p50}, p99 {p99}{ratio}"


def _of_each_cell(report: Report, figures: Callable[[Cell], list[str]]) -> list[str]:
    return [f"{cell.model} on {cell.target}: {'; '.join(said)}." for cell in report.cells if (said := figures(cell))]


def served(report: Report) -> list[str]:
    return _of_each_cell(report, serving_figures)


def doubts(cell: Cell) -> list[str]:
    """What was not seen of a cell that ran."""
    said = [str(cell.accuracy.reason)] if cell.accuracy and is_unchecked(cell) else []
    for speed in (speed for speed in speeds_of(cell) if speed.verdict == "inconclusive"):
        concurrent = f" with {counted(speed.callers, 'caller')}" if isinstance(speed, Served) else ""
        concurrent = f" at {speed.size}" if isinstance(speed, LargeSize) else concurrent
        said.append(f"speed on {cell.target}{concurrent} is undecided: {speed.reason}")
    if cell.workload and cell.workload.first_rejected:
        first, count = cell.workload.first_rejected[0], counted(cell.workload.rejected, "sample")
        why = f"{first.source}: {one_line(first.reason or '', 200)}"
        said.append(f"the baseline refuses {count} of {cell.workload.samples:,}; {why}")
    if names := ", ".join(probe.name for probe in unconfirmed_probes(cell)):
        said.append(f"on {cell.target}, what these probes showed was not seen again in a fresh process: {names}")
    return said


def task_figures(cell: Cell) -> list[str]:
    # Where the labels are at fault, a figure would be taken for a result.
    found = cell.accuracy.agreement if cell.accuracy and cell.status != "bad_input" else None
    other = (
        "truth"
        if found and cell.accuracy and (cell.accuracy.cause, cell.accuracy.reference) == ("agreement", REFEREE)
        else "baseline"
    )
    said = [of_agreement(found, other)] if found and (found.value is not None or cell.baseline != cell.target) else []
    return [*said, *([of_generation(cell.generation)] if cell.generation else []), *applications.costs(cell)]


def measures(report: Report) -> list[str]:
    return _of_each_cell(report, task_figures)


def precisions(report: Report) -> list[str]:
    variants = ((cell, cell.against_original) for cell in report.cells if cell.against_original)
    return [f"{cell.model} on {cell.target}: {error_figures(accuracy)}" for cell, accuracy in variants]


def changes_listed(changes: Changes) -> list[tuple[str, list[CellChange]]]:
    since = [
        ("New", changes.new),
        ("Fixed", changes.fixed),
        ("Gone with a change of tolerance, inputs or baseline", changes.not_seen_again),
        ("Still failing", changes.still_failing),
        ("Known", changes.known),
    ]
    return [*(since if changes.previous_run else []), ("Marked as known, but passing now", changes.known_now_passing)]


def findings(report: Report) -> list[tuple[Cell, Kind]]:
    found = [(cell, kind) for cell in report.cells for kind in distinct_kinds(cell)]
    return sorted(found, key=lambda item: (item[1] not in open_kinds(item[0]), KINDS.index(item[1])))


def gaps(report: Report) -> list[str]:
    """Why cells have no result. One cause is said once, however many cells it stopped."""
    alike = defaultdict(list)
    for cell in report.cells:
        if cell.verdict in ("incomplete", "skipped"):
            alike[cell.status, cell.model if cell.status == "bad_input" else cell.target, cell.message].append(cell)
    said = []
    for (status, subject, message), cells in sorted(alike.items(), key=lambda item: item[0][0] == "skipped"):
        count = counted(len(cells), "target" if status == "bad_input" else "model")
        text = f"{subject} {_WHAT_BROKE[status]} on {count}: {one_line(message or '', 700).rstrip('.')}."
        said.append(one_line(text) if len(cells) > 1 else sentence(cells[0], width=700))
    return said


def extent(report: Report) -> str | None:
    """None for a whole matrix that one run made."""
    if len(report.cells) < report.matrix_cells:
        share = f"{len(report.cells):,} of its {report.matrix_cells:,} cells"
        return f"This is only a part of the matrix, {share}. The answers hold for these alone."
    earlier = sum(cell.run not in (None, report.id) for cell in report.cells) if report.rest else 0
    return (
        f"The last run was of a part of the matrix. Earlier runs made {earlier:,} of these cells." if earlier else None
    )


def outcome(report: Report) -> str:
    verdicts = Counter(cell.verdict for cell in report.cells)
    parts = ", ".join(f"{count:,} {verdict}" for verdict, count in verdicts.most_common())
    of_all = f" of {report.matrix_cells:,}" * (len(report.cells) < report.matrix_cells)
    return f"{counted(len(report.cells), 'cell')}{of_all}: {parts or 'nothing to run'}"


def error_figures(accuracy: Accuracy) -> str:
    if accuracy.max_abs_error is None:
        return accuracy.reason or accuracy.verdict
    if any(item.cause == "not_finite" for item in accuracy.outputs):
        return "NaN or infinity where the other side has none"
    cosine = "" if accuracy.cosine is None else f", cosine {accuracy.cosine:.6f}"
    return f"max error {accuracy.max_abs_error:.3g}{cosine}"


def command(report: Report, verb: str | None, *arguments: str) -> str:
    named = report.command or ["matrix.toml"]
    end = named.index("--") if "--" in named else len(named)
    return _orchestrate(*([verb] if verb else []), *named[:end], *arguments, *named[end:])


def _orchestrate(*words: str) -> str:
    return shlex.join(["orchestrate", *map(one_line, words)])


def explain_command(report: Report) -> str | None:
    """None where all is explained, or a model's file changed: no release or setting is to blame for that."""
    unexplained = (pair for pair in findings(report) if not explanation_for(*pair, report))
    found = [cell for cell, kind in unexplained if kind in open_kinds(cell)]
    is_of_runtime = any(not (cell.model_info and cell.model_info.before_sha256) for cell in found)
    return command(report, "explain") if is_of_runtime and not report.pins else None


def rerun_command(report: Report, cell: Cell, *more: str) -> str:
    if report.gate:
        return _orchestrate("gate", *report.gate.command, *more)
    if report.pins:
        return command(report, "pin", "--fresh", *more)
    return command(report, None, "-k", f"{cell.model}::{cell.target}", *more)


def show_command(folder: PurePath, cell: Cell) -> str:
    return _orchestrate("show", folder.as_posix(), f"{cell.model}::{cell.target}")
