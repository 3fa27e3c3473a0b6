"""Adds up the rulings on a stream of samples. The verdict depends neither on their order nor on repeats."""

from __future__ import annotations

import bisect
import math
from collections.abc import Mapping
from dataclasses import dataclass

from onnx_matrix._compare.agreement import Measurement, passes
from onnx_matrix._compare.evidence import Evidence, Failure, Policy
from onnx_matrix._compare.rounding import could_be_rounding
from onnx_matrix._models.samples import Sample
from onnx_matrix._models.tensors import holds_floats
from onnx_matrix._verdict.judge import Ruling, judge
from onnx_matrix._verdict.verdicts import was_compared
from onnx_matrix_schemas.cells import ERROR_EDGES, LABELS, Accuracy, Agreed, Generation

KEPT = 3
# Pooling takes forty bytes a value, which a mere suggestion is not worth beyond this.
_MOST_POOLED = 2**23
_WORSE = {"max_abs_error": max, "max_rel_error": max, "cosine": min}


@dataclass(frozen=True)
class Entry:
    sample: Sample
    ruling: Ruling
    failure: Failure | None
    severity: tuple[float, ...] = ()


def severity_of(accuracy: Accuracy | None, is_broken: bool, differs: bool = False) -> tuple[float, ...]:
    if accuracy is None:
        return (is_broken, is_broken)
    is_mismatch = accuracy.verdict == "mismatch"
    return (
        False,
        is_mismatch,
        is_mismatch and not could_be_rounding(accuracy),
        differs,
        accuracy.verdict == "match",
        accuracy.max_abs_error or 0,
    )


class Tally:
    def __init__(self, policy: Policy) -> None:
        self._policy, self._extremes = policy, dict[str, float]()
        self.samples = self.calls = self.compared = self.failed = self.rejected = 0
        self.error_counts = [0] * (len(ERROR_EDGES) + 1)
        self.worst: list[Entry] = []
        self.first_rejected: list[Entry] = []
        self.measurement = Measurement(policy.agreement) if policy.agreement else None
        self.generation: Generation | None = None
        self._pooled: dict[str, Measurement] = {}

    def add(
        self,
        sample: Sample,
        evidence: Evidence,
        reference: Evidence,
        ruling: Ruling | None = None,
        earliest: bool = False,
    ) -> Ruling:
        """With ``earliest`` the first bad sample is the worst, as where state carries its error on to the rest."""
        ruling = ruling or judge(evidence, reference, sample, self._policy)
        self.samples += 1
        if reference.failure and reference.failure.status == "run_error":
            # The baseline is what the user runs today, so what it refuses is the data's fault.
            self.rejected += 1
            self.first_rejected = [*self.first_rejected, Entry(sample, ruling, reference.failure)][:KEPT]
            return ruling
        accuracy, differs = ruling.accuracy, self._measure(sample, evidence, reference, ruling.accuracy)
        self.calls += len(sample.calls)
        self.compared += was_compared(accuracy)
        self.failed += differs if self._policy.is_by_agreement and could_be_rounding(accuracy) else ruling.is_finding
        self._note({name: getattr(accuracy, name) for name in _WORSE} if accuracy else {})
        if accuracy and accuracy.max_abs_error is not None:
            self.error_counts[bisect.bisect_left(ERROR_EDGES, accuracy.max_abs_error)] += 1
        severity = severity_of(accuracy, ruling.is_finding, differs)
        entry = Entry(sample, ruling, evidence.failure, severity[:5] if earliest else severity)
        if len(self.worst) < KEPT or entry.severity > self.worst[-1].severity:
            self.worst = sorted([*self.worst, entry], key=lambda item: item.severity, reverse=True)[:KEPT]
        return ruling

    def _measure(self, sample: Sample, evidence: Evidence, reference: Evidence, accuracy: Accuracy | None) -> bool:
        if not accuracy or reference.failure or any(item.cause == "structure" for item in accuracy.outputs):
            return False
        if not self.measurement:
            if could_be_rounding(accuracy):
                self._pool(sample, evidence, reference, accuracy)
            return False
        return self.measurement.add(sample, evidence.calls, None if reference is evidence else reference.calls)

    def _pool(self, sample: Sample, evidence: Evidence, reference: Evidence, accuracy: Accuracy) -> None:
        """For the agreement that is suggested, which must measure as the pasted line will."""
        for name in {item.name for item in accuracy.outputs if item.verdict == "mismatch"}:
            values = [outputs.get(name) for outputs in (*evidence.calls, *reference.calls)]
            if len(values) == 2 * len(sample.calls) and all(
                holds_floats(v) and 0 < v.size <= _MOST_POOLED for v in values
            ):
                pooled = self._pooled.setdefault(name, Measurement(Agreed(metric="cosine", output=name)))
                pooled.add(sample, evidence.calls, reference.calls)

    def _note(self, figures: Mapping[str, float | None]) -> None:
        for name, value in figures.items():
            if value is not None:
                self._extremes[name] = _WORSE[name](value, self._extremes.get(name, value))

    @property
    def findings(self) -> list[Entry]:
        return [entry for entry in self.worst if entry.ruling.is_finding]

    def accuracy(self) -> Accuracy | None:
        """The worst sample's by element, with the worst figures of all."""
        accuracy = self.worst[0].ruling.accuracy if self.worst else None
        update = {**self._extremes, "suggested": self.lowest_cosine()}
        return accuracy and accuracy.model_copy(update=update, deep=True)

    def lowest_cosine(self) -> Agreed | None:
        """Among the outputs whose difference could be rounding. ``settle`` makes a bound of it."""
        lowest = min(self._pooled.values(), key=lambda pooled: pooled.lowest, default=None)
        return lowest.result(has_baseline=True) if lowest else None


def settle(accuracy: Accuracy, measurement: Measurement | None, has_baseline: bool) -> None:
    """Adds the task's measure. One with a bound replaces the test by element, but not that of shapes and NaN."""
    found = accuracy.agreement = measurement.result(has_baseline) if measurement else None
    if found is None or (found.at_least, found.most_drop) == (None, None):
        accuracy.suggested = _suggestion(accuracy) if accuracy.cause == "rounding" else None
    elif accuracy.verdict == "match" or could_be_rounding(accuracy) or accuracy.cause == "no_reference":
        _apply_bound(accuracy, passes(found))


def _apply_bound(accuracy: Accuracy, passed: bool | None) -> None:
    if passed is None and accuracy.cause == "no_reference":
        return
    accuracy.verdict = "unchecked" if passed is None else "match" if passed else "mismatch"
    if passed is None or accuracy.cause != "rounding":
        accuracy.cause = "unmeasured" if passed is None else None if passed else "agreement"
    accuracy.reference = accuracy.reference or LABELS
    for output in accuracy.outputs if passed else ():
        output.verdict = "match" if output.verdict == "mismatch" else output.verdict


def _suggestion(accuracy: Accuracy) -> Agreed | None:
    """A bound a little below what was seen."""
    found, pooled = accuracy.agreement, accuracy.suggested
    if found and found.metric == "accuracy":
        drop = max(0, (found.baseline_value or 0) - (found.value or 0))
        return Agreed(metric="accuracy", most_drop=math.floor(drop * 100 + 1) / 100)
    if found:
        return Agreed(metric=found.metric, at_least=math.floor((found.value or 0) * 20) / 20)
    if not pooled or pooled.value is None:
        return None
    gap = float(f"{2 * max(1 - pooled.value, 1e-6):.0e}")
    output = pooled.output if accuracy.outputs[1:] else None
    return pooled.model_copy(update={"at_least": round(max(-1, 1 - gap), 6), "output": output})
