"""A case that is being timed, and what has been measured of it."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

from onnx_matrix._compare.evidence import Failure
from onnx_matrix._compare.latency import percentile, samples_of, summarise
from onnx_matrix._compare.weights import Weighed
from onnx_matrix._models.tensors import Values
from onnx_matrix._plan.targets import Target
from onnx_matrix._sessions.memory_budget import Needs
from onnx_matrix._sessions.session import Case
from onnx_matrix_schemas.cells import Block, Comparison, Latency, Served


@dataclass(eq=False)
class TimedCase:
    case: Case
    feeds: Sequence[Values]
    memory_mb: float | None = None
    callers: int = 0
    """The threads that call it at once. With none, single inferences are timed."""
    batch: Values | None = None
    """A feed of several rows, where those that are timed have one. Some kernels reserve memory only for that."""
    blocks: list[Block] = field(default_factory=list)
    comparison: Comparison | None = None
    weighed: Weighed | None = None
    failure: Failure | None = None
    cpu_ms: float = 0
    gpu: list[tuple[float, float]] = field(default_factory=list)
    never_quiet: bool = False

    @property
    def target(self) -> Target:
        return self.case.target

    def needs(self) -> Needs:
        return Needs(self.memory_mb, self.target.info.device)

    def _against(self, baseline: TimedCase) -> Comparison:
        return Comparison(verdict="baseline", ratio=1) if self is baseline else self.comparison or Comparison()

    def latency(self, baseline: TimedCase) -> Latency | None:
        if self.failure or not self.blocks:
            return None
        latency = summarise(self.blocks, self._against(baseline))
        latency.baseline, latency.cpu_percent = baseline.target.id, 100 * self.cpu_ms / sum(samples_of(self.blocks))
        if self.weighed:
            for aspect, comparison in self.weighed.comparisons.items():
                setattr(latency, aspect, comparison)
        if self.gpu:
            latency.gpu_percent = statistics.median(percent for percent, _ in self.gpu)
            latency.gpu_memory_mb = max(megabytes for _, megabytes in self.gpu)
        return latency

    def served(self, baseline: TimedCase) -> Served:
        if self.failure or not (samples := sorted(samples_of(self.blocks))):
            return Served(callers=self.callers)
        return Served(
            **self._against(baseline).model_dump(),
            callers=self.callers,
            throughput_per_s=1e3 * len(samples) / sum(wall for block in self.blocks for wall in block.walls_ms),
            p50_ms=statistics.median(samples),
            p99_ms=percentile(samples, 0.99),
            requests=len(samples),
        )
