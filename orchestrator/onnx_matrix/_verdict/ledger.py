"""The account of a cell: how each planned sample, output and probe ended.

It is only added to, and those of a workload's parts can be merged. Neither the order of samples nor repeats of them
change what it says. It keeps counts, and the worst few.
"""

from __future__ import annotations

import bisect
import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, get_args

from onnx_matrix._compare.agreement import Measurement, impossible_labels, with_other_classes
from onnx_matrix._compare.evidence import Evidence, Failure, Policy
from onnx_matrix._compare.outputs import as_table
from onnx_matrix._compare.rounding import could_be_rounding, differs_in_values
from onnx_matrix._models.exhibit import Exhibit
from onnx_matrix._models.samples import Sample
from onnx_matrix._models.tensors import Values, holds_floats
from onnx_matrix._verdict.examples import example_of, exhibit_of
from onnx_matrix._verdict.judge import Ruling
from onnx_matrix._verdict.verdicts import was_compared
from onnx_matrix_schemas.cells import (
    ERROR_EDGES,
    Accuracy,
    Agreed,
    Counts,
    Example,
    Excuse,
    Generation,
    LedgerTotals,
    NoTruth,
    OutputAccuracy,
    OutputCounts,
    ProbeResult,
    Remark,
)

KEPT = 3
NOT_FINITE = len(ERROR_EDGES) + 1
DIVERGENCES_KEPT = 20
_WORSE = {"max_abs_error": max, "max_rel_error": max, "cosine": min}
_EXCUSES = get_args(Excuse)


@dataclass(frozen=True)
class Entry:
    """One sample on one target."""

    index: int
    sample: Sample
    ruling: Ruling
    failure: Failure | None = None
    earlier: int = 0
    """How many samples its process had taken before."""
    differs: bool = False
    """By the measure of the task."""
    exhibit: Exhibit | None = None

    @property
    def severity(self) -> tuple[float, ...]:
        accuracy, is_finding = self.ruling.accuracy, self.ruling.is_finding
        if accuracy is None:
            return is_finding, is_finding
        # Where state carries an error on to the later samples, the first to show it is the one to look at.
        size = -self.index if self.sample.continues else accuracy.max_abs_error or 0
        is_rounding = accuracy.cause == "rounding"
        is_new = not all(item.as_on_baseline for item in self.ruling.wrong_outputs)
        return (
            False,
            is_finding,
            is_new,
            is_finding and not is_rounding,
            self.differs,
            accuracy.verdict == "match",
            size,
        )


class Stop(NamedTuple):
    """What kept a cell from being checked, or ended it afterwards."""

    ruling: Ruling
    failure: Failure | None = None
    problem: Remark | None = None


@dataclass
class Ledger:
    policy: Policy
    planned: int
    is_baseline: bool = False
    has_reference: bool = True
    runs_baselines_file: bool = True
    stand_in_for: str | None = None
    baseline_is_broken: bool = False
    stop: Stop | None = None
    samples: Counter[str] = field(default_factory=Counter)
    """By outcome, or by the rule that excused them. So are the next two."""
    outputs: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    probe_outcomes: Counter[str] = field(default_factory=Counter)
    against: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    counts: Counter[str] = field(default_factory=Counter)
    """Of calls, of samples that were compared, and of what was not confirmed."""
    errors: Counter[int] = field(default_factory=Counter)
    """The samples, by where their largest error lies among ERROR_EDGES."""
    extremes: dict[str, float] = field(default_factory=dict)
    covered_rms: dict[str, float] = field(default_factory=dict)
    """The largest difference of each float output that an agreement covers."""
    worst: list[Entry] = field(default_factory=list)
    first_rejected: list[Entry] = field(default_factory=list)
    probes: list[ProbeResult] = field(default_factory=list)
    measurement: Measurement | None = None
    against_truth: Measurement | None = None
    """The same, with the truth in the baseline's place wherever that is wrong."""
    rounding: dict[str, float] = field(default_factory=dict)
    other_classes: set[str] = field(default_factory=set)
    """The outputs that do not give the classes which the labels judge."""
    no_truth: NoTruth | None = None
    same_draws: bool = False
    pooled: dict[str, Measurement] = field(default_factory=dict)
    """The cosines of outputs that differ, from which an agreement is suggested."""
    generation: Generation | None = None
    inputs_unreached: bool = False
    remarks: list[Remark] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)
    """Where the feeds of the worst samples are stored, by their source."""
    examples: list[Example] = field(default_factory=list)
    feeds: dict[str, bytes] = field(default_factory=dict)
    """The content of each file that it names."""

    def __post_init__(self) -> None:
        self.measurement = Measurement(self.policy.agreement) if self.policy.agreement else None
        self.against_truth = Measurement(self.policy.agreement) if self.policy.agreement else None

    def add(
        self,
        index: int,
        sample: Sample,
        ruling: Ruling,
        evidence: Evidence,
        reference: Evidence | None,
        truth: Sequence[Values] = (),
    ) -> None:
        """``reference`` is None where there is no other side that ran it."""
        self.counts["calls"] += len(sample.calls)
        accuracy, differs = ruling.accuracy, False
        if accuracy is None:
            self.samples["failed" if ruling.is_finding else "not_run"] += 1
            self.counts["unlike_baseline"] += ruling.is_finding and reference is not None
        else:
            differs = self._measure(sample, evidence, reference, accuracy)
            self._count(accuracy, evidence, differs)
        exhibit = exhibit_of(sample, ruling, evidence, reference, truth) if ruling.is_finding or differs else None
        self.keep(Entry(index, sample, ruling, evidence.failure, evidence.earlier, differs, exhibit))

    def add_against_truth(self, sample: Sample, evidence: Evidence, corrected: Evidence, accuracy: Accuracy) -> None:
        """``corrected`` is the baseline's evidence, less its faults."""
        measured = (item for item in accuracy.outputs if item.name in self.policy.covered - self.policy.traits.state)
        if self.against_truth and (own := next(measured, None)) and own.verdict == "match":
            self.against_truth.add(sample, evidence.calls, corrected.calls)
            self.counts["off_the_truth"] += own.truth == "wrong"

    def add_labels_of_truth(self, sample: Sample, evidence: Evidence, truth: list[Values]) -> None:
        measure = self.policy.agreement
        if measure and measure.metric == "accuracy" and measure.output in evidence.calls[-1].keys() & truth[-1]:
            (against := Measurement(measure)).add(sample, evidence.calls, truth)
            self.counts["labels_beyond_truth"] += against.hits - against.baseline_hits

    def count_opening(self, ruling: Ruling) -> None:
        """The first call of a workload whose rows the referee cannot see."""
        if ruling.accuracy:
            self._count_truth(ruling.accuracy, of="openings")

    def reject(self, entry: Entry) -> None:
        self.samples["rejected"] += 1
        self.first_rejected = [*self.first_rejected, entry][:KEPT]

    def keep(self, entry: Entry) -> None:
        """If it is among the worst. Of two looks at one sample, the worse is kept."""
        if len(self.worst) < KEPT or entry.severity > self.worst[-1].severity:
            by_source = {item.sample.source: item for item in sorted([entry, *self.worst], key=_severity)}
            self.worst = sorted(by_source.values(), key=lambda item: (item.severity, -item.index), reverse=True)[:KEPT]

    def keep_feeds(self, sample: Sample) -> str:
        """Returns the name of their file."""
        return self._keep_file(sample.packed())

    def keep_example(self, exhibit: Exhibit, source: str, is_probe: bool = False) -> None:
        self.examples.append(example_of(exhibit, source, self._keep_file(exhibit.packed()), is_probe, self.policy))

    def _keep_file(self, content: bytes) -> str:
        name = f"feeds/{hashlib.sha256(content).hexdigest()[:20]}.msgpack"
        self.feeds[name] = content
        return name

    def add_probe(self, result: ProbeResult) -> None:
        self.probes.append(result)
        is_failure = result.finding is not None and result.finding.status != "ok"
        harmless = {"match": "matched", "unchecked": "sensitive"}.get(result.verdict)
        if result.finding and result.finding.accuracy and not result.extreme:
            self._count_truth(result.finding.accuracy, of="probes")
        self.probe_outcomes[harmless or ("failed" if is_failure else "differed")] += 1

    def end(self, stop: Stop) -> None:
        self.stop = self.stop or stop

    def _count(self, accuracy: Accuracy, evidence: Evidence, differs: bool) -> None:
        results, outcomes = {item.name: item for item in accuracy.outputs}, []
        for name, value in {**dict.fromkeys(results), **evidence.calls[-1]}.items():
            result = results.get(name)
            outcomes.append(self._outcome(result, differs))
            self.outputs[name][outcomes[-1]] += 1
            if result and result.against:
                self.against[name].add(result.against)
            if result and result.rms_error and name in self.policy.covered and holds_floats(as_table(value)):
                self.covered_rms[name] = max(result.rms_error, self.covered_rms.get(name, 0))
        self.samples[min(outcomes, key=_rank, default="no_reference")] += 1
        self._count_truth(accuracy, of="samples")
        self.counts["compared"] += was_compared(accuracy)
        self._note({name: getattr(accuracy, name) for name in _WORSE})
        if any(item.cause == "not_finite" for item in accuracy.outputs):
            self.errors[NOT_FINITE] += 1
        elif accuracy.max_abs_error is not None:
            self.errors[bisect.bisect_left(ERROR_EDGES, accuracy.max_abs_error)] += 1

    def _count_truth(self, accuracy: Accuracy, of: str) -> None:
        wrong = [item for item in accuracy.outputs if item.verdict == "mismatch"]
        self.counts[f"{accuracy.truth} {of}"] += 1
        self.counts["unlike_baseline"] += not all(item.as_on_baseline for item in wrong)
        self.counts["beyond_values"] += not all(map(differs_in_values, wrong))
        self.counts["fixed"] += any(item.fixed for item in accuracy.outputs)
        for item in accuracy.outputs:
            if item.by_rounding and item.name not in self.policy.covered:
                self.rounding[item.name] = max(item.rms_error or 0, self.rounding.get(item.name, 0))

    def _outcome(self, result: OutputAccuracy | None, differs: bool) -> str:
        if result is None or result.cause == "no_reference":
            return "baseline" if self.is_baseline else "no_reference"
        if result.verdict == "unchecked":
            return str(result.cause) if result.cause in _EXCUSES else "sensitive"
        is_measured = self.policy.agreement is not None and result.name == self.policy.agreement.output
        return "differed" if result.verdict == "mismatch" or (differs and is_measured) else "matched"

    def _measure(self, sample: Sample, evidence: Evidence, reference: Evidence | None, accuracy: Accuracy) -> bool:
        if self.measurement is None:
            if reference and could_be_rounding(accuracy):
                self._pool(sample, evidence, reference, accuracy)
            return False
        own = (item.cause for item in accuracy.outputs if item.name == self.measurement.measure.output)
        if next(own, None) in ("structure", "random", "all_nan", "empty") or (self.has_reference and not reference):
            return False
        if sample.labels and (name := str(self.measurement.measure.output)) in evidence.calls[-1]:
            named = self.policy.traits.classes
            self.counts["impossible_labels"] += impossible_labels(sample.labels, evidence.calls[-1][name], name, named)
            self.other_classes |= with_other_classes(evidence.calls[-1], name)
        differs = self.measurement.add(sample, evidence.calls, reference.calls if reference else None)
        return differs and self.policy.is_by_agreement

    def _pool(self, sample: Sample, evidence: Evidence, reference: Evidence, accuracy: Accuracy) -> None:
        """It must measure as the pasted line will."""
        for name in {item.name for item in accuracy.outputs if item.verdict == "mismatch"}:
            values = [outputs.get(name) for outputs in (*evidence.calls, *reference.calls)]
            if all(holds_floats(value) and value.size for value in values):
                pooled = self.pooled.setdefault(name, Measurement(Agreed(metric="cosine", output=name)))
                pooled.add(sample, evidence.calls, reference.calls)

    def _note(self, figures: dict[str, Any]) -> None:
        for name, value in figures.items():
            if value is not None:
                self.extremes[name] = _WORSE[name](value, self.extremes.get(name, value))

    def merge(self, part: Ledger) -> None:
        """Takes in the ledger of other samples of the same workload."""
        self.planned += part.planned
        self.stop, self.stand_in_for = self.stop or part.stop, self.stand_in_for or part.stand_in_for
        self.no_truth, self.same_draws = self.no_truth or part.no_truth, self.same_draws or part.same_draws
        for name in ("samples", "probe_outcomes", "counts", "errors", "files", "feeds"):
            getattr(self, name).update(getattr(part, name))
        for name, outcomes in part.outputs.items():
            self.outputs[name].update(outcomes)
            self.against[name] |= part.against[name]
        self._note(part.extremes)
        for entry in part.worst:
            self.keep(entry)
        self.first_rejected = [*self.first_rejected, *part.first_rejected][:KEPT]
        self.probes += part.probes
        self.examples += part.examples
        self.remarks += part.remarks
        if self.measurement and part.measurement:
            self.measurement.join(part.measurement)
        if self.against_truth and part.against_truth:
            self.against_truth.join(part.against_truth)
        self.other_classes |= part.other_classes
        self.rounding |= {name: max(size, self.rounding.get(name, 0)) for name, size in part.rounding.items()}
        for name, pooled in part.pooled.items():
            self.pooled.setdefault(name, Measurement(pooled.measure)).join(pooled)
        if self.generation and part.generation:
            self.generation.prompts += part.generation.prompts
            self.generation.differing += part.generation.differing
            divergences = [*self.generation.divergences, *part.generation.divergences]
            self.generation.divergences = sorted(divergences, key=lambda item: -item.margin)[:DIVERGENCES_KEPT]

    def totals(self) -> LedgerTotals:
        """Whatever was planned and has no entry was not run."""
        samples = self.samples + Counter(not_run=self.planned - self.samples.total())
        without_outputs = Counter({name: samples[name] for name in ("failed", "rejected", "not_run")})
        return LedgerTotals(
            planned=self.planned,
            samples=Counts(**_fields(samples)),
            outputs={
                name: OutputCounts(**_fields(outcomes + without_outputs), against=sorted(self.against[name]))
                for name, outcomes in self.outputs.items()
            },
            probes=Counts(**_fields(self.probe_outcomes)),
            unconfirmed=self.counts["unconfirmed"],
            stand_in_for=self.stand_in_for,
            baseline_is_broken=self.baseline_is_broken,
            inputs_unreached=self.inputs_unreached,
            right=self.counts["right samples"],
            wrong=self.counts["wrong samples"],
            unlike_baseline=self.counts["unlike_baseline"],
            rounding=self.rounding,
            same_draws=self.same_draws,
        )


def _severity(entry: Entry) -> tuple[float, ...]:
    return entry.severity


def _rank(outcome: str) -> int:
    """A sample ends as its worst output does. Beside one that is random, the others count."""
    return {"differed": 0, "matched": 2, "random": 3, "baseline": 4}.get(outcome, 1)


def _fields(outcomes: Counter[str]) -> dict[str, Any]:
    excused = {name: count for name, count in outcomes.items() if count and name in _EXCUSES}
    return {**{name: count for name, count in outcomes.items() if name not in _EXCUSES}, "excused": excused}
