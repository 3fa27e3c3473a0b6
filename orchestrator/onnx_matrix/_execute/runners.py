"""One long-lived runner and one thread for each target, so that many small models are checked quickly."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from onnx_matrix._compare.evidence import Evidence, Failure
from onnx_matrix._envs.runner import Runner
from onnx_matrix._execute.probing import Probing
from onnx_matrix._inputs.probes import Probe
from onnx_matrix._models.samples import Sample
from onnx_matrix._plan.targets import Target
from onnx_matrix._sessions.lab import Lab
from onnx_matrix._sessions.observe import Observation, observe, observe_on
from onnx_matrix._sessions.optimisers import unknown_optimisers
from onnx_matrix._sessions.session import Case
from onnx_matrix._system import host

# Roughly: what an idle runner holds, and what a loaded model takes for each megabyte of its files.
_RUNNER_MB, _LOADED_PER_FILE_MB = 150, 3


class FirstLook(NamedTuple):
    seen: Observation
    fresh: bool
    """Whether no other model had been in the process."""
    probing: Probing
    unrepeated: Failure | None = None
    """How it had failed after other models, as it did not alone."""


class Runners:
    def __init__(self, lab: Lab, targets: Sequence[Target]) -> None:
        self._lab = lab
        # A timed run checks one model at a time, so one queue will do, and it keeps the slowest target first.
        shared = ThreadPoolExecutor(host.cores()) if lab.settings.latency else None
        self.pools = {target.id: shared or ThreadPoolExecutor(1) for target in targets}
        self._optimisers: dict[tuple[str, ...], tuple[list[str], set[str]]] = {}
        self._runners: dict[str, tuple[Runner, contextlib.ExitStack]] = {}
        self._used: set[str] = set()
        # Beside the cost of timing, a new process for each model is cheap, and needs no confirming.
        self._keep = not lab.settings.latency and len(targets) * _RUNNER_MB < host.free_memory_mb() / 2
        self._cores = threading.Semaphore(host.cores())
        self._probe_memory_budget_mb = host.free_memory_mb() / 4 / max(1, len(targets))
        self._scarce = threading.Lock()

    def close(self) -> None:
        for name in list(self._runners):
            self._release(name)

    def _release(self, name: str) -> None:
        self._used.discard(name)
        self._runners.pop(name)[1].close()

    def warm_up(self, target: Target) -> Future[None]:
        """Build the environment and import the runtime while the parent is still reading models."""

        def start() -> None:
            with contextlib.suppress(Failure), self._cores:
                self._runner(target)

        return self.pools[target.id].submit(start)

    def unknown_optimisers(self, target: Target) -> tuple[list[str], set[str]]:
        """Asked of a release once for each list of names."""
        key = (target.id, *(target.kind.optimisers.disabled(target.settings) if target.kind.optimisers else ()))
        if key not in self._optimisers:
            self._optimisers[key] = unknown_optimisers(self._lab, target)
        return self._optimisers[key]

    def submit(self, case: Case, sample: Sample, probes: Sequence[Probe]) -> Future[FirstLook]:
        return self.pools[case.target.id].submit(self._look, case, sample, probes)

    def look_afresh(self, case: Case, sample: Sample, probes: Sequence[Probe]) -> FirstLook:
        probing = Probing(self._lab, probes, self._probe_memory_budget_mb)
        return FirstLook(observe(self._lab, case, sample, probing), True, probing)

    def _runner(self, target: Target) -> Runner:
        if target.id in self._runners and not self._runners[target.id][0].alive:
            self._release(target.id)
        if target.id not in self._runners:
            lease = contextlib.ExitStack()
            self._runners[target.id] = lease.enter_context(self._lab.fresh(target)), lease
        return self._runners[target.id][0]

    def _look(self, case: Case, sample: Sample, probes: Sequence[Probe]) -> FirstLook:
        size_mb = case.model.size / host.MEGABYTE
        probing = Probing(self._lab, probes, self._probe_memory_budget_mb)
        large = size_mb > 100 and size_mb * _LOADED_PER_FILE_MB * host.cores() > host.free_memory_mb()
        with self._scarce if large or case.target.info.device != "cpu" else contextlib.nullcontext(), self._cores:
            try:
                runner = self._runner(case.target)
            except Failure as failure:
                return FirstLook(Observation(case, sample, Evidence(case.target.asked, failure)), True, probing)
            fresh = case.target.id not in self._used
            self._used.add(case.target.id)
            seen = observe_on(self._lab, runner, case, sample, probing)
            # A memory limit is held against the process's peak, which a model must not inherit.
            if not self._keep or size_mb > 500 or self._lab.settings.memory_limit_mb:
                self._release(case.target.id)
            failed = seen.evidence.failure
            if failed is None or failed.status == "skipped" or fresh:
                return FirstLook(seen, fresh, probing)
            confirmed = self.look_afresh(case, sample, probes)
        if confirmed.seen.evidence.failure:
            return confirmed
        if case.target.id in self._runners:
            self._release(case.target.id)
        return confirmed._replace(unrepeated=failed)
