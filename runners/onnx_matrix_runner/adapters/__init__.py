"""One module a runtime. Each has a ``start()`` that imports the runtime and returns an Adapter.

A plug-in's adapter may use the names in ``__all__``, numpy and its runtime.
"""

from __future__ import annotations

import abc
from collections.abc import Callable
from typing import Any

from onnx_matrix_schemas.wire import Job, Loaded, ProfileFiles

__all__ = ["Adapter", "DeviceAbsent", "Job", "Session", "UnsupportedType"]


class DeviceAbsent(Exception):
    def __init__(self, wanted: str, present: list[str]) -> None:
        super().__init__(f"{wanted} is not available here; available: {', '.join(present) or 'none'}")


class NotStarted(Exception):
    """A provider did not start. Whether that is a fault depends on whether the host has its device."""


class UnsupportedType(Exception):
    def __init__(self, what: str) -> None:
        super().__init__(f"this runtime's Python API cannot carry {what}")


class Session(abc.ABC):
    """Values are as ``values.from_wire`` gives them."""

    @abc.abstractmethod
    def bind(self, feed: dict[str, Any]) -> Callable[[], Any]:
        """One inference on this feed, as a user would call it. Only what it returns is timed."""

    def outputs(self, returned: Any) -> list[Any]:
        """What the last inference gave, in the graph's order, and as its caller would hold it."""
        return list(returned)

    def for_another_caller(self) -> Session:
        """The same loaded model, for a thread that calls it while others do."""
        return self

    def recover(self) -> None:  # noqa: B027
        """Be fit for more calls after one failed."""

    def describe(self) -> Loaded:
        """Where it does run, whatever was asked."""
        return {"device_used": "cpu"}

    def end_profile(self) -> ProfileFiles:
        raise NotImplementedError("this runtime's adapter has no end_profile()")


class Adapter(abc.ABC):
    version: str

    @abc.abstractmethod
    def load(self, job: Job) -> Session: ...

    def optimizer_names(self) -> list[str]:
        """Words that may name an optimiser of this build."""
        return []
