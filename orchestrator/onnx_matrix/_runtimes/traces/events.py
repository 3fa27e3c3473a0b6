"""The event schema, and times per inference."""

from __future__ import annotations

import math
import statistics
from dataclasses import dataclass, field

from onnx_matrix._system.errors import Error
from onnx_matrix_schemas.cells import Event

_LATEST_US = 1e15


class TraceError(Error):
    """A profile is not well formed."""


@dataclass(slots=True, eq=False)
class Span:
    category: str
    name: str
    op: str
    provider: str
    process: int
    thread: int
    start_us: float
    duration_us: float
    own_us: float | None
    """Its time without the spans inside it. None where another span already counts that time."""
    sources: tuple[str, ...] = ()
    """What the runtime says it was made from."""

    @property
    def end_us(self) -> float:
        return self.start_us + self.duration_us

    def event(self, origin_us: float) -> Event:
        names = {key: getattr(self, key) for key in ("category", "name", "op", "provider", "process", "thread")}
        return Event(**names, start_us=self.start_us - origin_us, duration_us=max(0, self.duration_us))


@dataclass(eq=False)
class Inference:
    spans: list[Span] = field(default_factory=list)
    accelerator_us: float | None = None


@dataclass
class NodeTimes:
    first: Span
    calls: int
    us: list[float]
    """One figure for each inference."""

    @property
    def mean_us(self) -> float:
        return max(0.0, statistics.fmean(self.us))


@dataclass
class Trace:
    runs: list[Inference]
    notes: list[str] = field(default_factory=list)
    launch_times: bool = False
    """Its nodes' times are only those to hand each kernel to a GPU."""

    def after_warmup(self, count: int) -> Trace:
        if count >= len(self.runs):
            raise TraceError(f"it holds {len(self.runs)} inferences, so none is left after {count} warm-ups")
        return Trace(self.runs[count:], self.notes, self.launch_times)

    def accelerator_us(self) -> float | None:
        totals = [run.accelerator_us for run in self.runs]
        return statistics.fmean(total or 0 for total in totals) if any(t is not None for t in totals) else None

    def nodes(self) -> list[NodeTimes]:
        table: dict[tuple[str, str, str], NodeTimes] = {}
        for index, run in enumerate(self.runs):
            for span in run.spans:
                if span.own_us is not None:
                    if (key := (span.name, span.op, span.provider)) not in table:
                        table[key] = NodeTimes(span, 0, [0.0] * len(self.runs))
                    table[key].calls += 1
                    table[key].us[index] += span.own_us
        return sorted(table.values(), key=lambda node: -node.mean_us)


def number(value: object, what: str) -> float:
    """A time or a count. Some writers quote them, and some give fractions."""
    try:
        result = float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        result = math.nan
    if not 0 <= result <= _LATEST_US:
        raise TraceError(f"{what} is {str(value)[:40]!r}, which is not a number in range")
    return result
