"""The runs of an application, and what makes those of two targets comparable."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from onnx_matrix._compare.evidence import Failure
from onnx_matrix._compare.text import shape_of
from onnx_matrix._compare.written import Written
from onnx_matrix._system.files import digest
from onnx_matrix._verdict.varying_names import steady_file_names, steady_test_ids
from onnx_matrix_schemas.cells import (
    Remark,
)

STDOUT, STDERR = "stdout", "stderr"
_A_WARNING = re.compile(r"(?i)warn|deprecat")


@dataclass
class AppRun:
    failure: Failure | None = None
    problem: Remark | None = None
    exit_code: int | None = None
    parts: dict[str, Written] = field(default_factory=dict)
    unnamed: set[str] = field(default_factory=set)
    """The parts that nobody called results. They may be only logs, so a change in one is a doubt and no finding."""
    release: str = ""
    is_cut_short: bool = False
    """pytest stopped before its last test."""
    tests: dict[str, tuple[str, str]] | None = None
    """Each test's outcome and error, where the command ran pytest."""
    warnings: list[str] = field(default_factory=list)
    device_used: str | None = None
    wall_ms: float = 0
    import_ms: float = 0
    """Of the runtime."""
    cpu_ms: float = 0
    peak_memory_mb: float | None = None


def is_a_log(name: str) -> bool:
    return name == STDERR or name.endswith(".log")


def failure_in(runs: Sequence[AppRun]) -> AppRun | None:
    """A crash counts however seldom. Anything else may be the network's doing or the machine's, unless it always is."""
    failed = [run for run in runs if run.failure]
    crashed = (run for run in failed if run.failure and run.failure.signal not in (None, "SIGKILL"))
    return next(crashed, failed[0] if failed and len(failed) == len(runs) else None)


def with_steady_names(run: AppRun, baselines: Sequence[AppRun]) -> AppRun:
    files = dict(zip(run.parts, steady_file_names(run.parts, [other.parts for other in baselines]), strict=True))
    ids = steady_test_ids(run.tests or (), [other.tests or () for other in baselines])
    return replace(
        run,
        parts={files[name]: part for name, part in run.parts.items()},
        unnamed={files[name] for name in run.unnamed},
        tests=run.tests and dict(zip(ids, run.tests.values(), strict=True)),
    )


def with_shared_warnings(own: list[AppRun], theirs: list[AppRun]) -> tuple[list[AppRun], list[AppRun]]:
    """A kind of warning that only one side gives is a caveat at most. One that both give may hold a result."""

    def lines_of(run: AppRun) -> Sequence[str]:
        return run.parts[STDERR].lines or () if STDERR in run.unnamed else ()

    def kinds(runs: list[AppRun]) -> set[str]:
        return {shape_of(line) for run in runs for line in lines_of(run) if _A_WARNING.search(line)}

    def without_the_rest(run: AppRun) -> AppRun:
        kept, is_left_out = [], False
        for line in lines_of(run):
            goes_on = is_left_out and line[0].isspace()
            is_left_out = goes_on or bool(_A_WARNING.search(line) and shape_of(line) not in shared)
            kept += [] if is_left_out else [line]
        if len(kept) == len(lines_of(run)):
            return run
        return replace(run, parts={**run.parts, STDERR: Written(digest(kept), kept)})

    shared = kinds(own) & kinds(theirs)
    return [*map(without_the_rest, own)], [*map(without_the_rest, theirs)]
