"""Watches ONNX Runtime's sessions."""

from __future__ import annotations

import json
import os
import sys
import weakref
from typing import Any

import numpy as np

from .spool import Spool

_ATTRIBUTES = ("intra_op_num_threads", "inter_op_num_threads", "use_deterministic_compute")
_MEMORY = ("enable_cpu_mem_arena", "enable_mem_pattern", "enable_mem_reuse")
_LEVELS = {"ORT_DISABLE_ALL": "disable", "ORT_ENABLE_BASIC": "basic", "ORT_ENABLE_EXTENDED": "extended"}
_TYPES = {"float": "float32", "double": "float64", "string": "O"}


def tap(ort: Any, spool: Spool) -> None:
    watcher = _Watcher(ort, spool)
    spool.after(ort.SessionOptions, "add_session_config_entry", watcher.configured)
    spool.after(ort.SessionOptions, "register_custom_ops_library", watcher.extended)
    spool.after(ort.InferenceSession, "__init__", watcher.created)
    for name in ("run", "run_async", "run_with_ort_values"):
        spool.after(ort.InferenceSession, name, watcher.ran)
    for name in ("bind_cpu_input", "bind_ortvalue_input"):
        spool.after(ort.IOBinding, name, watcher.bound)
    spool.after(ort.InferenceSession, "run_with_iobinding", watcher.ran_bound)


class _Watcher:
    def __init__(self, ort: Any, spool: Spool) -> None:
        self._ort, self._spool = ort, spool
        # What the runtime takes and does not give back.
        self._entries: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()
        self._libraries: weakref.WeakKeyDictionary[Any, list[str]] = weakref.WeakKeyDictionary()
        self._sessions: weakref.WeakKeyDictionary[Any, tuple[str, dict[str, str]]] = weakref.WeakKeyDictionary()

    def configured(self, _: None, options: Any, key: str, value: str) -> None:
        self._entries.setdefault(options, {})[key] = value

    def extended(self, _: None, options: Any, path: str) -> None:
        self._libraries.setdefault(options, []).append(str(path))

    def bound(self, _: None, binding: Any, name: str, *value: Any, **named: Any) -> None:
        self._entries.setdefault(binding, {})[name] = (*value, *named.values())[0]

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
        described = {
            "model": self._spool.model(path_or_bytes),
            "version": self._ort.__version__,
            "entry": entry,
            "lists": _custom_ops(self._libraries.get(options, [])),
            "settings": {"session_options": settings},
        }
        types = {port.name: port.type for port in (*session.get_inputs(), *session.get_overridable_initializers())}
        self._sessions[session] = json.dumps(described, default=str), types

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
        if session in self._sessions:
            described, types = self._sessions[session]
            feed = more.get("input_dict_ort_values", input_feed).items()
            self._spool.call(described, {name: _array(value, types[name]) for name, value in feed if value is not None})

    def ran_bound(self, _: None, session: Any, iobinding: Any, run_options: Any = None) -> None:
        feed = self._entries.get(iobinding, {})
        if any(port.name not in feed for port in session.get_inputs()):
            raise ValueError("an input was bound by its address")
        self.ran(None, session, None, feed)


def _array(value: Any, declared: str) -> Any:
    element = declared.replace("optional(", "").rstrip(")")
    if not element.startswith("tensor("):
        raise ValueError(f"an .npz file cannot hold an input of type {declared}")
    element = element[len("tensor(") :]
    return np.asarray(value.numpy() if hasattr(value, "numpy") else value, _TYPES.get(element, element))


def _provider(session: Any, asked: Any, options: Any) -> dict[str, Any]:
    # Azure's is listed first in every wheel, and runs no standard operator.
    name = next(name for name in session.get_providers() if name != "AzureExecutionProvider")
    if name == "CPUExecutionProvider":
        return {}
    given = [item[1] for item in asked if not isinstance(item, str) and item[0] == name]
    given += [options[index] for index, item in enumerate(asked) if item == name and options]
    provider = name.replace("ExecutionProvider", "").lower().replace("dml", "directml")
    return {"provider": provider, **({"provider_options": given[0]} if given and given[0] else {})}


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
