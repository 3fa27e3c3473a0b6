"""The releases on each side of a fault.

Faults come and go, sometimes within one patch release, so the search walks outward from the bad release and skips none.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Protocol

from packaging.version import Version

from onnx_matrix._plan.targets import Target
from onnx_matrix._search.fault import BAD, GOOD, State
from onnx_matrix._system.process import in_parallel
from onnx_matrix_schemas.cells import Comparison
from onnx_matrix_schemas.results import Explanation

_AT_ONCE = 2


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
        place = self._versions.index(fault.bad.info.version)
        older, newer = self._versions[:place][::-1], self._versions[place + 1 :]
        found.last_good, found.first_fixed = self._first_good(older), self._first_good(newer)
        before_good = older[: older.index(found.last_good)] if found.last_good else older
        found.first_bad = [fault.bad.info.version, *(v for v in before_good if self._states.get(v) == BAD)][-1]
        if any(version not in self._states for version in before_good):
            fault.missed("first_bad", found.first_bad)
            found.first_bad = None
        # Advice to move on must not lead into the fault again.
        if found.first_fixed and fault.kind != "slower" and fault.has_time() and newer[-1] not in self._states:
            self._try([newer[-1]])
        found.back_in = newer[-1] if found.first_fixed and self._states.get(newer[-1]) == BAD else None
        found.tried = {version: str(self._states[version]) for version in sorted(self._states, key=Version)}
        fault.good = self._targets.get(found.last_good or found.first_fixed or "", fault.baseline)
        self._say_if_none(found.last_good, older, "earlier")
        self._say_if_none(found.first_fixed, newer, "later")

    def _say_if_none(self, good: str | None, side: list[str], name: str) -> None:
        if good is None:
            untried = sum(version not in self._states for version in side)
            self._fault.missed(
                "releases_untried" if untried else "releases_bad" if side else "no_release", name, untried
            )

    def _first_good(self, outward: list[str]) -> str | None:
        if self._fault.kind == "slower" and GOOD not in self._states.values() and outward[4:]:
            # Slower than another runtime, perhaps in every release: a sample saves timing them all.
            sample = [outward[len(outward) * third // 3 - 1] for third in (1, 2, 3)]
            self._try(sample)
            if GOOD not in self._states.values():
                return None
        for index, version in enumerate(outward):
            if version not in self._states:
                if not self._fault.has_time():
                    return None
                ahead = outward[index : index + _AT_ONCE] if index else [version]
                self._try([other for other in ahead if other not in self._states])
            if self._states[version] == GOOD:
                return version
        return None

    def _try(self, versions: list[str]) -> None:
        fault = self._fault
        fault.say(f"trying {fault.bad.info.runtime} {', '.join(versions)}")
        self._states.update(zip(versions, in_parallel(self._check, versions, _AT_ONCE), strict=True))
        undecided = [version for version in versions if self._states[version] == GOOD]
        for _ in range(2):
            if fault.kind == "slower" and fault.baseline and undecided:
                results = fault.race(fault.baseline, [self._targets[version] for version in undecided])
                self._states.update(zip(undecided, map(self._speed, results), strict=True))
                undecided = [v for v in undecided if self._states[v] not in (GOOD, BAD) and fault.has_time()]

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
