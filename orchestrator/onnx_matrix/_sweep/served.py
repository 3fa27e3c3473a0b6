"""Serves the cells that passed their check: many requests on one session, from several callers at once."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from onnx_matrix._execute.checker import Check
from onnx_matrix._execute.examine import examine
from onnx_matrix._execute.probe_findings import finding_of, kind_of
from onnx_matrix._execute.soak import Soaked, soak
from onnx_matrix._execute.totals import as_file
from onnx_matrix._inputs.requests import Requests
from onnx_matrix._models.tensors import Values
from onnx_matrix._sessions.lab import Lab
from onnx_matrix._sessions.observe import observe
from onnx_matrix._sweep.timed import discount_if_simulated, record_breakdown
from onnx_matrix._timing.host_lock import quiet_host
from onnx_matrix._timing.measure import Benchmark
from onnx_matrix._timing.timed_case import TimedCase
from onnx_matrix_schemas.cells import ProbeResult, Served, Serving, Weight

# A fault among callers comes by chance, so it is given more of them when it is confirmed.
_CONFIRMING = 10
_LARGEST_MADE_UP = 4


def serve_cells(lab: Lab, check: Check, benchmark: Benchmark | None) -> None:
    serve = lab.settings.serve
    assert serve
    counts = sorted(set(serve.callers))
    for baseline, others in check.groups().items():
        samples, names = check.subject.workload.samples, [baseline, *others]
        is_given = bool(check.subject.entry.samples)
        feeds = Requests(samples, serve.requests, lab.settings.seed) if is_given else _of_other_sizes(check, names)
        for name in names:
            soaked = soak(lab, check.seen[name], check.subject.policy, feeds, counts[-1], serve.requests)
            _write_down(lab, check, name, soaked)
        for callers in counts:
            _time(lab, check, benchmark, names, check.timed_feeds[baseline] if is_given else feeds, callers)


def _of_other_sizes(check: Check, names: list[str]) -> list[Values]:
    """With no samples, the shapes change as the probes' did that every target took."""
    results = [check.looks[name].probing.results for name in names]
    wanted = (probe for probe in results[0] if probe.resizes and not probe.extreme and probe.cost <= _LARGEST_MADE_UP)
    taken = [probe for probe in wanted if all(probe in done and not done[probe].failure for done in results)]
    return [check.seen[names[0]].sample.calls[0], *(probe.sample.calls[0] for probe in taken if not probe.sample.only)]


def _write_down(lab: Lab, check: Check, name: str, soaked: Soaked) -> None:
    cell, batch = check.cells[name], soaked.batch
    cell.serving = Serving(requests=soaked.requests, growth_kb_per_call=soaked.growth_kb_per_call)
    if batch is None:
        cell.notes.append("it took none of the requests, so its memory was not watched")
        return
    if soaked.leaks:
        file, check.feeds[file] = as_file(batch)
        cell.heavier.append(Weight(aspect="growth", value=soaked.growth_kb_per_call or 0, file=file))
    result = ProbeResult(name=batch.source, verdict="unconfirmed" if soaked.is_suspect else "match")
    if soaked.is_suspect:
        seen = observe(lab, check.seen[name].case, dataclasses.replace(batch, repeats=_CONFIRMING * batch.repeats))
        if (ruling := examine(lab, seen, None, check.subject.policy)).is_finding:
            result.verdict, result.finding = kind_of(ruling, False), finding_of(seen, ruling, result.name, check.feeds)
    elif check.subject.policy.traits.random:
        result.verdict = "unchecked"
    cell.probes.append(result)


def _time(
    lab: Lab, check: Check, benchmark: Benchmark | None, names: list[str], feeds: Sequence[Values], callers: int
) -> None:
    cells = [check.cells[name] for name in names if check.cells[name].status == "ok"]
    # What breaks under callers has been found already, and has no speed.
    cells = [cell for cell in cells if not any(probe.verdict == "broken" for probe in cell.probes)]
    seen = [check.seen[cell.target] for cell in cells]
    everyone = [TimedCase(item.case, feeds, item.evidence.peak_memory_mb, callers) for item in seen]
    if benchmark and everyone:
        with quiet_host(lab.progress):
            benchmark.run(everyone[0], everyone[1:])
    for cell, timed_case in zip(cells, everyone, strict=True):
        assert cell.serving
        record_breakdown(cell, timed_case)
        cell.serving.callers.append(
            timed_case.served(everyone[0]) if benchmark and not everyone[0].failure else Served(callers=callers)
        )
        discount_if_simulated(cell, cell.serving.callers[-1])
