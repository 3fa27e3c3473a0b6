"""Native OpenVINO's counters, read after each inference."""

from __future__ import annotations

import json

from onnx_matrix._runtimes.traces.events import Inference, Span, Trace, TraceError, number


def read_openvino(text: str) -> Trace:
    try:
        document = json.loads(text)
        device = str(document.get("device", "cpu"))
        made_from = {name: str(layer["originalLayersNames"]) for name, layer in document["runtime_model"].items()}
        runs = [
            [
                (str(row["node_name"]), str(row["node_type"]), row["real_time_us"])
                for row in run
                if row["status"] == "EXECUTED"
            ]
            for run in document["runs"]
        ]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise TraceError("it is not a list of OpenVINO's counters") from None
    trace, totals = Trace([]), dict[str, float]()
    for count, rows in enumerate(runs, 1):
        run, clock = Inference(), 0.0
        for name, op, reported in rows:
            us = number(reported, f'the time of "{name[:60]}"')
            if device == "cpu":
                # The CPU reports a running mean, warm-up included. Rounding can make one inference come out
                # negative; it stays so, because the errors cancel in the mean.
                us, totals[name] = count * us - totals.get(name, 0), count * us
            sources = tuple(filter(None, made_from.get(name, "").split(",")))
            run.spans.append(Span("node", name, op, f"OpenVINO {device.upper()}", 0, 0, clock, max(0, us), us, sources))
            clock += max(0, us)
        run.accelerator_us = None if device == "cpu" else clock
        trace.runs.append(run)
    return trace
