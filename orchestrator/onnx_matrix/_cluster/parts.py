"""Splits a large workload among workers, and joins the cells of its parts."""

from __future__ import annotations

import dataclasses
import math
from collections import defaultdict

from onnx_matrix._compare.agreement import Measurement
from onnx_matrix._execute import totals
from onnx_matrix._inputs.spool import Spool
from onnx_matrix._inputs.subject import Subject
from onnx_matrix_schemas.cells import Cell

# A part must be worth loading the model for, and small enough to travel as one message.
_FEWEST_SAMPLES, _LARGEST_BYTES = 100, 64 * 1024**2


class Parts:
    def __init__(self, subjects: tuple[Subject, Subject], workers: int) -> None:
        self._subjects, samples = subjects, subjects[0].workload.samples
        self.count = 1
        # Samples that carry state on to each other must meet one session.
        if isinstance(samples, Spool) and not samples[0].continues:
            self.count = max(
                1,
                min(workers, len(samples) // _FEWEST_SAMPLES),
                min(len(samples), math.ceil(samples.size / _LARGEST_BYTES)),
            )
        self._cells: defaultdict[str, dict[int, Cell]] = defaultdict(dict)
        self._measurements: dict[str, Measurement] = {}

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

    def add(self, part: int, cell: Cell, measurement: Measurement | None) -> Cell | None:
        """The whole cell, once its last part is in."""
        if self.count == 1:
            return cell
        self._cells[cell.target][part] = cell
        if measurement and (so_far := self._measurements.setdefault(cell.target, measurement)) is not measurement:
            so_far.join(measurement)
        if len(self._cells[cell.target]) < self.count:
            return None
        whole = totals.joined([item for _, item in sorted(self._cells.pop(cell.target).items())])
        totals.settle_cell(whole, self._measurements.pop(cell.target, None))
        return whole
