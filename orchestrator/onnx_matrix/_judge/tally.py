"""Adds up the rulings on a stream of samples. The verdict depends neither on their order nor on repeats."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from onnx_matrix._judge.evidence import Evidence, Failure
from onnx_matrix._judge.judge import Ruling
from onnx_matrix._judge.verdicts import was_compared
from onnx_matrix._samples import Sample
from onnx_matrix_schemas.results import Accuracy

_KEPT = 3
_WORSE = {"max_abs_error": max, "max_rel_error": max, "cosine": min}


@dataclass(frozen=True)
class Entry:
    index: int
    source: str
    ruling: Ruling
    failure: Failure | None = None

    @property
    def severity(self) -> tuple[bool, bool, bool, bool, float]:
        accuracy = self.ruling.accuracy
        if accuracy is None:
            return self.ruling.is_finding, self.ruling.is_finding, False, False, 0
        gross = accuracy.cause in ("structure", "not_finite", "unrepeatable")
        return False, accuracy.verdict == "mismatch", gross, accuracy.verdict == "match", accuracy.max_abs_error or 0


@dataclass
class Tally:
    samples: int = 0
    calls: int = 0
    compared: int = 0
    failed: int = 0
    rejected: int = 0
    worst: list[Entry] = field(default_factory=list)
    first_rejected: list[Entry] = field(default_factory=list)
    extremes: dict[str, float] = field(default_factory=dict)

    def add(self, index: int, sample: Sample, evidence: Evidence, ruling: Ruling, reference: Evidence) -> None:
        self.samples += 1
        if reference.failure and reference.failure.status == "run_error":
            # The baseline is what the user runs today, so what it refuses is the data's fault.
            self.rejected += 1
            self.first_rejected = [*self.first_rejected, Entry(index, sample.source, ruling, reference.failure)][:_KEPT]
            return
        self.calls += len(sample.calls)
        self.compared += bool(ruling.accuracy and was_compared(ruling.accuracy))
        self.failed += ruling.is_finding
        if ruling.accuracy:
            self._note({name: getattr(ruling.accuracy, name) for name in _WORSE})
        self._keep([Entry(index, sample.source, ruling, evidence.failure)])

    def _note(self, figures: Mapping[str, float | None]) -> None:
        for name, value in figures.items():
            if value is not None:
                self.extremes[name] = _WORSE[name](value, self.extremes.get(name, value))

    def _keep(self, entries: list[Entry]) -> None:
        if len(self.worst) < _KEPT or any(entry.severity > self.worst[-1].severity for entry in entries):
            self.worst = sorted([*self.worst, *entries], key=lambda entry: entry.severity, reverse=True)[:_KEPT]

    @property
    def findings(self) -> list[Entry]:
        return [entry for entry in self.worst if entry.ruling.is_finding]

    def accuracy(self) -> Accuracy | None:
        """The worst sample's, with the worst figures of all."""
        accuracy = self.worst[0].ruling.accuracy if self.worst else None
        return accuracy and accuracy.model_copy(update=self.extremes)
