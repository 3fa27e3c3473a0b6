"""Serves the cells that passed their check: many requests on one session, from several callers at once."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from onnx_matrix._compare.evidence import Policy
from onnx_matrix._execute.cells import Draft
from onnx_matrix._execute.checker import Check
from onnx_matrix._execute.confirm import TRIES, afresh, settle
from onnx_matrix._execute.soak import Soaked, soak
from onnx_matrix._inputs.requests import Requests
from onnx_matrix._models.tensors import Values
from onnx_matrix._sessions.lab import Lab
from onnx_matrix._sweep.timed import record_breakdown, timeable
from onnx_matrix._timing.host_lock import quiet_host
from onnx_matrix._timing.measure import Benchmark
from onnx_matrix._timing.timed_case import TimedCase
from onnx_matrix._verdict.conclusion import is_running
from onnx_matrix_schemas.cells import ProbeResult, Remark, Served, Serving, Weight

# A fault among callers comes by chance, so it is given more of them when it is confirmed.
_CONFIRMING = 10
_LARGEST_MADE_UP = 4


def serve_cells(lab: Lab, check: Check, benchmark: Benchmark | None) -> None:
    serve = lab.settings.serve
    assert serve
    counts = sorted(set(serve.callers))
    for baseline, others in check.groups().items():
        samples, names = check.subject.workload.samples, [baseline, *others]
        for name in (name for name in names if check.drafts[name].blank.emulated):
            check.drafts[name].ledger.probe_outcomes["not_run"] += 1
            check.drafts[name].ledger.remarks.append(Remark.of("not_served"))
        if not (names := [name for name in names if not check.drafts[name].blank.emulated]):
            continue
        is_given = bool(check.subject.entry.samples)
        feeds = Requests(samples, serve.requests, lab.settings.seed) if is_given else _of_other_sizes(check, names)
        for name in names:
            draft = check.drafts[name]
            policy = dataclasses.replace(draft.ledger.policy, covered=frozenset())
            _write_down(lab, draft, policy, soak(lab, check.seen[name], policy, feeds, counts[-1], serve.requests))
        for callers in counts:
            _time(
                lab,
                check,
                benchmark,
                timeable(check, names),
                check.timed_feeds[baseline] if is_given else feeds,
                callers,
            )


def _of_other_sizes(check: Check, names: list[str]) -> list[Values]:
    """With no samples, the shapes change as the probes' did that every target took."""
    results = [check.looks[name].probing.results for name in names]
    wanted = (probe for probe in results[0] if probe.resizes and not probe.extreme and probe.cost <= _LARGEST_MADE_UP)
    taken = [probe for probe in wanted if all(probe in done and not done[probe].failure for done in results)]
    return [check.seen[names[0]].sample.calls[0], *(probe.sample.calls[0] for probe in taken if not probe.sample.only)]


def _write_down(lab: Lab, draft: Draft, policy: Policy, soaked: Soaked) -> None:
    ledger, batch = draft.ledger, soaked.batch
    draft.facts["serving"] = Serving(requests=soaked.requests, growth_kb_per_call=soaked.growth_kb_per_call)
    if batch is None:
        ledger.probe_outcomes["not_run"] += 1
        ledger.remarks.append(Remark.of("no_request_taken"))
    elif soaked.suspect:
        case, longer = soaked.suspect.seen.case, dataclasses.replace(batch, repeats=_CONFIRMING * batch.repeats)
        attempts = (attempt for _ in range(TRIES) for attempt in afresh(lab, case, None, longer, policy))
        settle(ledger, soaked.suspect, attempts, extreme=False, is_untainted=True)
    else:
        ledger.add_probe(ProbeResult(name=batch.source, verdict="unchecked" if policy.random else "match"))
    if batch and soaked.leaks:
        growth = Weight(aspect="growth", value=soaked.growth_kb_per_call or 0, file=ledger.keep_feeds(batch))
        draft.facts["heavier"] = [*draft.facts.get("heavier", []), growth]


def _time(
    lab: Lab, check: Check, benchmark: Benchmark | None, names: list[str], feeds: Sequence[Values], callers: int
) -> None:
    drafts = [check.drafts[name] for name in names if is_running(check.drafts[name].ledger)]
    # What breaks under callers has been found already, and has no speed.
    drafts = [draft for draft in drafts if not any(probe.verdict == "broken" for probe in draft.ledger.probes)]
    seen = [check.seen[draft.blank.target] for draft in drafts]
    everyone = [TimedCase(item.case, feeds, item.evidence.peak_memory_mb, callers) for item in seen]
    if benchmark and everyone:
        with quiet_host(lab.progress):
            benchmark.run(everyone[0], everyone[1:], margin_ms=check.subject.policy.margin_ms)
    for draft, timed_case in zip(drafts, everyone, strict=True):
        record_breakdown(draft, timed_case)
        served = timed_case.served(everyone[0]) if benchmark and not everyone[0].failure else Served(callers=callers)
        draft.facts["serving"].callers.append(served)
