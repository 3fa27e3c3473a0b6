"""Puts this tool's watchers into an application's Python, through PYTHONPATH. Nothing is installed for the user."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from onnx_matrix._system import limits
from onnx_matrix._system.files import runner_folder, site_packages, write_atomic

_PACKAGE = "_onnx_matrix_recording"
HOOK_VARIABLE = "ONNX_MATRIX_HOOK"
_ONTO_THE_PATH = (
    f"import os, sys; h = os.environ.get('{HOOK_VARIABLE}'); h and h not in sys.path and sys.path.insert(0, h)\n"
)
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


def anchor_hook(venv: Path) -> None:
    """Lets a venv of this tool's find the hook that HOOK_VARIABLE names, even where a script sets PYTHONPATH anew."""
    for site in site_packages(venv):
        if not (file := site / "onnx_matrix_hook.pth").exists():
            write_atomic(file, _ONTO_THE_PATH.encode())
