"""Compares one call's outputs with a reference: structure, type and shape first, then the values."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from onnx_matrix._compare.evidence import Policy
from onnx_matrix._compare.floats import Pair, Rules, compare_floats, long_row_cosine, overshoot, worst_element
from onnx_matrix._compare.order import in_one_order
from onnx_matrix._compare.tolerance import PROBE_TAIL, largest_counted, precision_of
from onnx_matrix._models.tensors import (
    Array,
    Value,
    Values,
    element_type_of,
    holds_floats,
    is_float,
    kind_of,
    type_name,
)
from onnx_matrix._system.pieces import PIECE, pieces
from onnx_matrix._system.text import WITHHELD
from onnx_matrix_schemas.cells import Difference, OutputAccuracy
from onnx_matrix_schemas.matrix import Limits

# What the standard's own test runner allows.
_DATA_SET_RTOL, _DATA_SET_ATOL = 1e-3, 1e-7
_WORST_FIRST = ("mismatch", "match", "unchecked")


def compare(actual: Values, reference: Values, policy: Policy, from_data_set: bool = False) -> list[OutputAccuracy]:
    """One result for each output that ``reference`` has."""
    comparing = _Comparing(policy, from_data_set)
    with np.errstate(all="ignore"):
        results = {
            name: comparing.values(name, value, reference[name]) for name, value in actual.items() if name in reference
        }
        for order in policy.traits.open_orders:
            names = [name for name in (*order.along, *order.moved) if name in results]
            if any(results[name].verdict == "mismatch" for name in names):
                got, wanted = (
                    in_one_order({name: side[name] for name in names}, order) for side in (actual, reference)
                )
                results.update({name: comparing.values(name, got[name], wanted[name]) for name in names})
    return list(results.values())


def largest_overshoot(got: Value, wanted: Value, policy: Policy) -> float:
    """By the default limits, for floats of one structure."""
    got, wanted = as_table(got), as_table(wanted)
    if isinstance(got, list) and isinstance(wanted, list):
        return max((largest_overshoot(*pair, policy) for pair in zip(got, wanted, strict=True)), default=0)
    if not (holds_floats(got) and holds_floats(wanted) and got.size):
        return 0
    rules = Rules(precision_of(element_type_of(got.dtype), policy.traits.half_type), Limits())
    with np.errstate(all="ignore"):
        return max(overshoot(one, other, rules) for _, (one, other) in pieces(got, wanted))


def worst_of(parts: Sequence[OutputAccuracy], name: str = "") -> OutputAccuracy:
    """The first with the worst verdict, and the worst figures of all."""
    if len(parts) == 1:
        return parts[0]

    def known(figures: Iterable[float | None]) -> list[float]:
        return [figure for figure in figures if figure is not None]

    lead = min(
        parts, key=lambda part: _WORST_FIRST.index(part.verdict), default=OutputAccuracy(name=name, verdict="match")
    )
    errors = ("max_abs_error", "max_rel_error", "rms_error")
    figures = {key: max(known(getattr(part, key) for part in parts), default=None) for key in errors}
    return lead.model_copy(update={**figures, "cosine": min(known(part.cosine for part in parts), default=None)})


def as_table(value: Value) -> Value:
    """A map, or a ZipMap's maps with the same keys, as a tensor with a column for each key. Others as they are."""
    rows = value if isinstance(value, list) else [value]
    maps = [row for row in rows if isinstance(row, dict)]
    if not maps or len(maps) < len(rows) or any(row.keys() != maps[0].keys() for row in maps):
        return value
    table = np.array([[row[key] for key in keys_of(row)] for row in maps])
    return table.astype({"f": np.float32, "U": object}.get(table.dtype.kind, table.dtype))


def keys_of(value: Value) -> list[str | int]:
    first = value[0] if isinstance(value, list) and value else value
    return sorted(first, key=lambda key: (isinstance(key, str), key)) if isinstance(first, dict) else []


class _Comparing:
    def __init__(self, policy: Policy, from_data_set: bool) -> None:
        self._policy, self._from_data_set = policy, from_data_set

    def values(self, name: str, got: Value, wanted: Value) -> OutputAccuracy:
        if difference := _other_structure(got, wanted):
            if difference.aspect == "keys" and not self._policy.show_data:
                difference = Difference(aspect="keys", actual=WITHHELD, reference=WITHHELD)
            return OutputAccuracy(name=name, verdict="mismatch", cause="structure", difference=difference)
        if isinstance(got, np.ndarray) and isinstance(wanted, np.ndarray):
            return self._tensors(name, got, wanted)
        if isinstance(one := as_table(got), np.ndarray) and isinstance(other := as_table(wanted), np.ndarray):
            return self.values(name, one, other)
        if isinstance(got, list) and isinstance(wanted, list):
            return worst_of([self.values(name, *pair) for pair in zip(got, wanted, strict=True)], name)
        return OutputAccuracy(name=name, verdict="match")

    def _tensors(self, name: str, got: Array, wanted: Array) -> OutputAccuracy:
        policy, element_type = self._policy, element_type_of(got.dtype)
        own = policy.own_limits(name)
        if not is_float(element_type):
            result = _in_pieces(got, wanted, functools.partial(_exact, name, own=own))
            if result.worst and got.dtype.kind in "OUS" and not policy.show_data:
                result.worst.actual = result.worst.reference = WITHHELD
            return result
        precision = precision_of(element_type, policy.traits.half_type)
        if policy.is_for_probe:
            precision = precision._replace(tail=PROBE_TAIL)
        if self._from_data_set:
            precision = precision._replace(rtol=max(precision.rtol, _DATA_SET_RTOL))
        is_state = name in policy.traits.state and not (own and own.top_k)
        rules = Rules(precision, policy.limits(name), _DATA_SET_ATOL * self._from_data_set, is_state)
        if got.size > PIECE:
            sizes = (np.abs(part.astype(np.result_type(np.float32, part.dtype))) for _, [part] in pieces(wanted))
            rules = dataclasses.replace(rules, largest=max(map(largest_counted, sizes)))
        row = next((size for size in reversed(got.shape) if size > 1), 1)
        if row > PIECE and rules.limits.cosine and not rules.limits.top_k and got.dtype.kind != "c":
            return _with_long_rows(name, got, wanted, row, dataclasses.replace(rules, cuts_rows=True))
        by_row = bool(rules.limits.cosine or rules.limits.top_k)
        return _in_pieces(got, wanted, functools.partial(compare_floats, name, rules=rules), by_row)


def _with_long_rows(name: str, got: Array, wanted: Array, row: int, rules: Rules) -> OutputAccuracy:
    result = _in_pieces(got, wanted, functools.partial(compare_floats, name, rules=rules))
    if result.verdict == "match" and result.max_abs_error:
        rows = zip(got.reshape(-1, row), wanted.reshape(-1, row), strict=True)
        cosines = [long_row_cosine(one, other, rules) for one, other in rows]
        result.cosine = min(cosines)
        if wrong := sum(cosine < (rules.limits.cosine or 0) for cosine in cosines):
            result.verdict, result.cause, result.wrong = "mismatch", "cosine", wrong
    return result


def _in_pieces(
    got: Array, wanted: Array, compare_piece: Callable[[Array, Array], OutputAccuracy], whole_rows: bool = False
) -> OutputAccuracy:
    parts = []
    for start, (one, other) in pieces(got, wanted, whole_rows=whole_rows):
        parts.append(part := compare_piece(one, other))
        if part.worst and one.size < got.size:
            place = start + int(np.ravel_multi_index(part.worst.index, one.shape))
            part.worst.index = [int(index) for index in np.unravel_index(place, got.shape)]
    if len(parts) == 1:
        return parts[0]
    whole = worst_of(sorted(parts, key=lambda part: (part.cause != "not_finite", -(part.max_abs_error or 0))))
    whole.size, whole.wrong = got.size, sum(part.wrong or 0 for part in parts if part.cause == whole.cause)
    if whole.rms_error:
        whole.rms_error = math.hypot(*((p.rms_error or 0) * math.sqrt((p.size or 0) / got.size) for p in parts))
    counts = zip(*(part.error_counts for part in parts), strict=True)
    whole.error_counts = [*map(sum, counts)] if whole.verdict == "mismatch" else []
    return whole


def _other_structure(got: Value, wanted: Value) -> Difference | None:
    aspects: list[tuple[str, object, object]] = [("kind", kind_of(got), kind_of(wanted))]
    if isinstance(got, np.ndarray) and isinstance(wanted, np.ndarray):
        aspects += [("type", *(type_name(element_type_of(side.dtype)) for side in (got, wanted)))]  # type: ignore[list-item]
        aspects += [("shape", list(got.shape), list(wanted.shape))]
    if isinstance(got, list) and isinstance(wanted, list):
        aspects += [("length", len(got), len(wanted))]
    aspects += [("keys", keys_of(got), keys_of(wanted))]
    differing = ((aspect, one, other) for aspect, one, other in aspects if one != other)
    return next(
        (Difference(aspect=a, actual=str(one)[:140], reference=str(other)[:140]) for a, one, other in differing), None
    )


def _exact(name: str, got: Array, wanted: Array, own: Limits | None) -> OutputAccuracy:
    wrong = badness = np.atleast_1d(got != wanted)
    result = OutputAccuracy(name=name, verdict="match", size=got.size, wrong=0)
    if got.dtype.kind not in "OUS" and got.size:
        pair = Pair(got, wanted)
        # Float64 cannot tell large integers apart, so a difference counts as at least 1.
        badness = pair.error = np.maximum(pair.error, wrong)
        pair.record_figures(result)
        # A model-wide tolerance is meant for its floats; an integer output is loosened only by its name.
        if own and (own.atol or own.rtol):
            wrong = badness > (own.atol or 0) + (own.rtol or 0) * pair.reference
    if wrong.any():
        result.verdict, result.cause, result.wrong = "mismatch", "values", int(wrong.sum())
        result.worst = worst_element(got, wanted, int(badness.argmax()))
    return result
