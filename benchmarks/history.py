"""Adding a run of 200 cells, with its reports, to a folder of 365 runs and to one of 36."""

import statistics
import sys
import time

from harness import SCRATCH, model, orchestrate, runtime, verdict, write_matrix
from onnx_matrix._reports.publish import publish
from onnx_matrix._store.folder import ResultsFolder
from onnx_matrix._store.recorder import Recorder, new_run_id
from onnx_matrix_schemas.results import Run

real = Run.model_validate(orchestrate(write_matrix(runtime("1.24.4", "1.27.0"), model("builtin:cnn"))))


def night(number: int) -> Run:
    started, names = 1.7e9 + number * 86400, [f"model-{index}" for index in range(100)]
    cells = [cell.model_copy(update={"model": name, "finished": started}) for name in names for cell in real.cells]
    facts = {"id": new_run_id(started), "started": started, "finished": started + 60, "cells": cells}
    return real.model_copy(update={**facts, "planned": {name: [0, 1] for name in names}})


def add(folder: ResultsFolder, number: int) -> float:
    run, started = night(number), time.perf_counter()
    cells, run.cells = run.cells, []
    recorder = Recorder(folder, run)
    recorder.add(cells)
    publish(recorder.close(complete=True), folder)
    return time.perf_counter() - started


folders = {count: ResultsFolder(SCRATCH / str(count)) for count in (36, 365)}
for count, folder in folders.items():
    with folder.locked():
        for number in range(count):
            folder.write_run(night(number))
pairs = [(add(folders[365], 400 + repeat), add(folders[36], 400 + repeat)) for repeat in range(5)]
long, short = (statistics.median(side) for side in zip(*pairs, strict=True))
sys.exit(
    not verdict(
        f"{long:.2f} s with 365 runs, {short:.2f} s with 36: {long / short:.2f} times (under 2)", long < 2 * short
    )
)
