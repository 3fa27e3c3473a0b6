"""The commands that end in a decision: pin and gate."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from onnx_matrix._cli import options


@click.command()
@options.matrix
@click.option("--up-to", metavar="VERSION", help="Try no release past this one.")
@click.option("--no-workarounds", is_flag=True, help="Do not search for settings that open a newer release.")
@click.option("--resume/--fresh", default=True, help="Reuse stored evidence that still holds (the default), or not.")
@click.option("--budget", type=options.SECONDS, default=3600, metavar="SECONDS", help="For the search. Default: 3600.")
@options.effort
@options.out
@options.as_json
def pin(sources: list[str], runtimes: list[str], devices: list[str], out: Path | None, **flags: Any) -> None:
    """Find the newest release that suits every model."""
    from onnx_matrix._cli import show
    from onnx_matrix._cli.terminal import TerminalProgress
    from onnx_matrix._commands.pin.pin import Wanted, pin_matrix
    from onnx_matrix._commands.run import Options, plan_for

    named = options.named_matrix(sources, runtimes, devices, out, **options.measure_of(flags))
    wanted = Wanted(flags["budget"], flags["up_to"], not flags["no_workarounds"], flags["resume"])
    with TerminalProgress() as progress:
        pinned = pin_matrix(plan_for(named.file, progress), Options(named.out, command=named.command), wanted, progress)
    if flags["as_json"]:
        options.print_json(pinned.document())
    else:
        show.pins(pinned)
    click.get_current_context().exit(pinned.exit_code)


@click.command()
@click.argument("matrix", default="matrix.toml")
@click.option("--base", required=True, metavar="REF", help="The git revision to compare with, such as origin/main.")
@click.option("--pins", multiple=True, type=options.PATH, metavar="FILE", help="Read versions only here. Repeat it.")
@click.option("--comment", type=options.PATH, metavar="FILE", help="Default: comment.md in the results folder.")
@click.option("--out", type=options.PATH, metavar="DIR", help="The results folder. Default: one in the cache.")
@click.option("--resume", is_flag=True, help="Finish the newest gate of this change.")
@options.effort
@options.as_json
def gate(matrix: str, base: str, pins: list[Path], comment: Path | None, out: Path | None, **flags: Any) -> None:
    """Judge a change of pins or models against a git revision."""
    from onnx_matrix._cli.terminal import TerminalProgress
    from onnx_matrix._commands.gate.gate import Change, default_folder, gate_change
    from onnx_matrix._commands.run import Options

    file = options.named_matrix([matrix], (), (), **options.measure_of(flags)).file
    out = out.expanduser() if out else default_folder(Path(matrix))
    with TerminalProgress() as progress:
        how = Options(out, resume=flags["resume"], command=[matrix])
        report = gate_change(file, Change(base, pins, comment), how, progress)
    if flags["as_json"]:
        options.print_json(report.model_dump(mode="json"))
    else:
        from onnx_matrix._cli.summary import show_gate

        show_gate(report, out, comment or out / "comment.md")
    click.get_current_context().exit(report.exit_code)


COMMANDS = (pin, gate)
