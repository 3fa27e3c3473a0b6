"""One finding under investigation, and the test of whether something else shows the same fault."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from onnx_matrix._compare.evidence import Failure, Policy
from onnx_matrix._compare.latency import samples_of
from onnx_matrix._execute.examine import examine
from onnx_matrix._execute.worst import ruling_on_all
from onnx_matrix._inputs.subject import Subject
from onnx_matrix._models.cutting import Piece
from onnx_matrix._models.file import ModelFile
from onnx_matrix._models.samples import Sample
from onnx_matrix._plan.targets import Target
from onnx_matrix._reports import causes, explanations
from onnx_matrix._runtimes.errors import same_failure
from onnx_matrix._sessions.lab import Lab
from onnx_matrix._sessions.observe import Observation, observe
from onnx_matrix._sessions.session import Case
from onnx_matrix._timing.host_lock import quiet_host
from onnx_matrix._timing.measure import Benchmark, Effort
from onnx_matrix._timing.timed_case import TimedCase
from onnx_matrix._verdict.judge import Ruling, where_it_ran
from onnx_matrix_schemas.cells import ITSELF, Comparison
from onnx_matrix_schemas.results import Explanation

GOOD, BAD = "good", "bad"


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
    """What a mismatch is with: the expected outputs, itself or a target."""
    ratio: float = 1
    baseline_ms: float = 0
    """One inference, in the last race."""
    callers: int = 0
    """Set where it is slower only with so many."""
    is_heavy: Callable[[Target], bool] | None = None
    whole: Subject | None = None
    """Set where only all of its samples together can show the fault, as with an agreement."""

    @property
    def kind(self) -> str:
        """What goes wrong. A fragile model is broken, or differs."""
        if self.found.kind == "fragile":
            return "broken" if self.failure(self.seen) else "mismatch"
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

    def swapped(self) -> Fault:
        """The same mismatch, as a fault of the baseline."""
        assert self.reference
        return replace(
            self, seen=self.reference, reference=self.seen, baseline=self.bad, good=self.bad, against=self.bad.id
        )

    def has_time(self) -> bool:
        return time.monotonic() < self.deadline

    def say(self, doing: str) -> None:
        self.lab.progress.status(f"{doing} ({self.model.name}, {self.found.kind})")

    def missed(self, what: str, *details: object) -> None:
        self.found.not_found.append(explanations.not_found(what, *details))

    def run(self, target: Target, piece: Piece | None = None) -> Observation:
        model, sample = piece or (self.model, self.sample)
        return observe(self.lab, Case(model, target), sample)

    def policy(self, model: ModelFile | None = None) -> Policy:
        return replace(self.rules, traits=model.traits) if model else self.rules

    def ruling(self, seen: Observation, reference: Observation | None = None) -> Ruling:
        """Against the fault's own reference, unless another is given."""
        reference = None if self.against == ITSELF else reference or self.reference
        if self.whole and reference and seen.case.model is self.whole.model:
            return ruling_on_all(self.lab, self.whole, seen, reference)
        return examine(self.lab, seen, reference, self.policy(seen.case.model))

    @staticmethod
    def failure(seen: Observation) -> Failure | None:
        """A fallback counts as one."""
        ruling = where_it_ran(seen.evidence)
        if ruling.status == "ok":
            return None
        return seen.evidence.failure or Failure(ruling.status, causes.of_status(ruling, seen.evidence) or "")

    def is_sound(self, ruling: Ruling) -> bool:
        """Where outputs are the fault, leaving them unchecked is no cure."""
        needs_match = self.kind == "mismatch" and self.against != ITSELF
        return ruling.verdict == "match" or (ruling.verdict == "unchecked" and not needs_match)

    def state(self, seen: Observation) -> str:
        """GOOD, BAD, or why it is neither. For a slowdown, only whether it can be timed."""
        if failure := self.failure(seen):
            same = self.kind == "broken" and same_failure(failure, self.failure(self.seen))
            return BAD if same else f"untestable ({failure.status})"
        if self.is_heavy:
            return BAD if self.is_heavy(seen.case.target) else GOOD
        if self.kind != "mismatch" or self.is_sound(ruling := self.ruling(seen)):
            return GOOD
        return BAD if ruling.verdict == "mismatch" else "untestable (not comparable)"

    def timed_case(self, target: Target, piece: Piece | None = None) -> TimedCase:
        model, sample = piece or (self.model, self.sample)
        return TimedCase(Case(model, target), sample.calls[-1:], callers=self.callers)

    def race(
        self, baseline: Target, others: list[Target], effort: Effort | None = None, piece: Piece | None = None
    ) -> list[Comparison]:
        first, *rest = (self.timed_case(target, piece) for target in (baseline, *others))
        with quiet_host(self.lab.progress):
            Benchmark(self.lab, len(rest), effort).run(first, rest, self.deadline)
        self.baseline_ms = statistics.median(samples_of(first.blocks) or [0])
        return [timed_case.comparison or Comparison() for timed_case in rest]
