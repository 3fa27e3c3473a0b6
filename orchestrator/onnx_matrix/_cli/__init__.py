"""The command line: the only place that prints and exits. Commands import what they need late, so --help is quick."""

from __future__ import annotations

import gc
import os
import signal
import sys
from typing import Any

import click

from onnx_matrix._cli import deciding, options, results, running, setup
from onnx_matrix._cli.late_sympy import import_sympy_on_first_use
from onnx_matrix._cli.streams import forgiving
from onnx_matrix._system.errors import Error, MatrixError
from onnx_matrix._system.text import printable
from onnx_matrix._system.variables import set_for_ourselves


class _RunByDefault(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # For the other commands, -- only ends the options.
        if "--" in args and (args[0] in ("run", "explain", "pin", "plan") or args[0] not in self.commands):
            place = args.index("--")
            args, ctx.meta[options.COMMAND] = args[:place] or ["run"], args[place + 1 :]
            if not ctx.meta[options.COMMAND]:
                raise click.UsageError("name a command after --, as in: orchestrate -- pytest", ctx)
        if args and args[0] not in (*self.commands, "-h", "--help", "--version"):
            is_a_word = args[0].isalpha() and not os.path.exists(args[0])
            args = args if is_a_word else ["run", *args]
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            click.echo("Interrupted. Finished cells are stored; --resume finishes a run.", err=True)
            ctx.exit(130)
        except (Error, OSError) as error:
            for problem in error.problems if isinstance(error, MatrixError) else [str(error)]:
                click.echo(f"error: {printable(problem)}", err=True)
            started = ctx.invoked_subcommand in ("run", "explain", "tune", "pin", "gate", "conform") and not isinstance(
                error, MatrixError
            )
            ctx.exit(3 if started else 2)
        except (click.ClickException, click.Abort, click.exceptions.Exit):
            raise
        except Exception:
            import traceback

            # Python's own exit code, 1, would read as a finding.
            click.echo(f"{printable(traceback.format_exc())}error: this is a fault in onnx-matrix", err=True)
            ctx.exit(3)


@click.group(cls=_RunByDefault, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="onnx-matrix")
def orchestrate() -> None:
    """Can we upgrade? Runs ONNX models across runtimes, versions and devices, and names the cause of each change.

    \b
      orchestrate -- pytest
      orchestrate matrix.toml
      orchestrate model.onnx -r onnxruntime@1.24 -r openvino

    \b
    Exit codes: 0 nothing in fail_on was found, 1 something was, 2 wrong input,
    3 an answer is unknown, 130 interrupted.
    """


for _command in (*running.COMMANDS, *deciding.COMMANDS, *results.COMMANDS, *setup.COMMANDS):
    orchestrate.add_command(_command)


def _interrupt(*_: object) -> None:
    # Once only: a second signal must not break into the clean-up.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _interrupt)
    sys.stdout, sys.stderr = forgiving(sys.stdout), forgiving(sys.stderr)
    # The parent does no linear algebra, and idle BLAS threads would spin beside the runners.
    set_for_ourselves("OPENBLAS_NUM_THREADS", "1")
    # Imports and records make many objects that stay. At Python's threshold, looking them over takes a sixth of a run.
    gc.set_threshold(100_000)
    import_sympy_on_first_use()
    orchestrate(prog_name="orchestrate", windows_expand_args=False)
