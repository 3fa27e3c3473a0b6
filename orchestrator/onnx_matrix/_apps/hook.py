"""Puts this tool's watchers into an application's Python, through PYTHONPATH. Nothing is installed."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from onnx_matrix._system import limits
from onnx_matrix._system.files import runner_folder

_PACKAGE = "_onnx_matrix_recording"
PYTEST_PLUGIN = f"{_PACKAGE}.pytest_outcomes"


def install_hook(hook: Path, modules: Sequence[str], spool: Path | None = None, events: Path | None = None) -> None:
    """With ``spool``, calls are recorded there. With ``events``, the use of those modules is noted in that file."""
    if not (hook / _PACKAGE).exists():
        shutil.copytree(runner_folder() / "recording", hook / _PACKAGE)
    orders: dict[str, object] = {"modules": modules, **({"presence": str(events)} if events else {})}
    if spool:
        spool.mkdir(exist_ok=True)
        most = {"calls": limits.RECORDED_CALLS, "shapes": limits.RECORDED_SHAPES, "size": limits.RECORDED_BYTES}
        orders["spool"] = {"folder": str(spool), **most}
    (hook / "orders.json").write_text(json.dumps(orders), "utf-8")
    (hook / "sitecustomize.py").write_text(f"import {_PACKAGE}\n\n{_PACKAGE}.start()\n", "utf-8")


def with_hook(variables: Mapping[str, str], hook: Path) -> dict[str, str]:
    return {**variables, "PYTHONPATH": os.pathsep.join(filter(None, [str(hook), variables.get("PYTHONPATH")]))}
