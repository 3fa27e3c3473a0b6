"""Takes what was seen into fresh processes, to confirm it and to keep the calls that show it."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from onnx_matrix._compare.evidence import Evidence, Policy
from onnx_matrix._execute.examine import examine
from onnx_matrix._inputs.subject import Subject
from onnx_matrix._models.samples import Sample
from onnx_matrix._models.tensors import Values
from onnx_matrix._sessions.lab import Lab
from onnx_matrix._sessions.observe import Observation, observe
from onnx_matrix._sessions.session import Case
from onnx_matrix._verdict.conclusion import suspects
from onnx_matrix._verdict.examples import exhibit_of
from onnx_matrix._verdict.judge import Ruling
from onnx_matrix._verdict.ledger import KEPT, Entry, Ledger
from onnx_matrix._verdict.truth import Truth
from onnx_matrix_schemas.cells import EXPECTED, ITSELF, LABELS, REFEREE, ProbeFinding, ProbeResult, Remark

TRIES = 3
"""The fresh processes that something must fail to show in, before it is called unconfirmed."""
_HISTORY_BYTES = 64 * 1024**2


class Attempt(NamedTuple):
    seen: Observation
    ruling: Ruling
    threads: int | None = None
    name: str | None = None
    """Of the probe, if this shows that it was about something else."""
    from_bytes: bool = False
    reference: Evidence | None = None
    truth: Truth | None = None


def afresh(
    lab: Lab, case: Case, reference: Case | None, sample: Sample, policy: Policy, truth: Truth | None = None
) -> Iterator[Attempt]:
    """Nothing if the reference does not run it."""
    theirs = observe(lab, reference, sample) if reference else None
    if not (theirs and theirs.evidence.failure):
        seen = observe(lab, case, sample)
        yield Attempt(
            seen, examine(lab, seen, theirs, policy, truth), reference=theirs.evidence if theirs else None, truth=truth
        )


def kind_of(ruling: Ruling, extreme: bool) -> Literal["fragile", "mismatch", "broken"]:
    return "fragile" if extreme else "mismatch" if ruling.status == "ok" else "broken"


def settle(ledger: Ledger, suspect: Attempt, attempts: Iterable[Attempt], extreme: bool, is_untainted: bool) -> None:
    """Enters a probe that went wrong. ``is_untainted``: its process had met no other model and no invalid input."""
    name, failure = suspect.seen.sample.source, suspect.seen.evidence.failure
    for attempt in attempts:
        if attempt.ruling.is_finding:
            return _enter_finding(ledger, attempt, attempt.name or name, extreme)
        if attempt.ruling.accuracy and attempt.ruling.accuracy.cause == "sensitive":
            return ledger.add_probe(ProbeResult(name=name, extreme=extreme, verdict="unchecked"))
    # A busy machine can make a call slow or kill it. Any other failure came from the calls before it.
    is_of_the_machine = bool(failure and (failure.status == "timeout" or failure.may_lack_memory))
    if failure and is_untainted and not is_of_the_machine:
        return _enter_finding(ledger, suspect, name, extreme)
    ledger.add_probe(ProbeResult(name=name, extreme=extreme, verdict="unconfirmed"))
    ledger.counts["unconfirmed"] += not (extreme or is_of_the_machine)


def _enter_finding(ledger: Ledger, attempt: Attempt, name: str, extreme: bool) -> None:
    (_, sample, evidence), ruling = attempt.seen, attempt.ruling
    failure, accuracy = evidence.failure, ruling.accuracy
    if accuracy and (attempt.threads or attempt.from_bytes or accuracy.reference == EXPECTED):
        accuracy.reference, accuracy.truth = ITSELF, None
    finding = ProbeFinding(
        status=ruling.status,
        message=failure.message if failure else ruling.cause,
        signal=failure.signal if failure else None,
        accuracy=accuracy,
        calls=len(sample.calls),
        threads=attempt.threads,
        from_bytes=attempt.from_bytes,
        file=ledger.keep_feeds(dataclasses.replace(sample, source=name)),
    )
    if sum(example.is_probe for example in ledger.examples) < KEPT:
        truth = attempt.truth.calls if attempt.truth else ()
        ledger.keep_example(exhibit_of(sample, ruling, evidence, attempt.reference, truth), name, is_probe=True)
    ledger.add_probe(ProbeResult(name=name, extreme=extreme, verdict=kind_of(ruling, extreme), finding=finding))


def keep_worst_samples(lab: Lab, subject: Subject, ledger: Ledger, case: Case, reference: Case | None) -> None:
    """For explain. The very worst is kept in the shortest form that shows its fault in a fresh process."""
    for rank, entry in enumerate(suspects(ledger)):
        sample = entry.sample
        is_by_witness = entry.ruling.accuracy and entry.ruling.accuracy.reference in (REFEREE, LABELS)
        if rank == 0 and entry.ruling.is_finding and not (ledger.stop or is_by_witness):
            # A failure needs nothing to be compared with.
            reference = None if entry.failure else reference
            policy = dataclasses.replace(ledger.policy, discredited=frozenset(), rounding={})
            if alone := _shown_alone(lab, case, reference, sample, policy):
                sample = alone
            else:
                ledger.remarks.append(Remark.of("only_in_the_stream", sample.source))
                attempts = afresh(lab, case, reference, _with_history(subject, entry), policy)
                alike = (item.seen.sample for item in attempts if item.ruling.verdict == entry.ruling.verdict)
                sample = next(alike, sample)
        ledger.files[entry.sample.source] = ledger.keep_feeds(sample)


def _shown_alone(lab: Lab, case: Case, reference: Case | None, sample: Sample, policy: Policy) -> Sample | None:
    """Of a chain, one call if that will do."""

    def finding(attempt: Sample) -> Ruling | None:
        rulings = (item.ruling for item in afresh(lab, case, reference, attempt, policy))
        return next((ruling for ruling in rulings if ruling.is_finding), None)

    if sample.feedback:
        sample = dataclasses.replace(sample, only=())
        if not (theirs := observe(lab, reference or case, sample).evidence).failure:
            sample = sample.unchained(theirs.calls)
    if (found := finding(sample)) is None:
        return None
    call = min((item.call for item in found.wrong_outputs if item.call), default=0)
    if 0 < call <= len(sample.calls) and not (sample.expected or sample.feedback):
        single = dataclasses.replace(sample, calls=(sample.calls[call - 1],), source=f"{sample.source}, call {call}")
        return single if finding(single) else sample
    return sample


def _with_history(subject: Subject, entry: Entry) -> Sample:
    """After the calls that its process had taken, as far back as is cheap to store."""
    calls, size = list[Values](entry.sample.calls), 0
    for place in reversed(range(max(0, entry.index - entry.earlier), entry.index)):
        earlier = subject.workload.samples[place]
        if earlier.feedback or (size := size + earlier.size) > _HISTORY_BYTES:
            break
        calls[:0] = earlier.calls
    return dataclasses.replace(entry.sample, calls=tuple(calls))
