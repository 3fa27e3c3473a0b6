"""The words for what tune found."""

from __future__ import annotations

from collections.abc import Mapping

from onnx_matrix._reports.figures import milliseconds, with_interval
from onnx_matrix._runtimes.errors import gist
from onnx_matrix._system.text import counted
from onnx_matrix._system.toml_text import described
from onnx_matrix_schemas.cells import Comparison, Latency
from onnx_matrix_schemas.results import Recommendation, Tuned


def outcome(result: Tuned, untried: int, checkable: bool) -> str:
    defaults, said = result.trials[0], []
    if defaults.status != "ok":
        said.append(f"The defaults fail here ({defaults.status}: {gist(defaults.message or '')}).")
    elif not result.settings:
        said.append(
            f"Nothing beats the defaults, among {counted(len(result.trials) - 1, 'other combination')}. Keep them."
        )
    if result.settings and result.ratio:
        ratio = with_interval(Comparison(ratio=result.ratio, interval=result.interval))
        right = "" if defaults.status == "ok" else ", and its values are right"
        said.append(f"With {described(result.settings)} it takes {ratio} as long as with the defaults{right}.")
    elif result.settings:
        said.append(f"With {described(result.settings)} it runs, in {milliseconds(result.p50_ms or 0)}.")
    said += [f"The budget left {untried} untried."] if untried else []
    return " ".join(said if checkable else [*said, "The outputs could not be compared, so precision was left alone."])


def not_tuned(why: str) -> str:
    return f"Not tuned: {why}."


def between_versions(model: str, runtime: str, best: Mapping[str, Mapping[str, object]]) -> str:
    listed = {target: described(settings) for target, settings in best.items()}
    if len(set(listed.values())) == 1:
        return f"{model}: the best settings are the same on each {runtime} target."
    return f"{model}: the best settings differ. {'; '.join(f'{name}: {text}' for name, text in listed.items())}."


def no_recommendation(outside: int, failure: Exception | None = None) -> str:
    return (
        f"The last timing failed: {failure}."
        if failure
        else f"No target runs it within the tolerance.{_left_out(outside)}"
    )


def recommendation(
    chosen: Recommendation, precision: str, latency: Latency, rival: tuple[str, str] | None, others: int, outside: int
) -> str:
    """``rival`` is the precision and target that it beat."""
    said = f"Run {precision} on {chosen.target} with {described(chosen.settings)}: {milliseconds(latency.p50_ms)}"
    if rival:
        said += f", {with_interval(latency)} the time of tuned {' on '.join(rival)}"
    elif others:
        said += "; no other target or precision was shown to be faster"
    return f"{said}.{_left_out(outside)}"


def _left_out(outside: int) -> str:
    return f" {counted(outside, 'option')} fell outside the tolerance against float32." if outside else ""
