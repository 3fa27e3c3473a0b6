"""The walk over releases, on any history of good, bad and untestable ones."""

from hypothesis import given
from hypothesis import strategies as st

from onnx_matrix._search.boundaries import find_boundaries

SIDE = st.lists(st.sampled_from(["good", "bad", "untestable"]), max_size=12)


def searched(before, after, most=100, **options):
    history, asked = {str(place): outcome for place, outcome in enumerate([*before, "bad", *after])}, []

    def test(versions):
        if len(asked) >= most:
            return {}
        asked.extend(versions)
        return {version: history[version] for version in versions}

    return find_boundaries([*history], str(len(before)), {}, test, **options), asked


def nearest_good(before, after):
    older = [str(place) for place, outcome in enumerate(before) if outcome == "good"]
    newer = [str(place) for place, outcome in enumerate(after, len(before) + 1) if outcome == "good"]
    return (older[-1] if older else None), (newer[0] if newer else None)


@given(SIDE, SIDE)
def test_the_nearest_good_release_on_each_side_is_found_and_none_is_tried_twice(before, after):
    found, asked = searched(before, after)
    assert (found.older.good, found.newer.good) == nearest_good(before, after)
    assert int(found.older.bad) == [*before, "bad"].index("bad", int(found.older.good or 0))
    assert bool(found.back_in) == ("good" in after and after[-1] == "bad")
    assert len(asked) == len(set(asked))


@given(SIDE, SIDE, st.integers(0, 12), st.booleans())
def test_a_search_that_is_cut_short_or_samples_names_no_wrong_boundary(before, after, most, is_costly):
    found, _ = searched(before, after, most, is_costly=is_costly)
    for side, nearest in zip(found[:2], nearest_good(before, after), strict=True):
        assert side.good == (nearest if side.is_walked else None)


def test_a_costly_test_samples_releases_that_may_all_be_bad():
    found, asked = searched(["bad"] * 12, [], is_costly=True)
    assert (len(asked), found.older.is_walked, found.older.untried) == (3, False, 9)
