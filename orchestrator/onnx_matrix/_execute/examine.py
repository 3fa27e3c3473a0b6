"""Takes an observation to the judge, with the reference's noise where the ruling may turn on it."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence

import ml_dtypes
import numpy as np

from onnx_matrix._compare.evidence import Evidence, Failure, Noise, Policy
from onnx_matrix._compare.rounding import allow_for_rounding, could_be_rounding, noise_between, nudgeable
from onnx_matrix._models.samples import Sample
from onnx_matrix._models.tensors import Array, Values, put_aside
from onnx_matrix._sessions.lab import Lab
from onnx_matrix._sessions.observe import Observation
from onnx_matrix._sessions.session import Case, Session
from onnx_matrix._verdict.judge import Ruling, judge
from onnx_matrix._verdict.truth import Truth
from onnx_matrix_schemas.cells import Accuracy

# Two sound implementations of a function differ by a few steps of float32.
_NUDGE = np.float32(1 + 4 * 2**-23)
_MOST_MEASUREMENTS = 8


def examine(
    lab: Lab, seen: Observation, reference: Observation | None, policy: Policy, truth: Truth | None = None
) -> Ruling:
    theirs = reference.evidence if reference else None
    ruling = judge(seen.evidence, theirs, seen.sample, policy, truth)
    if reference and reference.evidence.noise is None and could_be_rounding(ruling.accuracy):
        reference.evidence.noise = measure_noise(lab, reference.case, [seen.sample], policy)
        return judge(seen.evidence, theirs, seen.sample, policy, truth)
    return ruling


class RoundingNoise:
    """A baseline's, over a workload. It is measured when a ruling first turns on it."""

    def __init__(self, lab: Lab, case: Case, policy: Policy, others: Iterable[Sample]) -> None:
        self._lab, self._case, self._policy, self._others = lab, case, policy, iter(others)
        self._noises: list[Noise] = []
        self._measured: set[str] = set()
        self._is_hopeless = False

    def allow_for(self, accuracy: Accuracy | None, sample: Sample) -> None:
        if accuracy is None or self._explains(accuracy, sample):
            return
        if sample.source not in self._measured and len(self._measured) < _MOST_MEASUREMENTS and not self._is_hopeless:
            self._measured.add(sample.source)
            self._noises += measure_noise(self._lab, self._case, [sample, *self._others], self._policy)
            # One real difference decides the cell.
            self._is_hopeless = not self._explains(accuracy, sample) and len(self._measured) > 1

    def _explains(self, accuracy: Accuracy, sample: Sample) -> bool:
        if not could_be_rounding(accuracy):
            return True
        return allow_for_rounding(accuracy, self._noises, sample, self._policy).noise_source is not None


def measure_noise(lab: Lab, case: Case, samples: Sequence[Sample], policy: Policy) -> list[Noise]:
    nudged = [(_jostled if sample.is_probe else _nudged)(sample) for sample in samples if nudgeable(sample)]
    # Elsewhere an unoptimised graph that differs shows a faulty optimiser, which must not pass for noise.
    unoptimised = case.target.kind.unoptimised if policy.traits.quantised else None
    if not (nudged or unoptimised):
        return []
    ran = _run(lab, case, [*samples, *nudged])
    noises = []
    if unoptimised:
        noises.append(
            noise_between(
                "unoptimised", zip(ran, _run(lab, case.with_settings(unoptimised), samples), strict=False), policy
            )
        )
    if nudged and len(nudged) == len(samples):
        noises.append(noise_between("nudged", zip(ran, ran[len(samples) :], strict=False), policy))
    return noises


def _run(lab: Lab, case: Case, samples: Sequence[Sample]) -> list[Evidence]:
    try:
        with lab.fresh(case.target) as runner:
            session = Session(runner, case)
            session.begin(samples)
            return session.finish()
    except Failure:
        return []


def _nudged(sample: Sample) -> Sample:
    def moved(feed: Values) -> Values:
        return {
            **feed,
            **{
                name: put_aside(np.asarray(np.asarray(feed[name]) * _NUDGE))
                for name in nudgeable(sample)
                if name in feed
            },
        }

    with np.errstate(over="ignore"):
        return dataclasses.replace(sample, calls=tuple(map(moved, sample.calls)))


def _jostled(sample: Sample) -> Sample:
    """Each value its own way. A probe has ties and constant rows, which one factor for all would leave as they are."""
    random, names = np.random.default_rng(0), nudgeable(sample)

    def moved(array: Array) -> Array:
        step = float(ml_dtypes.finfo(array.dtype).eps) * (4 if array.itemsize > 2 else 1)  # type: ignore[no-untyped-call]
        return np.asarray(array + step * random.choice((-1, 1), array.shape) * (array if array.any() else 1)).astype(
            array.dtype
        )

    with np.errstate(all="ignore"):
        feeds = ({**feed, **{name: moved(np.asarray(feed[name])) for name in names}} for feed in sample.calls)
        return dataclasses.replace(sample, calls=tuple(feeds))
