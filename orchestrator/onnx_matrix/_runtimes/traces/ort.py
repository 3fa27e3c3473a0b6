"""ONNX Runtime's JSON, with its OV:: child events and its CUDA and ROCm kernel events."""

from __future__ import annotations

import bisect
import itertools
import json
import re
from collections import defaultdict
from typing import Any

from onnx_matrix._compare.evidence import CPU_PROVIDER
from onnx_matrix._runtimes.traces.events import Inference, Span, Trace, TraceError, number

_SUFFIX = "_kernel_time"
# Start and duration are each rounded down to a microsecond.
_SLACK_US = 2
_EVENT_CAP = 1_000_000
# These go on as soon as a kernel is queued, so a wait shows in whichever node next needs its result.
_QUEUE_KERNELS = ("CUDA", "ROCM", "Tensorrt", "NvTensorRT", "MIGraphX", "Dml", "WebGpu")
_BULKY = ("input_type_shape", "output_type_shape", "thread_scheduling_stats")
_HEAD = re.compile(r'(\{\s*"cat"\s*:.*?),\s*"name"\s*:\s*"(.*?)",\s*"args"\s*:\s*(\{.*)', re.S)
_ARGUMENT = re.compile(
    r'"(op_name|provider|parent_name|ep|ov_\w+|parent_ort_event_name)"\s*:\s*"(.*?)"\s*(?=,\s*"|\})', re.S
)
Raw = dict[str, Any]


def read_ort(text: str) -> Trace:
    events = _parsed(text)
    whole = [_span(event, "inference") for event in events if event.get("name") == "model_run"]
    if not whole:
        raise TraceError("it holds no model_run event; run the model before end_profiling()")
    nodes, children, kernels = [], [], []
    for event in events:
        name, arguments = str(event.get("name")), event["args"]
        if name.startswith("OV::"):
            if (arguments.get("ep"), arguments.get("ov_status")) == ("OpenVINOExecutionProvider", "EXECUTED"):
                children.append((_span(event, "accelerator"), arguments.get("parent_ort_event_name")))
        elif event.get("cat") == "Kernel":
            kernels.append((_span(event, "kernel"), arguments.get("parent_name")))
        elif event.get("cat") == "Node" and name.endswith(_SUFFIX):
            nodes.append(_span(event, "node"))
    _check_order(whole)
    _check_order(nodes)
    whole.sort(key=lambda run: run.start_us)
    trace = _grouped(whole, nodes)
    _place_on_device(trace, whole, [*children, *kernels])
    if len(events) >= _EVENT_CAP and not trace.notes:
        trace.notes.append("the profile reached ONNX Runtime's cap on events, so later inferences are cut off")
    if not kernels and any(node.provider.startswith(_QUEUE_KERNELS) for node in nodes):
        trace.launch_times = True
        trace.notes.append("the GPU's node times are launch times, not kernel times, so they name no cause")
        for run in trace.runs:
            run.accelerator_us = None
    return trace


def _parsed(text: str) -> list[Raw]:
    def slim(item: Raw) -> Raw:
        return {key: value for key, value in item.items() if key not in _BULKY and not key.startswith("mem_")}

    try:
        events = json.loads(text, strict=False, object_hook=slim)
    except (ValueError, RecursionError):
        if not re.search(r"\}\s*,?\s*\]\s*$", text[-100:]):
            raise TraceError("it is cut short; record it again, and call end_profiling()") from None
        events = [_repaired(part) for part in re.split(r'(?<=[,\[])\s*(?=\{\s*"cat"\s*:)', text)[1:]]
    if isinstance(events, dict):
        events = events.get("traceEvents")
    if not isinstance(events, list) or not all(isinstance(event, dict) for event in events):
        raise TraceError("it is not a list of ONNX Runtime profile events")
    for event in events:
        if not isinstance(event.get("args"), dict):
            event["args"] = {}
    return events


def _repaired(part: str) -> Raw:
    """Up to 1.30, node names are written without escaping, so quotes and backslashes break the JSON."""
    found = _HEAD.match(part)
    try:
        if found:
            return {**json.loads(found[1] + "}"), "name": found[2], "args": dict(_ARGUMENT.findall(found[3]))}
        return dict(json.JSONDecoder(strict=False).raw_decode(part)[0])
    except (ValueError, RecursionError):
        raise TraceError(f"this event cannot be read: {part[:80]!r}") from None


def _span(event: Raw, category: str) -> Span:
    name, arguments = str(event.get("name")), event["args"]
    start, duration = (number(event.get(key), f'{key} of "{name[:60]}"') for key in ("ts", "dur"))
    op = arguments.get("ov_node_type") or arguments.get("op_name") or name
    provider = arguments.get("provider") or arguments.get("ep") or ("GPU" if category == "kernel" else CPU_PROVIDER)
    process, thread = (value if type(value := event.get(key)) is int else 0 for key in ("pid", "tid"))
    name = name.removesuffix(_SUFFIX).removeprefix("OV::")
    return Span(category, name, str(op), str(provider), process, thread, start, duration, duration)


def _by_thread(spans: list[Span]) -> list[list[Span]]:
    threads = defaultdict(list)
    for span in spans:
        threads[span.thread].append(span)
    return list(threads.values())


def _check_order(spans: list[Span]) -> None:
    for thread in _by_thread(spans):
        pairs = list(itertools.pairwise(thread))
        late = next((after for before, after in pairs if after.end_us + _SLACK_US < before.end_us), None)
        if late and any(after.start_us < before.start_us for before, after in pairs):
            raise TraceError(f'its timestamps are out of order at "{late.name[:60]}"')


def _grouped(whole: list[Span], nodes: list[Span]) -> Trace:
    trace = Trace([Inference() for _ in whole])
    starts, last_end = [run.start_us for run in whole], max(run.end_us for run in whole)

    def run_of(span: Span) -> int:
        latest = bisect.bisect_right(starts, span.start_us) - 1
        # Where threads share a session, inferences overlap.
        around = [i for i in range(latest, max(-1, latest - 64), -1) if span.end_us <= whole[i].end_us + _SLACK_US]
        return next((i for i in around if whole[i].thread == span.thread), around[0] if around else -1)

    for node in nodes:
        if (index := run_of(node)) >= 0:
            trace.runs[index].spans.append(node)
        elif node.start_us >= last_end:
            trace.notes = ["the profile is cut off inside an inference, as at the event cap; that one is left out"]
        elif node.end_us > starts[0]:
            raise TraceError(f'"{node.name[:60]}" is not nested inside any inference')
    for run in trace.runs:
        for thread in _by_thread(run.spans):
            _subtract_bodies(thread)
        if offloaded := [span.own_us or 0 for span in run.spans if span.provider != CPU_PROVIDER]:
            run.accelerator_us = sum(offloaded)
    return trace


def _by_name(spans: list[Span]) -> dict[str, list[Span]]:
    named = defaultdict(list)
    for span in spans:
        named[span.name].append(span)
    return named


def _place_on_device(trace: Trace, whole: list[Span], events: list[tuple[Span, Any]]) -> None:
    """Puts each child event and kernel, which comes with its parent's name, into that node."""
    starts, last_end = [run.start_us for run in whole], max(run.end_us for run in whole)
    named, on_device = [_by_name(run.spans) for run in trace.runs], set[Inference | Span]()
    for span, parent_name in events:
        # A kernel may finish after the host has moved on, so only its start places it.
        index = bisect.bisect_right(starts, span.start_us) - 1
        if index < 0 or (trace.notes and span.start_us >= last_end):
            continue
        candidates = named[index].get(str(parent_name).removesuffix(_SUFFIX), [])
        parent = next((node for node in reversed(candidates) if node.start_us <= span.start_us), None)
        if span.category == "kernel":
            _add_kernel(trace.runs[index], span, parent, on_device)
        elif parent is None or span.end_us > parent.end_us + _SLACK_US:
            raise TraceError(f'"OV::{span.name[:60]}" is not nested inside its partition')
        else:
            parent.own_us = max(0, (parent.own_us or 0) - span.duration_us)
        trace.runs[index].spans.append(span)


def _add_kernel(run: Inference, kernel: Span, parent: Span | None, on_device: set[Inference | Span]) -> None:
    """The host's time for a GPU node is only its launch, so the kernels' time replaces it."""
    if run not in on_device:
        run.accelerator_us = 0
        on_device.add(run)
    run.accelerator_us = (run.accelerator_us or 0) + kernel.duration_us
    if parent is not None:
        so_far = (parent.own_us or 0) if parent in on_device else 0
        parent.own_us, kernel.own_us, kernel.provider = so_far + kernel.duration_us, None, parent.provider
        on_device.add(parent)


def _subtract_bodies(spans: list[Span]) -> None:
    """Loop, Scan and If include their bodies, whose nodes are listed too."""
    open_spans: list[Span] = []
    for span in sorted(spans, key=lambda span: (span.start_us, -span.duration_us)):
        while open_spans and span.end_us > open_spans[-1].end_us + (span.start_us < open_spans[-1].end_us - 1):
            if span.start_us + _SLACK_US < (ended := open_spans.pop()).end_us:
                raise TraceError(f'"{span.name[:60]}" overlaps "{ended.name[:60]}" without being nested in it')
        if open_spans:
            open_spans[-1].own_us = max(0, (open_spans[-1].own_us or 0) - span.duration_us)
        open_spans.append(span)
