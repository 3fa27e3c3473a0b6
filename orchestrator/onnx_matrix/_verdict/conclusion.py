"""Reads a ledger: the ruling on a whole workload, and the fields of a cell that follow from it."""

from __future__ import annotations

import copy
import math
from typing import Any

from onnx_matrix._compare.agreement import passes
from onnx_matrix._compare.evidence import Evidence
from onnx_matrix._verdict.judge import Ruling
from onnx_matrix._verdict.ledger import NOT_FINITE, Entry, Ledger, Stop
from onnx_matrix._verdict.verdicts import MOST_UNCOMPARED
from onnx_matrix_schemas.cells import (
    LABELS,
    REFEREE,
    Accuracy,
    Agreed,
    Example,
    Origin,
    Remark,
    SampleNote,
    Seconder,
    StatusCause,
    WorkloadInfo,
)


def ruling_of(ledger: Ledger) -> Ruling:
    stop, accuracy = _stop(ledger), _accuracy(ledger)
    return stop.ruling if stop else Ruling("ok", accuracy=accuracy)


def is_running(ledger: Ledger) -> bool:
    """Whether nothing has stopped it so far."""
    return _stop(ledger) is None


def problem_of(ruling: Ruling, evidence: Evidence) -> Remark | None:
    """What is wrong with where it ran."""
    asked, facts = evidence.asked, evidence.facts
    details: dict[StatusCause, tuple[object, ...]] = {
        "did_not_start": (),
        "other_device": (facts.device_used, asked.device),
        "placement_unproven": (facts.provider,),
        "no_node": (facts.provider, ", ".join(item.provider for item in facts.placement or ())),
        "inner_fallback": (facts.provider, asked.device),
        "partial_offload": (facts.nodes_on_cpu,),
    }
    return Remark.of(ruling.cause, *details[ruling.cause]) if ruling.cause else None


def cell_fields(ledger: Ledger, origin: Origin) -> dict[str, Any]:
    ruling, failure, problem = (stop := _stop(ledger)) or Stop(Ruling("ok"))
    fields: dict[str, Any] = {"status": ruling.status, "cause": ruling.cause, "problem": problem}
    fields |= {name: getattr(failure, name, None) for name in ("message", "stage", "signal", "log")}
    accuracy = _accuracy(ledger)
    is_finding = (stop.ruling if stop else Ruling("ok", accuracy=accuracy)).is_finding
    return fields | {
        "ledger": ledger.totals(),
        "accuracy": accuracy,
        "workload": _workload(ledger, origin, is_finding) if ledger.samples else None,
        "generation": ledger.generation,
        "probes": ledger.probes,
        "examples": _examples(ledger, is_finding),
        "remarks": list({repr(remark): remark for remark in ledger.remarks}.values()),
    }


def suspects(ledger: Ledger) -> list[Entry]:
    """The samples that a finding rests on, the worst first. Neighbours are a measure of all samples, and of no one."""
    found = [entry for entry in ledger.worst if entry.ruling.is_finding or entry.differs]
    return found or (ledger.worst if ledger.covered_rms else [])


def _stop(ledger: Ledger) -> Stop | None:
    worst = ledger.worst[0] if ledger.worst else None
    if worst and worst.failure and worst.ruling.is_finding:
        where = Remark.of("on_sample", worst.sample.source) if ledger.planned > 1 else None
        return Stop(worst.ruling, worst.failure, where)
    found = ledger.measurement
    is_hopeless = False
    if found and found.measure.metric == "accuracy" and found.count:
        is_unmatched = not (found.hits or found.baseline_hits)
        is_hopeless = is_unmatched or ledger.counts["impossible_labels"] > MOST_UNCOMPARED * found.count
    has_finding = (worst and worst.ruling.is_finding) or any(
        probe.verdict in ("broken", "mismatch") for probe in ledger.probes
    )
    if found and is_hopeless and not (has_finding or ledger.stop):
        return Stop(Ruling("bad_input"), problem=Remark.of("labels_unmatched", found.measure.output))
    return ledger.stop


def _accuracy(ledger: Ledger) -> Accuracy | None:
    """The worst sample's, with the worst figures of all, and the measure of the task."""
    worst = next((entry.ruling.accuracy for entry in ledger.worst if entry.ruling.accuracy), None)
    if worst is None:
        return None
    own = {"truth": worst.truth if worst.cause == "labels" else None, "outputs": [*map(copy.copy, worst.outputs)]}
    accuracy = worst.model_copy(update={**ledger.extremes, **own})
    found = accuracy.agreement = _agreement(ledger, accuracy)
    if found and ledger.policy.is_by_agreement:
        # Most measures are of a likeness to the baseline, which has none of its own.
        if ledger.has_reference or passes(found) is not None:
            _apply_bound(accuracy, found)
    elif accuracy.cause == "rounding":
        accuracy.suggested = _suggestion(ledger, found)
    is_wrong = (
        any(ledger.counts[f"wrong {part}"] for part in ("samples", "openings", "probes")) or accuracy.truth == "wrong"
    )
    is_right = (ledger.counts["right samples"] or ledger.counts["right openings"]) and accuracy.verdict != "mismatch"
    accuracy.truth = "wrong" if is_wrong else "right" if is_right else None
    if is_better_by_labels(ledger) and not is_wrong:
        _accept_by_labels(accuracy, ledger)
    accuracy.deterministic &= not ledger.same_draws
    accuracy.no_truth = None if accuracy.truth else ledger.no_truth or "noisy"
    return accuracy


def _agreement(ledger: Ledger, accuracy: Accuracy) -> Agreed | None:
    """Against the baseline, unless the referee found either side wrong on the output that is measured."""
    found = ledger.measurement.result(ledger.has_reference) if ledger.measurement else None
    is_off = ledger.counts["off_the_truth"]
    if not (found and ledger.against_truth and (is_off or (ledger.counts["fixed"] and found.metric != "accuracy"))):
        return found
    by_truth = ledger.against_truth.result(True)
    if is_off and passes(by_truth) is False and accuracy.verdict != "mismatch":
        accuracy.reference, accuracy.truth = REFEREE, "wrong"
        return by_truth
    return by_truth if ledger.has_reference and by_truth.count and found.metric != "accuracy" else found


def is_better_by_labels(ledger: Ledger) -> bool:
    """Of a release. Another file that scores better is still another file."""
    return bool(ledger.runs_baselines_file and ledger.measurement and ledger.measurement.has_risen)


def labels_overrule_the_referee(ledger: Ledger) -> bool:
    has_fallen = bool(ledger.measurement and ledger.measurement.has_fallen)
    is_blamed = ledger.counts["wrong samples"] and ledger.counts["unlike_baseline"]
    is_borne_out = is_better_by_labels(ledger) and ledger.counts["labels_beyond_truth"] > 0
    return bool((ledger.counts["fixed"] and has_fallen) or (is_blamed and is_borne_out))


def outdone_by(better: Ledger, target: str) -> Entry:
    """The baseline's entry, where the labels show that this target is right and it is not."""
    entry = max(better.worst, key=lambda entry: (entry.ruling.accuracy and entry.ruling.accuracy.max_abs_error) or 0)
    accuracy = Accuracy(
        verdict="mismatch", cause="labels", reference=LABELS, truth="wrong", seconded_by=Seconder(target=target)
    )
    return Entry(entry.index, entry.sample, Ruling("ok", accuracy=accuracy), exhibit=entry.exhibit)


def _accept_by_labels(accuracy: Accuracy, ledger: Ledger) -> None:
    """They vouch for the classes. Any other output that differs has nothing sound to be compared with."""
    if accuracy.verdict == "match":
        accuracy.truth = "right"
    elif accuracy.verdict == "mismatch" and accuracy.cause != "agreement" and not ledger.counts["beyond_values"]:
        is_vouched = not any(ledger.outputs[name]["differed"] for name in ledger.other_classes)
        accuracy.verdict, accuracy.cause = ("match", None) if is_vouched else ("unchecked", "wrong_baseline")
        accuracy.reference, accuracy.truth, accuracy.suggested = LABELS, "right" if is_vouched else None, None
        for output in (item for item in accuracy.outputs if item.verdict == "mismatch"):
            is_other = output.name in ledger.other_classes
            output.verdict, output.cause = ("unchecked", "wrong_baseline") if is_other else ("match", None)


def _apply_bound(accuracy: Accuracy, found: Agreed) -> None:
    """It can only add a finding: the outputs that it does not cover were judged by element."""
    passed = passes(found)
    if accuracy.verdict == "mismatch" or (accuracy.verdict == "unchecked" and passed is None):
        return
    if passed is False:
        accuracy.verdict, accuracy.cause = "mismatch", "agreement"
        for output in (item for item in accuracy.outputs if item.name == found.output):
            output.verdict = "mismatch"
    elif passed is None:
        accuracy.verdict, accuracy.cause = "unchecked", "unmeasured"
    elif accuracy.verdict == "match" or accuracy.cause == "no_reference":
        accuracy.verdict, accuracy.cause = "match", None
    accuracy.reference = accuracy.reference or LABELS


def _suggestion(ledger: Ledger, found: Agreed | None) -> Agreed | None:
    """A bound a little below what was seen, if it would cover every output that differs."""
    differing = {name for name, outcomes in ledger.outputs.items() if outcomes["differed"]} - ledger.policy.traits.state
    if len(differing) != 1 or (found and found.output not in differing):
        return None
    if found and found.metric == "accuracy":
        drop = max(0, (found.baseline_value or 0) - (found.value or 0))
        return Agreed(metric="accuracy", most_drop=math.floor(drop * 100 + 1) / 100)
    if found:
        least = math.floor((found.value or 0) * 20) / 20
        return Agreed(metric=found.metric, at_least=least) if least else None
    pooled = ledger.pooled.get(differing.pop())
    if pooled is None or not pooled.count or pooled.lowest <= 0:
        return None
    gap = float(f"{2 * max(1 - pooled.lowest, 1e-6):.0e}")
    output = pooled.measure.output if len(ledger.outputs) > 1 else None
    return pooled.result(True).model_copy(update={"at_least": round(max(0, 1 - gap), 6), "output": output})


def _workload(ledger: Ledger, origin: Origin, is_finding: bool) -> WorkloadInfo:
    worst = suspects(ledger) if is_finding else []
    return WorkloadInfo(
        origin=origin,
        samples=ledger.planned,
        calls=ledger.counts["calls"],
        compared=ledger.counts["compared"],
        failed=ledger.samples["differed"] + ledger.samples["failed"],
        rejected=ledger.samples["rejected"],
        worst=[
            _note(entry, ledger.files[entry.sample.source]) for entry in worst if entry.sample.source in ledger.files
        ],
        first_rejected=[_note(entry) for entry in ledger.first_rejected],
        error_counts=[ledger.errors[place] for place in range(NOT_FINITE + bool(ledger.errors[NOT_FINITE]))]
        if ledger.planned > 1
        else [],
    )


def _examples(ledger: Ledger, is_finding: bool) -> list[Example]:
    """Parts of a workload each kept their own worst."""
    kept = {example.source: example for example in ledger.examples if not example.is_probe}
    worst = [kept[entry.sample.source] for entry in suspects(ledger) if entry.sample.source in kept]
    return (worst if is_finding else []) + [item for item in ledger.examples if item.is_probe]


def _note(entry: Entry, file: str | None = None) -> SampleNote:
    if entry.failure or not (accuracy := entry.ruling.accuracy):
        return SampleNote(source=entry.sample.source, message=str(entry.failure), file=file)
    brief = accuracy.model_copy(update={"outputs": entry.ruling.wrong_outputs[:1]})
    return SampleNote(source=entry.sample.source, max_abs_error=accuracy.max_abs_error, accuracy=brief, file=file)
