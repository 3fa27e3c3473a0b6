"""QNN's CSV: one block for each execution of a partition, with nothing to say which partition or inference."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from onnx_matrix._runtimes.traces.events import Inference, Span, Trace, TraceError, number

PROVIDER = "QNNExecutionProvider"
_OPENING = "Number of HVX threads used"
_CYCLES = "Accelerator (execute) time (cycles)"
_TIME = "Accelerator (execute) time"
_COLUMNS = ("Message", "Time", "Unit of Measurement", "Event Identifier")


@dataclass
class _Block:
    totals: dict[str, float] = field(default_factory=dict)
    nodes: list[tuple[str, float, str]] = field(default_factory=list)

    def spans(self, start_us: float, process: int = 0, thread: int = 0) -> list[Span]:
        # The clock changes from one execution to the next, so each block has its own ratio.
        per_cycle = self.totals[_TIME] / self.totals[_CYCLES] if self.totals.get(_CYCLES) else 0
        spans = []
        for identifier, amount, unit in self.nodes:
            name = re.sub(r"[: ]OpId_\d+$", "", re.sub(r" \((cycles|us)\)$", "", identifier))
            us = amount * per_cycle if unit == "CYCLES" else amount
            spans.append(
                Span("accelerator", name, re.sub(r"_token_\d+", "", name), PROVIDER, process, thread, start_us, us, us)
            )
            start_us += us
        return spans


def read_qnn(text: str) -> Trace:
    blocks, notes = _blocks(text)
    trace = Trace([], notes)
    if not any(block.nodes for block in blocks):
        notes.append("no operator rows, so each block counts as one inference; set profiling_level=detailed")
    for group in _inferences(blocks, notes):
        run = Inference(accelerator_us=0)
        for block in group:
            run.spans += block.spans(run.accelerator_us or 0)
            run.accelerator_us = (run.accelerator_us or 0) + block.totals[_TIME]
        trace.runs.append(run)
    return trace


def add_qnn(trace: Trace, text: str) -> None:
    """Put each block inside its partition's event. ONNX Runtime's own profile says which inference that is."""
    blocks, _ = _blocks(text)
    partitions = [(run, span) for run in trace.runs for span in run.spans if span.provider == PROVIDER]
    if len(partitions) != len(blocks):
        raise TraceError(f"QNN wrote {len(blocks)} blocks for {len(partitions)} executions of a partition")
    for run in trace.runs:
        run.accelerator_us = 0
    for (run, partition), block in zip(partitions, blocks, strict=True):
        inside = block.spans(partition.start_us, partition.process, partition.thread)
        partition.own_us = max(0, partition.duration_us - sum(span.duration_us for span in inside))
        run.spans += inside
        run.accelerator_us = (run.accelerator_us or 0) + block.totals[_TIME]


def _rows(text: str) -> Iterator[tuple[str, str, str, str, int]]:
    """Each row's message, amount, unit, identifier and line."""
    try:
        # A spreadsheet may have saved it with another separator.
        separator = csv.Sniffer().sniff(text.partition("\n")[0][:1000], ",;\t|").delimiter
        rows = csv.DictReader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True, restval="")
        if not set(_COLUMNS) <= set(rows.fieldnames or ()):
            raise TraceError(f"its header lacks one of QNN's columns: {', '.join(_COLUMNS)}")
        for row in rows:
            message, amount, unit, identifier = (row[column].strip() for column in _COLUMNS)
            # QNN does not quote a comma in a node's name.
            yield message, amount, unit, ",".join([identifier, *(row.get(None) or ())]), rows.line_num
    except csv.Error as error:
        raise TraceError(f"it is not a table ({error})") from None


def _blocks(text: str) -> tuple[list[_Block], list[str]]:
    blocks: list[_Block] = []
    for message, amount, unit, identifier, line in _rows(text):
        if (identifier, unit) == (_TIME, "CYCLES"):  # The file ends inside the name of the cycles' row.
            identifier = _CYCLES
        if identifier in (_OPENING, _CYCLES, _TIME):
            if not blocks or identifier == _OPENING or identifier in blocks[-1].totals:
                blocks.append(_Block())
            blocks[-1].totals[identifier] = number(amount, f"the time on line {line}")
        elif message == "NODE" and blocks:
            blocks[-1].nodes.append((identifier, number(amount, f"the time on line {line}"), unit))
    notes = []
    if blocks and _TIME not in blocks[-1].totals:
        blocks.pop()
        notes.append("the file is cut off inside a block, which is left out")
    if not blocks or any(_TIME not in block.totals for block in blocks):
        raise TraceError(f'an execution with its "{_TIME}" row is missing; record it again')
    return blocks, notes


def _inferences(blocks: list[_Block], notes: list[str]) -> list[list[_Block]]:
    """A partition is known by its nodes, and an inference by the shortest pattern of partitions that repeats."""
    known: dict[tuple[str, ...], int] = {}
    order = [known.setdefault(tuple(node[0] for node in block.nodes), len(known)) for block in blocks]
    restarts = [index for index, partition in enumerate(order) if partition == 0]
    for period in restarts[1:200]:
        if period <= len(order) // 2 and order[period:] == order[:-period]:
            if len(order) % period:
                notes.append("the file is cut off inside an inference, which is left out")
            return [blocks[start : start + period] for start in range(0, len(order) - period + 1, period)]
    # No pattern: the data chose between branches.
    return [blocks[start:end] for start, end in zip(restarts, [*restarts[1:], len(order)], strict=True)]
