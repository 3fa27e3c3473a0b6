"""One finding under investigation, and the test of whether something else shows the same fault."""

from __future__ import annotations

import functools
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

from onnx_matrix._compare.evidence import Policy
from onnx_matrix._compare.latency import samples_of
from onnx_matrix._inputs.subject import Subject
from onnx_matrix._models.cutting import Piece
from onnx_matrix._models.file import ModelFile
from onnx_matrix._models.samples import Sample
from onnx_matrix._models.tensors import Values
from onnx_matrix._plan.targets import Target
from onnx_matrix._runtimes.errors import same_failure
from onnx_matrix._search.trial import Outcome, Ran, RunsRight, Trial, failure_of, trial
from onnx_matrix._sessions.lab import Lab
from onnx_matrix._sessions.observe import Observation, observe
from onnx_matrix._sessions.session import Case
from onnx_matrix._timing.host_lock import quiet_host
from onnx_matrix._timing.measure import Benchmark, Effort
from onnx_matrix._timing.timed_case import TimedCase
from onnx_matrix._verdict.judge import Ruling
from onnx_matrix_schemas.cells import ITSELF, Comparison, Remark
from onnx_matrix_schemas.results import Explanation


class State(NamedTuple):
    """Of a target, as to one fault."""

    outcome: Outcome
    obstacle: str | None = None

    def __str__(self) -> str:
        return f"{self.outcome} ({self.obstacle})" if self.obstacle else self.outcome


GOOD, BAD = State("good"), State("bad")


class Scale(Protocol):
    def __call__(self, target: Target, piece: Piece | None = None) -> bool:
        """Whether it is heavy too. Only a leak is looked for in a part of the model."""


@dataclass
class Fault:
    lab: Lab
    rules: Policy
    seen: Observation
    found: Explanation
    deadline: float
    reference: Observation | None = None
    baseline: Target | None = None
    """A target of the matrix that does not have the fault. It may be another runtime."""
    good: Target | None = None
    """The nearest good release of the same runtime, or else the baseline."""
    against: str | None = None
    """What a mismatch is with: the expected outputs, the referee, itself or a target."""
    ratio: float = 1
    baseline_ms: float = 0
    """One inference, in the last race."""
    callers: int = 0
    """Set where it is slower only with so many."""
    is_heavy: Scale | None = None
    batch: Values | None = None
    """As in TimedCase."""
    whole: Subject | None = None
    """Set where only all of its samples together can show the fault, as with an agreement."""
    voters: Sequence[Target] | None = None
    """Those that the referee may ask about the whole model. None where it has no say."""
    trials: dict[str, Trial[Ran]] = field(default_factory=dict)

    @property
    def kind(self) -> str:
        """What goes wrong. A fragile model is broken, or differs."""
        if self.found.kind == "leaks":
            return "heavier"
        if self.found.kind == "fragile":
            return "broken" if failure_of(self.seen) else "mismatch"
        return self.found.kind

    @property
    def bad(self) -> Target:
        return self.seen.case.target

    @property
    def model(self) -> ModelFile:
        return self.seen.case.model

    @property
    def sample(self) -> Sample:
        return self.seen.sample

    @property
    def is_of_threads(self) -> bool:
        """Its reference is the same target on one thread."""
        return bool(self.reference and self.reference.case.target.id == self.bad.id)

    def has_time(self) -> bool:
        return time.monotonic() < self.deadline

    def say(self, doing: str) -> None:
        self.lab.progress.status(f"{doing} ({self.model.name}, {self.found.kind})")

    def missed(self, what: str, *details: object) -> None:
        self.found.missed.append(Remark.of(what, *details))

    def run(self, target: Target, piece: Piece | None = None) -> Observation:
        model, sample = piece or (self.model, self.sample)
        return observe(self.lab, Case(model, target), sample)

    def policy(self, model: ModelFile) -> Policy:
        return replace(self.rules, traits=model.traits)

    def _question(self, piece: Piece, reference: Observation | None = None) -> RunsRight:
        reference = None if self.against == ITSELF else reference or self.reference
        whole = self.whole if self.whole and piece.model is self.whole.model else None
        voters = (
            self.voters if piece.model is self.model and self.against != ITSELF and not self.is_of_threads else None
        )
        return RunsRight(self.lab, piece, self.policy(piece.model), reference, whole, voters=voters, trials=self.trials)

    def trial(self, target: Target, reference: Observation | None = None) -> Ran:
        """Against the fault's own reference, unless another is given."""
        return trial(self._question(Piece(self.model, self.sample), reference), target).found

    def judged(self, seen: Observation, reference: Observation | None = None) -> Ran:
        """What was run already, which may be a part of the model."""
        return self._question(Piece(seen.case.model, seen.sample), reference).judged(seen).found

    def is_sound(self, ruling: Ruling) -> bool:
        """Where outputs are the fault, leaving them unchecked is no cure."""
        needs_match = self.kind == "mismatch" and self.against != ITSELF
        if self.kind != "mismatch" and ruling.wrong_outputs:
            return all(item.as_on_baseline for item in ruling.wrong_outputs)
        return ruling.verdict == "match" or (ruling.verdict == "unchecked" and not needs_match)

    def state(self, target: Target, ran: Ran | None = None) -> State:
        """Whether it has this very fault. For a slowdown, only whether it can be timed."""
        ruling, _, failure = ran or self.trial(target)
        if failure:
            is_same = self.kind == "broken" and same_failure(failure, failure_of(self.seen))
            return BAD if is_same else State("untestable", failure.status)
        if self.is_heavy:
            return BAD if self.is_heavy(target) else GOOD
        if self.kind != "mismatch" or self.is_sound(ruling):
            return GOOD
        wrong, at_first = ({item.name for item in side.wrong_outputs} for side in (ruling, self._as_found.ruling))
        if wrong and at_first and wrong.isdisjoint(at_first):
            return State("untestable", "other outputs are wrong")
        return BAD if ruling.verdict == "mismatch" else State("untestable", "not comparable")

    @functools.cached_property
    def _as_found(self) -> Ran:
        """Before its calls are shrunk."""
        return self.judged(self.seen)

    def shows(self) -> bool:
        return self.state(self.bad, self._as_found) == BAD

    def timed_case(self, target: Target, piece: Piece | None = None) -> TimedCase:
        model, sample = piece or (self.model, self.sample)
        return TimedCase(Case(model, target), sample.calls[-1:], callers=self.callers)

    def race(
        self, baseline: Target, others: list[Target], effort: Effort | None = None, piece: Piece | None = None
    ) -> list[Comparison]:
        first, *rest = (self.timed_case(target, piece) for target in (baseline, *others))
        with quiet_host(self.lab.progress):
            Benchmark(self.lab, len(rest), effort).run(first, rest, self.deadline, margin_ms=self.rules.margin_ms)
        self.baseline_ms = statistics.median(samples_of(first.blocks) or [0])
        return [timed_case.comparison or Comparison() for timed_case in rest]
