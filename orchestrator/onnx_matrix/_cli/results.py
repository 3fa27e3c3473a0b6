"""The commands that read what is stored: report, show, merge, prune and trace."""

from __future__ import annotations

import os
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from onnx_matrix._cli import options
from onnx_matrix._system.errors import Error

if TYPE_CHECKING:
    from onnx_matrix_schemas.results import Report

_FORMATS = ("html", "md", "json", "csv", "junit")


def show_result(report: Report, folder: Path, as_json: bool, chrome_trace: Path | None = None) -> None:
    if chrome_trace:
        from onnx_matrix._reports import perfetto

        chrome_trace.parent.mkdir(parents=True, exist_ok=True)
        chrome_trace.write_text(perfetto.chrome_trace(report.cells), encoding="utf-8")
    if as_json:
        from onnx_matrix._reports import publish

        click.echo(publish.as_json(report).encode())
    else:
        from onnx_matrix._cli.summary import show_report

        show_report(report, folder)


def finish(report: Report, folder: Path, as_json: bool, chrome_trace: Path | None = None) -> None:
    """For a run that was just made. Once it counts as reported, no signal may take its exit code's place."""
    from onnx_matrix._store.folder import ResultsFolder

    show_result(report, folder, as_json, chrome_trace)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    sys.stdout.flush()
    ResultsFolder(folder).mark_reported(report.id)
    # Python takes a while to wind down, and a kill in that time would use up the alarm.
    os._exit(report.exit_code)


@click.command()
@click.argument("folder", type=options.PATH, default="results", metavar="DIR")
@click.option("--run", "run_id", metavar="ID", help="A stored run. Default: the newest.")
@click.option("--all", "everything", is_flag=True, help="The newest record of every cell ever stored.")
@click.option("--list", "listing", is_flag=True, help="List the stored runs.")
@click.option("--format", "formats", multiple=True, type=click.Choice(_FORMATS), help="Default: all of them.")
@click.option("--out", type=options.PATH, metavar="DIR", help="Where to write. Default: in the results folder.")
@options.chrome_trace
@options.only_new
@options.as_json
def report(folder: Path, run_id: str | None, out: Path | None, **flags: Any) -> None:
    """Rebuild the reports from stored results."""
    from onnx_matrix._reports.publish import publish
    from onnx_matrix._store.folder import ResultsFolder

    results = ResultsFolder.named_by(folder)
    if flags["listing"]:
        from onnx_matrix._cli import show

        runs = [{"id": item.id, "state": item.state, "cells": len(item.rows)} for item in results.summaries()]
        return options.print_json({"runs": runs}) if flags["as_json"] else show.records(runs, "No run is stored.")
    run = results.read_run(run_id) if run_id else results.everything() if flags["everything"] else results.newest()
    run.only_new |= flags["only_new"]
    if out is None and (run_id or flags["everything"]):
        # The folder's own reports stay those of the newest run.
        out = results.path / "reports" / (run.id if run_id else "all")
    built = publish(run, results, flags["formats"] or _FORMATS, out)
    show_result(built, out or results.path, flags["as_json"], flags["chrome_trace"])
    click.get_current_context().exit(built.exit_code)


@click.command("show")
@click.argument("folder", type=options.PATH, metavar="DIR")
@click.argument("cell", metavar="MODEL::TARGET")
@click.option("--run", "run_id", metavar="ID", help="A stored run. Default: the newest.")
@click.option("--out", type=options.PATH, metavar="FILE", help="Write the first call that it shows as an .npz file.")
@options.as_json
def show_cell(folder: Path, cell: str, run_id: str | None, out: Path | None, as_json: bool) -> None:
    """Print a finding's inputs and both sides' outputs."""
    from onnx_matrix._cli import calls
    from onnx_matrix._commands.show import stored_finding, write_npz

    shown = stored_finding(folder, cell, run_id)
    if out and not shown.calls:
        raise Error(f"{cell}: no call was kept for it, so there is nothing to write; leave --out away")
    if out and out.suffix.lower() != ".npz":
        raise Error(f"{out}: --out takes the name of an .npz file, such as finding.npz")
    keys = write_npz(shown.calls[0][1], out) if out else []
    if as_json:
        options.print_json(calls.document(shown))
    else:
        calls.show(shown, out, keys)


@click.command()
@click.argument("folders", nargs=-1, required=True, type=options.PATH, metavar="DIR...")
@click.option(
    "--out", required=True, type=options.PATH, metavar="DIR", help="The results folder that takes the joined run."
)
@options.only_new
@options.as_json
def merge(folders: list[Path], out: Path, only_new: bool, as_json: bool) -> None:
    """Join the results of shards or hosts."""
    from onnx_matrix._commands.merge import merge_folders

    finish(merge_folders(folders, out, only_new), out, as_json)


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path), metavar="DIR")
@click.option("--keep", required=True, type=click.IntRange(1), metavar="N", help="How many of the newest runs stay.")
@options.as_json
def prune(folder: Path, keep: int, as_json: bool) -> None:
    """Remove old runs from a results folder."""
    from onnx_matrix._store.folder import ResultsFolder
    from onnx_matrix._system.text import counted

    if not ResultsFolder(folder).run_ids():
        raise Error(f"{folder}: holds no runs; give the folder that a run's --out named")
    removed = ResultsFolder(folder).prune(keep)
    if as_json:
        options.print_json({"removed": removed})
    else:
        click.echo(f"Removed {counted(removed, 'run')}.")


@click.command()
@click.argument("file", type=options.PATH)
@click.option("--warmup", type=click.IntRange(0), default=0, metavar="N", help="Inferences to drop from the start.")
@options.as_json
def trace(file: Path, warmup: int, as_json: bool) -> None:
    """Read a saved ONNX Runtime or QNN profile."""
    from onnx_matrix._runtimes.traces.events import TraceError
    from onnx_matrix._runtimes.traces.files import read_trace

    try:
        read = read_trace(file).after_warmup(warmup)
    except TraceError as error:
        raise Error(f"{file}: {error}") from error
    rows = [
        {"node": node.first.name, "op": node.first.op, "provider": node.first.provider}
        | {"calls_per_run": node.calls / len(read.runs), "mean_us": node.mean_us}
        for node in read.nodes()
    ]
    for note in read.notes:
        click.echo(f"warning: {note}", err=True)
    if as_json:
        options.print_json(
            {"runs": len(read.runs), "accelerator_us": read.accelerator_us(), "operators": rows, "notes": read.notes}
        )
    else:
        from onnx_matrix._cli import show

        show.trace(read, rows)


COMMANDS = (report, show_cell, merge, prune, trace)
