"""Asks witnesses for their outputs, within a budget. Each answer is cached by model, feed and witness."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import msgpack

from onnx_matrix._compare.evidence import Failure
from onnx_matrix._envs.channel import runner_digest
from onnx_matrix._models.samples import Sample
from onnx_matrix._models.tensors import Values, values_from_wire, values_to_wire
from onnx_matrix._plan.targets import Target
from onnx_matrix._plan.witnesses import reference_evaluator
from onnx_matrix._sessions.lab import Lab
from onnx_matrix._sessions.observe import observe
from onnx_matrix._sessions.session import Case, Session
from onnx_matrix._system.files import cache_folder, digest, write_atomic
from onnx_matrix._verdict.judge import where_it_ran
from onnx_matrix._verdict.truth import Rounding

# A runtime is charged this at most: the rest is its install and its start.
_MOST_CHARGED_S = 0.05


@dataclass
class Opinion:
    status: str = "ok"
    calls: list[Values] = field(default_factory=list)
    open: list[str] = field(default_factory=list)
    beyond_domain: list[str] = field(default_factory=list)
    seconds: float = 0
    """A cached one is charged what it first took, so that a later run asks the same and ends the same."""


class Witnesses:
    def __init__(self, lab: Lab, case: Case, budget_s: float) -> None:
        """``case`` gives the model. Its target is not used."""
        self._lab, self._case, self.left_s = lab, case, budget_s
        self._reference = reference_evaluator()
        self._stack = contextlib.ExitStack()
        self._session: Session | None = None
        self._unloadable: str | None = None

    def close(self) -> None:
        self._session = None
        self._stack.close()

    def reference(self, sample: Sample, rounding: Rounding) -> Opinion:
        return self._cached(self._reference, sample, rounding, lambda: self._evaluated(sample, rounding))

    def runtime(self, target: Target, sample: Sample) -> Opinion:
        def run() -> Opinion:
            self._lab.progress.status(f"asking {target.id} about {self._case.model.name}")
            evidence = observe(self._lab, dataclasses.replace(self._case, target=target), sample).evidence
            # One that does not repeat itself could agree by chance.
            status = where_it_ran(evidence).status if evidence.again is None else "run_error"
            return Opinion(status, evidence.calls, seconds=sum(evidence.ms) / 1e3 + _MOST_CHARGED_S)

        return self._cached(target, sample, "", run)

    def _evaluated(self, sample: Sample, rounding: Rounding) -> Opinion:
        if self._unloadable:
            return Opinion(self._unloadable)
        try:
            session = self._loaded()
        except Failure as failure:
            self._unloadable = failure.status
            return Opinion(failure.status)
        session.patience, started = max(self.left_s, 1) / self._lab.settings.timeout, time.monotonic()
        try:
            evidence, open_ones, beyond = session.opinion(sample, rounding)
        except Failure as failure:
            self.close()
            return Opinion(failure.status, seconds=time.monotonic() - started)
        status = evidence.failure.status if evidence.failure else "ok"
        return Opinion(status, evidence.calls, open_ones, beyond, time.monotonic() - started)

    def _loaded(self) -> Session:
        if self._session is None:
            self._lab.progress.status(f"asking the referee about {self._case.model.name}")
            runner = self._stack.enter_context(self._lab.fresh(self._reference))
            self._session = Session(runner, dataclasses.replace(self._case, target=self._reference))
        return self._session

    def _cached(self, target: Target, sample: Sample, rounding: str, ask: Callable[[], Opinion]) -> Opinion:
        assert target.recipe
        feeds = Sample(sample.calls, feedback=sample.feedback, only=sample.only).packed()
        witness = [target.recipe.key, target.settings.document(), vars(target.asked), rounding, runner_digest()]
        key = digest([self._case.model.sha256, dict(self._case.renamed), hashlib.sha256(feeds).hexdigest(), witness])
        path, opinion = cache_folder("witnesses") / key[:32], None
        with contextlib.suppress(OSError, ValueError, TypeError, LookupError, msgpack.UnpackException):
            stored = msgpack.unpackb(path.read_bytes(), unicode_errors="surrogateescape")
            opinion = Opinion(**{**stored, "calls": [*map(values_from_wire, stored["calls"])]})
            os.utime(path)
        if opinion is None or (opinion.status == "timeout" and self.left_s > 1.5 * opinion.seconds):
            opinion = ask()
            content = {**vars(opinion), "calls": [*map(values_to_wire, opinion.calls)]}
            with contextlib.suppress(OSError):
                if opinion.status not in ("env_error", "crashed"):
                    write_atomic(path, msgpack.packb(content, unicode_errors="surrogateescape"))
        self.left_s -= opinion.seconds
        return opinion
