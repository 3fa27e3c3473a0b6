"""Changed, or worse? Asks witnesses which side of a mismatch they agree with."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Literal

from onnx_matrix._check.cells import named_outputs
from onnx_matrix._commands.explain.fault import Fault
from onnx_matrix._errors import Error
from onnx_matrix._judge.accuracy import compare
from onnx_matrix._lab.lab import Attempt
from onnx_matrix._plan.targets import Target
from onnx_matrix._plan.witnesses import other_runtime, reference_evaluator

Blame = Literal["target", "baseline", "expected"]


def weigh(fault: Fault, targets: Sequence[Target]) -> Blame:
    found = fault.found
    if fault.model.expected:
        return _against_expected(fault, targets)
    assert fault.baseline and fault.reference
    sides = {fault.baseline.id: fault.reference, fault.bad.id: fault.seen}
    votes = dict.fromkeys(sides, 0)
    for name, weight, witness in _witnesses(fault, targets):
        if side := _ask(fault, name, witness, sides):
            votes[side] += weight
    for_baseline, for_bad = votes.values()
    lead = abs(for_baseline - for_bad)
    strength = "strong" if lead >= 4 else "moderate" if lead >= 2 else "weak"
    if lead == 0:
        found.judgement = "Changed: nothing shows either side to be the wrong one."
    elif for_baseline > for_bad:
        found.judgement = f"Worse, on {strength} evidence."
    else:
        found.judgement = f"Better: the baseline is the wrong side, on {strength} evidence."
    return "baseline" if for_bad - for_baseline >= 2 else "target"


def _against_expected(fault: Fault, targets: Sequence[Target]) -> Blame:
    """The user's word stands, unless no target keeps it and both independent witnesses contradict it."""
    witnesses = itertools.islice(_witnesses(fault, targets), 2)
    if not fault.good and all(_ask(fault, name, witness, {fault.bad.id: fault.seen}) for name, _, witness in witnesses):
        fault.found.judgement = "The expected outputs are the suspect: independent runtimes agree on other values."
        return "expected"
    fault.found.judgement = "Worse: it differs from the expected outputs."
    return "target"


def _ask(fault: Fault, name: str, witness: Target | None, sides: dict[str, Attempt]) -> str | None:
    """The side that the witness supports."""
    fault.say(f"asking {name}")
    said, side = "could not run it", None
    if not fault.has_time():
        said = "was not asked, for lack of time"
    elif witness and not (attempt := fault.run(witness)).failure:
        said, side = _testimony(fault, attempt, sides)
    fault.found.evidence.append(f"{name} {said}.")
    return side


def _witnesses(fault: Fault, targets: Sequence[Target]) -> Iterator[tuple[str, int, Target | None]]:
    """An independent implementation counts twice: an unoptimised graph shares its runtime's kernels and faults."""
    reference = other = None
    with contextlib.suppress(Error):
        reference = reference_evaluator()
    yield "onnx.reference", 2, reference
    with contextlib.suppress(Error):
        other = other_runtime([fault.bad, fault.baseline or fault.bad], targets)
    if other:
        yield other.id, 2, other
    if plain := fault.bad.unoptimised():
        yield f"The unoptimised graph on {fault.bad.info.version}", 1, plain


def _testimony(fault: Fault, witness: Attempt, sides: dict[str, Attempt]) -> tuple[str, str | None]:
    truth = named_outputs(fault.model, witness.outputs)
    results = {name: compare(side.outputs, truth, fault.model.judging, "") for name, side in sides.items()}
    agreeing = [name for name, result in results.items() if result.verdict == "match"]
    if agreeing:
        return (f"agrees with {agreeing[0]}", agreeing[0]) if len(agreeing) == 1 else ("agrees with both", None)
    errors = {name: result.max_abs_error for name, result in results.items() if result.max_abs_error}
    distances = " and ".join(f"{error:.3g} from {name}" for name, error in errors.items())
    much_nearer = len(errors) == 2 and max(errors.values()) > 10 * min(errors.values())
    return f"agrees with neither ({distances or 'shapes differ'})", min(
        errors, key=errors.__getitem__
    ) if much_nearer else None
