"""Weighs any target in the way that a finding says is heavier."""

from __future__ import annotations

import functools
import math
import random
import statistics

from onnx_matrix._compare.weights import FLOORS, OF_THE_FOOTPRINT
from onnx_matrix._execute.soak import soak
from onnx_matrix._models.cutting import Piece
from onnx_matrix._models.samples import Sample
from onnx_matrix._plan.targets import Target
from onnx_matrix._search.fault import Fault, Scale
from onnx_matrix._timing.block import LiveBlock
from onnx_matrix._timing.conditions import LoadWatch, Patience
from onnx_matrix_schemas.cells import Aspect
from onnx_matrix_schemas.matrix import Serve

# Noise only adds, so the least of a few is taken.
_TRIES = 3


def scale_for(fault: Fault, aspect: Aspect) -> Scale | None:
    """Tells whether a target is heavy too: nearer to the bad release than to the good. None if the bad one is not."""
    if aspect == "growth":
        return functools.partial(_leaks, fault) if _leaks(fault, fault.bad) else None
    if fault.baseline is None:
        return None
    # In turns, so that a busy moment meets both.
    pairs = [[_weight(fault, target, aspect) for target in (fault.baseline, fault.bad)] for _ in range(_TRIES)]
    good, bad = statistics.median(pair[0] for pair in pairs), min(pair[1] for pair in pairs)
    if not (math.isfinite(bad) and FLOORS[aspect].is_passed(bad, good)):
        return None
    halfway = math.sqrt(good * bad)
    return lambda target, piece=None: all(_weight(fault, target, aspect) > halfway for _ in range(_TRIES))


def _leaks(fault: Fault, target: Target, piece: Piece | None = None) -> bool:
    serve, (model, sample) = fault.lab.settings.serve or Serve(), piece or (fault.model, fault.sample)
    first = fault.run(target, Piece(model, Sample(sample.calls[:1])))
    policy = fault.policy(model)
    return soak(fault.lab, first, policy, sample.calls, fault.sample.callers or 1, serve.requests).leaks


def _weight(fault: Fault, target: Target, aspect: Aspect) -> float:
    """Infinite where it does not run."""
    timed_case = fault.timed_case(target)
    timed_case.batch = fault.batch
    weighed = [timed_case] if aspect in OF_THE_FOOTPRINT else []
    block = LiveBlock(fault.lab, random.Random(0), LoadWatch(), Patience(), weighed)
    with block.started([timed_case]):
        if aspect == "cpu_time":
            block.play([timed_case], 0, [0] * 5)
    return math.inf if timed_case.failure else FLOORS[aspect].read(timed_case.blocks[0]) or math.inf
