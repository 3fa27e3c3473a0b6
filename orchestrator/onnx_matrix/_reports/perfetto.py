"""One inference of each cell as a Chrome trace, with a model's targets side by side."""

from __future__ import annotations

import json
from collections.abc import Iterable

from onnx_matrix_schemas.cells import Cell


def chrome_trace(cells: Iterable[Cell]) -> str:
    events: list[dict[str, object]] = []
    for process, cell in enumerate((cell for cell in cells if cell.profile), 1):
        assert cell.profile
        title = {"name": f"{cell.model} on {cell.target}"}
        events.append({"ph": "M", "name": "process_name", "pid": process, "tid": 0, "args": title})
        lanes: dict[tuple[str, int], int] = {}
        for event in cell.profile.events:
            lane = lanes.setdefault((event.category, event.thread), len(lanes))
            place = {"ph": "X", "pid": process, "tid": lane, "ts": event.start_us, "dur": event.duration_us}
            arguments = {"node": event.name, "provider": event.provider}
            events.append({**place, "cat": event.category, "name": event.op, "args": arguments})
    return json.dumps({"traceEvents": events, "displayTimeUnit": "ms"})
