"""Changed, or worse? Only an independent witness can say: an unoptimised graph shares its release's kernels."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence

from onnx_matrix._plan.targets import Target
from onnx_matrix._plan.witnesses import other_runtime, reference_evaluator
from onnx_matrix._search.fault import Fault
from onnx_matrix._search.trial import failure_of
from onnx_matrix._sessions.observe import Observation
from onnx_matrix._system.errors import Error
from onnx_matrix._verdict.judge import judge
from onnx_matrix._verdict.sides import testimony, wrong_side
from onnx_matrix_schemas.cells import EXPECTED, ITSELF
from onnx_matrix_schemas.results import Testimony


def weigh(fault: Fault, targets: Sequence[Target]) -> None:
    """Fills in the witnesses, and the wrong side if they show it."""
    found, bad = fault.found, fault.bad.id
    # What a probe expects is what the same target gave in a session of its own.
    if fault.against == ITSELF or fault.is_of_threads or (fault.against == EXPECTED and fault.sample.is_probe):
        found.wrong_side, found.witnesses = "target", [Testimony(witness=ITSELF, outcome="neither")]
    elif fault.against == EXPECTED:
        # The user's word stands, unless no target keeps it and both independent witnesses contradict it.
        said = [] if fault.good else list(_testimonies(fault, [fault.seen], targets))
        doubted = [item.agrees_with for item in said] == [bad, bad]
        found.wrong_side = "expected" if doubted else "target"
        found.witnesses = [Testimony(witness=EXPECTED, outcome="neither"), *said]
    else:
        assert fault.reference
        found.witnesses = list(_testimonies(fault, [fault.reference, fault.seen], targets))
        # On extreme values fast kernels cut the same corners, such as dropping NaN, so a runtime cannot decide alone.
        if found.kind != "fragile" or found.witnesses[0].agrees_with:
            found.wrong_side = wrong_side(found.witnesses, bad)


def _testimonies(fault: Fault, sides: list[Observation], targets: Sequence[Target]) -> Iterator[Testimony]:
    sample, reference, other = dataclasses.replace(fault.sample, expected={}), None, None
    with contextlib.suppress(Error):
        reference = reference_evaluator()
    with contextlib.suppress(Error):
        other = other_runtime([side.case.target for side in sides], targets)
    for name, witness in [("onnx.reference", reference), *([(other.id, other)] if other else [])]:
        fault.say(f"asking {name}")
        if not fault.has_time():
            yield Testimony(witness=name, outcome="not_asked")
        elif witness is None or failure_of(heard := fault.run(witness)):
            yield Testimony(witness=name, outcome="failed")
        else:
            yield testimony(
                name, {s.case.target.id: judge(s.evidence, heard.evidence, sample, fault.policy()) for s in sides}
            )
