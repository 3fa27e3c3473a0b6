"""Finds the truth for a sample by votes: the reference's value, once one more vote agrees with it.

The targets vote first. While the reference stands alone, so do their unoptimised graphs, another runtime, and other
releases of their own. Where the reference cannot run, two runtimes that agree will do.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Self

from onnx_matrix._compare.evidence import Evidence, Policy
from onnx_matrix._envs.emulator import SLOWER_BY
from onnx_matrix._execute.witnesses import Witnesses
from onnx_matrix._models.samples import Sample
from onnx_matrix._models.tensors import Values
from onnx_matrix._plan.targets import Target
from onnx_matrix._plan.witnesses import witness_releases
from onnx_matrix._sessions.lab import Lab
from onnx_matrix._sessions.observe import Observation
from onnx_matrix._sessions.session import Case
from onnx_matrix._system.host import MEGABYTE
from onnx_matrix._verdict.judge import where_it_ran
from onnx_matrix._verdict.truth import Rounding, Truth
from onnx_matrix_schemas.cells import NoTruth, Seconder

BUDGET_S = {"quick": 5, "default": 20, "rigorous": 120}
# Of that, what may go on samples and probes that the targets agree on.
_UNDISPUTED_S = {"quick": 0.1, "default": 0.3, "rigorous": 30}
_LARGEST_MODEL, _LARGEST_CALL = 512 * MEGABYTE, 64 * MEGABYTE
# The reference seldom takes less than so many times as long as a runtime.
_SLOWER_BY = 10
# After so many samples in a row with no truth, more are not worth their time.
_MOST_MISSES = 4


class Referee:
    """For one model file."""

    def __init__(self, lab: Lab, case: Case, policy: Policy, voters: Sequence[Target] = ()) -> None:
        """``voters`` are asked before anything is fetched."""
        wanted, preset = lab.settings.referee, lab.settings.preset
        budget_s = BUDGET_S[preset] if wanted is True else float(wanted)
        self._case, self._voters = case, voters
        self._policy = dataclasses.replace(
            policy, traits=dataclasses.replace(policy.traits, quantised=case.model.traits.quantised)
        )
        self._witnesses, self._misses = Witnesses(lab, case, budget_s), 0
        self._undisputed_s, self._call_s = _UNDISPUTED_S[preset], 0.0
        self._kept_s: float | None = None
        self.no_truth: NoTruth | None = None if wanted else "off"
        """Why the first sample that had none had none."""
        self.is_open = bool(wanted)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._witnesses.close()

    @property
    def has_time(self) -> bool:
        return self.is_open and self._misses < _MOST_MISSES and self._witnesses.left_s > self._call_s

    def can_spare(self, cost: float) -> bool:
        """Whether so many calls fit in the time for undisputed samples, which starts when the first is asked for."""
        left_s = self._witnesses.left_s
        self._kept_s = left_s - self._undisputed_s if self._kept_s is None else self._kept_s
        return self.has_time and 0 < cost * self._call_s <= left_s - self._kept_s

    def truth(self, sample: Sample, seen: Sequence[Observation]) -> Truth | None:
        """``seen`` is what each target did on it. The result may have no output that is seconded."""
        seen = [item for item in seen if where_it_ran(item.evidence).status == "ok"]
        names = {name for item in seen for name in item.evidence.calls[0]} - {*sample.expected}
        if not (names and self.has_time):
            return None
        if not names - self._case.model.traits.random:
            return self._missed("random")
        sample, policy = dataclasses.replace(sample, repeats=0), self._policy.for_sides(sample.is_probe)
        if self._is_too_large(sample, seen):
            self.is_open &= sample.is_probe
            return self._missed("too_large")
        opinion = self._witnesses.reference(sample, "plain")
        names -= self._case.model.traits.random | {*opinion.open, *opinion.beyond_domain}
        if opinion.status in ("timeout", "out_of_memory"):
            self.is_open = False
            return self._missed("too_large")
        if opinion.status != "ok":
            return self._of_two_runtimes(sample, names, seen, policy) or self._missed("cannot_run")
        self._call_s = self._call_s or opinion.seconds / len(sample.calls)
        truth = Truth(opinion.calls, functools.cache(functools.partial(self._rounded, sample)))
        truth.open, truth.beyond_domain = frozenset(opinion.open), frozenset(opinion.beyond_domain)
        alone = self._vote(truth, names, seen, policy)
        others = self._others(seen)
        while alone and (target := next(others, None)):
            alone = self._second(truth, alone, target, sample, policy)
        if truth.seconded:
            self._misses = 0
        elif names:
            self._missed("stands_alone" if alone else "noisy")
        self.no_truth = self.no_truth or (
            "open" if truth.open | truth.beyond_domain else "stands_alone" if alone else None
        )
        return truth

    def _missed(self, why: NoTruth) -> Truth | None:
        self.no_truth, self._misses = self.no_truth or why, self._misses + 1
        return None

    def _is_too_large(self, sample: Sample, seen: Sequence[Observation]) -> bool:
        seconds = min(sum(s.evidence.ms) / (SLOWER_BY if s.case.target.info.emulated else 1) for s in seen) / 1e3
        is_bulky = self._case.model.size > _LARGEST_MODEL or sample.size + seen[0].output_bytes > _LARGEST_CALL
        return is_bulky or seconds * _SLOWER_BY > self._witnesses.left_s

    def _rounded(self, sample: Sample, rounding: Rounding) -> list[Values] | None:
        return self._witnesses.reference(sample, rounding).calls or None

    def _vote(self, truth: Truth, names: set[str], seen: Sequence[Observation], policy: Policy) -> set[str]:
        """Returns the outputs on which the reference stands alone, against a target that is far from it."""
        alone = set()
        for name in names:
            if any(truth.standing(item.evidence, name, policy).agrees for item in seen):
                truth.seconded.add(name)
            elif any(truth.standing(item.evidence, name, policy).place == "far" for item in seen):
                alone.add(name)
        return alone

    def _second(self, truth: Truth, names: set[str], target: Target, sample: Sample, policy: Policy) -> set[str]:
        """Returns those that it does not agree on."""
        if (opinion := self._witnesses.runtime(target, sample)).status != "ok":
            return names
        evidence = Evidence(target.asked, calls=opinion.calls)
        agreed = {name for name in names if truth.standing(evidence, name, policy).agrees}
        truth.seconded |= agreed
        if agreed == names and not truth.seconder:
            changes = filter(None, (target.kind.unoptimised, target.kind.without_saturation))
            settings = next((item.document() for item in changes if target.settings == target.settings | item), {})
            truth.seconder = Seconder(target=target.id, settings=settings)
        return names - agreed

    def _others(self, seen: Sequence[Observation]) -> Iterator[Target]:
        """The cheapest first."""
        firsts = {item.case.target.kind.implementation: item.case.target for item in reversed(seen)}
        present = {item.case.target.id for item in seen}
        native = [target for target in firsts.values() if not target.info.emulated]
        yield from (target for target in self._voters if target.id not in present and not target.info.emulated)
        yield from filter(None, (target.unoptimised() for target in native))
        yield from self._unsaturated(native)
        for own in (False, True):
            yield from (target for target in witness_releases(firsts, own) if target.id not in present)
        yield from self._unsaturated(witness_releases(firsts, True))

    def _unsaturated(self, targets: Iterable[Target]) -> Iterator[Target]:
        if not self._policy.traits.quantised:
            return
        for target in targets:
            if target.kind.without_saturation:
                yield target.with_settings(target.kind.without_saturation)

    def _of_two_runtimes(
        self, sample: Sample, names: set[str], seen: Sequence[Observation], policy: Policy
    ) -> Truth | None:
        """Fast kernels cut the same corners on made-up values, so they are no witnesses of each other under a probe."""
        if sample.is_probe:
            return None
        lead = seen[0].case.target
        mine = [item for item in seen if item.case.target.kind.implementation == lead.kind.implementation]
        theirs = [item.evidence.calls for item in seen if not _shares_kernels(item.case.target, lead)]
        strangers = (t for t in witness_releases([lead.kind.implementation], False) if not _shares_kernels(t, lead))
        if not theirs and (stranger := next(strangers, None)):
            opinion = self._witnesses.runtime(stranger, sample)
            theirs = [opinion.calls] if opinion.status == "ok" else []
        for calls in theirs:
            truth = Truth(calls)
            alone = self._vote(truth, names, mine, policy)
            if alone and (unoptimised := lead.unoptimised()):
                self._second(truth, alone, unoptimised, sample, policy)
            if truth.seconded:
                return truth
        return None


def _shares_kernels(one: Target, other: Target) -> bool:
    return bool(
        {one.kind.implementation, one.info.provider or None} & {other.kind.implementation, other.info.provider or ""}
    )


class Referees:
    """One for each file that a group of targets runs. The first target is the baseline."""

    def __init__(self, lab: Lab, cases: Sequence[Case], policy: Policy, voters: Sequence[Target] = ()) -> None:
        files = {case.model.sha256: case for case in cases}
        self._each = {sha256: Referee(lab, case, policy, voters) for sha256, case in files.items()}
        self._baselines = cases[0].model.sha256

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for referee in self._each.values():
            referee.__exit__()

    @property
    def has_time(self) -> bool:
        return any(referee.has_time for referee in self._each.values())

    def can_spare(self, cost: float) -> bool:
        return all(referee.can_spare(cost) for referee in self._each.values())

    def dismiss(self) -> None:
        """As the user's labels contradict them."""
        for referee in self._each.values():
            referee.is_open, referee.no_truth = False, "labels"

    def no_truth(self, case: Case) -> NoTruth | None:
        return self._each[case.model.sha256].no_truth

    def truths(self, sample: Sample, seen: Sequence[Observation]) -> dict[str, Truth]:
        """By target."""
        found: dict[str, Truth] = {}
        for sha256, referee in self._each.items():
            own = [item for item in seen if item.case.model.sha256 == sha256]
            if truth := referee.truth(sample, own):
                truth.is_of_baseline = sha256 == self._baselines
                found |= {item.case.target.id: truth for item in own}
        return found
