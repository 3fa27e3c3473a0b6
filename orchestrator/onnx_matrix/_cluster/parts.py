"""Splits a large workload among workers, and merges the ledgers of its parts."""

from __future__ import annotations

import dataclasses
import math
from collections import defaultdict

from onnx_matrix._execute.cells import Draft
from onnx_matrix._inputs.spool import Spool
from onnx_matrix._inputs.subject import Subject
from onnx_matrix_schemas.cells import Cell

# A part must be worth loading the model for, and small enough to travel as one message.
_FEWEST_SAMPLES, _LARGEST_BYTES = 100, 64 * 1024**2


class Parts:
    def __init__(self, subjects: tuple[Subject, Subject], workers: int) -> None:
        self._subjects, self.whole, samples = subjects, subjects[0], subjects[0].workload.samples
        self.count = 1
        # Samples that carry state on to each other must meet one session.
        if isinstance(samples, Spool) and not samples[0].continues:
            self.count = max(
                1,
                min(workers, len(samples) // _FEWEST_SAMPLES),
                min(len(samples), math.ceil(samples.size / _LARGEST_BYTES)),
            )
        self._done: defaultdict[str, dict[int, Draft | None]] = defaultdict(dict)
        self.feeds: dict[str, bytes] = {}

    def subjects(self, part: int) -> tuple[Subject, Subject]:
        """Every nth sample, so that each part is a fair share."""
        if self.count == 1:
            return self._subjects
        own = {
            subject: dataclasses.replace(
                subject,
                workload=dataclasses.replace(
                    subject.workload,
                    samples=subject.workload.samples[part :: self.count],
                    is_part=True,
                    has_first=part == 0,
                ),
            )
            for subject in self._subjects
        }
        return own[self._subjects[0]], own[self._subjects[1]]

    def add(self, part: int, cell: Cell, draft: Draft | None) -> Cell | None:
        """The whole cell, once its last part is in. A part that never began has no draft."""
        if self.count == 1:
            return cell
        done = self._done[cell.target]
        done[part] = draft
        if len(done) < self.count:
            return None
        if not (drafts := [item for number in range(self.count) if (item := done[number])]):
            return cell
        ledger = drafts[0].ledger
        for other in drafts[1:]:
            ledger.merge(other.ledger)
        # The samples of a part with no ledger were not run.
        ledger.planned = len(self.whole.workload.samples)
        self.feeds |= ledger.feeds
        return drafts[0].cell()
