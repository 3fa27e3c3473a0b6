"""Tries releases for one fault, and fills in where it begins and ends."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Protocol

from packaging.version import Version

from onnx_matrix._plan.targets import Target
from onnx_matrix._search.boundaries import AT_ONCE, find_boundaries
from onnx_matrix._search.fault import BAD, GOOD, State
from onnx_matrix._search.trial import Outcome
from onnx_matrix._system.process import in_parallel
from onnx_matrix_schemas.cells import Comparison
from onnx_matrix_schemas.results import Explanation


class Searched(Protocol):
    """A model's fault or an application's."""

    found: Explanation
    baseline: Target | None
    good: Target | None
    ratio: float

    @property
    def bad(self) -> Target: ...
    @property
    def kind(self) -> str: ...
    def has_time(self) -> bool: ...
    def say(self, doing: str) -> None: ...
    def missed(self, what: str, *details: object) -> None: ...
    def state(self, target: Target) -> State: ...
    def race(self, baseline: Target, others: list[Target]) -> list[Comparison]: ...


class ReleaseSearch:
    def __init__(self, fault: Searched, published: Sequence[str]) -> None:
        self._fault, bad = fault, fault.bad.info.version
        self._versions = sorted({*published, bad}, key=Version)
        self._states: dict[str, State] = {bad: BAD}
        self._targets: dict[str, Target] = {}
        baseline = fault.baseline
        if baseline and baseline.line == fault.bad.line:
            self._states[baseline.info.version], self._targets[baseline.info.version] = GOOD, baseline

    def run(self) -> None:
        fault, found = self._fault, self._fault.found
        known = {version: state.outcome for version, state in self._states.items()}
        bad, is_timed = fault.bad.info.version, fault.kind == "slower"
        older, newer, found.back_in = find_boundaries(self._versions, bad, known, self._try, is_costly=is_timed)
        found.last_good, found.first_fixed = older.good, newer.good
        found.first_bad = older.bad if older.is_walked else None
        found.tried = {version: str(self._states[version]) for version in sorted(self._states, key=Version)}
        fault.good = self._targets.get(older.good or newer.good or "", fault.baseline)
        if not older.is_walked:
            fault.missed("first_bad", older.bad)
        for name, side in (("earlier", older), ("later", newer)):
            if side.good is None:
                why = "releases_untried" if side.untried else "releases_bad" if side.releases else "no_release"
                fault.missed(why, name, side.untried)

    def _try(self, versions: list[str]) -> dict[str, Outcome]:
        fault = self._fault
        if not fault.has_time():
            return {}
        fault.say(f"trying {fault.bad.info.runtime} {', '.join(versions)}")
        self._states.update(zip(versions, in_parallel(self._check, versions, AT_ONCE), strict=True))
        undecided = [version for version in versions if self._states[version] == GOOD]
        for _ in range(2):
            if fault.kind == "slower" and fault.baseline and undecided:
                results = fault.race(fault.baseline, [self._targets[version] for version in undecided])
                self._states.update(zip(undecided, map(self._speed, results), strict=True))
                undecided = [v for v in undecided if self._states[v] not in (GOOD, BAD) and fault.has_time()]
        return {version: self._states[version].outcome for version in versions}

    def _check(self, version: str) -> State:
        target = self._targets[version] = self._fault.bad.released_as(version)
        return State("untestable", "env_error") if target.info.error else self._fault.state(target)

    def _speed(self, result: Comparison) -> State:
        """The same slowdown is one with at least half its size, on a log scale."""
        halfway = math.sqrt(self._fault.ratio)
        if result.ratio and result.interval:
            if result.verdict == "slower" and result.ratio >= halfway:
                return BAD
            if result.verdict in ("same", "faster") or (
                result.ratio < halfway and result.interval[1] < self._fault.ratio
            ):
                return GOOD
        return State("untestable", "inconclusive")
