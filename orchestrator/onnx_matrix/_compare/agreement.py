"""Measures of a task over all samples. None depends on the order of the samples, and parts can be joined."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from onnx_matrix._compare.outputs import as_table, keys_of
from onnx_matrix._models.samples import Sample
from onnx_matrix._models.tensors import Array, Value, Values, holds_floats
from onnx_matrix._system.pieces import pieces
from onnx_matrix_schemas.cells import Agreed

# Finding neighbours takes time by the square of this. Beyond it, a subset is chosen by each vector's hash.
MOST_VECTORS = 20_000
_ROWS_AT_ONCE = 512
# In standard deviations of a sign test over the labels that changed.
_BEYOND_CHANCE = 2.58


def label_text(label: object) -> str:
    """One spelling for 1, 1.0, "1" and True, and for "Yes" and "yes"."""
    text = (label.decode(errors="replace") if isinstance(label, bytes) else str(label)).strip().casefold()
    try:
        number = float({"true": "1", "false": "0"}.get(text, text))
    except ValueError:
        return text
    return str(int(number)) if number.is_integer() else str(number)


def classes(value: Value, name: str) -> Array:
    table = np.asarray(as_table(value))
    if keys := keys_of(value):
        return np.asarray(np.array(keys, object)[table.argmax(axis=-1)])
    if not holds_floats(table):
        return table.ravel()
    if table.ndim and table.shape[-1] > 1:
        return np.asarray((table if table.dtype.kind == "f" else table.astype(np.float32)).argmax(axis=-1)).ravel()
    return (table.ravel() > (0 if "logit" in name.lower() else 0.5)).astype(int)


def impossible_labels(labels: Sequence[str], value: Value, name: str, named: Collection[object]) -> int:
    """How many of them no prediction could equal. ``named`` holds the classes that the graph lists, if any."""
    table, possible = np.asarray(as_table(value)), {*map(label_text, keys_of(value) or named)}
    if holds_floats(table) and not keys_of(value):
        count = max(2, table.shape[-1] if table.ndim else 1)
        return sum(not (label.isdecimal() and int(label) < count) for label in labels)
    is_listed = {*map(label_text, classes(value, name))} <= possible
    return sum(label not in possible for label in labels) if is_listed else 0


def with_other_classes(outputs: Values, measured: str) -> set[str]:
    """The outputs that are not the measured one's classes in another form, as the scores behind a label are."""

    def texts(name: str) -> list[str] | None:
        table = as_table(outputs[name])
        is_scores = isinstance(table, np.ndarray) and table.size and table.ndim <= 2
        return [*map(label_text, classes(outputs[name], name))] if is_scores else None

    own = texts(measured)
    return {name for name in outputs if name != measured and (own is None or texts(name) != own)}


def pooled(value: Value, feed: Values) -> Array:
    """A vector for each row of the batch. Tokens are summed, less those that the mask hides."""
    array = np.atleast_2d(np.asarray(as_table(value)))
    if array.ndim == 3:
        masks = (item for name, item in feed.items() if "mask" in name.lower() and np.shape(item) == array.shape[:2])  # type: ignore[arg-type]
        array = array.sum(axis=1, dtype=np.float64, where=np.asarray(next(masks, 1))[..., None] != 0)
    return array.reshape(len(array), math.prod(array.shape[1:]))


def _finite(vectors: Array) -> Array:
    return np.asarray(np.nan_to_num(vectors.astype(np.float64), copy=False, nan=0, posinf=0, neginf=0))


def _cosines(mine: Array, theirs: Array) -> Array:
    """Of each row, summed a piece at a time. Equal rows give exactly 1, and one that is all zero gives 0."""
    sums, differs = np.zeros((3, len(mine))), np.zeros(len(mine), bool)
    for start, parts in pieces(mine, theirs):
        one, other = map(_finite, parts)
        rows = slice(first := start // mine.shape[1], first + len(one))
        sums[:, rows] += [(a * b).sum(axis=1) for a, b in ((one, other), (one, one), (other, other))]
        differs[rows] |= (one != other).any(axis=1)
    lengths = np.sqrt(sums[1]) * np.sqrt(sums[2])
    return np.asarray(np.where(differs, np.minimum(sums[0] / np.where(lengths > 0, lengths, 1), 1), 1))


def _unit(vectors: Array) -> Array:
    lengths = np.sqrt(np.square(finite := _finite(vectors)).sum(axis=1, keepdims=True))
    return np.asarray(finite / np.where(lengths > 0, lengths, 1), np.float32)


@dataclass
class Measurement:
    measure: Agreed
    count: int = 0
    hits: int = 0
    baseline_hits: int = 0
    lost: int = 0
    """The labels that the baseline had right, and this has not."""
    lowest: float = 1
    vectors: dict[bytes, Array] = field(default_factory=dict)
    """The baseline's and the target's, by the hash of the first: a repeated sample is not its own neighbour."""

    def add(self, sample: Sample, mine: list[Values], theirs: list[Values] | None) -> bool:
        """Returns whether this sample differs by the measure. Both sides have the same shapes."""
        name, metric = str(self.measure.output), self.measure.metric
        if metric == "accuracy":
            return self._add_answers(sample, classes(mine[-1][name], name), classes((theirs or mine)[-1][name], name))
        if theirs is None or name not in theirs[0]:
            return False
        calls = [(feed, one[name], other[name]) for feed, one, other in zip(sample.calls, mine, theirs, strict=True)]
        if metric in ("cosine", "neighbours"):
            pairs = [(pooled(one, feed), pooled(other, feed)) for feed, one, other in calls]
            # The direction of a single number is only its sign.
            return sum(self._add_vectors(*pair) for pair in pairs if pair[0].shape[1] > 1) > 0
        if metric == "tokens":
            equal = np.array([all(classes(one, name)[-1] == classes(other, name)[-1] for _, one, other in calls)])
        else:
            equal = np.concatenate([classes(one, name) == classes(other, name) for _, one, other in calls])
        self.count, self.hits = self.count + equal.size, self.hits + int(equal.sum())
        return not equal.all()

    def _add_answers(self, sample: Sample, mine: Array, theirs: Array) -> bool:
        right, were_right = (
            [label_text(a) == b for a, b in zip(side, sample.labels, strict=False)] for side in (mine, theirs)
        )
        self.count += len(right)
        self.hits, self.baseline_hits = self.hits + sum(right), self.baseline_hits + sum(were_right)
        lost = sum(before and not now for now, before in zip(right, were_right, strict=True))
        self.lost += lost
        return lost > 0

    @property
    def has_risen(self) -> bool:
        """Whether more labels are right than on the baseline, as chance would make them once in two hundred times."""
        rise = self.hits - self.baseline_hits if self.measure.metric == "accuracy" else 0
        return rise > _BEYOND_CHANCE * math.sqrt(rise + 2 * self.lost) if rise > 0 else False

    @property
    def has_fallen(self) -> bool:
        fall = self.baseline_hits - self.hits
        return self.measure.metric == "accuracy" and fall > (self.measure.most_drop or 0) * self.count

    def _add_vectors(self, mine: Array, theirs: Array) -> bool:
        cosines = _cosines(mine, theirs)
        self.count, self.lowest = self.count + len(mine), min(self.lowest, float(cosines.min(initial=1)))
        if self.measure.metric == "cosine":
            return bool((cosines < (self.measure.at_least or 0)).any())
        for pair in np.stack([_unit(theirs), _unit(mine)], axis=1):
            self.vectors[hashlib.blake2b(pair[0].tobytes(), digest_size=12).digest()] = pair
        self._thin(MOST_VECTORS * 5 // 4)
        return False

    def _thin(self, beyond: int) -> None:
        if len(self.vectors) > beyond:
            self.vectors = {key: self.vectors[key] for key in sorted(self.vectors)[:MOST_VECTORS]}

    def join(self, other: Measurement) -> None:
        self.count, self.hits, self.baseline_hits = (
            getattr(self, n) + getattr(other, n) for n in ("count", "hits", "baseline_hits")
        )
        self.lost += other.lost
        self.lowest, self.vectors = min(self.lowest, other.lowest), {**self.vectors, **other.vectors}

    def result(self, has_baseline: bool) -> Agreed:
        """Its value is None where there was too little to measure."""
        found = self.measure.model_copy(update={"count": self.count})
        if found.metric == "neighbours":
            self._thin(MOST_VECTORS)
            found.count = len(self.vectors)
            found.value = _overlap([self.vectors[key] for key in sorted(self.vectors)], found.k or 10)
        elif self.count:
            found.value = self.lowest if found.metric == "cosine" else self.hits / self.count
            found.baseline_value = (
                self.baseline_hits / self.count if found.metric == "accuracy" and has_baseline else None
            )
        return found


def _overlap(pairs: list[Array], k: int) -> float | None:
    # With no more than k others, every sample has the same neighbours whatever the vectors are.
    if len(pairs) <= k + 1 or len({pair.shape for pair in pairs}) > 1:
        return None
    sides, shared = np.stack(pairs, axis=1), 0
    for start in range(0, len(pairs), _ROWS_AT_ONCE):
        rows = np.arange(start, min(start + _ROWS_AT_ONCE, len(pairs)))
        nearest = []
        for side in sides:
            similarity = side[rows] @ side.T
            similarity[np.arange(len(rows)), rows] = -np.inf
            nearest.append(np.argpartition(similarity, -k, axis=1)[:, -k:])
        both = np.sort(np.concatenate(nearest, axis=1), axis=1)
        shared += int(np.count_nonzero(both[:, 1:] == both[:, :-1]))
    return shared / (k * len(pairs))


def passes(found: Agreed) -> bool | None:
    """None where no bound can be applied."""
    verdicts = [found.value >= found.at_least] if found.value is not None and found.at_least is not None else []
    # From an accuracy that is no higher than the drop allowed, nothing could fall too far.
    if found.value is not None and found.most_drop is not None and (found.baseline_value or 0) > found.most_drop:
        verdicts.append(round((found.baseline_value or 0) - found.value, 12) <= found.most_drop)
    return all(verdicts) if verdicts else None
