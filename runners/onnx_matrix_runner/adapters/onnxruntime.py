"""ONNX Runtime, 1.15 and later."""

from __future__ import annotations

import ctypes
import functools
import importlib
import math
import operator
import os
import re
import uuid
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from onnx_matrix_runner import values
from onnx_matrix_runner.adapters import Adapter, Session, UnsupportedType
from onnx_matrix_runner.adapters.ort_providers import Choice, Providers
from onnx_matrix_schemas import wire
from onnx_matrix_schemas.wire import Job

_BITS = {16: 16, 21: 4, 22: 4, 23: 4, 25: 2, 26: 2}
_OPTIMIZER_WORDS = (b"Fus", b"Eliminat", b"Transformer", b"Rewrite", b"Optimiz", b"Propagation", b"Folding")
# A class's mangled name starts with N and a length.
_NAME = re.compile(rb"[A-Z][A-Za-z_][A-Za-z0-9_]{6,78}")


def start() -> OrtAdapter:
    return OrtAdapter(Providers(import_runtime()))


def import_runtime() -> Any:
    ort = importlib.import_module("onnxruntime")
    ort.disable_telemetry_events()
    return ort


class OrtAdapter(Adapter):
    def __init__(self, providers: Providers) -> None:
        self._providers = providers
        self.version: str = providers.ort.__version__

    def load(self, job: Job) -> OrtSession:
        ort = self._providers.ort
        choice = self._providers.choose(job)
        session = choice.create(
            lambda: _session_options(ort, job, choice),
            lambda options, providers: ort.InferenceSession(
                Path(job.path).read_bytes() if choice.setup.load_from_bytes else job.path,
                options,
                providers=providers,
                disabled_optimizers=set(choice.setup.disabled_optimizers),
                enable_fallback=0,
            ),
        )
        session.disable_fallback()
        return OrtSession(ort, session, job, choice)

    def optimizer_names(self) -> list[str]:
        # No API lists the rewrite rules, but their names are strings in the library.
        library = importlib.import_module("onnxruntime.capi.onnxruntime_pybind11_state").__file__
        content, texts = Path(str(library)).read_bytes(), set()
        # One pattern over the whole library would take ten times as long.
        for found in (found for word in _OPTIMIZER_WORDS for found in re.finditer(word, content)):
            texts.add(content[content.rfind(b"\0", 0, found.start()) + 1 : content.find(b"\0", found.end())])
        return sorted(text.decode() for text in texts if _NAME.fullmatch(text))


def _session_options(ort: Any, job: Job, choice: Choice) -> Any:
    options = ort.SessionOptions()
    if choice.accelerated:
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    for key, value in choice.setup.attributes.items():
        setattr(options, key, value)
    for key, member in choice.setup.enums.items():
        setattr(options, key, operator.attrgetter(member)(ort))
    for name, size in choice.setup.dims.items():
        options.add_free_dimension_override_by_name(name, size)
    for key, text in choice.setup.config.items():
        options.add_session_config_entry(key, text)
    for path in (
        *(importlib.import_module(name).get_library_path() for name in choice.setup.custom_op_modules),
        *choice.setup.custom_op_libraries,
    ):
        options.register_custom_ops_library(path)
    if job.profile_dir:
        options.enable_profiling = True
        options.profile_file_prefix = os.path.join(job.profile_dir, uuid.uuid4().hex)
    if job.save_graph and not choice.accelerated:
        options.optimized_model_filepath = job.save_graph
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights.data")
    if job.verbose:
        options.log_severity_level = 1
    return options


class OrtSession(Session):
    def __init__(self, ort: Any, session: Any, job: Job, choice: Choice) -> None:
        self._ort, self._session, self._choice = ort, session, choice
        self._gives_bits = any(map(values.needs_bits, job.output_types))

    def bind(self, feed: dict[str, Any]) -> Callable[[], Any]:
        if self._gives_bits or any(isinstance(value, values.Bits) for value in feed.values()):
            names = [output.name for output in self._session.get_outputs()]
            wrapped = {name: self._ort_value(value) for name, value in feed.items()}
            return functools.partial(self._session.run_with_ort_values, names, wrapped)
        return self._bound(feed) if self._choice.setup.io_binding else functools.partial(self._session.run, None, feed)

    def _bound(self, feed: dict[str, Any]) -> Callable[[], Any]:
        session, binding = self._session, self._session.io_binding()
        names = [output.name for output in session.get_outputs()]

        def infer() -> Any:
            # Bound anew each time, as a caller with new inputs must, and as the printed snippet does.
            for name, array in feed.items():
                binding.bind_cpu_input(name, array)
            for name in names:
                binding.bind_output(name)
            session.run_with_iobinding(binding)
            return binding.copy_outputs_to_cpu()

        return infer

    def _ort_value(self, value: Any) -> Any:
        if isinstance(value, np.ndarray) and value.dtype.kind != "O":
            return self._ort.OrtValue.ortvalue_from_numpy(value)
        if not isinstance(value, values.Bits):
            raise UnsupportedType("strings or sequences beside a type that numpy lacks")
        try:
            result = self._ort.OrtValue.ortvalue_from_shape_and_type(value.shape, value.type)
        except Exception as error:
            raise UnsupportedType(f"an input of ONNX element type {value.type}") from error
        ctypes.memmove(result.data_ptr(), value.data, len(value.data))
        return result

    def outputs(self, returned: list[Any]) -> list[Any]:
        return [self._unwrapped(item) if isinstance(item, self._ort.OrtValue) else item for item in returned]

    def _unwrapped(self, result: Any) -> Any:
        if not result.is_tensor():
            raise UnsupportedType("a sequence beside a type that numpy lacks")
        element_type, shape = int(result.element_type()), result.shape()
        if not values.needs_bits(element_type):
            return np.array(result.numpy())
        size = math.ceil(math.prod(shape) * _BITS.get(element_type, 8) / 8)
        return values.Bits(element_type, shape, ctypes.string_at(result.data_ptr(), size) if size else b"")

    def describe(self) -> wire.Loaded:
        choice = self._choice
        facts = wire.Loaded(device_used=choice.device, simulated=choice.simulated, versions=choice.versions)
        if choice.setup.precision:
            facts["compute_precision"] = choice.setup.precision
        if choice.accelerated:
            nodes: Counter[str] = Counter()
            if hasattr(self._session, "get_provider_graph_assignment_info"):
                for part in self._session.get_provider_graph_assignment_info():
                    nodes[part.ep_name] += len(part.get_nodes())
            facts["provider"], facts["nodes"] = choice.name, dict(nodes)
        return facts

    def end_profile(self) -> wire.ProfileFiles:
        path = self._session.end_profiling()
        # QNN may hold rows back until its session is gone.
        del self._session
        return {"path": path, "qnn_csv": self._choice.qnn_csv}
