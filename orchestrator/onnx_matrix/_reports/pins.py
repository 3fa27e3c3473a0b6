"""The words for what pin found."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from onnx_matrix._reports.answers import PHRASES, listed
from onnx_matrix._reports.remarks import message_of
from onnx_matrix._system.processors import NATIVE
from onnx_matrix._system.text import counted, one_line
from onnx_matrix._system.toml_text import described
from onnx_matrix_schemas.cells import Cell, Remark
from onnx_matrix_schemas.results import Pin, Reason, TriedRelease

_OBSTACLES = {
    "own_interpreter": "an interpreter of your own has no other releases to try",
    "out_of_time": "the time budget ran out; run it again to go on, or raise --budget",
    "undecided": "the answer for {} is unknown; the report says how to resolve that",
    "said": "{}",
}


class Span(NamedTuple):
    """Releases in a row with one answer, for the same reasons."""

    releases: list[TriedRelease]
    why: str

    @property
    def name(self) -> str:
        first, last = self.releases[0].version, self.releases[-1].version
        return first if first == last else f"{first} to {last}"


def with_obstacle(pin: Pin, obstacle: Remark | Cell | None) -> Pin:
    if isinstance(obstacle, Cell):
        said = one_line(f"{obstacle.model} was not tested on {obstacle.target}: {message_of(obstacle)}", 600)
        return pin.model_copy(update={"unfinished": said})
    if obstacle is None:
        return pin
    key = "skipped" if obstacle.kind == "own_interpreter" else "unfinished"
    return pin.model_copy(update={key: _OBSTACLES[obstacle.kind].format(*obstacle.details)})


def title(pin: Pin) -> str:
    processors = f" ({', '.join(pin.processors)})" * (pin.processors != [NATIVE])
    return f"{pin.runtime} on {' '.join(filter(None, [pin.provider, pin.device, pin.label]))}{processors}"


def blockers(reasons: Sequence[Reason]) -> str:
    models = defaultdict(list)
    for reason in reasons:
        models[PHRASES[reason.kind] + f" on {reason.processor}" * bool(reason.processor)].append(reason.model)
    return "; ".join(f"{listed(names)}: {phrase}" for phrase, names in models.items())


def decision(pin: Pin) -> str:
    if pin.skipped:
        return f"Not searched: {pin.skipped}."
    of_those_tried = " of those tried" * bool(pin.unfinished)
    if pin.version is None:
        return f"No release{of_those_tried} suits every model, against {pin.baseline}."
    if pin.faults:
        return (
            f"No release{of_those_tried} is right. {pin.version} is the newest that is no worse than {pin.baseline}; "
            f"both have {blockers(pin.faults)}."
        )
    if pin.is_baseline and pin.without_truth:
        return (
            f"No newer release gives the outputs of {pin.version}. Which are right is not known for "
            f"{listed(pin.without_truth)}; give expected outputs, labels or tests."
        )
    if not pin.is_baseline:
        return f"{pin.version} is the newest release{of_those_tried} that suits every model, against {pin.baseline}."
    if pin.unfinished and not pin.releases:
        return f"No release newer than {pin.version} was judged."
    why = f"no newer release{of_those_tried} suits every model" if pin.releases else "no newer one was there to try"
    if pin.baseline_reasons:
        return f"{pin.version} has findings of its own ({blockers(pin.baseline_reasons)}), and {why}."
    return f"Stay on {pin.version}: {why}."


def with_workarounds(pin: Pin) -> str | None:
    if found := pin.with_workarounds:
        said = f"{found.version} suits them with {described(found.settings)}, which avoids {blockers(found.avoids)}."
        return f"{said} Every model was run with these settings."
    if stuck := next((release for release in reversed(pin.releases) if release.unavoidable), None):
        return f"No setting was found that opens a newer one. On {stuck.version}: {blockers(stuck.unavoidable)}."
    return None


def strip(pin: Pin) -> list[Span]:
    """Newest first."""

    def why(release: TriedRelease) -> tuple[str, str]:
        caveats = f"caveats: {blockers(release.caveats)}" if release.caveats else ""
        return release.answer, blockers(release.reasons) or caveats

    return [Span(list(alike), said) for (_, said), alike in itertools.groupby(pin.releases, why)][::-1]


def leftover(pin: Pin) -> str | None:
    if pin.unfinished:
        return f"Unfinished: {pin.unfinished.rstrip('.')}."
    return f"{counted(len(pin.not_tried), 'older release')} did not need trying." if pin.not_tried else None


def move(pin: Pin) -> str | None:
    if (
        pin.version is None
        or pin.unfinished
        or pin.faults
        or (pin.is_baseline and (pin.baseline_reasons or pin.without_truth))
    ):
        return None
    return f"{'stay on' if pin.is_baseline else 'move to'} {pin.version}, the newest release that suits every model"
