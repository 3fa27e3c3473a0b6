"""What a run prints: the answers, a table of models by targets, and the findings."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

import click
from rich.text import Text

from onnx_matrix._cli import terminal
from onnx_matrix._reports import answers, comment, doubts, explanations, truth, wording
from onnx_matrix._store.explained import explanation_for
from onnx_matrix._system.text import counted, one_line
from onnx_matrix._verdict.verdicts import VERDICTS, deciding_verdict, open_kinds
from onnx_matrix_schemas.cells import Cell, Kind
from onnx_matrix_schemas.results import Report

_STYLES = {
    "broken": "bold red",
    "mismatch": "bold magenta",
    "slower": "bold yellow",
    "leaks": "bold yellow",
    "heavier": "yellow",
    "fragile": "yellow",
    "pass": "green",
    "skipped": "dim",
}
_ANSWER_COLOURS = {"yes": "green", "no": "red", "unknown": "yellow"}
_ROWS, _NAME_WIDTH, _COLUMN_WIDTH = 25, 20, 15


def show_report(report: Report, folder: Path) -> None:
    _wrong_today(report)
    _answers(report)
    _matrix(report)
    found, changes = wording.findings(report), report.changes
    _findings(report, [(cell, kind) for cell, kind in found if not truth.is_wrong_today(cell, kind)])
    for title, listed in wording.changes_listed(changes):
        if any(listed is other for other in (changes.new, changes.known, changes.still_failing)):
            continue
        terminal.bullets(title, [f"{change.model} on {change.target}" for change in listed])
    terminal.bullets("Arrived since the last run", changes.arrivals, 6)
    terminal.bullets("Precisions against float32", wording.precisions(report))
    terminal.bullets("On your task", wording.measures(report), 24)
    terminal.bullets("As served", wording.served(report), 24)
    terminal.bullets("Not run", wording.gaps(report), 8)
    terminal.bullets("Notes", [*report.warnings, *_notes(report.cells)], 8)
    click.echo()
    tolerated = " No finding fails this run." if found and not report.exit_code else ""
    terminal.say(f"{wording.outcome(report)}.{tolerated}")
    click.echo(one_line(f"Report: {folder / 'report.html'}"))
    if explain := wording.explain_command(report):
        click.echo(f"Find the cause: {explain}")
    if accepted := doubts.acceptance(report):
        terminal.bullets("To resolve what is unknown", doubts.steps(report))
        click.echo(f"\n{doubts.ACCEPT}:\n")
        terminal.verbatim(accepted)


def show_gate(report: Report, folder: Path, written: Path) -> None:
    _wrong_today(report)
    if report.cells:
        _answers(report)
    _matrix(report)
    for title, items in comment.lists(report):
        terminal.bullets(title, items)
    terminal.bullets("Notes", [*report.warnings, *_notes(report.cells)], 8)
    click.echo()
    terminal.say(f"Gate: {comment.headline(report)}.")
    for words, command in comment.next_steps(report):
        if "\n" in command:
            click.echo(f"{words}:\n")
            terminal.verbatim(command)
        elif command:
            click.echo(f"{words}: {command}")
        else:
            terminal.say(words)
    click.echo(one_line(f"Comment: {written}"))
    if report.cells:
        click.echo(one_line(f"Report: {folder / 'report.html'}"))


def _findings(report: Report, found: list[tuple[Cell, Kind]]) -> None:
    """Those that decide an answer in full, and a few of the rest."""
    new = {(change.model, change.target, kind) for change in report.changes.new for kind in change.kinds}
    deciding, others = list[str](), list[str]()
    for cell, kind in found:
        is_open = kind in open_kinds(cell)
        age = "New: " if (cell.model, cell.target, kind) in new else "Still: "
        said = age * bool(is_open and report.changes.previous_run) + wording.sentence(cell, kind)
        if explained := explanation_for(cell, kind, report):
            said += f" {explanations.in_brief(explained)}"
        (deciding if is_open and kind in report.fail_on else others).append(said)
    terminal.bullets("Findings", deciding, 12)
    terminal.bullets("Findings that decide nothing", others, 3)


def _wrong_today(report: Report) -> None:
    if wrong := truth.wrong_today(report):
        terminal.bullets(truth.WRONG_TODAY, wrong, 8)


def _answers(report: Report) -> None:
    terminal.heading("Can we upgrade?")
    if extent := wording.extent(report):
        terminal.say(extent, "  ")
    for item in answers.worded(report):
        click.echo(
            f"  {one_line(item.name)}: {click.style(item.answer, fg=_ANSWER_COLOURS.get(item.answer), bold=True)}"
        )
        if item.why:
            terminal.say(item.why, "    ")
    click.echo()


def _notes(cells: list[Cell]) -> list[str]:
    subjects: dict[str, list[str]] = {}
    for cell in cells:
        for note in (*cell.notes, *wording.doubts(cell)):
            subjects.setdefault(note, []).append(cell.model)
    distinct = {note: list(dict.fromkeys(models)) for note, models in subjects.items()}
    return [f"{', '.join(m) if len(m) < 4 else counted(len(m), 'model')}: {note}." for note, m in distinct.items()]


def _label(cell: Cell | None, report: Report) -> Text:
    if cell is None:
        return Text()
    style = _STYLES.get(deciding_verdict(cell, report.fail_on), "")
    return Text(" ".join(wording.short_label(cell, report.fail_on)).strip(), style)


def _worst_models(report: Report) -> list[str]:
    worst = sorted(
        (cell for cell in report.cells if cell.verdict in VERDICTS[:-2]), key=lambda c: VERDICTS.index(c.verdict)
    )
    return list(dict.fromkeys(cell.model for cell in worst))[:_ROWS]


def _matrix(report: Report) -> None:
    cells = {(cell.model, cell.target): cell for cell in report.cells}
    columns = list({cell.target: cell for cell in report.cells if cell.status != "skipped"}.values())
    place = {target.target: index for index, target in enumerate(report.targets)}
    columns.sort(key=lambda cell: place.get(cell.target, len(place)))
    every = list(dict.fromkeys(cell.model for cell in report.cells))
    models = every if len(every) <= _ROWS else _worst_models(report)
    across = max(1, (terminal.width() - min(_NAME_WIDTH, max(map(len, models), default=0))) // _COLUMN_WIDTH)
    if len(columns) > across and 0 < len(models) < min(across, 4):
        rows: Iterable[list[str | Text]] = (
            [column.target, *(_label(cells.get((model, column.target)), report) for model in models)]
            for column in columns
        )
        terminal.table(["target", *map(one_line, models)], rows)
        return
    for start in range(0, len(columns) if models else 0, across):
        part = columns[start : start + across]
        names = [[c.runtime, c.version, wording.place_of(c)] for c in part]
        if start:
            click.echo()
        rows = ([model, *(_label(cells.get((model, column.target)), report) for column in part)] for model in models)
        terminal.table(["model", *("\n".join(map(one_line, name)) for name in names)], rows)
    if len(models) < len(every):
        terminal.say(f"{len(every) - len(models):,} more models are in the report.")
