"""How each test of a suite ended on a candidate, beside the baseline."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from onnx_matrix._compare.written import as_on_the_baseline
from onnx_matrix._verdict.app_runs import AppRun
from onnx_matrix_schemas.cells import (
    Tests,
)


def _with_ids_of(baseline: AppRun, run: AppRun) -> AppRun:
    ended = run.tests or {}
    names = as_on_the_baseline(ended, baseline.tests or (), (baseline.release, run.release))
    return replace(run, tests=dict(zip(names, ended.values(), strict=True)))


def tests_of(own: Sequence[AppRun], theirs: Sequence[AppRun]) -> tuple[Tests | None, bool]:
    """Also whether a test that never fails on the baseline ended otherwise only some of the time."""
    if not own or all(run.tests is None for run in (*own, *theirs)):
        return None, False
    tests, is_wavering = Tests(), False
    own = [_with_ids_of(theirs[0], run) for run in own] if theirs else own
    for name in dict.fromkeys(name for run in (*theirs, *own) for name in run.tests or ()):
        mine, usual = ([(run.tests or {}).get(name, ("absent", "")) for run in side] for side in (own, theirs))
        now, was = {outcome for outcome, _ in mine}, {outcome for outcome, _ in usual}
        if len(was) > 1:
            tests.flaky += [name] if "absent" not in was else []
        elif now == {"passed"}:
            tests.passed += 1
            tests.fixed += [name] if was == {"failed"} else []
        elif now == {"failed"} and theirs and was != {"failed"}:
            tests.newly_failing[name] = mine[0][1]
        elif was == {"passed"} and "passed" not in now:
            tests.no_longer_run.append(name)
        elif was == {"passed"} or ("failed" in now and theirs and was != {"failed"}):
            is_wavering = True
        elif "failed" in now:
            tests.failing.append(name)
        elif now == {"skipped"}:
            tests.skipped.append(name)
    return tests, is_wavering
