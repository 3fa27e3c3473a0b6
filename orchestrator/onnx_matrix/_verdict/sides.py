"""Which side of a mismatch is the wrong one, by the word of independent witnesses."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal

from onnx_matrix._verdict.judge import Ruling
from onnx_matrix_schemas.results import Testimony

_MUCH_NEARER = 10


def testimony(witness: str, rulings: Mapping[str, Ruling]) -> Testimony:
    """``rulings`` holds each side, judged against the witness."""
    agreeing = [side for side, ruling in rulings.items() if ruling.verdict == "match"]
    if agreeing:
        return (
            Testimony(witness=witness, outcome="both")
            if agreeing[1:]
            else Testimony(witness=witness, outcome="sided", agrees_with=agreeing[0])
        )
    accuracies = {
        side: ruling.accuracy
        for side, ruling in rulings.items()
        if ruling.accuracy and ruling.accuracy.cause == "values"
    }
    distances = {side: accuracy.max_abs_error for side, accuracy in accuracies.items() if accuracy.max_abs_error}
    is_clear = len(distances) == 2 and max(distances.values()) > _MUCH_NEARER * min(distances.values())
    nearer = min(distances, key=distances.__getitem__) if is_clear else None
    return Testimony(witness=witness, outcome="neither", agrees_with=nearer, distances=distances)


def wrong_side(testimonies: Sequence[Testimony], target: str) -> Literal["target", "baseline"] | None:
    """None unless a witness takes a side and none takes the other: runtimes can share a fault."""
    supported = {item.agrees_with for item in testimonies if item.agrees_with}
    return None if len(supported) != 1 else "baseline" if target in supported else "target"
