"""The commands that run models: run, explain and tune."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import click

from onnx_matrix._cli import options


def _shard(context: click.Context, parameter: click.Parameter, text: str | None) -> tuple[int, int] | None:
    found = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", text or "")
    if text is not None and not (found and 1 <= int(found[1]) <= int(found[2])):
        raise click.BadParameter("write I/N with I from 1 to N, such as 2/3")
    return (int(found[1]), int(found[2])) if found else None


_FILE = click.Path(exists=True, dir_okay=False)
_model = click.option("--model", multiple=True, metavar="NAME", help="Only this model. Repeat it.")


@click.command()
@options.matrix
@options.out
@options.as_json
@click.option(
    "-k",
    "select",
    multiple=True,
    metavar="WORDS",
    help="Only cells whose model or target has these words, or MODEL::TARGET.",
)
@click.option("--resume", is_flag=True, help="Finish the newest run of this matrix.")
@options.effort
@click.option("--budget", type=options.SECONDS, metavar="SECONDS", help="Time for measuring each model.")
@options.only_new
@options.chrome_trace
@click.option("--shard", callback=_shard, metavar="I/N", help="Run one of N parts of the matrix.")
@click.option("--scheduler", metavar="ADDRESS", help="Run on a Dask cluster.")
@click.option(
    "--worker-wait",
    type=options.SECONDS,
    default=30,
    metavar="SECONDS",
    help="How long to wait while no worker fits. Default: 30.",
)
@click.option("--tls-ca-file", type=_FILE, help="The cluster's certificate authority.")
@click.option("--tls-cert", "tls_client_cert", type=_FILE, help="This client's certificate.")
@click.option("--tls-key", "tls_client_key", type=_FILE, help="This client's private key.")
def run(sources: list[str], runtimes: list[str], devices: list[str], out: Path | None, **flags: Any) -> None:
    """Run a matrix. This is the default command."""
    from onnx_matrix._cli.results import finish
    from onnx_matrix._cli.terminal import TerminalProgress
    from onnx_matrix._commands.run import Cluster, Options, execute, plan_for

    tls = {name: flags[name] for name in ("tls_ca_file", "tls_client_cert", "tls_client_key") if flags[name]}
    if tls and not flags["scheduler"]:
        raise click.UsageError("the TLS options need --scheduler")
    measure = options.measure_of(flags)
    measure["profile"] = True if flags["chrome_trace"] and not flags["check_only"] else measure["profile"]
    named = options.named_matrix(sources, runtimes, devices, out, budget=flags["budget"], **measure)
    is_alone = len(runtimes) == 1 and named.file.path and len(named.file.matrix.runtime) == 1
    if is_alone and not {"<", ">"} & set(runtimes[0]):
        click.echo("One release has no other to be compared with; put -r for the one that you use before it.", err=True)
    cluster = Cluster(flags["scheduler"], tls, flags["worker_wait"]) if flags["scheduler"] else None
    how = Options(
        named.out, flags["select"], flags["shard"], flags["resume"], flags["only_new"], cluster, named.command
    )
    with TerminalProgress() as progress:
        report = execute(plan_for(named.file, progress, for_this_host=cluster is None), how, progress)
    finish(report, named.out, flags["as_json"], flags["chrome_trace"])


@click.command()
@options.matrix
@_model
@click.option("--target", metavar="ID", help="Only findings on this target.")
@click.option(
    "--budget", type=options.SECONDS, default=900, metavar="SECONDS", help="Time for the whole search. Default: 900."
)
@click.option(
    "--random-data",
    is_flag=True,
    help="Put random weights and inputs in the reproduction, where the fault survives that.",
)
@options.out
@options.as_json
def explain(sources: list[str], runtimes: list[str], devices: list[str], out: Path | None, **flags: Any) -> None:
    """Find the release, the operator and a workaround."""
    from onnx_matrix._cli import show
    from onnx_matrix._cli.terminal import TerminalProgress
    from onnx_matrix._commands.explain.explain import Request, explain_findings
    from onnx_matrix._commands.run import Options, plan_for

    named = options.named_matrix(sources, runtimes, devices, out)
    request = Request(flags["model"], flags["target"], flags["budget"], flags["random_data"])
    with TerminalProgress() as progress:
        found, untested = explain_findings(
            plan_for(named.file, progress), Options(named.out, command=named.command), request, progress
        )
    if flags["as_json"]:
        options.print_json({"findings": [item.model_dump(mode="json") for item in found], "untested": untested})
    else:
        show.explanations(found, untested)
    click.get_current_context().exit(3 if untested and not found else 0)


@click.command()
@options.matrix
@_model
@click.option("--budget", type=options.SECONDS, metavar="SECONDS", help="Time for each model and target. Default: 120.")
@options.quick
@options.out
@options.as_json
def tune(sources: list[str], runtimes: list[str], devices: list[str], out: Path | None, **flags: Any) -> None:
    """Search for the best settings on each target."""
    from onnx_matrix._cli import show
    from onnx_matrix._cli.terminal import TerminalProgress
    from onnx_matrix._commands.run import Options, plan_for
    from onnx_matrix._commands.tune.tune import tune_matrix

    named = options.named_matrix(sources, runtimes, devices, out, preset="quick" if flags["quick"] else None)
    with TerminalProgress() as progress:
        plan = plan_for(named.file, progress)
        result = tune_matrix(plan, Options(named.out, command=named.command), flags["model"], flags["budget"], progress)
    if flags["as_json"]:
        options.print_json(result.document())
    else:
        show.tuning(result)
    click.get_current_context().exit(0 if result.complete else 3)


COMMANDS = (run, explain, tune)
