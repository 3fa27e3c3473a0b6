"""A sample as its source gives it, before it is fitted to a model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple


class Row(NamedTuple):
    source: str
    content: str | Sequence[Mapping[str, object]]
    """Text, or each call's values by name. The last call's may hold expected outputs too."""
    labels: object = ()
    from_data_set: bool = False
