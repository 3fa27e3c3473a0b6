"""Reads what one run left: how it ended, and what it used."""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from onnx_matrix._apps.running import Finished
from onnx_matrix._compare.evidence import Failure
from onnx_matrix._plan.targets import Target
from onnx_matrix._system import limits
from onnx_matrix._system.process import signal_name
from onnx_matrix._system.text import WITHHELD, one_line, scrub
from onnx_matrix._verdict.app_runs import AppRun
from onnx_matrix_schemas.cells import Remark, Status

_WARNING = re.compile(r"(?i)warn|deprecat|\[[WE]:")
_PLACE_OF_A_WARNING = re.compile(r"^\S+:\d+: |^.*?(?=\[[WE]:)")
_QUOTED = re.compile(r"""(?<!\w)(["']).*?\1(?!\w)""")
_EXCEPTION = re.compile(r"(?m)^[\w.]+(?:Error|Exception|Fail|Argument|Graph|Implemented)\b.*")
_LACKING = re.compile(r"ModuleNotFoundError: No module named '(\w+)'")
_PYTEST_RAN = (0, 1, 2, 5)
_STOPPED: dict[str, Status] = {"timeout": "timeout", "flood": "run_error", "out_of_memory": "out_of_memory"}
Events = defaultdict[str, list[Any]]


def events_in(path: Path) -> Events:
    events: Events = defaultdict(list)
    if not path.exists():
        return events
    for line in path.read_bytes().splitlines():
        with contextlib.suppress(ValueError):  # A process may be killed in the middle of a line.
            event, value = json.loads(line)
            events[event].append(value)
    return events


def read_run(done: Finished, events: Events, stderr: str, target: Target, venv: Path, show_data: bool) -> AppRun:
    run = AppRun(exit_code=done.code, wall_ms=done.wall_ms, cpu_ms=done.cpu_ms, import_ms=sum(events["imported"]))
    run.peak_memory_mb = max(filter(None, events["exiting"]), default=None)
    warned = (line for line in scrub(stderr).splitlines() if _WARNING.search(line) and not line.startswith(" "))
    for line in (*warned, *events["warning"])[:1000]:
        run.warnings.append(
            one_line(_PLACE_OF_A_WARNING.sub("", line if show_data else _QUOTED.sub(WITHHELD, line)), 300)
        )
    run.release, run.is_cut_short = target.info.version, bool(events["cut_short"])
    if events["suite"]:
        run.tests = {}
        for name, outcome, error in events["test"]:
            if run.tests.get(name, ("",))[0] != "failed":
                run.tests[name] = outcome, _shown(error, show_data)
    if not _note_failure(run, done, events, scrub(stderr), show_data):
        _note_where(run, events, target, venv)
    return run


def _shown(error: str, show_data: bool) -> str:
    """A failed assertion quotes what it compared."""
    is_data = error.startswith(("assert", "AssertionError")) and not show_data
    return "an assertion fails" if is_data else scrub(error)


def _note_failure(run: AppRun, done: Finished, events: Events, stderr: str, show_data: bool) -> bool:
    outcomes = {name: outcome for name, (outcome, _) in (run.tests or {}).items()}
    is_by_tests = (
        run.tests is not None and done.code in _PYTEST_RAN and (done.code == 5 or "failed" in outcomes.values())
    )
    if not done.stopped_for and (done.code == 0 or is_by_tests):
        return False
    # A shell gives its child's signal as a code.
    signal = signal_name(128 - done.code if done.code in (132, 134, 135, 136, 139) else done.code)
    stage = "exit" if events["exiting"] and (signal or done.stopped_for) else "run"
    said = _shown([*stderr.splitlines()[-1:], *_EXCEPTION.findall(stderr)][-1], show_data) if stderr else ""
    within = [f" in {name}" for name, outcome in outcomes.items() if outcome == "started"][-1:]
    when = "".join(within) or (" at exit" if stage == "exit" else "")
    status: Status
    if done.stopped_for:
        status, signal = _STOPPED[done.stopped_for], None
        run.problem = Remark.of(f"app_{done.stopped_for}", when)
    elif signal:
        status, run.problem = "crashed", Remark.of("app_crashed", signal, when)
    elif (lacking := _LACKING.search(said)) and not events["sought"]:
        status, run.problem = "bad_input", Remark.of("app_lacks_module", lacking[1])
    else:
        status = "run_error" if events["sought"] else "bad_input"
        run.problem = Remark.of("app_failed" if events["sought"] else "app_failed_early", done.code)
    # What else it logs may be its data.
    frames = (line for line in stderr.splitlines() if line.startswith(('  File "', "Fatal Python error")))
    log = (stderr if show_data else "\n".join(frames))[-limits.LOG_BYTES :]
    run.failure = Failure(status, said[: limits.MESSAGE_CHARACTERS] or "nothing on stderr", stage, signal, log or None)
    return True


def _note_where(run: AppRun, events: Events, target: Target, venv: Path) -> None:
    """The application chooses its own providers, so a device counts only if its sessions name it."""
    info, sessions = target.info, [text.lower().replace("dml", "directml") for text in events["session"]]
    is_ours = [os.path.realpath(prefix) == os.path.realpath(venv) for prefix, _, _ in events["loaded"]]
    copies = [(version, folder) for _, folder, version in events["loaded"] if not _is_of(target, venv, folder, version)]
    wanted = info.provider or (info.device if info.device not in ("cpu", "auto") else None)
    has_failed_tests = any(outcome == "failed" for outcome, _ in (run.tests or {}).values())
    if not (is_ours or (events["sought"] and has_failed_tests)):
        run.failure, run.problem = Failure("bad_input", ""), Remark.of("app_never_loaded", target.kind.implementation)
    elif not all(is_ours):
        run.failure, run.problem = Failure("bad_input", ""), Remark.of("app_other_python", target.kind.implementation)
    elif copies:
        remark = Remark.of("app_other_copy", target.kind.implementation, *copies[0])
        run.failure, run.problem = Failure("bad_input", ""), remark
    elif wanted and not any(wanted in text for text in sessions):
        run.failure, run.problem = Failure("fallback", ""), Remark.of("app_other_device", wanted)
    else:
        # A provider that has several devices does not say which it took.
        known = target.kind.providers.get(info.provider or "")
        run.device_used = None if known and known.devices[1:] else info.device


def _is_of(target: Target, venv: Path, folder: str, version: str) -> bool:
    """A user's own interpreter may keep its packages anywhere."""
    if target.recipe and target.recipe.interpreter:
        return version.startswith(target.info.version)
    return Path(folder).is_relative_to(venv.resolve())
