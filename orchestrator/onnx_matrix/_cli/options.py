"""Options that several commands share, and the matrix that they describe."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from onnx_matrix_schemas.secrets import redact

if TYPE_CHECKING:
    from onnx_matrix._plan.matrix_file import MatrixFile

Function = TypeVar("Function", bound=Callable[..., Any])
COMMAND = "onnx_matrix.command"
"""The key, in the context's meta, of the words after --."""
_PROCESSORS = "onnx_matrix.processors"
PATH = click.Path(path_type=Path)
SECONDS = click.FloatRange(0, 7 * 86400, min_open=True)

as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON document, and nothing else.")
out = click.option("--out", type=PATH, metavar="DIR", help="The results folder. Default: results, beside the matrix.")
platform = click.option(
    "--platform",
    type=click.Choice(["linux", "windows", "macos"], case_sensitive=False),
    help="Resolve for another platform.",
)
chrome_trace = click.option(
    "--chrome-trace", type=PATH, metavar="FILE", help="Also write the profiles for Perfetto or Chrome."
)
quick = click.option("--quick", is_flag=True, help="Fewer and shorter blocks.")
only_new = click.option("--fail-on-new", "only_new", is_flag=True, help="Fail only on findings that are new.")


def matrix(command: Function) -> Function:
    for decorate in (
        click.option(
            "--processor",
            multiple=True,
            expose_value=False,
            callback=lambda context, _, names: context.meta.update({_PROCESSORS: names}),
            metavar="NAME",
            help="In place of the matrix's, such as native, haswell or graviton2. Repeat it.",
        ),
        click.option(
            "-d", "--device", "devices", multiple=True, metavar="DEVICE", help="With -r: cpu, gpu, npu or auto."
        ),
        click.option(
            "-r",
            "--runtime",
            "runtimes",
            multiple=True,
            metavar="NAME[@VERSION]",
            help="In place of the matrix's runtimes. Repeat it.",
        ),
        click.argument("sources", nargs=-1, metavar="MATRIX | MODEL... | -- COMMAND..."),
    ):
        command = decorate(command)
    return command


def effort(command: Function) -> Function:
    for decorate in (
        click.option("--check-only", is_flag=True, help="Load, run and compare, without timing."),
        click.option("--rigorous", is_flag=True, help="More and longer blocks."),
        quick,
    ):
        command = decorate(command)
    return command


def measure_of(flags: Mapping[str, Any]) -> dict[str, Any]:
    """What the options of ``effort`` change."""
    if flags["quick"] and flags["rigorous"]:
        raise click.UsageError("choose one of --quick and --rigorous")
    timing = False if flags["check_only"] else None
    preset = next((name for name in ("quick", "rigorous") if flags[name]), None)
    return {"preset": preset, "latency": timing, "profile": timing}


@dataclasses.dataclass(frozen=True)
class Named:
    file: MatrixFile
    out: Path
    command: list[str]


def named_matrix(
    sources: Sequence[str], runtimes: Sequence[str], devices: Sequence[str], out: Path | None = None, **measure: Any
) -> Named:
    """``measure`` overrides that table's keys; None leaves one alone."""
    from onnx_matrix._plan.overrides import matrix_for, matrix_of, on_processors
    from onnx_matrix._store.folder import ResultsFolder

    meta = click.get_current_context().meta
    app, processors = meta.get(COMMAND, []), meta.get(_PROCESSORS, ())
    sources = [os.path.expanduser(source) for source in sources or ([] if app else ["matrix.toml"])]
    file = matrix_for(app, sources, runtimes, devices) if app else matrix_of(sources, runtimes, devices)
    file = on_processors(file, processors) if processors else file
    flags = (("-r", runtimes), ("-d", devices), ("--processor", processors))
    settings = file.matrix.measure.model_copy(
        update={key: value for key, value in measure.items() if value is not None}
    )
    file = dataclasses.replace(file, matrix=file.matrix.model_copy(update={"measure": settings}))
    command = [
        *sources,
        *(word for flag, values in flags for value in values for word in (flag, value)),
    ]
    usual = ResultsFolder.default_in(file.path.parent if file.path else Path(), bool(file.matrix.app))
    folder = out.expanduser() if out else usual.path
    return Named(file, folder, [*command, *(["--out", str(out)] if out else []), *(["--", *app] if app else [])])


def print_json(document: Any) -> None:
    import json

    click.echo(json.dumps(_blanked(document)))


def _blanked(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _blanked(item) for key, item in value.items()}
    if isinstance(value, list):
        return [*map(_blanked, value)]
    return redact(value) if isinstance(value, str) else value
