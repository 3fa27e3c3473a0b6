"""The judge on evidence that is written by hand: no runtime is needed."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from onnx_matrix._compare.evidence import Asked, Evidence, Facts, Failure, Noise, Policy
from onnx_matrix._models.graph import read_graph
from onnx_matrix._models.samples import Sample
from onnx_matrix._models.traits import OpenOrder, Traits, traits_of
from onnx_matrix._reports.causes import of_accuracy
from onnx_matrix._verdict.conclusion import ruling_of
from onnx_matrix._verdict.judge import judge
from onnx_matrix._verdict.ledger import Ledger
from onnx_matrix._verdict.truth import Truth
from onnx_matrix._verdict.verdicts import was_compared
from onnx_matrix_schemas.cells import Placement
from samples import FLOAT, INT64, node, port, save

RIGHT = np.random.default_rng(0).standard_normal(64).astype("f")
IDS = Sample(({"ids": np.arange(3)},))
PLAIN = Policy(Traits())


def gave(target="new", again=None, **outputs):
    return Evidence(Asked(target), calls=[outputs], again=again and [again])


def test_expected_judges_the_outputs_that_it_gives_and_the_baseline_the_rest():
    sample, baseline = Sample(IDS.calls, {"y": RIGHT}), gave("old", y=-RIGHT, z=RIGHT)
    rulings = [
        judge(gave(y=y, z=z), baseline, sample, PLAIN).accuracy
        for y, z in ((RIGHT, RIGHT), (RIGHT, -RIGHT), (-RIGHT, RIGHT))
    ]
    assert [(item.verdict, item.reference) for item in rulings] == [
        ("match", "expected"),
        ("mismatch", "old"),
        ("mismatch", "expected"),
    ]
    assert [item.against for item in rulings[0].outputs] == ["expected", "old"]


def test_a_provider_that_starts_on_the_reference_and_not_here_is_broken():
    def status(reference_device, **asked):
        absent = Evidence(Asked("new", device="gpu", provider="cuda", **asked), Failure("skipped", "no", absent=True))
        provider = "cuda" if reference_device == "gpu" else None
        reference = Evidence(Asked("old", device=reference_device, provider=provider), facts=Facts(reference_device))
        return judge(absent, reference, IDS, PLAIN).status

    assert (status("gpu"), status("gpu", require_device=True)) == ("load_error", "load_error")
    assert (status("cpu"), status("cpu", require_device=True)) == ("skipped", "env_error")


def test_a_provider_that_took_nothing_is_a_fallback_for_every_caller():
    evidence = gave(y=RIGHT)
    evidence.facts = Facts("npu", provider="QNN", placement=[Placement(provider="CPUExecutionProvider", nodes=3)])
    ruling = judge(evidence, gave("old", y=RIGHT), IDS, PLAIN)
    assert (ruling.status, ruling.cause, ruling.accuracy) == ("fallback", "no_node", None)


def test_only_a_random_operator_excuses_an_output_that_does_not_repeat():
    unsteady = gave(y=RIGHT, z=RIGHT, again={"y": -RIGHT, "z": RIGHT})
    alone = judge(unsteady, None, IDS, PLAIN).accuracy
    assert (alone.verdict, alone.cause, alone.reference) == ("mismatch", "unrepeatable", "itself")
    assert of_accuracy(alone).startswith("on call 2, which repeats an earlier feed, y: ")
    drawn = judge(unsteady, gave("old", y=RIGHT, z=RIGHT), IDS, Policy(Traits(random=frozenset("y")))).accuracy
    assert (drawn.verdict, drawn.cause, was_compared(drawn)) == ("unchecked", "random", True)


def test_a_label_that_agrees_beside_scores_of_nan_is_not_a_comparison():
    outputs = {"label": np.int64([0]), "scores": RIGHT * np.nan}
    accuracy = judge(gave(**outputs), gave("old", **outputs), IDS, PLAIN).accuracy
    assert (accuracy.verdict, accuracy.cause, was_compared(accuracy)) == ("unchecked", "all_nan", False)


@pytest.mark.parametrize(("error", "cause"), [(0.023, "rounding"), (0.2, "values"), (np.nan, "not_finite")])
def test_a_change_of_the_size_of_the_baselines_own_noise_is_rounding_and_still_a_mismatch(error, cause):
    baseline = gave("old", y=RIGHT)
    baseline.noise = [Noise("unoptimised", {"y": 0.017})]
    accuracy = judge(gave(y=RIGHT + np.float32(error)), baseline, IDS, Policy(Traits(quantised=True))).accuracy
    assert (accuracy.verdict, accuracy.cause) == ("mismatch", cause)


def ledger_of(pairs):
    ledger = Ledger(PLAIN, len(pairs))
    for place, (old, new) in enumerate(pairs):
        baseline, evidence, sample = gave("old", y=old), gave(y=new), Sample(IDS.calls, source=str(place))
        ledger.add(place, sample, judge(evidence, baseline, sample, PLAIN), evidence, baseline)
    return ledger


@given(st.lists(st.sampled_from([0, 0, 1e-6, 0.5, 2, np.nan]), min_size=1, max_size=12), st.randoms())
def test_reordering_repeating_or_splitting_samples_changes_no_verdict(errors, chance):
    def added_up(*parts):
        ledger, *others = (ledger_of([(RIGHT, RIGHT + np.float32(error)) for error in part]) for part in parts)
        for other in others:
            ledger.merge(other)
        accuracy, totals = ruling_of(ledger).accuracy, ledger.totals()
        return accuracy.verdict, accuracy.max_abs_error, totals.samples.differed / totals.planned

    assert added_up(errors) == added_up(chance.sample(errors * 2, 2 * len(errors))) == added_up(errors[1:], errors[:1])
    assert (added_up(errors)[0] == "match") == all(error < 0.1 for error in errors)


def test_a_graphs_traits(tmp_path):
    nodes = [
        node("TopK", ["x", "k"], ["top", "places"], sorted=0),
        node("Softmax", ["top"], ["shares"]),
        node("Gather", ["x", "places"], ["rows"]),
        node("ReduceSum", ["top"], ["total"]),
        node("RandomNormalLike", ["x"], ["noise"]),
        node("Add", ["x", "noise"], ["present.0.key"]),
    ]
    outputs = [
        port("places", INT64, None),
        *(port(name, FLOAT, None) for name in ("shares", "rows", "total", "present.0.key")),
    ]
    traits = traits_of(read_graph(save(tmp_path / "m.onnx", nodes, [port("x", FLOAT, [9, 9])], outputs, k=[3])))
    assert traits.open_orders == (OpenOrder(("places", "shares"), -1, ("rows",)),)
    assert traits.random == traits.state == {"present.0.key"}


@pytest.mark.parametrize(
    ("old", "new", "cosine"),
    [
        (RIGHT, -RIGHT, -1),
        (np.array(1, "f"), np.array(2, "f"), None),
        (np.array(["a"], object), np.array(["b"], object), None),
        ([RIGHT, RIGHT[:3]], [-RIGHT, RIGHT[:3]], None),
        ({"a": np.array(1, "f")}, {"a": np.array(2, "f")}, None),
    ],
)
def test_a_cosine_is_suggested_only_for_tensors_of_floats(old, new, cosine):
    ledger = ledger_of([(old, new)])
    assert ruling_of(ledger).is_finding
    assert (round(ledger.pooled["y"].lowest) if "y" in ledger.pooled and ledger.pooled["y"].count else None) == cosine


def refereed(baseline, candidate, truth=RIGHT, wide=None, policy=PLAIN):
    """The ruling on each side."""
    other = {"wide": [{"y": truth if wide is None else wide}]}
    known = Truth([{"y": truth}], lambda rounding: other.get(rounding, other["wide"]), seconded={"y"})
    old, new = gave("old", y=baseline), gave(y=candidate)
    return [judge(side, old, IDS, policy, known).accuracy for side in (old, new)]


@pytest.mark.parametrize(
    ("old", "new", "rulings"),
    [
        (0, 0, [("match", "right"), ("match", "right")]),
        (0, 1, [("match", "right"), ("mismatch", "wrong")]),
        (1, 0, [("mismatch", "wrong"), ("match", "right")]),
        (1, 1, [("mismatch", "wrong"), ("mismatch", "wrong")]),
        (1, 2, [("mismatch", "wrong"), ("mismatch", "wrong")]),
        # A few tolerances away is in doubt, and left to the baseline.
        (1e-3, 1e-3, [("unchecked", None), ("match", None)]),
        (0, 1e-3, [("match", "right"), ("mismatch", None)]),
    ],
)
def test_the_truth_decides_each_side(old, new, rulings):
    found = refereed(RIGHT + np.float32(old), RIGHT + np.float32(new))
    assert [(item.verdict, item.truth) for item in found] == rulings
    assert found[1].outputs[0].as_on_baseline == (old == new == 1)


@pytest.mark.parametrize(("error", "verdict"), [(0.02, "match"), (0.07, "mismatch"), (2, "mismatch")])
def test_rounding_passes_if_it_is_about_as_near_to_the_truth(error, verdict):
    _, found = refereed(RIGHT - np.float32(0.02), RIGHT + np.float32(error), wide=RIGHT + np.float32(0.02))
    assert (found.verdict, found.outputs[0].by_rounding) == (verdict, verdict == "match")


def test_a_class_that_rounding_can_change_has_no_truth_and_stays_a_mismatch():
    old, new = refereed(np.int64([1]), np.int64([2]), truth=np.int64([2]), wide=np.int64([3]))
    assert (old.truth, new.verdict, new.truth) == (None, "mismatch", None)
