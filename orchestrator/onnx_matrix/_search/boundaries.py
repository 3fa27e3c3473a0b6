"""The releases on each side of a fault, by any test of a release.

Faults come and go, sometimes within one patch release, so the search walks outward from the bad release and skips none.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from onnx_matrix._search.trial import Outcome

AT_ONCE = 2
_SAMPLED_FROM = 5

Test = Callable[[list[str]], Mapping[str, Outcome]]
"""It leaves out those that it has no time for."""


class Side(NamedTuple):
    """The releases before the bad one, or those after it."""

    releases: int
    untried: int
    good: str | None
    """The nearest."""
    bad: str
    """The farthest before a good one."""
    is_walked: bool
    """Whether every release before a good one was tried."""


class Boundaries(NamedTuple):
    older: Side
    newer: Side
    back_in: str | None
    """The newest release, if the fault was fixed and is there again."""


def find_boundaries(
    versions: Sequence[str], bad: str, known: Mapping[str, Outcome], test: Test, is_costly: bool = False
) -> Boundaries:
    """``versions`` starts with the oldest. A test that ``is_costly`` is spared where it is unlikely to tell more."""
    outcomes: dict[str, Outcome] = {**known, bad: "bad"}

    def ask(some: Sequence[str]) -> None:
        if untried := [version for version in some if version not in outcomes]:
            outcomes.update(test(untried))

    def is_bad_throughout(outward: Sequence[str]) -> bool:
        """As where another runtime is quicker than every release of this one."""
        if "good" in outcomes.values() or len(outward) < _SAMPLED_FROM:
            return False
        ask([outward[len(outward) * third // 3 - 1] for third in (1, 2, 3)])
        return "good" not in outcomes.values()

    def walk(outward: Sequence[str]) -> Side:
        if not (is_costly and is_bad_throughout(outward)):
            for index, version in enumerate(outward):
                if version not in outcomes:
                    # The nearest is often good, so it goes alone.
                    ask(outward[index : index + (AT_ONCE if index else 1)])
                if outcomes.get(version) in ("good", None):
                    break
        return _side(outward, bad, outcomes)

    place = versions.index(bad)
    older, newer = walk(versions[:place][::-1]), walk(versions[place + 1 :])
    # Advice to move on must not lead into the fault again.
    if newer.good and not is_costly:
        ask(versions[-1:])
    return Boundaries(older, newer, versions[-1] if newer.good and outcomes.get(versions[-1]) == "bad" else None)


def _side(outward: Sequence[str], bad: str, outcomes: Mapping[str, Outcome]) -> Side:
    untried = sum(version not in outcomes for version in outward)
    is_walked = True
    for version in outward:
        outcome = outcomes.get(version)
        if outcome == "good" and is_walked:
            return Side(len(outward), untried, version, bad, True)
        is_walked &= outcome is not None
        bad = version if outcome == "bad" else bad
    return Side(len(outward), untried, None, bad, is_walked)
