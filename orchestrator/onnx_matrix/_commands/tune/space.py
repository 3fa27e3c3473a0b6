"""The settings to search: for each axis, the changes from a target's own settings."""

from __future__ import annotations

from onnx_matrix._plan.targets import Target
from onnx_matrix._runtimes import runtimes
from onnx_matrix._runtimes.kind import Axis, Problems
from onnx_matrix._runtimes.settings import TABLES, Settings
from onnx_matrix._system import host
from onnx_matrix_schemas.matrix import Matrix, Tune


def tune_problems(matrix: Matrix) -> Problems:
    for table in TABLES:
        kinds = [runtimes()[entry.name] for entry in matrix.runtime if table in runtimes()[entry.name].keys]
        if getattr(matrix.tune, table) and not kinds:
            yield ("tune", table), "no runtime of this matrix has these; remove them"
        for key, values in getattr(matrix.tune, table).items():
            problems = (kind.option_problem(table, key, value) for kind in kinds[:1] for value in values)
            yield from ((("tune", table, key), problem) for problem in problems if problem)


def axes(target: Target, tune: Tune, can_check_outputs: bool) -> list[Axis]:
    cores = host.cores()
    usual = [] if tune.only_listed else sorted({cores, *(2**power for power in range(cores.bit_length()))})
    counts = tune.threads or usual
    threads = Axis("threads", [Settings(threads=count) for count in counts if count != target.threads])
    own = target.kind.axes(target.where, target.settings, tune, max([target.threads, *counts]))
    return [axis for axis in (threads, *own) if axis.changes and (can_check_outputs or not axis.lowers_precision)]
