"""What the commands other than run print."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from onnx_matrix._cli import terminal
from onnx_matrix._reports import applications
from onnx_matrix._reports import explanations as words
from onnx_matrix._reports import pins as pin_words
from onnx_matrix._system.text import counted, one_line
from onnx_matrix._system.toml_text import described

if TYPE_CHECKING:
    from onnx_matrix._commands.pin.pin import Pinned
    from onnx_matrix._commands.tune.tune import Tuning
    from onnx_matrix._envs.cache import Cached
    from onnx_matrix._plan.plan import Plan
    from onnx_matrix._runtimes.traces.events import Trace
    from onnx_matrix_schemas.results import Explanation

_TRACE_ROWS = 40


def records(rows: list[dict[str, Any]], when_empty: str) -> None:
    if rows:
        terminal.table(list(rows[0]), ([str(value) for value in row.values()] for row in rows))
    else:
        terminal.say(when_empty)


def plan(planned: Plan) -> None:
    cells = len(planned.rows) * len(planned.targets)
    sizes = f"{applications.rows(len(planned.models), len(planned.apps))} on {counted(len(planned.targets), 'target')}"
    terminal.say(f"{sizes}: {counted(cells, 'cell')}.")
    for info in (target.info for target in planned.targets):
        is_baseline = planned.baselines[info.target] == info.target and not info.skipped
        terminal.heading(info.target + (" (baseline)" if is_baseline else ""))
        packages = ", ".join(f"{name}=={version}" for name, version in info.packages.items())
        for name, text in (("skipped", info.skipped), ("error", info.error), (f"Python {info.python}", packages)):
            if text:
                terminal.say(f"{name}: {text}", "  ")
    terminal.bullets("Models", [model.name for model in planned.models], 20)
    terminal.bullets("Applications", [app.name for app in planned.apps], 20)
    terminal.bullets("Warnings", planned.warnings)


def cache(folder: Path, kept: list[Cached], removed: list[Cached] | None) -> None:
    if removed is not None:
        terminal.say(f"Removed {counted(len(removed), 'environment')}; {len(kept)} kept, as recent or in use.")
        return
    rows = [
        {"runtime": item.runtime, "python": item.python or "", "size": f"{item.size_mb} MB"}
        | {"last used": "in use" if item.in_use else f"{counted(int(item.unused_days), 'day')} ago"}
        for item in kept
    ]
    records(rows, "No environment is cached.")
    click.echo(one_line(f"Cache: {folder}"))


def trace(read: Trace, rows: list[dict[str, Any]]) -> None:
    shown = [
        [
            row["node"],
            row["op"],
            row["provider"].removesuffix("ExecutionProvider"),
            f"{row['calls_per_run']:g}",
            f"{row['mean_us']:,.1f}",
        ]
        for row in rows[:_TRACE_ROWS]
    ]
    terminal.table(["node", "operator", "provider", "calls", "mean us"], shown)
    on_device = "" if (total := read.accelerator_us()) is None else f" On the accelerator: {total:,.1f} us."
    more = f" {len(rows) - _TRACE_ROWS:,} smaller nodes are in --json." if rows[_TRACE_ROWS:] else ""
    click.echo()
    terminal.say(f"Means per inference, over {counted(len(read.runs), 'inference')}.{on_device}{more}")


def explanations(found: list[Explanation], untested: list[str]) -> None:
    for item in found:
        terminal.heading(f"{item.model} on {item.target}: {item.kind}")
        for name, text in words.lines(item):
            terminal.say(text, f"  {name + ':':<14}")
        if details := item.workaround_details:
            for title, text in (
                ("The workaround in your code:", details.python),
                ("And in the matrix:", details.matrix),
            ):
                click.echo(f"\n  {title}\n")
                terminal.verbatim(text)
    terminal.bullets("Not run", untested)
    if not found:
        terminal.say("There is no finding to explain.")


def pins(pinned: Pinned) -> None:
    for pin in pinned.pins:
        terminal.heading(pin_words.title(pin))
        terminal.say(pin_words.decision(pin), "  ")
        _to_paste("\n".join(pin.requirements))
        spans = pin_words.strip(pin)
        widest = max((len(span.name) for span in spans), default=0)
        for span in spans:
            answer = span.releases[0].answer
            terminal.say(span.why or "suits every model", f"  {span.name:<{widest}}  {answer:<8}")
        if leftover := pin_words.leftover(pin):
            terminal.say(leftover, "  ")
        if said := pin_words.with_workarounds(pin):
            click.echo()
            terminal.say(said, "  ")
        if found := pin.with_workarounds:
            for text in filter(None, ["\n".join(found.requirements), found.python, found.matrix]):
                click.echo()
                terminal.verbatim(text)
    click.echo()
    if pinned.reused:
        terminal.say(f"Reused {counted(pinned.reused, 'stored cell')}; --fresh runs them again.")
    click.echo(one_line(f"Report: {pinned.folder / 'report.html'}"))


def _to_paste(text: str) -> None:
    if text:
        click.echo()
        terminal.verbatim(text)
        click.echo()


def tuning(result: Tuning) -> None:
    for item in result.tuned:
        terminal.heading(f"{item.model} on {item.target}")
        terminal.say(item.message, "  ")
        for trial in item.trials:
            if trial.status != "ok" and trial is not item.trials[0]:
                terminal.say(
                    f"{described(trial.settings)}: {trial.status}: {one_line(trial.message or '', 200)}", "  - "
                )
        if item.settings and item.python and item.matrix:
            for text in (item.python, item.matrix):
                click.echo()
                terminal.verbatim(text)
    terminal.bullets("Between versions", result.differences, 50)
    terminal.bullets("Recommendation", [f"{item.model}: {item.message}" for item in result.recommendations], 1000)
    click.echo()
    terminal.say(f"Tuning writes settings, never a new model. They are in {result.folder} and hold for this machine.")
