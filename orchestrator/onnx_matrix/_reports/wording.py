"""The plain words that every report shares."""

from __future__ import annotations

import re
import shlex
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Literal

from onnx_matrix._judge.verdicts import kinds_of, open_kinds
from onnx_matrix._text import counted, one_line
from onnx_matrix_schemas.results import Accuracy, Cell, Comparison, Explanation, Kind, Report

Tone = Literal["no", "unknown", "yes", "baseline", "skipped"]
_WRAPPING = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .{1,600}? failed:|Exception from \S{1,300}:\d+: "
    r"|Check 'false' failed at \S{1,300} |(?<=') failed at \S{1,300}(?=:)|FrontEnd API failed with \w+: "
    r"|[\w./-]{1,300}\.(?:cc|cpp|h):\d+ "
    r"(?:[\w:<>*&, ]{0,200}::[\w<>~]+\((?:[^()]|\([^()]*\))*\)(?: const)?(?: \[with [^]]*\])? )?"
)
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
_HEADLINES: dict[Tone, str] = {
    "no": "No",
    "unknown": "Not known",
    "yes": "Yes",
    "baseline": "Baseline",
    "skipped": "Not run",
}


@dataclass(frozen=True)
class Answer:
    """Can we move to this target?"""

    target: str
    tone: Tone
    why: str

    @property
    def headline(self) -> str:
        return _HEADLINES[self.tone]

    @property
    def is_aside(self) -> bool:
        return self.tone == "skipped"


def milliseconds(ms: float) -> str:
    if ms < 1:
        return f"{ms * 1e3:.3g} us" if ms < 0.9995 else "1 ms"
    return f"{ms:.3g} ms" if ms < 999.5 else f"{ms / 1e3:.3g} s"


def times(ratio: float) -> str:
    return f"{ratio:.2f}x" if ratio < 100 else f"{ratio:.0f}x"


def with_interval(comparison: Comparison) -> str:
    low_high = " ({:.2f} to {:.2f})".format(*comparison.interval) if comparison.interval else ""
    return times(comparison.ratio or 1) + low_high


def short_label(cell: Cell) -> tuple[str, str]:
    """A word and a figure, for a table."""
    latency, figure = cell.latency, ""
    if latency:
        figure = milliseconds(latency.p50_ms) if latency.verdict == "baseline" else times(latency.ratio or 1)
    if cell.status != "ok":
        return cell.status.replace("_", " "), ""
    if cell.verdict != "pass":
        return cell.verdict, figure
    if cell.accuracy and not cell.accuracy.deterministic:
        return "random", figure
    if cell.accuracy and cell.accuracy.verdict == "unchecked" and cell.accuracy.outputs:
        return "unchecked", figure
    if latency and latency.verdict == "inconclusive":
        figure += "?"
    return "simulated" if cell.simulated else "faster" if latency and latency.verdict == "faster" else "ok", figure


def gist(message: str) -> str:
    """A runtime's error without its codes, source places and C++ signatures. The cell keeps the whole text."""
    return _WRAPPING.sub("", " ".join(message.split())).strip() or message


def sentence(cell: Cell, kind: Kind | None = None, width: int = 300) -> str:
    """One finding, or why the cell has no result."""
    accuracy, latency = cell.accuracy, cell.latency
    if kind == "mismatch" and accuracy:
        against = "the expected outputs" if accuracy.reference == "expected" else accuracy.reference
        said = f"differs on {cell.target} from {against}: {accuracy.reason}"
    elif kind == "slower" and latency:
        said = f"takes {with_interval(latency)} as long on {cell.target} as on {latency.baseline}"
        if (top := next(iter(cell.operators or []), None)) and top.significant and (top.delta_ms or 0) > 0:
            said += f"; {top.op} adds {milliseconds(top.delta_ms or 0)}"
    else:
        said = f"{_WHAT_BROKE.get(cell.status, 'ran')} on {cell.target}: {one_line(gist(cell.message or ''), width)}"
    known = f" (known: {cell.known})" if cell.known and kind in cell.known_kinds else ""
    return one_line(f"{cell.model} {said.rstrip('. ')}{known}.")


def findings(report: Report) -> list[tuple[Cell, Kind]]:
    found = [(cell, kind) for cell in report.cells for kind in kinds_of(cell)]
    return sorted(found, key=lambda item: (item[1] not in open_kinds(item[0]), item[1]))


def gaps(report: Report) -> list[str]:
    """Why cells have no result. One cause is said once, however many cells it stopped."""
    alike = defaultdict(list)
    for cell in report.cells:
        if cell.verdict in ("incomplete", "skipped"):
            alike[cell.status, cell.model if cell.status == "bad_input" else cell.target, cell.message].append(cell)
    said = []
    for (status, subject, message), cells in sorted(alike.items(), key=lambda item: item[0][0] == "skipped"):
        extent = counted(len(cells), "target" if status == "bad_input" else "model")
        text = f"{subject} {_WHAT_BROKE[status]} on {extent}: {one_line(message or '', 700).rstrip('.')}."
        said.append(one_line(text) if len(cells) > 1 else sentence(cells[0], width=700))
    return said


def answers(report: Report) -> list[Answer]:
    by_target = defaultdict(list)
    for cell in report.cells:
        by_target[cell.target].append(cell)
    broken = {(cell.model, cell.target) for cell in report.cells if cell.verdict == "broken"}
    baselines = {cell.baseline for cell in report.cells}
    return [_answer(target, cells, broken, target in baselines) for target, cells in by_target.items()]


def _answer(target: str, cells: list[Cell], broken: set[tuple[str, str]], is_reference: bool) -> Answer:
    ran = [cell for cell in cells if cell.verdict not in ("skipped", "incomplete")]
    unfinished = sum(cell.verdict == "incomplete" for cell in cells)
    if not ran:
        return Answer(target, "unknown" if unfinished else "skipped", one_line(cells[0].message or "", 160))
    stopping = Counter(kind for cell in ran for kind in open_kinds(cell))
    shared = sum(c.baseline != target and (c.model, c.baseline) in broken and "broken" in open_kinds(c) for c in ran)
    uncompared = [c for c in ran if c.baseline != target and c.accuracy and c.accuracy.verdict == "unchecked"]
    counts = {
        "broken": stopping["broken"] - shared,
        "with other outputs": stopping["mismatch"],
        "slower": stopping["slower"],
        "broken on the baseline too": shared,
        "known": sum(bool(kinds_of(cell)) and not open_kinds(cell) for cell in ran),
        "not tested": unfinished,
        "skipped": len(cells) - len(ran) - unfinished,
        "faster": sum(bool(cell.latency and cell.latency.verdict == "faster") for cell in ran),
        "of undecided speed": sum(bool(cell.latency and cell.latency.verdict == "inconclusive") for cell in ran),
        "with outputs not compared": len(uncompared),
        "only simulated": sum(cell.simulated for cell in ran),
    }
    passing = sum(cell.verdict == "pass" for cell in ran)
    details = ", ".join(f"{count:,} {words}" for words, count in counts.items() if count)
    why = f"{passing:,} of {counted(len(cells), 'model')} pass" + (f"; {details}" if details else "")
    if is_reference and all(cell.baseline == target for cell in ran):
        return Answer(target, "baseline", why)
    if stopping.total() > shared:
        return Answer(target, "no", why)
    return Answer(target, "unknown" if unfinished or passing <= len(uncompared) else "yes", why)


def outcome(report: Report) -> str:
    verdicts = Counter(cell.verdict for cell in report.cells)
    parts = ", ".join(f"{count:,} {verdict}" for verdict, count in verdicts.most_common())
    return f"{counted(len(report.cells), 'cell')}: {parts or 'nothing to run'}"


def error_figures(accuracy: Accuracy) -> str:
    if accuracy.max_abs_error is None:
        return accuracy.reason or accuracy.verdict
    cosine = "" if accuracy.cosine is None else f", cosine {accuracy.cosine:.6f}"
    return f"max error {accuracy.max_abs_error:.3g}{cosine}"


def explanation_lines(found: Explanation) -> list[tuple[str, str]]:
    bounds = (("last good", found.last_good), ("first bad", found.first_bad), ("first fixed", found.first_fixed))
    details, small = found.workaround_details, found.reproduction
    cost = (
        f" It takes {with_interval(details.cost)} as long as {details.cost_against} without it."
        if details and details.cost
        else ""
    )
    nodes = ", ".join(found.nodes[:3]) + (f" and {len(found.nodes) - 3} more" if found.nodes[3:] else "")
    level = found.optimization_level and f'graph_optimization_level = "{found.optimization_level}" avoids it'
    lines = [
        ("Release", ", ".join(f"{name} {version or 'not found'}" for name, version in bounds)),
        ("Tried", ", ".join(f"{version} {state}" for version, state in found.tried.items())),
        (
            "Operator",
            found.operator
            and found.operator + (f" (nodes: {nodes})" if nodes and not found.operator.startswith(f"{nodes} ") else ""),
        ),
        ("Optimiser", "; ".join(filter(None, [", ".join(found.optimizers), level]))),
        ("Workaround", found.workaround and f"{found.workaround}.{cost} {(details and details.note) or ''}".strip()),
        ("Judgement", found.judgement and " ".join([found.judgement, *found.evidence])),
        (
            "Reproduction",
            small and f"{small.folder} ({small.nodes} of {counted(small.original_nodes, 'node')}). {small.note}",
        ),
        ("Not found", "; ".join(found.not_found)),
        ("Advice", found.advice),
    ]
    return [(name, one_line(text)) for name, text in lines if text]


def command(report: Report, verb: str | None, *arguments: str) -> str:
    words = ["orchestrate", *([verb] if verb else []), *(report.command or ["matrix.toml"]), *arguments]
    return shlex.join(one_line(word) for word in words)


def rerun_command(report: Report, cell: Cell) -> str:
    return command(report, None, "-k", f"{cell.model}::{cell.target}")
