"""How what an application prints and writes is compared, and what is masked in it."""

import io
import json
import tarfile
import uuid
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from onnx_matrix._compare.written import Steady, written
from onnx_matrix_schemas.matrix import Limits


def read(content):
    return written(content if isinstance(content, bytes) else content.encode(), str)


def differences(baseline, candidate, **limits):
    runs = [*map(read, baseline if isinstance(baseline, list) else [baseline])]
    return [(change.was, change.now) for change in Steady(runs, Limits(**limits)).differences(read(candidate)).values()]


@pytest.mark.parametrize(
    ("was", "now"),
    [
        ("score 0.83421134", "score 0.83421140"),
        ("score=0.8342,", "score=0.8343,"),
        ("===== cat =====", "====== cat ======"),
        ("[0.5        0.25       1.e-09]", "[0.50000006 0.25 -2.e-09 ]"),
        ("[1.5 2.5\n 3.5]", "[1.5\n 2.5\n 3.5]"),
        ('{"a": 1, "b": [0.30000001]}', '{\n "b": [0.3],\n "a": 1.0\n}'),
        ("a,b\r\n1,0.1000001\r\n", "a,b\n1,0.1\n"),
        ("1.25\n" * 200 + "0.12", "1.25\n" * 200 + "0.13"),
        ("1.25 " * 200 + "0.12", "1.25 " * 200 + "0.13"),
    ],
)
def test_last_digits_and_layout_are_no_difference(was, now):
    assert differences(was, now) == []


@pytest.mark.parametrize(
    ("was", "now", "found"),
    [
        ("accuracy 0.9", "accuracy 0.8", ("0.9", "0.8")),
        ("count 100000", "count 100001", ("100000", "100001")),
        ("p 0.5", "p -0.5", ("0.5", "-0.5")),
        ("p 0.5", "p nan", ("0.5", "nan")),
        ("x 1000000.0 p 0.01", "x 1000000.0 p 0.02", ("0.01", "0.02")),
        ("[281. 0.5]", "[282. 0.5]", ("281.", "282.")),
        ("#1 @ 0", "#1 @ 1", ("0", "1")),
        ("the cat", "the dog", ("cat", "dog")),
        ("cat ====", "cat =====", ("====", "=====")),
        ("film ★★★★", "film ★★★★★", ("★★★★", "★★★★★")),
        ("speech at 1.2 s", "speech at 3.4 s", ("1.2", "3.4")),
        ("a\nb", "a", ("b", "")),
        ("a", "a b", ("", "b")),
        ("hello, world", "hello,world", ("world", "world")),
    ],
)
def test_a_change_of_result_is_found(was, now, found):
    assert differences(was, now) == [found]


def test_a_tolerance_holds_for_numbers_in_text():
    assert differences("p 0.5", "p 0.51", rtol=0.05) == [] != differences("p 0.5", "p 0.6", rtol=0.05)


def test_only_what_varies_is_masked():
    runs = [f"2026-01-0{n} 10:00:0{n} job {'ab' * n}7: cat 0.9{n}01, took 0.0{n}s" for n in (1, 2)]
    later = "2027-02-03 11:11:11 job 12x9z: cat 0.9301, took 55.1s"
    assert differences(runs, later) == []
    assert differences(runs, later.replace("cat", "dog")) == [("cat", "dog")]
    assert differences(runs, later.replace("0.9301", "0.1")) == [("0.9101", "0.1")]


@pytest.mark.parametrize("label", ["sentiment", "time=0.52s acc=", "candidate"])
def test_a_noisy_score_is_not_taken_for_a_time(label):
    assert differences([f"{label} 0.901", f"{label} 0.903"], f"{label} 0.1") == [("0.901", "0.1")]


@pytest.mark.parametrize("line", ["cat, using {} kB", "cat peak_rss_mb={}", "cat, memory usage: {}"])
def test_a_size_of_memory_that_varies_is_masked_whole(line):
    assert differences([line.format(56816), line.format(56820)], line.format(51000)) == []


def test_the_number_of_the_release_is_no_difference():
    steady = Steady([read("needs 1.24.4\nnumpy 1.26.0\nruns v1.24.4 (1.24)")], Limits())
    assert steady.differences(read("needs 1.24.4\nnumpy 1.26.0\nruns v1.26.0 (1.26)"), ("1.24.4", "1.26.0")) == {}


def test_lines_that_come_in_any_order_are_still_compared():
    runs = ["a.png cat\nb.png dog\nc.png owl", "c.png owl\na.png cat\nb.png dog"]
    assert differences(runs, "b.png dog\nc.png owl\na.png cat") == []
    assert differences(runs, "b.png cat\nc.png owl\na.png cat") == [("dog", "cat")]


def test_lines_in_any_order_are_not_sorted_by_a_random_id():
    def printed(*rows):
        return "\n".join(f"{uuid.uuid4()},{row}" for row in rows)

    runs = [printed("1,cat", "2,dog", "3,owl"), printed("3,owl", "1,cat", "2,dog")]
    assert differences(runs, printed("2,dog", "3,owl", "1,cat")) == []
    assert differences(runs, printed("2,cat", "3,owl", "1,cat")) == [("dog", "cat")]


@pytest.mark.parametrize(
    ("runs", "has_results"),
    [
        (["", ""], False),
        (["done in 0.5 s", "done in 0.6 s"], False),
        (["loading\nresult: 0.31", "loading\nresult: 0.77"], False),
        (["cat in 0.5 s", "cat in 0.6 s"], True),
        (["request 8f3a: [0, 1]", "request 77c1: [0, 1]"], True),
    ],
)
def test_what_is_left_after_masking(runs, has_results):
    assert Steady([*map(read, runs)], Limits()).has_results == has_results


def saved(**arrays):
    np.savez(buffer := io.BytesIO(), **arrays)
    return buffer.getvalue()


@pytest.mark.parametrize("axis", [0, 1])
def test_times_in_an_array_do_not_mask_the_labels_beside_them(axis):
    def table(labels, seed):
        return saved(table=np.stack([labels, np.random.default_rng(seed).uniform(20, 90, 3)], axis))

    runs = [table([0, 1, 0], seed) for seed in (0, 1)]
    assert differences(runs, table([0, 1, 0], 2)) == []
    assert differences(runs, table([0, 1, 1], 2)) == [("0.0", "1.0")]
    assert Steady([*map(read, runs)], Limits()).count_at(("array", "table")) == 3


def test_arrays_get_the_judges_tolerances():
    x, labels = np.linspace(-1, 1, 50, dtype="f"), np.arange(3)
    assert differences(saved(x=x, k=labels), saved(k=labels, x=x + np.float32(1e-6))) == []
    assert len(differences(saved(x=x, k=labels), saved(x=x * 1.01, k=labels[::-1]))) == 2
    assert differences(saved(x=x, k=labels), saved(x=x)) == [("int64 [3]", "absent")]


def zipped(year, text):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(zipfile.ZipInfo("labels.csv", (year, 1, 1, 0, 0, 0)), text)
    return buffer.getvalue()


def tarred(time, text):
    member = tarfile.TarInfo("labels.csv")
    member.size, member.mtime = len(text), time
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        archive.addfile(member, io.BytesIO(text.encode()))
    return buffer.getvalue()


@pytest.mark.parametrize("packed", [zipped, tarred])
def test_an_archive_is_compared_by_what_it_holds(packed):
    assert differences(packed(2025, "0,0.5"), packed(2026, "0,0.5000001")) == []
    assert differences(packed(2025, "0,0.5"), packed(2026, "1,0.5")) == [("0", "1")]


TEXT = st.text('ab #@1.0e-:\n[{,"', max_size=30)


@given(TEXT, TEXT)
def test_any_two_texts_can_be_compared_and_a_run_that_was_seen_is_no_difference(one, other):
    assert differences([one, other], other) == differences([one, other], one) == []
    Steady([read(one), read(other)], Limits()).has_results  # noqa: B018


@given(st.lists(st.integers(-99, 99), min_size=1), st.data())
def test_any_changed_integer_is_found(values, data):
    changed = [*values]
    changed[data.draw(st.integers(0, len(values) - 1))] += 1
    assert differences(str(values), str(changed)) and differences(json.dumps({"y": values}), json.dumps({"y": changed}))
