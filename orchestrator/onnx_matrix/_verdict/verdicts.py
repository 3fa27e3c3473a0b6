"""What a cell's results add up to."""

from __future__ import annotations

from collections.abc import Collection

from onnx_matrix._compare.weights import FLOORS
from onnx_matrix_schemas.cells import (
    EXPECTED,
    Accuracy,
    Cell,
    Comparison,
    Counts,
    Kind,
    ProbeResult,
    Rightness,
    Verdict,
    Weight,
)
from onnx_matrix_schemas.results import Gap

BROKEN = ("load_error", "run_error", "crashed", "timeout", "out_of_memory", "fallback")
MOST_UNCOMPARED = 0.1
"""The share of samples that may go uncompared, as real data has bad rows. Beyond it, too little was seen."""
# The worst first.
KINDS: tuple[Kind, ...] = ("broken", "mismatch", "slower", "leaks", "heavier", "fragile")
VERDICTS: tuple[Verdict, ...] = (*KINDS, "incomplete", "unknown", "pass", "skipped")


def kinds_of(cell: Cell) -> list[Kind]:
    """Every finding, not only the worst: a mismatch must not hide a slowdown from fail_on."""
    if cell.status != "ok":
        return ["broken"] if cell.status in BROKEN else []
    found: set[str | None] = {*(probe.verdict for probe in cell.probes), *(speed.verdict for speed in speeds_of(cell))}
    found |= {cell.accuracy.verdict if cell.accuracy else None, "heavier" if cell.heavier else None}
    found.add("leaks" if any(weight.aspect == "growth" for weight in cell.heavier) else None)
    if found & {"broken", "mismatch"}:
        found.discard("fragile")
    return [kind for kind in KINDS if kind in found]


def speeds_of(cell: Cell) -> list[Comparison]:
    """Of single inferences, at a large size, and with each number of callers."""
    single = [cell.latency, cell.latency.large] if cell.latency else []
    return [*filter(None, single), *(cell.serving.callers if cell.serving else [])]


def weighings_of(cell: Cell) -> list[Comparison]:
    latency = cell.latency
    return [*filter(None, (getattr(latency, aspect) for aspect in FLOORS))] if latency else []


def shown_by_probes(cell: Cell, kind: Kind) -> list[ProbeResult]:
    return [probe for probe in cell.probes if probe.verdict == kind]


def is_only_by_probes(cell: Cell, kind: Kind) -> bool:
    return bool(shown_by_probes(cell, kind)) and not (cell.accuracy and cell.accuracy.verdict == kind)


def unconfirmed_probes(cell: Cell) -> list[ProbeResult]:
    """Beside a probe that was confirmed, they are no news."""
    is_news = not any(probe.finding for probe in cell.probes)
    return [probe for probe in cell.probes if is_news and probe.verdict == "unconfirmed"]


def open_kinds(cell: Cell) -> list[Kind]:
    """The findings that the matrix does not mark as known."""
    return [kind for kind in kinds_of(cell) if not is_known(cell, kind)]


def is_known(cell: Cell, kind: str) -> bool:
    is_only_a_leak = kind == "heavier" and all(weight.aspect == "growth" for weight in cell.heavier)
    return bool(cell.known) and (kind in cell.known_kinds or (is_only_a_leak and "leaks" in cell.known_kinds))


def distinct_kinds(cell: Cell) -> list[Kind]:
    """To be told or explained one by one. A leak is of two kinds, and is one finding."""
    is_only_a_leak = all(weight.aspect == "growth" for weight in cell.heavier)
    return [kind for kind in kinds_of(cell) if not (kind == "heavier" and is_only_a_leak)]


def cleared_kinds(cell: Cell) -> list[Kind]:
    """The findings that this cell was shown not to have. An undecided night neither fixes nor renews one."""
    if cell.status != "ok":
        return []
    kinds: list[Kind] = ["broken"]
    is_match = bool(cell.accuracy and cell.accuracy.verdict == "match")
    is_in_doubt = bool(cell.ledger and gaps_in(cell))
    if not is_in_doubt and (is_match or (cell.probes and not is_unchecked(cell))):
        kinds.append("mismatch")
    if cell.probes and {probe.verdict for probe in cell.probes} <= {"match", "unchecked"} and is_match:
        kinds.append("fragile")
    if cell.latency and all(speed.verdict in ("same", "faster", "baseline") for speed in speeds_of(cell)):
        kinds.append("slower")
    if cell.serving and cell.serving.growth_kb_per_call is not None:
        kinds.append("leaks")
    if cell.latency and cell.latency.verdict and not _may_be_heavier(cell):
        kinds.append("heavier")
    return [kind for kind in kinds if kind not in kinds_of(cell)]


def _may_be_heavier(cell: Cell) -> bool:
    return any(side.verdict == "inconclusive" and (side.ratio or 1) > 1.5 for side in weighings_of(cell))


def truth_of(cell: Cell) -> Rightness | None:
    return cell.accuracy.truth if cell.accuracy and cell.status == "ok" else None


def is_fix(cell: Cell, baseline: Cell | None) -> bool:
    """Whether the baseline is wrong on this model, and this is right wherever that showed."""
    if baseline is None or baseline is cell or truth_of(baseline) != "wrong" or "mismatch" in kinds_of(cell):
        return False
    if is_only_by_probes(baseline, "mismatch"):
        matched = {probe.name for probe in cell.probes if probe.verdict == "match"}
        return any(probe.name in matched for probe in shown_by_probes(baseline, "mismatch"))
    return truth_of(cell) == "right"


def has_only_changed(cell: Cell) -> bool:
    """Whether its mismatch is with the baseline, and nothing says which of the two is right."""
    found = [cell.accuracy, *(probe.finding.accuracy for probe in shown_by_probes(cell, "mismatch") if probe.finding)]
    wrong = [accuracy for accuracy in found if accuracy and accuracy.verdict == "mismatch"]
    return bool(wrong) and all(accuracy.truth is None and accuracy.reference == cell.baseline for accuracy in wrong)


def is_as_on_baseline(cell: Cell) -> bool:
    """Whether it is wrong only where the baseline is, and with the same values."""
    return bool(truth_of(cell) == "wrong" and not is_baseline(cell) and cell.ledger and not cell.ledger.unlike_baseline)


def is_baseline(cell: Cell) -> bool:
    return cell.baseline == cell.target and not cell.stands_in


def was_compared(accuracy: Accuracy | None) -> bool:
    """Beside a random output, the others count. Beside one that is all NaN or empty, they do not."""
    if accuracy is None or accuracy.verdict != "unchecked":
        return accuracy is not None
    only_random = accuracy.cause in (None, "random") and not accuracy.deterministic
    return only_random and any(output.verdict == "match" for output in accuracy.outputs)


def is_unchecked(cell: Cell) -> bool:
    """A baseline needs no reference, unless it has shown that it cannot be one."""
    accuracy = cell.accuracy
    if accuracy and accuracy.verdict != "unchecked":
        return False
    is_random = accuracy and not accuracy.deterministic and not (cell.ledger and cell.ledger.same_draws)
    return not is_baseline(cell) or bool(is_random or (accuracy and accuracy.outputs))


def can_be_timed(cell: Cell) -> bool:
    return cell.status == "ok" and not (cell.emulated or cell.simulated)


def is_undecided(cell: Cell) -> bool:
    return any(speed.verdict == "inconclusive" for speed in speeds_of(cell)) or _was_timed_without_baseline(cell)


def _was_timed_without_baseline(cell: Cell) -> bool:
    """As when that is emulated, or broke while it was timed."""
    return bool(cell.latency and cell.latency.baseline not in (None, cell.baseline))


def slowdowns_of(cell: Cell) -> list[Comparison]:
    return [speed for speed in speeds_of(cell) if speed.verdict == "slower"]


def heaviest(cell: Cell) -> Weight:
    """Reserved address space comes last: a baseline often has none, so its ratio says little."""
    return max(cell.heavier, key=lambda weight: (weight.aspect != "address_space", weight.ratio or 0))


def gaps_in(cell: Cell) -> list[Gap]:
    """What its ledger leaves open about its outputs. Each of these stands against a yes."""
    ledger = cell.ledger
    if cell.status != "ok":
        return ["not_run"]
    if ledger is None:
        return ["not_compared"]
    outputs, most = ledger.outputs.values(), MOST_UNCOMPARED * ledger.planned
    is_short = ledger.samples.not_run or any(part.total != ledger.planned for part in (ledger.samples, *outputs))
    is_all_rejection = ledger.samples.rejected > most
    is_unmeasured = bool(cell.accuracy and cell.accuracy.cause in ("unmeasured", "wrong_baseline"))
    is_unmeasured |= any("wrong_baseline" in part.excused for part in outputs)
    has_comparison = is_baseline(cell) or any(part.matched or part.differed for part in outputs)
    is_uncompared = not has_comparison or any(_uncompared(part) > most for part in outputs)
    # Where the baseline is broken, the truth is all that there is to compare with.
    is_all_known = ledger.baseline_is_broken and ledger.right + ledger.wrong == ledger.planned - ledger.samples.rejected
    rests_on_stand_in = ledger.stand_in_for and not is_all_known and any(part.against != [EXPECTED] for part in outputs)
    found: dict[Gap, object] = {
        "samples_not_run": is_short,
        "samples_rejected": is_all_rejection,
        "no_baseline": rests_on_stand_in,
        "not_compared": is_unmeasured or (is_uncompared and not (is_all_rejection or rests_on_stand_in)),
        "inputs_unreached": ledger.inputs_unreached and not is_uncompared,
        "unconfirmed": ledger.unconfirmed and not {"broken", "mismatch"} & {*kinds_of(cell)},
    }
    return [gap for gap, holds in found.items() if holds]


def _uncompared(counts: Counts) -> int:
    """No sample could have a random output compared, and nobody asked for the baseline's to be."""
    return counts.rejected + sum(count for rule, count in counts.excused.items() if rule not in ("random", "baseline"))


def may_be_slower(cell: Cell, margin: float) -> bool:
    """Whether its speed is undecided, with an estimate beyond the margin."""

    def is_in_doubt(speed: Comparison) -> bool:
        edge = 1 + (speed.margin or margin)
        is_near = speed.ratio is not None and 1 / edge <= speed.ratio <= edge
        return speed.verdict == "inconclusive" and not (is_near or (speed.interval and speed.interval[1] <= edge))

    return any(map(is_in_doubt, speeds_of(cell))) or _was_timed_without_baseline(cell)


def verdict_of(cell: Cell) -> Verdict:
    if kinds := kinds_of(cell):
        return kinds[0]
    if cell.status != "ok":
        return "skipped" if cell.status == "skipped" else "incomplete"
    return "unknown" if gaps_in(cell) or is_unchecked(cell) or is_undecided(cell) else "pass"


def deciding_verdict(cell: Cell, fail_on: Collection[str]) -> Verdict:
    """The worst finding that fails the run, which may not be the worst of all."""
    return next((kind for kind in open_kinds(cell) if kind in fail_on), cell.verdict)


def with_verdict(cell: Cell) -> Cell:
    return cell.model_copy(update={"verdict": verdict_of(cell), "kinds": kinds_of(cell)})
