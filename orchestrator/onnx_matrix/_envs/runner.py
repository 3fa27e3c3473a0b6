"""What the parent can ask of a runner. Each request raises Failure."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, cast

from onnx_matrix._envs.channel import Channel, Environment, runner_launch
from onnx_matrix_schemas import wire


class Conversion(NamedTuple):
    invalid: str | None = None
    note: str | None = None


@dataclass(frozen=True)
class Pace:
    """A turn: untimed inferences for ``settle_ms``, and then ``count`` timed ones, or as many as ``turn_ms`` takes."""

    settle_ms: float = 0
    turn_ms: float = 0
    count: int = 0
    waits: bool = True
    """For the runtime's threads to go idle."""


class Runner(Channel):
    def __init__(self, environment: Environment, timeout: float, memory_limit_mb: float | None = None) -> None:
        super().__init__(lambda: runner_launch(environment), timeout, memory_limit_mb)

    def begin_start(self, adapter: str) -> None:
        self._send("start", adapter=adapter)

    def finish_start(self) -> str:
        """Returns the runtime's version."""
        return str(self._answer("start")["version"])

    def start(self, adapter: str) -> str:
        self.begin_start(adapter)
        return self.finish_start()

    def packages(self) -> tuple[str, dict[str, str]]:
        """The version of Python, and of each package."""
        found = self._call("packages")
        return found["python"], found["packages"]

    def load(self, job: wire.Job) -> wire.Loaded:
        return cast(wire.Loaded, self._call("load", job=vars(job)))

    def begin_run(self, samples: Sequence[wire.Calls]) -> None:
        self._send("run", samples=samples)

    def finish_run(self, patience: float = 1) -> None:
        """Each sample's wire.Ran is then among the parts."""
        self._answer("run", patience)

    def opinion(self, sample: wire.Calls, rounding: str, patience: float) -> wire.Message:
        return self._call("opinion", patience, sample=sample, rounding=rounding)

    def bind(self, feeds: Sequence[Mapping[str, wire.Value]], callers: int = 0) -> None:
        self._call("bind", feeds=feeds, callers=callers)

    def warm(self, count: int, seconds: float = 0) -> list[float]:
        return list(self._call("warm", count=count, seconds=seconds)["ms"])

    def warm_until_steady(self) -> list[float]:
        return list(self._call("steady")["ms"])

    def turn(self, pace: Pace, feed: int = 0) -> wire.Turn:
        return cast(wire.Turn, self._call("turn", pace.count + 2, feed=feed, **vars(pace)))

    def idle_cpu_ms(self) -> float:
        return float(self._call("idle", 3)["ms"])

    def end_profile(self) -> wire.ProfileFiles:
        return cast(wire.ProfileFiles, self._call("profile"))

    def optimiser_words(self) -> list[str]:
        return list(self._call("optimizers", 2)["names"])

    def unload(self) -> None:
        self._call("unload")

    def fork(self) -> None:
        self._call("fork")

    def leave(self) -> None:
        self._call("leave")

    def as_onnx(self, source: Path, destination: Path) -> None:
        self._call("as_onnx", 1, source=str(source), destination=str(destination))

    def convert(self, source: Path, destination: Path, precision: str, keep: Sequence[str]) -> Conversion:
        files = {"source": str(source), "destination": str(destination)}
        return Conversion(**self._call("convert", 1, **files, precision=precision, keep=keep))
