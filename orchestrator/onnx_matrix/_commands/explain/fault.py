"""One finding under investigation, and the test of whether something else shows the same fault."""

from __future__ import annotations

import re
import time
from dataclasses import dataclass, field, replace

from onnx_matrix._check.cells import accuracy_of, cell_of
from onnx_matrix._envs.runner import Failure
from onnx_matrix._lab.lab import Attempt, Lab
from onnx_matrix._plan.targets import Target
from onnx_matrix._timing.host_lock import quiet_host
from onnx_matrix._timing.measure import Contender, Contest, Effort
from onnx_matrix._workloads.prepare import Prepared
from onnx_matrix_schemas.results import Accuracy, Comparison, Explanation

GOOD, BAD = "good", "bad"
# Source paths, line numbers and C++ signatures change with every release.
_PACKAGING = re.compile(r"\S*[/\\]\S*|\S*::\S*|\([^()]*&[^()]*\)|\[ONNXRuntimeError\]|Exception from|\d+")
_BOILERPLATE = {"load", "model", "from", "failed", "fail", "error", "node", "op", "name", "status", "message", "code"}
_BOILERPLATE |= {"non", "zero", "returned", "while", "running", "the", "a", "is", "of", "with", "at", "check", "const"}


@dataclass
class Fault:
    lab: Lab
    model: Prepared
    bad: Target
    baseline: Target | None
    """A target of the matrix that does not have the fault. It may be another runtime."""
    found: Explanation
    deadline: float
    seen: Attempt = field(default_factory=Attempt)
    reference: Attempt | None = None
    good: Target | None = None
    """The nearest good release of the same runtime, or else the baseline."""
    ratio: float = 1

    @property
    def kind(self) -> str:
        return self.found.kind

    def swapped(self) -> Fault:
        """The same mismatch, as a fault of the baseline."""
        assert self.baseline and self.reference
        return replace(
            self, bad=self.baseline, baseline=self.bad, good=self.bad, seen=self.reference, reference=self.seen
        )

    def has_time(self) -> bool:
        return time.monotonic() < self.deadline

    def say(self, doing: str) -> None:
        self.lab.progress.status(f"{doing} ({self.model.name}, {self.kind})")

    def run(self, target: Target, model: Prepared | None = None) -> Attempt:
        model = model or self.model
        attempt = self.lab.try_fresh(target, model)
        if not attempt.failure and (cell := cell_of(model, target, attempt)).status != "ok":
            attempt.failure = Failure(cell.status, cell.message or "")
        return attempt

    def accuracy(self, attempt: Attempt) -> Accuracy:
        return accuracy_of(self.model, attempt, self.reference or attempt, "the baseline")

    def state(self, attempt: Attempt) -> str:
        """GOOD, BAD, or why it is neither. For a slowdown, only whether it can be timed."""
        if attempt.failure:
            same = self.kind == "broken" and same_failure(attempt.failure, self.seen.failure)
            return BAD if same else f"untestable ({attempt.failure.status})"
        if self.kind == "mismatch":
            return {"match": GOOD, "mismatch": BAD}.get(self.accuracy(attempt).verdict, "untestable (not comparable)")
        return GOOD

    def race(
        self, baseline: Target, others: list[Target], effort: Effort | None = None, model: Prepared | None = None
    ) -> list[Comparison]:
        first, *rest = (Contender(target, model or self.model) for target in (baseline, *others))
        with quiet_host(self.lab.progress):
            Contest(self.lab, len(rest), effort).run(first, rest, self.deadline)
        return [contender.comparison or Comparison() for contender in rest]


def same_failure(one: Failure, other: Failure | None) -> bool:
    if other is None or (one.status, one.stage) != (other.status, other.stage):
        return False
    if one.status not in ("load_error", "run_error"):
        # Corrupt memory ends in one signal or another, but a division by zero is always itself.
        return (one.signal == "SIGFPE") == (other.signal == "SIGFPE")
    mine, theirs = _words(one.message), _words(other.message)
    return len(mine & theirs) >= 0.6 * min(len(mine), len(theirs))


def _words(message: str) -> set[str]:
    return set(re.findall(r"[a-z]+", _PACKAGING.sub(" ", message).lower())) - _BOILERPLATE
