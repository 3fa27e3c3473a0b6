"""Runs inside an application that is recorded or checked, on its Python, from a copy of this folder.

It needs nothing installed. The copy has another name, so imports here are relative.
"""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import json
import os
import sys
import time
from typing import Any


class _AfterImport:
    """Taps a runtime as its import ends, before anyone can take a name from it."""

    def __init__(self, orders: dict[str, Any]) -> None:
        self._orders = orders

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self._orders["modules"]:
            return None
        self._note(name, "sought")
        others = [other for other in sys.meta_path if not isinstance(other, _AfterImport)]
        found = (other.find_spec(name, path, target) for other in others if hasattr(other, "find_spec"))
        spec: Any = next(filter(None, found), None)
        if spec and hasattr(spec.loader, "exec_module"):
            execute = spec.loader.exec_module

            def execute_and_tap(module: Any) -> None:
                started = time.perf_counter()
                execute(module)
                self._note((time.perf_counter() - started) * 1e3, "imported")
                if module.__name__ == name:
                    self.tap(module)

            spec.loader.exec_module = execute_and_tap
        return spec

    def _note(self, value: object, event: str) -> None:
        if "presence" in self._orders:
            importlib.import_module(".presence", __name__).note(self._orders["presence"], event, value)

    def tap(self, module: Any) -> None:
        if "presence" in self._orders:
            importlib.import_module(".presence", __name__).watch(self._orders["presence"], module)
        if "spool" not in self._orders:
            return
        try:
            spool = importlib.import_module(".spool", __name__).Spool(**self._orders["spool"])
        except Exception:
            return
        with spool.harmless():
            importlib.import_module(f".{module.__name__}_tap", __name__).tap(module, spool)


def start() -> None:
    """Called by the sitecustomize module beside the copy."""
    home = os.path.dirname(os.path.dirname(__file__))
    with open(os.path.join(home, "orders.json"), encoding="utf-8") as file:
        orders = json.load(file)
    finder = _AfterImport(orders)
    sys.meta_path.insert(0, finder)
    for name in filter(sys.modules.__contains__, orders["modules"]):
        finder.tap(sys.modules[name])
    # Ours hides the environment's own.
    hidden = importlib.machinery.PathFinder.find_spec("sitecustomize", [path for path in sys.path if path != home])
    if hidden and hidden.loader:
        sys.modules["sitecustomize"] = importlib.util.module_from_spec(hidden)
        hidden.loader.exec_module(sys.modules["sitecustomize"])
