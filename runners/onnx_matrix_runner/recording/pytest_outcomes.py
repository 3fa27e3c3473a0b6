"""A pytest plug-in that tells the parent how each test ended, at once, so that a crash loses nothing."""

from __future__ import annotations

import atexit
import os
import sys
import time
from collections import Counter
from typing import Any

from .presence import note

_PATH = os.environ.get("ONNX_MATRIX_EVENTS", "")
_subtests: Counter[str] = Counter()
_BEGAN_NS = time.time_ns()
# Files are stamped by a clock that lags by a tick.
_TICK_S = 0.02
# The parent compares what a script prints and writes around pytest, and not pytest's own report.
os.write(1, b"\x1eonnx-matrix: pytest begins\n")


def pytest_configure() -> None:
    # A pytest that a test starts is not the suite, and a worker of xdist reports through its controller.
    others = [name for name in os.environ.pop("PYTEST_PLUGINS", "").split(",") if name not in ("", __name__)]
    if others:
        os.environ["PYTEST_PLUGINS"] = ",".join(others)
    note(_PATH, "suite", None)


@atexit.register  # For a pytest that fails before it is configured.
def _end() -> None:
    atexit.unregister(_end)
    sys.stdout.flush()
    os.write(1, b"\x1eonnx-matrix: pytest ends\n")
    note(_PATH, "in_pytest", [_BEGAN_NS, time.time_ns()])
    time.sleep(_TICK_S)


def pytest_unconfigure() -> None:
    _end()


def pytest_runtest_logstart(nodeid: str) -> None:
    note(_PATH, "test", [nodeid, "started", ""])


def pytest_runtest_logreport(report: Any) -> None:
    name = report.nodeid
    if hasattr(report, "context"):
        _subtests[name] += 1
        name += f" (subtest {_subtests[name]})"
    if report.when == "call" or not report.passed:
        note(_PATH, "test", [name, report.outcome, _error_in(report)])


def pytest_sessionfinish(session: Any, exitstatus: int) -> None:
    if session.shouldfail or session.shouldstop or exitstatus == 2:
        note(_PATH, "cut_short", None)


def pytest_collectreport(report: Any) -> None:
    if not report.passed:
        note(_PATH, "test", [report.nodeid, report.outcome, _error_in(report)])


def pytest_warning_recorded(warning_message: Any) -> None:
    note(_PATH, "warning", f"{warning_message.category.__name__}: {warning_message.message}")


def _error_in(report: Any) -> str:
    if not report.failed:
        return ""
    crash = getattr(report.longrepr, "reprcrash", None)
    lines = crash.message.splitlines()[:1] if crash else report.longreprtext.strip().splitlines()[-1:]
    return "".join(lines).removeprefix("E ").strip()[:1000]
