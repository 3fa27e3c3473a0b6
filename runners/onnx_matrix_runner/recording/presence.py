"""Tells the parent that a runtime was loaded, where its sessions ran, and how the process came to its end."""

from __future__ import annotations

import atexit
import contextlib
import functools
import json
import os
import sys
from collections.abc import Callable
from typing import Any


def note(path: str, event: str, value: object) -> None:
    with contextlib.suppress(OSError), open(path, "a", encoding="utf-8") as file:
        file.write(json.dumps([event, value]) + "\n")


def watch(path: str, module: Any) -> None:
    folder = os.path.realpath(os.path.dirname(getattr(module, "__file__", None) or ""))
    note(path, "loaded", [sys.prefix, folder, str(getattr(module, "__version__", ""))])
    atexit.register(lambda: note(path, "exiting", _peak_memory_mb()))
    with contextlib.suppress(AttributeError, TypeError):
        if module.__name__ == "onnxruntime":
            _after(module.InferenceSession, "__init__", lambda _, session: session.get_providers(), path)
        elif module.__name__ == "openvino":
            _after(module.Core, "compile_model", lambda compiled, _: compiled.get_property("EXECUTION_DEVICES"), path)


def _after(owner: Any, name: str, places: Callable[[Any, Any], object], path: str) -> None:
    method = getattr(owner, name)

    @functools.wraps(method)
    def watched(self: Any, *arguments: Any, **keywords: Any) -> Any:
        result = method(self, *arguments, **keywords)
        with contextlib.suppress(Exception):
            note(path, "session", str(places(result, self)))
        return result

    setattr(owner, name, watched)


def _peak_memory_mb() -> float | None:
    """Not from getrusage, which on Linux counts the parent's memory at the fork."""
    with contextlib.suppress(OSError, IndexError), open("/proc/self/status", encoding="utf-8") as file:
        return int(file.read().partition("VmHWM:")[2].split()[0]) / 1024
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024**2
    return None
