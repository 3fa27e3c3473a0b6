"""A session that is started again when its process is lost, so that a crash costs only its own sample."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from onnx_matrix._compare.evidence import Evidence, Failure
from onnx_matrix._models.samples import Sample
from onnx_matrix._sessions.lab import Lab
from onnx_matrix._sessions.observe import Observation
from onnx_matrix._sessions.session import Case, Session

_LIVES = 3


class Lane:
    def __init__(
        self, lab: Lab, first: Observation, session: Session | None = None, patience: float = 1, gives_up: bool = True
    ) -> None:
        """It goes on in ``session``, if there is one, for as long as that lives."""
        self._lab, self._first, self._case, self._patience = lab, first, first.case, patience
        self._stack = contextlib.ExitStack()
        self._session, self._beside = session, False
        self._lives, self._gives_up = _LIVES, gives_up
        self._batch: Sequence[Sample] = ()

    def close(self) -> None:
        self._session = None
        self._stack.close()

    def switch_to(self, case: Case, beside: bool) -> None:
        """The same model with other settings. With ``beside``, the session before waits for an unload."""
        self._case, self._beside = case, beside

    def _open(self) -> Session:
        if self._session is None or not self._session.runner.alive:
            self.close()
            self._session = Session(self._stack.enter_context(self._lab.fresh(self._case.target)), self._case)
        elif self._session.case is not self._case:
            self._session = Session(self._session.runner, self._case, beside=self._beside)
        # Placement was proved once, by a profile.
        self._session.facts, self._session.patience = self._first.evidence.facts, self._patience
        return self._session

    def begin(self, batch: Sequence[Sample]) -> None:
        self._batch = batch
        with contextlib.suppress(Failure):  # finish() meets it again.
            if self._lives:
                self._open().begin(batch)

    def finish(self) -> Sequence[Evidence | None]:
        done = self._session.finish() if self._lives and self._session else []
        return [*done, *map(self.run, self._batch[len(done) :])]

    def run(self, sample: Sample) -> Evidence | None:
        """None if it was not tried, because too many before it ended the process."""
        if not self._lives:
            return None
        try:
            evidence = self._open().run(sample)
        except Failure as failure:
            evidence = Evidence(self._first.evidence.asked, failure)
        if self._gives_up and evidence.failure and not (self._session and self._session.runner.alive):
            self._lives = 0 if evidence.failure.status == "timeout" else self._lives - 1
        return evidence
