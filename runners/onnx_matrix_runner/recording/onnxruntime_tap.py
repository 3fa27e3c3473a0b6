"""Watches ONNX Runtime's sessions."""

from __future__ import annotations

import functools
import json
import os
import re
import sys
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from .spool import Spool

_ATTRIBUTES = ("intra_op_num_threads", "inter_op_num_threads", "use_deterministic_compute")
_MEMORY = ("enable_cpu_mem_arena", "enable_mem_pattern", "enable_mem_reuse")
_LEVELS = {"ORT_DISABLE_ALL": "disable", "ORT_ENABLE_BASIC": "basic", "ORT_ENABLE_EXTENDED": "extended"}
_LEVELS |= {"ORT_ENABLE_LAYOUT": "layout"}
_NOT_REPLAYED = {
    "add_initializer": "the application replaces weights with add_initializer; the file's own are used",
    "add_external_initializers": "the application calls add_external_initializers; the file's own weights are used",
    "add_free_dimension_override_by_name": "the application fixes free dimensions; they stay free",
    "add_free_dimension_override_by_denotation": "the application fixes free dimensions; they stay free",
}
_TYPES = {"float": "float32", "double": "float64", "string": "O"}


def tap(ort: Any, spool: Spool) -> None:
    watcher = _Watcher(ort, spool)
    spool.after(ort.SessionOptions, "add_session_config_entry", watcher.configured)
    spool.after(ort.SessionOptions, "register_custom_ops_library", watcher.extended)
    spool.after(ort.InferenceSession, "__init__", watcher.created)
    spool.after(ort.InferenceSession, "set_providers", watcher.moved)
    for name, how in _NOT_REPLAYED.items():
        spool.after(ort.SessionOptions, name, functools.partial(watcher.altered, how))
    for name in ("run", "run_async", "run_with_ort_values"):
        spool.after(ort.InferenceSession, name, watcher.ran)
    for name in ("bind_cpu_input", "bind_ortvalue_input"):
        spool.after(ort.IOBinding, name, watcher.bound)
    spool.after(ort.IOBinding, "bind_input", watcher.bound_by_address)
    spool.around(ort.InferenceSession, "run_with_iobinding", watcher.runs_bound)


class _Watcher:
    def __init__(self, ort: Any, spool: Spool) -> None:
        self._ort, self._spool = ort, spool
        # What the runtime takes and does not give back.
        self._entries: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()
        self._libraries: weakref.WeakKeyDictionary[Any, list[str]] = weakref.WeakKeyDictionary()
        self._unlike: weakref.WeakKeyDictionary[Any, set[str]] = weakref.WeakKeyDictionary()
        self._sessions: weakref.WeakKeyDictionary[Any, tuple[str, dict[str, str]]] = weakref.WeakKeyDictionary()

    def configured(self, _: None, options: Any, key: str, value: str) -> None:
        self._entries.setdefault(options, {})[key] = value

    def extended(self, _: None, options: Any, path: str) -> None:
        self._libraries.setdefault(options, []).append(str(path))

    def altered(self, how: str, _: None, options: Any, *rest: Any, **more: Any) -> None:
        self._unlike.setdefault(options, set()).add(how)

    def moved(self, _: None, session: Any, providers: Any = None, provider_options: Any = None) -> None:
        if session in self._sessions:
            text, types = self._sessions[session]
            described = json.loads(text)
            kept = {key: described["entry"][key] for key in ("name", "python")}
            described["entry"] = {**kept, **_provider(session, providers or [], provider_options or [])}
            self._sessions[session] = json.dumps(described, default=str), types

    def bound(self, _: None, binding: Any, name: str, *value: Any, **named: Any) -> None:
        self._entries.setdefault(binding, {})[name] = (*value, *named.values())[0]

    def bound_by_address(self, _: None, binding: Any, name: str, *rest: Any, **more: Any) -> None:
        self._entries.get(binding, {}).pop(name, None)

    def created(
        self,
        _: None,
        session: Any,
        path_or_bytes: Any,
        sess_options: Any = None,
        providers: Any = None,
        provider_options: Any = None,
        **more: Any,
    ) -> None:
        options = self._ort.SessionOptions() if sess_options is None else sess_options
        settings = self._settings(options)
        if more.get("disabled_optimizers"):
            settings["disabled_optimizers"] = sorted(more["disabled_optimizers"])
        entry = {"name": "onnxruntime", **_provider(session, providers or [], provider_options or [])}
        unlike = sorted(self._unlike.get(options, ()))
        if isinstance(path_or_bytes, (bytes, bytearray)):
            unlike.append("the application loads it from bytes; it is loaded from a path")
        described = self._spool.described(
            self._spool.model(path_or_bytes),
            self._ort.__version__,
            entry,
            lists=_custom_ops(self._libraries.get(options, [])),
            settings={"session_options": settings},
            unlike=unlike,
        )
        types = {port.name: port.type for port in (*session.get_inputs(), *session.get_overridable_initializers())}
        self._sessions[session] = json.dumps(described, default=str), types
        self._spool.opened(self._sessions[session][0])

    def _settings(self, options: Any) -> dict[str, Any]:
        usual = self._ort.SessionOptions()
        names = [name for name in (*_ATTRIBUTES, *_MEMORY) if getattr(options, name) != getattr(usual, name)]
        settings = {name: getattr(options, name) for name in names}
        if level := _LEVELS.get(options.graph_optimization_level.name):
            settings["graph_optimization_level"] = level
        if options.execution_mode != usual.execution_mode:
            settings["execution_mode"] = "parallel"
        return {**settings, **{key: value for key, value in self._entries.get(options, {}).items() if "." in key}}

    def ran(self, _: Any, session: Any, output_names: Any, input_feed: Any = None, *rest: Any, **more: Any) -> None:
        if feed := self._arrays(session, more.get("input_dict_ort_values", input_feed)):
            self._spool.call(self._sessions[session][0], feed)

    def runs_bound(self, session: Any, iobinding: Any, run_options: Any = None) -> Callable[[Any], None] | None:
        """A state that is bound as input and as output is written over by the call, so it is copied first."""
        given = self._entries.get(iobinding, {})
        if session in self._sessions and any(port.name not in given for port in session.get_inputs()):
            self._spool.leave_out(self._sessions[session][0], "an input was bound by its address")
            return None
        copies = {name: array.copy() for name, array in self._arrays(session, given).items()}
        return (lambda _: self._spool.call(self._sessions[session][0], copies)) if copies else None

    def _arrays(self, session: Any, feed: dict[str, Any]) -> dict[str, Any]:
        """Empty if the call cannot be kept."""
        if session not in self._sessions:
            return {}
        described, types = self._sessions[session]
        arrays = {}
        for name, value in (item for item in feed.items() if item[1] is not None):
            element = types[name].replace("optional(", "").rstrip(")")
            if not element.startswith("tensor("):
                self._spool.leave_out(described, f"its input {name} is a {types[name]}, which a recording cannot hold")
                return {}
            element = element[len("tensor(") :]
            arrays[name] = np.asarray(value.numpy() if hasattr(value, "numpy") else value, _TYPES.get(element, element))
        return arrays


def _provider(session: Any, asked: Any, options: Any) -> dict[str, Any]:
    # Azure's is listed first in every wheel, and runs no standard operator.
    name = next(name for name in session.get_providers() if name != "AzureExecutionProvider")
    if name == "CPUExecutionProvider":
        return {}
    given = [item[1] for item in asked if not isinstance(item, str) and item[0] == name]
    given += [options[index] for index, item in enumerate(asked) if item == name and options]
    provider = name.replace("ExecutionProvider", "").lower().replace("dml", "directml")
    kind = re.match("(?i)cpu|gpu|npu", str(given[0].get("device_type", "")) if given and given[0] else "")
    devices = {"devices": [kind[0].lower()]} if kind else {}
    return {"provider": provider, **devices, **({"provider_options": given[0]} if given and given[0] else {})}


def _custom_ops(libraries: list[str]) -> dict[str, list[str]]:
    """A library that came with a package is named by that, so that another environment can install it."""
    lists: dict[str, list[str]] = {"custom_ops": [], "packages": []}
    for path in libraries:
        modules = [(name, getattr(module, "__dict__", {})) for name, module in list(sys.modules.items())]
        finders = [(name, held) for name, held in modules if "." not in name and "get_library_path" in held]
        name, held = next(((name, held) for name, held in finders if held["get_library_path"]() == path), ("", {}))
        lists["custom_ops"].append(name or os.path.abspath(path))
        if name:
            lists["packages"].append(f"{name}=={held['__version__']}" if "__version__" in held else name)
    return lists
