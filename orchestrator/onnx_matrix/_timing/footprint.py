"""What a process has cost besides the time of its calls. It is read after them, so that it disturbs none."""

from __future__ import annotations

import contextlib
import sys

from onnx_matrix._compare.evidence import Failure
from onnx_matrix._models.tensors import Values
from onnx_matrix._sessions.session import Session
from onnx_matrix._system import host
from onnx_matrix_schemas.cells import Block

# Windows counts CPU time in steps of 15.6 ms, which is longer than a turn.
COUNTS_CPU_TIME = sys.platform != "win32"


def read_footprint(session: Session, block: Block, batch: Values | None, untouched_mb: float | None) -> None:
    """``untouched_mb`` is from before the model was loaded."""
    runner = session.runner
    with contextlib.suppress(Failure):  # Whether a model takes a feed is for the check to say.
        if COUNTS_CPU_TIME:
            block.idle_cpu_ms = runner.idle_cpu_ms()
        # The driver of an accelerator maps all of the device's memory.
        if session.facts.device_used != "cpu" or untouched_mb is None:
            return
        if batch:
            session.bind([batch])
            runner.warm(1)
        if untouched := host.untouched_mb(runner.pid):
            block.reserved_mb = max(1, untouched - untouched_mb)
