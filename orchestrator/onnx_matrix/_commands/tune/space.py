"""The settings to search: for each axis, the changes from a target's own settings."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from onnx_matrix import _host
from onnx_matrix._plan.rules import Problems, session_option_problem
from onnx_matrix._plan.targets import Target
from onnx_matrix._runtimes.facts import RUNTIMES
from onnx_matrix_schemas.matrix import Matrix, Tune

Settings = dict[str, Any]
_TABLES = ("session_options", "provider_options", "properties")
# The runtime's own default comes first.
_BUILT_IN: dict[str, dict[str, dict[str, list[Any]]]] = {
    "onnxruntime": {
        "session_options": {
            "graph_optimization_level": ["all", "extended", "basic", "disable"],
            "execution_mode": ["sequential", "parallel"],
            "io_binding": [False, True],
            "session.intra_op.allow_spinning": [True, False],
        }
    },
    "openvino": {
        "properties": {
            "PERFORMANCE_HINT": ["LATENCY", "THROUGHPUT"],
            "NUM_STREAMS": [1, 2],
            "INFERENCE_PRECISION_HINT": ["f32", "bf16", "f16"],
        }
    },
}
NEEDS_THREADS = ("session.intra_op.allow_spinning", "NUM_STREAMS")


def tune_problems(matrix: Matrix) -> Problems:
    for key, values in matrix.tune.session_options.items():
        for problem in filter(None, (session_option_problem(key, value) for value in values)):
            yield ("tune", "session_options", key), problem
    for table in _TABLES:
        if getattr(matrix.tune, table) and not any(table in RUNTIMES[entry.name].settings for entry in matrix.runtime):
            yield ("tune", table), "no runtime of this matrix has these; remove them"


def axes(target: Target, tune: Tune, can_check_outputs: bool) -> dict[str, list[Settings]]:
    found = {name: changes for name, changes in _axes(target, tune) if changes}
    if not can_check_outputs:
        found.pop("INFERENCE_PRECISION_HINT", None)
    return found


def _axes(target: Target, tune: Tune) -> Iterator[tuple[str, list[Settings]]]:
    cores = _host.cores()
    usual = [] if tune.only_listed else sorted({cores, *(2**power for power in range(cores.bit_length()))})
    threads = tune.threads or usual
    yield "threads", [{"threads": count} for count in threads if count != target.settings["threads"]]
    for table in _TABLES:
        if table not in RUNTIMES[target.info.runtime].settings or (
            table == "provider_options" and not target.info.provider
        ):
            continue
        built_in, own = _BUILT_IN[target.api].get(table, {}), target.settings.get(table, {})
        for key, values in {**({} if tune.only_listed else built_in), **getattr(tune, table)}.items():
            current = own.get(key, built_in.get(key, [None])[0])
            left_to_openvino = target.settings.get("compute_precision") == "default" or target.info.device != "cpu"
            if key == "INFERENCE_PRECISION_HINT" and left_to_openvino:
                current = own.get(key)
            changes = [{key: value} for value in values if value != current]
            if {key: "parallel"} in changes and "inter_op_num_threads" not in {*own, *tune.session_options}:
                # Left alone, it would take every core, whatever the user allows.
                changes[changes.index({key: "parallel"})]["inter_op_num_threads"] = max(
                    [target.settings["threads"], *threads]
                )
            yield key, [{table: change} for change in changes]


def combined(*changes: Settings) -> Settings:
    result: Settings = {}
    for change in changes:
        result.update(
            {key: {**result.get(key, {}), **value} if key in _TABLES else value for key, value in change.items()}
        )
    return result
