"""What a package needs to add a runtime. docs/how-to/add-a-runtime.md shows one."""

from __future__ import annotations

from onnx_matrix._runtimes.kind import Axis, Packaging, RuntimeKind, Where
from onnx_matrix._runtimes.settings import Settings

__all__ = ["Axis", "Packaging", "RuntimeKind", "Settings", "Where", "assert_conforms"]


def assert_conforms(runtime: str) -> None:
    """For a test: ``runtime``, such as ``"name@1.2"``, must pass all that ``orchestrate conform`` checks."""
    __tracebackhide__ = True
    from onnx_matrix._commands.conform.conform import conform
    from onnx_matrix._system.progress import Progress

    target, problems = conform(runtime, Progress())
    if failed := [f"{duty}: {problem}" for duty, problem in problems.items() if problem]:
        raise AssertionError("\n".join([f"{target} does not conform", *failed]))
