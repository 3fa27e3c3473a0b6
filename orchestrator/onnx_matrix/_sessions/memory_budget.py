"""Which sessions can be alive together."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from onnx_matrix._system import host

Item = TypeVar("Item")
_MOST_PROCESSES = 16


class Needs(NamedTuple):
    memory_mb: float | None
    device: str


def groups_that_fit(
    items: Sequence[Item], needs: Callable[[Item], Needs], beside_mb: float = 0
) -> Iterator[list[Item]]:
    """Groups that fit in memory, down to one at a time. An NPU serves one process."""
    if len(items) <= 1:
        yield list(items)
        return
    memory_budget, group = 0.8 * host.free_memory_mb() - beside_mb, list[Item]()
    for item in items:
        joined = [needs(member) for member in (*group, item)]
        is_full = sum(member.memory_mb or 0 for member in joined) > memory_budget or len(joined) > _MOST_PROCESSES
        if group and (is_full or sum(member.device == "npu" for member in joined) > 1):
            yield group
            group = []
        group.append(item)
    yield group
