"""One question put to one target. Every search is a walk over these, so none asks the same thing twice."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Generic, Literal, NamedTuple, TypeVar

from onnx_matrix._compare.evidence import Evidence, Failure, Policy
from onnx_matrix._execute.examine import examine
from onnx_matrix._execute.executor import ledger_against
from onnx_matrix._execute.referee import Referees
from onnx_matrix._inputs.subject import Subject
from onnx_matrix._models.cutting import Piece
from onnx_matrix._models.samples import Sample
from onnx_matrix._plan.targets import Target
from onnx_matrix._sessions.lab import Lab
from onnx_matrix._sessions.observe import Observation, observe
from onnx_matrix._sessions.session import Case
from onnx_matrix._sweep.fingerprints import of_targets
from onnx_matrix._system.files import digest
from onnx_matrix._verdict.conclusion import ruling_of
from onnx_matrix._verdict.fingerprint import Fingerprint, fingerprint
from onnx_matrix._verdict.judge import Ruling, where_it_ran
from onnx_matrix._verdict.verdicts import was_compared

Outcome = Literal["good", "bad", "untestable"]
Found = TypeVar("Found")


@dataclass(frozen=True)
class Trial(Generic[Found]):
    outcome: Outcome
    found: Found


@dataclass(kw_only=True)
class Question(ABC, Generic[Found]):
    trials: dict[str, Trial[Found]] = field(default_factory=dict)

    @abstractmethod
    def fingerprint(self, target: Target) -> Fingerprint:
        """Of all that the answer depends on."""

    @abstractmethod
    def ask(self, target: Target) -> Trial[Found]: ...


def trial(question: Question[Found], target: Target) -> Trial[Found]:
    key = digest(question.fingerprint(target))
    if key not in question.trials:
        question.trials[key] = question.ask(target)
    return question.trials[key]


class Ran(NamedTuple):
    ruling: Ruling
    evidence: Evidence
    """Without its outputs."""
    failure: Failure | None


@dataclass
class RunsRight(Question[Ran]):
    """Does it run this model, with the outputs that the sample expects or the reference gives?"""

    lab: Lab
    piece: Piece
    policy: Policy
    reference: Observation | None = None
    whole: Subject | None = None
    """Set where it is judged on all of these samples."""
    held_to: Evidence | None = None
    """If given, a target that lowers its precision keeps the tolerance of this one."""
    voters: Sequence[Target] | None = None
    """Those that the referee may ask. None where it has no say."""

    def fingerprint(self, target: Target) -> Fingerprint:
        model, sample = self.piece
        other = self.reference.case.target if self.reference else target
        asked = [model.sha256, _sha256(sample), self.reference is None, self.whole is None, self.voters is None]
        return fingerprint(asked=asked) | of_targets(target, other)

    def ask(self, target: Target) -> Trial[Ran]:
        model, sample = self.piece
        return self.judged(observe(self.lab, Case(model, target), sample))

    def judged(self, seen: Observation) -> Trial[Ran]:
        if self.held_to:
            precision = self.held_to.facts.compute_precision
            seen.evidence.facts = dataclasses.replace(seen.evidence.facts, compute_precision=precision)
        evidence, failure = seen.evidence, failure_of(seen)
        if failure:
            ruling = where_it_ran(dataclasses.replace(evidence, failure=evidence.failure or evidence.unloading))
        else:
            ruling = self._on_outputs(seen)
        outcome: Outcome = "bad" if ruling.is_finding else "good" if was_compared(ruling.accuracy) else "untestable"
        return Trial(outcome, Ran(ruling, dataclasses.replace(evidence, calls=[], again=None), failure))

    def _on_outputs(self, seen: Observation) -> Ruling:
        sides = [*filter(None, [self.reference]), seen]
        with Referees(self.lab, [side.case for side in sides], self.policy, self.voters or ()) as made:
            referees = None if self.voters is None else made
            if self.whole:
                return ruling_of(ledger_against(self.lab, self.whole, seen, self.reference or seen, referees))
            truth = referees.truths(seen.sample, sides).get(seen.case.target.id) if referees else None
            policy = (
                dataclasses.replace(self.policy, open=truth.open) if truth and seen.sample.is_probe else self.policy
            )
            return examine(self.lab, seen, self.reference, policy, truth)


def failure_of(seen: Observation) -> Failure | None:
    """A fallback counts as one, and so does a crash in unloading."""
    ruling = where_it_ran(seen.evidence)
    if ruling.status == "ok":
        return seen.evidence.unloading
    return seen.evidence.failure or Failure(ruling.status, ruling.cause or "")


@functools.lru_cache(1)
def _sha256(sample: Sample) -> str:
    return hashlib.sha256(sample.packed()).hexdigest()
