"""Changed, or worse? The referee says, unless the user's own word has."""

from __future__ import annotations

import dataclasses

from onnx_matrix._search.fault import Fault
from onnx_matrix_schemas.cells import EXPECTED, ITSELF, REFEREE
from onnx_matrix_schemas.results import Testimony


def weigh(fault: Fault, is_baseline: bool) -> None:
    """Fills in the witnesses, and the wrong side if they show it."""
    found, is_wrong = fault.found, True
    # What a probe expects is what the same target gave in a session of its own.
    if fault.against == ITSELF or fault.is_of_threads or (fault.against == EXPECTED and fault.sample.is_probe):
        found.witnesses = [Testimony(witness=ITSELF, outcome="neither")]
    elif fault.against == EXPECTED:
        found.witnesses = [Testimony(witness=EXPECTED, outcome="neither")]
        # The user's word stands, unless no target keeps it and the referee contradicts it.
        bare = fault.seen._replace(sample=dataclasses.replace(fault.sample, expected={}))
        accuracy = None if fault.good else dataclasses.replace(fault, reference=None).judged(bare).ruling.accuracy
        if accuracy and accuracy.truth == "right":
            found.wrong_side = "expected"
            found.witnesses.append(Testimony(witness=REFEREE, outcome="sided", agrees_with=fault.bad.id))
            return
    elif not found.witnesses:
        accuracy = fault.judged(fault.seen).ruling.accuracy
        is_wrong = bool(accuracy and accuracy.truth == "wrong")
        right = fault.good.id if fault.good and is_wrong else None
        found.witnesses = [Testimony(witness=REFEREE, outcome="sided" if is_wrong else "failed", agrees_with=right)]
    if is_wrong:
        found.wrong_side = "baseline" if is_baseline and found.witnesses[0].witness != ITSELF else "target"
