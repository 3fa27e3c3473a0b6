"""A session that is started again when its process is lost, so that a crash costs only its own sample."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Sequence
from typing import Self

from onnx_matrix._compare.evidence import Evidence, Failure
from onnx_matrix._models.samples import Sample
from onnx_matrix._sessions.lab import Lab
from onnx_matrix._sessions.observe import Observation
from onnx_matrix._sessions.session import Case, Session

# Past these, the finding is plain and the rest is not run. A hang takes the whole timeout, so it counts for more.
_RESTARTS, _COST_OF_A_HANG = 20, 10


class RestartingSession:
    def __init__(self, lab: Lab, first: Observation, session: Session | None = None, patience: float = 1) -> None:
        """It goes on in ``session``, if there is one, for as long as that lives."""
        self._lab, self._first, self._case, self._patience = lab, first, first.case, patience
        self._stack = contextlib.ExitStack()
        self._session = session
        self._restarts_left, self._taken = _RESTARTS, int(session is not None)
        self._batch: Sequence[Sample] = ()
        self._unopened: Failure | None = None
        self.most_samples = sys.maxsize
        """Those past so many are not run."""
        self._over = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._session = None
        self._stack.close()

    def switch_to(self, case: Case) -> None:
        """The same model with other settings."""
        self._case = case

    def begin(self, batch: Sequence[Sample]) -> None:
        """The runner works while the caller does something else."""
        taken = batch[: self.most_samples]
        self.most_samples, self._over = self.most_samples - len(taken), len(batch) - len(taken)
        self._send(taken)

    def _send(self, batch: Sequence[Sample]) -> None:
        self._batch, self._unopened = batch, None
        if batch and self._restarts_left > 0:
            try:
                self._open().begin(batch)
            except Failure as failure:
                self._unopened = failure

    def finish(self) -> list[Evidence | None]:
        """One for each sample. None if it was not tried, because too many before it ended the process."""
        results = list[Evidence | None]()
        while self._batch and self._restarts_left > 0:
            done = self._collect()
            results += done
            self._send(self._batch[len(done) :])
        return results + [None] * (len(self._batch) + self._over)

    def run(self, sample: Sample) -> Evidence | None:
        self.begin([sample])
        return self.finish()[0]

    def _open(self) -> Session:
        if self._session is None or not self._session.runner.alive:
            self.__exit__()
            self._taken = 0
            self._session = Session(self._stack.enter_context(self._lab.fresh(self._case.target)), self._case)
        elif self._session.case is not self._case:
            self._session = Session(self._session.runner, self._case)
        # Placement was proved once, by a profile.
        self._session.facts, self._session.patience = self._first.evidence.facts, self._patience
        return self._session

    def _collect(self) -> list[Evidence]:
        session = None if self._unopened else self._session
        done = session.finish() if session else [Evidence(self._first.evidence.asked, self._unopened)]
        if self._case.poisons_heap and done[-1].failure and done[-1].failure.may_lack_memory:
            self._case = self._case.measured()  # That sample is sent again, without what the poison adds.
            return done[:-1]
        for evidence in done:
            evidence.earlier, self._taken = self._taken, self._taken + 1
        if (failure := done[-1].failure) and not (session and session.runner.alive):
            self._restarts_left -= _COST_OF_A_HANG if failure.status == "timeout" and self._patience == 1 else 1
        return done
