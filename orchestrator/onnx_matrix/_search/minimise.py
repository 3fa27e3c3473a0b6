"""Delta debugging: a subset that still has a property, and from which no single item can be taken."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TypeVar

Item = TypeVar("Item")


def minimise(items: Sequence[Item], holds: Callable[[list[Item]], bool], go_on: Callable[[], bool]) -> list[Item]:
    """``holds(items)`` must be true. When ``go_on`` turns false, the smallest so far is returned."""

    @functools.cache
    def holds_at(places: tuple[int, ...]) -> bool:
        return holds([items[place] for place in places])

    kept, size = tuple(range(len(items))), (len(items) + 1) // 2
    while len(kept) > 1:
        start, before = 0, len(kept)
        while start < len(kept) and len(kept) > 1:
            if not go_on():
                return [items[place] for place in kept]
            rest = kept[:start] + kept[start + size :]
            if rest and holds_at(rest):
                kept = rest
            else:
                start += size
        if size == 1 and len(kept) == before:
            break
        size = (min(size, len(kept)) + 1) // 2
    return [items[place] for place in kept]
