"""One module a runtime. Each has a ``start()`` that imports the runtime and returns an Adapter."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from onnx_matrix_schemas.wire import Message, Value


class DeviceAbsent(Exception):
    def __init__(self, wanted: str, present: list[str], hint: str = "") -> None:
        super().__init__(f"{wanted} is not available here{hint}; available: {', '.join(present) or 'none'}")


class UnsupportedType(Exception):
    def __init__(self, what: str) -> None:
        super().__init__(f"this runtime's Python API cannot carry {what}")


@dataclass
class Job:
    path: str
    inputs: dict[str, Value]
    output_types: list[int]
    """The declared element type of each output; 0 for anything but a tensor."""
    device: str = "cpu"
    provider: str | None = None
    plugin: str | None = None
    setups: dict[str, dict[str, Any]] = field(default_factory=lambda: {"": {}})
    """The fields of the runtime's setup: under "", and under a provider's name where that changes them."""
    allow_download: bool = False
    profile_dir: str | None = None
    save_graph: str | None = None
    verbose: bool = False


class Session(Protocol):
    infer: Callable[[], Any]
    """One inference as a user would call it. This is what is timed."""

    def outputs(self) -> list[Value]:
        """Run once, and return the outputs in the graph's order."""

    def describe(self) -> Message:
        """device_used, and where known: simulated, compute_precision, provider, nodes, versions."""

    def end_profile(self) -> Message:
        """format (ort or openvino), and the files or counters that its reader needs."""


class Adapter(Protocol):
    version: str

    def load(self, job: Job) -> Session: ...

    def optimizer_names(self) -> list[str]:
        """Words that may name an optimiser of this build."""
