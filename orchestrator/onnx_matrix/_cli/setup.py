"""The commands that prepare a run: init, record, plan, lock, cache, schema and conform."""

from __future__ import annotations

from pathlib import Path

import click

from onnx_matrix._cli import options
from onnx_matrix._system.errors import MatrixError


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path), default=".")
@click.option("--file", type=options.PATH, metavar="FILE", help="Default: matrix.toml in the folder.")
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
@options.as_json
def init(folder: Path, file: Path | None, force: bool, as_json: bool) -> None:
    """Write a commented matrix for the models in a folder."""
    import shlex

    from onnx_matrix._commands.init import starter_matrix
    from onnx_matrix._system.files import write_atomic
    from onnx_matrix._system.text import counted, one_line

    file = file or folder / "matrix.toml"
    if file.exists() and not force:
        raise MatrixError(f"{file} exists already; choose another with --file, or replace it with --force")
    text, count = starter_matrix(folder, file)
    write_atomic(file, text.encode(errors="backslashreplace"))
    if as_json:
        return options.print_json({"file": str(file), "models": count})
    own = [counted(count, "model")] * bool(count) + ["the project's tests"] * ("\n[[app]]" in text)
    holds = " and ".join(own) or "the builtin models, as no .onnx file was found"
    click.echo(one_line(f"Wrote {file} with {holds}.") + "\n" + one_line(f"Next: orchestrate {shlex.quote(str(file))}"))


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--out", type=options.PATH, metavar="DIR", required=True, help="A new or empty folder.")
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def record(out: Path, command: tuple[str, ...]) -> None:
    """Run an application, and keep its models and calls.

    \b
      orchestrate record --out recording -- python app.py
      orchestrate recording/matrix.toml

    The application's output and exit code pass through. DIR will hold your data.
    """
    import shlex

    from onnx_matrix._commands.record.record import record_application
    from onnx_matrix._system.text import counted, one_line

    done = record_application(command, out)
    lines = [f"Recorded {name}: {counted(calls, 'call')} kept." for name, calls in done.calls.items()]
    lines += [f"warning: {note}" for note in done.notes]
    if done.matrix:
        lines.append(f"{out} holds your data: real inputs, and any model with no home. Share it with care.")
        lines.append(f"Next: orchestrate {shlex.quote(str(done.matrix))}")
    click.echo("\n".join(map(one_line, lines)), err=True)
    click.get_current_context().exit(done.code)


@click.command()
@options.matrix
@options.platform
@options.as_json
def plan(sources: list[str], runtimes: list[str], devices: list[str], platform: str | None, as_json: bool) -> None:
    """Show the targets and packages, building nothing."""
    from onnx_matrix._cli import show
    from onnx_matrix._plan.lockfile import read_lock
    from onnx_matrix._plan.plan import make_plan
    from onnx_matrix._plan.targets import Resolver
    from onnx_matrix._system.host import platform_name

    file = options.named_matrix(sources, runtimes, devices).file
    planned = make_plan(Resolver(file, platform or platform_name(), read_lock(file.path), for_this_host=not platform))
    if as_json:
        targets = [{**target.info.model_dump(), "baseline": planned.baselines[target.id]} for target in planned.targets]
        options.print_json(
            {"targets": targets, "models": [model.name for model in planned.rows], "warnings": planned.warnings}
        )
    else:
        show.plan(planned)
    click.get_current_context().exit(3 if any(target.info.error for target in planned.targets) else 0)


@click.command()
@click.argument("matrix", type=options.PATH, default="matrix.toml")
@options.platform
@click.option("--models", is_flag=True, help="Instead, record the hashes of the models' files, for the gate.")
@options.as_json
def lock(matrix: Path, platform: str | None, models: bool, as_json: bool) -> None:
    """Pin the resolved packages for later runs."""
    import contextlib

    from onnx_matrix._plan.lockfile import read_lock, write_lock
    from onnx_matrix._plan.matrix_file import read_matrix
    from onnx_matrix._plan.targets import Resolver
    from onnx_matrix._system.host import platform_name
    from onnx_matrix._system.text import counted, one_line

    if models:
        from onnx_matrix._commands.gate.gate import record_hashes

        path = record_hashes(read_matrix(matrix))
        if as_json:
            options.print_json({"file": str(path)})
        else:
            click.echo(one_line(f"Wrote {path}. Commit it."))
        return
    resolver = Resolver(read_matrix(matrix), platform or platform_name(), refresh=True, for_this_host=False)
    targets, others = [target.info for target in resolver.targets()], {}
    if failed := [info for info in targets if info.error]:
        click.echo("\n".join(one_line(f"error: {info.target}: {info.error}") for info in failed), err=True)
        click.get_current_context().exit(3)
    with contextlib.suppress(MatrixError):
        others = {key: pins for key, pins in (read_lock(matrix) or {}).items() if not key.startswith(resolver.platform)}
    path = write_lock(matrix, {**others, **resolver.pins})
    if as_json:
        options.print_json({"file": str(path), "targets": [info.model_dump() for info in targets]})
    else:
        click.echo(one_line(f"Pinned {counted(len(targets), 'target')} in {path}. Runs use it until you delete it."))


@click.command()
@click.argument("action", type=click.Choice(["list", "prune"]), default="list")
@click.option(
    "--days", type=click.FloatRange(0), default=30, metavar="N", help="Prune those unused for N days. Default: 30."
)
@click.option("--all", "everything", is_flag=True, help="Prune all that no run is using.")
@options.as_json
def cache(action: str, days: float, everything: bool, as_json: bool) -> None:
    """List or prune the cached environments."""
    from onnx_matrix._cli import show
    from onnx_matrix._envs.cache import cached_environments, prune
    from onnx_matrix._system.files import cache_root

    removed = prune(0 if everything else days) if action == "prune" else None
    kept = cached_environments()
    if as_json:
        options.print_json(
            {"folder": str(cache_root()), "environments": [*map(vars, kept)], "removed": [*map(vars, removed or [])]}
        )
    else:
        show.cache(cache_root(), kept, removed)


@click.command()
@click.argument("name", type=click.Choice(["matrix", "report"]))
def schema(name: str) -> None:
    """Print the JSON Schema of the matrix or the report."""
    import json

    from onnx_matrix_schemas.json_schemas import json_schema

    click.echo(json.dumps(json_schema(name), indent=1))


@click.command()
@click.argument("runtime")
@options.as_json
def conform(runtime: str, as_json: bool) -> None:
    """Test a runtime's plug-in or a provider. RUNTIME is NAME, NAME@VERSION, or a matrix, for its last target."""
    from onnx_matrix._cli import terminal
    from onnx_matrix._commands.conform import conform as command

    with terminal.TerminalProgress() as progress:
        target, problems = command.conform(runtime, progress)
    failed = sum(map(bool, problems.values()))
    if as_json:
        options.print_json({"target": target, "duties": [{"duty": k, "problem": v} for k, v in problems.items()]})
    else:
        for duty, problem in problems.items():
            terminal.say(f"{duty}: {problem}" if problem else duty, "FAILED  " if problem else "ok      ")
        terminal.heading(f"{target} fails {failed} of {len(problems)}." if failed else f"{target} conforms.")
    click.get_current_context().exit(1 if failed else 0)


COMMANDS = (init, record, plan, lock, cache, schema, conform)
