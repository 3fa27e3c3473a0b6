"""Shrinks a sequence of calls while the same fault stays."""

from __future__ import annotations

import dataclasses

from onnx_matrix._models.cutting import Piece
from onnx_matrix._search.fault import BAD, Fault
from onnx_matrix._search.minimise import minimise


def fewest_calls(fault: Fault) -> None:
    """The fault is left with the shorter sample."""
    sample = fault.sample
    if len(sample.calls) == 1 or sample.feedback or fault.whole or fault.kind in ("slower", "heavier"):
        return
    # What is expected holds for the last call.
    last = sample.calls[-1:] if sample.expected else ()

    def holds(kept: list[int]) -> bool:
        fault.say(f"shrinking: trying {len(kept) + len(last)} calls")
        piece = Piece(fault.model, dataclasses.replace(sample, calls=(*(sample.calls[i] for i in kept), *last)))
        reference = fault.run(fault.reference.case.target, piece) if fault.reference else None
        seen = fault.run(fault.bad, piece)
        if fault.state(fault.bad, fault.judged(seen, reference)) != BAD:
            return False
        fault.seen, fault.reference = seen, reference
        return True

    minimise(range(len(sample.calls) - len(last)), holds, fault.has_time)
    # Every sample is given twice, so one call may be all that is left of a fault that needs two.
    count = len(fault.sample.calls) * (2 if fault.seen.evidence.again and not sample.reuses_buffers else 1)
    fault.found.calls = count if count > 1 and not fault.is_of_threads else None
