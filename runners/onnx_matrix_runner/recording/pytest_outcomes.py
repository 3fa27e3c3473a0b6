"""A pytest plug-in that tells the parent how each test ended, at once, so that a crash loses nothing."""

from __future__ import annotations

import os
from typing import Any

from .presence import note

_PATH = os.environ.get("ONNX_MATRIX_EVENTS", "")


def pytest_configure() -> None:
    # A pytest that a test starts is not the suite, and a worker of xdist reports through its controller.
    others = [name for name in os.environ.pop("PYTEST_PLUGINS", "").split(",") if name not in ("", __name__)]
    if others:
        os.environ["PYTEST_PLUGINS"] = ",".join(others)
    note(_PATH, "suite", None)


def pytest_runtest_logstart(nodeid: str) -> None:
    note(_PATH, "test", [nodeid, "started", ""])


def pytest_runtest_logreport(report: Any) -> None:
    if report.when == "call" or not report.passed:
        note(_PATH, "test", [report.nodeid, report.outcome, _error_in(report)])


def pytest_collectreport(report: Any) -> None:
    if report.failed:
        note(_PATH, "test", [report.nodeid, "failed", _error_in(report)])


def pytest_warning_recorded(warning_message: Any) -> None:
    note(_PATH, "warning", f"{warning_message.category.__name__}: {warning_message.message}")


def _error_in(report: Any) -> str:
    if not report.failed:
        return ""
    crash = getattr(report.longrepr, "reprcrash", None)
    lines = crash.message.splitlines()[:1] if crash else report.longreprtext.strip().splitlines()[-1:]
    return "".join(lines).removeprefix("E ").strip()[:1000]
