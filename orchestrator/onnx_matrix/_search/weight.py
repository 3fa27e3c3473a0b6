"""Weighs any target in the way that a finding says is heavier."""

from __future__ import annotations

import math
from collections.abc import Callable

from onnx_matrix._compare.evidence import Failure
from onnx_matrix._compare.weights import FLOORS
from onnx_matrix._execute.soak import soak
from onnx_matrix._models.cutting import Piece
from onnx_matrix._models.samples import Sample
from onnx_matrix._plan.targets import Target
from onnx_matrix._search.fault import Fault
from onnx_matrix._sessions.session import Case, Session
from onnx_matrix_schemas.cells import Aspect, Block
from onnx_matrix_schemas.matrix import Serve

# Noise only adds, so the least of a few is taken.
_TRIES = 3


def scale_for(fault: Fault, aspect: Aspect) -> Callable[[Target], bool] | None:
    """Tells whether a target is heavy too: nearer to the bad release than to the good. None if the bad one is not."""
    if aspect == "growth":
        return (lambda target: _leaks(fault, target)) if _leaks(fault, fault.bad) else None
    if fault.baseline is None:
        return None
    good, bad = (_lightest(fault, target, aspect, 0) for target in (fault.baseline, fault.bad))
    if bad - good < FLOORS[aspect].added / 2:
        return None
    halfway = math.sqrt(good * bad)
    return lambda target: _lightest(fault, target, aspect, halfway) > halfway


def _leaks(fault: Fault, target: Target) -> bool:
    serve, sample = fault.lab.settings.serve or Serve(), fault.sample
    first = fault.run(target, Piece(fault.model, Sample(sample.calls[:1])))
    return soak(fault.lab, first, fault.rules, sample.calls, sample.callers or 1, serve.requests).leaks


def _lightest(fault: Fault, target: Target, aspect: Aspect, light_enough: float) -> float:
    least = math.inf
    for _ in range(_TRIES):
        try:
            with fault.lab.start(target) as runner:
                session = Session(runner, Case(fault.model, target).measured())
                session.bind(fault.sample.calls[:1])
                warmup = runner.warm(2)
                block = Block(
                    load_ms=session.load_ms, peak_memory_mb=runner.peak_memory_mb(), warmup_ms=warmup, turns_ms=[]
                )
        except Failure:
            break
        if (least := min(least, FLOORS[aspect].read(block) or math.inf)) <= light_enough:
            break
    return least
