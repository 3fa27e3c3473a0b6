"""One module a runtime. Each has a ``start()`` that imports the runtime and returns an Adapter."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

from onnx_matrix_schemas.wire import Job, Loaded, ProfileFiles


class DeviceAbsent(Exception):
    def __init__(self, wanted: str, present: list[str], hint: str = "") -> None:
        super().__init__(f"{wanted} is not available here{hint}; available: {', '.join(present) or 'none'}")


class UnsupportedType(Exception):
    def __init__(self, what: str) -> None:
        super().__init__(f"this runtime's Python API cannot carry {what}")


class Session(Protocol):
    """Values are as ``values.from_wire`` gives them."""

    def bind(self, feed: dict[str, Any]) -> Callable[[], Any]:
        """One inference on this feed, as a user would call it. Only what it returns is timed."""

    def outputs(self, returned: Any) -> list[Any]:
        """What the last inference gave, in the graph's order, and as its caller would hold it."""

    def for_another_caller(self) -> Session:
        """The same loaded model, for a thread that calls it while others do."""

    def recover(self) -> None:
        """Be fit for more calls after one failed."""

    def describe(self) -> Loaded: ...

    def end_profile(self) -> ProfileFiles: ...


class Adapter(Protocol):
    version: str

    def load(self, job: Job) -> Session: ...

    def optimizer_names(self) -> list[str]:
        """Words that may name an optimiser of this build."""
