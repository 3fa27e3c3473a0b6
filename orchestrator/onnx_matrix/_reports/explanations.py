"""The words for what explain found, and for what it did not."""

from __future__ import annotations

from onnx_matrix._reports.causes import of_accuracy
from onnx_matrix._reports.figures import aspect_name, first_few, with_interval
from onnx_matrix._system.text import counted, one_line
from onnx_matrix._verdict.applications import TESTS
from onnx_matrix_schemas.cells import EXPECTED, ITSELF, LABELS
from onnx_matrix_schemas.results import Explanation

_NOT_FOUND = {
    "no_time": "anything: the time budget ran out; raise --budget, or choose with --model",
    "not_reproduced": "the fault itself: it did not appear again here",
    "other_file": "a release or setting to blame: it differs from {}, so the change is in the model's file",
    "stopped": "the rest, because {}",
    "own_interpreter": "the release: an interpreter of your own has no others to try",
    "release_list": "the list of releases, so only those in the matrix were tried ({})",
    "first_bad": "the first bad release ({} or earlier)",
    "releases_untried": "a good {} release ({} were not tried)",
    "releases_bad": "a good {} release (all were tried)",
    "no_release": "a good {} release (there is none)",
    "setting": "a setting that avoids it",
    "setting_no_time": "a setting that avoids it (out of time)",
    "whole_run": "a workaround: {} avoids it on this sample, but does not pass a whole run",
    "single_optimisers": "single optimisers that avoid it",
    "operator": "the operator",
    "too_large": "a reproduction (out of time, or over 1 GiB)",
    "no_part": "a reproduction (no part shows it alone)",
    "not_npz": "a reproduction (an .npz file cannot hold its values)",
    "no_recording": "a model to blame: no call of one could be recorded",
    "models_agree": "a model to blame: all {} that it ran agree on its calls, so look at how it loads and calls them",
    "only_rounding": "a fault: {} differs only by rounding, which the application passes on; give it a tolerance",
}


def data_note(survives_random: bool, is_random: bool) -> str:
    if is_random:
        return "Its weights and inputs are random; names and small constants are still yours."
    mend = (
        "--random-data replaces them, and the fault survives that."
        if survives_random
        else "the fault did not show with random ones."
    )
    return f"It holds your weights and inputs; {mend}"


def lacks_truth(found: Explanation) -> bool:
    """Whether outputs changed, and nothing says which side is right."""
    return bool(found.witnesses) and found.wrong_side is None


def put_in_words(found: Explanation) -> None:
    found.judgement = _judgement(found) if found.witnesses else None
    found.advice = _advice(found)
    found.not_found = [_NOT_FOUND[item.kind].format(*item.details) for item in found.missed]
    if name := found.passed_through:
        found.operator = f"none: the output {name} is the input itself, so copy it before the buffer is used again"
    if (details := found.workaround_details) and details.still_differs:
        details.note = f"It does not restore the old outputs; with it, {of_accuracy(details.still_differs)}."


def _judgement(found: Explanation) -> str:
    if found.wrong_side == "expected":
        return "The expected outputs are the suspect: the referee agrees with this target."
    if found.wrong_side is None:
        return "Changed. Which side is right is not known: the referee found no truth."
    first = found.witnesses[0]
    if found.is_fix:
        return f"It is a fix: by the referee's word, {found.inner_model} is wrong on the baseline, and right here."
    if first.witness == ITSELF:
        return "Worse: it differs from itself."
    by = {EXPECTED: "the expected outputs", LABELS: "your labels", TESTS: "your tests"}.get(
        first.witness, "the referee's word"
    )
    right = f" {first.agrees_with} is right." if first.agrees_with else ""
    return (
        f"{'The baseline itself is wrong' if found.wrong_side == 'baseline' else 'Worse: it is wrong'}, by {by}.{right}"
    )


def _advice(found: Explanation) -> str | None:
    if found.wrong_side == "expected":
        return "check that the expected outputs belong to this model and these inputs"
    if found.is_fix:
        return f"move to {found.first_fixed or 'this release'}, and expect the application's results to change"
    if lacks_truth(found) and found.app:
        return "to learn which side is right, run tests that assert the right results as the application"
    if lacks_truth(found):
        return 'to learn which side is right, give the model expected = "outputs.npz", or samples with labels'
    back = f" (the fault is back in {found.back_in})" if found.back_in else ""
    moves = [
        found.last_good and f"{'go back to' if found.wrong_side == 'baseline' else 'stay on'} {found.last_good}",
        found.first_fixed and f"move to {found.first_fixed}{back}",
    ]
    alone = " or ".join(filter(None, moves))
    return _or_the_workaround(alone and f"for this fault alone, {alone}", found)


def with_advice(found: Explanation) -> Explanation:
    """One that was carried on from an earlier run may have lost its own."""
    return found if found.advice or not found.signature else found.model_copy(update={"advice": _advice(found)})


def advise(found: Explanation, move: str) -> None:
    found.advice = _or_the_workaround(move, found)


def _or_the_workaround(move: str, found: Explanation) -> str | None:
    return "; or ".join(filter(None, [move, found.workaround and "use the workaround"])) or None


def lines(found: Explanation) -> list[tuple[str, str]]:
    bounds = (("last good", found.last_good), ("first bad", found.first_bad), ("first fixed", found.first_fixed))
    level = found.optimization_level and f'graph_optimization_level = "{found.optimization_level}" avoids it'
    releases = ", ".join(f"{name} {version or 'not found'}" for name, version in bounds)
    small = found.reproduction
    named = [
        ("Heavier in", found.aspect and aspect_name(found.aspect)),
        ("Release", releases if found.tried or found.last_good or found.first_bad else None),
        ("Tried", ", ".join(f"{version} {state}" for version, state in found.tried.items())),
        ("It says", found.error),
        ("Model", found.inner_model),
        ("Shown by", _shown_by(found)),
        ("Operator", _operator(found)),
        ("Optimiser", "; ".join(filter(None, [", ".join(found.optimizers), level]))),
        ("Workaround", _workaround(found)),
        ("Judgement", found.judgement and " ".join([found.judgement, *found.evidence])),
        (
            "Reproduction",
            small and f"{small.folder} ({small.nodes} of {counted(small.original_nodes, 'node')}). {small.note}",
        ),
        ("Not found", "; ".join(found.not_found)),
        ("Advice", found.advice),
    ]
    return [(name, one_line(text)) for name, text in named if text]


def in_brief(found: Explanation) -> str:
    since = found.first_bad and f"since {found.first_bad}{' at least' * (not found.last_good)}"
    cause = " ".join(filter(None, [found.operator, since])) if found.operator else since and f"S{since[1:]}"
    return " ".join(f"{part}." for part in (cause, found.advice and f"Advice: {found.advice}") if part)


def _shown_by(found: Explanation) -> str | None:
    said = f'the probe "{found.probe}"' if found.probe else found.sample
    return said and said + f", in {found.calls} calls on one session" * bool(found.calls)


def _operator(found: Explanation) -> str | None:
    nodes = first_few(found.nodes, 3)
    inside = "".join(f", in the body of {name}" for name in reversed(found.inside))
    if not found.operator or not nodes or found.operator.startswith(f"{nodes} "):
        return found.operator and found.operator + inside
    return f"{found.operator} (nodes: {nodes}){inside}"


def _workaround(found: Explanation) -> str | None:
    if not (details := found.workaround_details):
        return found.workaround
    cost = (
        f" It takes {with_interval(details.cost)} as long as {details.cost_against} without it." if details.cost else ""
    )
    tried = f" It was run on the recorded calls of {found.inner_model}, and not in the application." * found.app
    return f"{found.workaround}.{cost}{tried} {details.note or ''}".strip()
