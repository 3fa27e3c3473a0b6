"""Runs each duty on a real environment of one runtime."""

from __future__ import annotations

import tempfile
from pathlib import Path

from onnx_matrix._commands.conform.duties import DUTIES, Bench, Unmet
from onnx_matrix._compare.evidence import Failure
from onnx_matrix._plan.overrides import matrix_of
from onnx_matrix._plan.targets import Resolver
from onnx_matrix._runtimes.traces.events import TraceError
from onnx_matrix._sessions.lab import Lab
from onnx_matrix._system.errors import EnvError, MatrixError
from onnx_matrix._system.progress import Progress
from onnx_matrix_schemas.matrix import Measure


def conform(runtime: str, progress: Progress) -> tuple[str, dict[str, str | None]]:
    """The target's id, and each duty with what was wrong, if anything. A matrix stands for its last target."""
    file = matrix_of([runtime]) if runtime.lower().endswith(".toml") else matrix_of(["builtin:cnn"], [runtime])
    target = Resolver(file).targets()[-1]
    if target.info.skipped:
        raise MatrixError(f"{target.id}: {target.info.skipped}")
    if target.info.error:
        raise EnvError(f"{target.id}: {target.info.error}")
    problems: dict[str, str | None] = {}
    with Lab(Measure(), progress) as lab, tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        for name, duty in DUTIES.items():
            try:
                with lab.fresh(target) as runner:
                    progress.status(f"checking that it {name}")
                    duty(Bench(lab, runner, target, Path(folder)))
                problems[name] = None
            except (Failure, TraceError, Unmet) as problem:
                problems[name] = str(problem)
    return target.id, problems
