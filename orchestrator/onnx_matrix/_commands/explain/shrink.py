"""Shrinks a graph while the same fault stays."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from onnx_matrix._check.cells import accuracy_of, named_outputs
from onnx_matrix._commands.explain.cutting import Cutter
from onnx_matrix._commands.explain.fault import Fault, same_failure
from onnx_matrix._commands.explain.minimise import minimise
from onnx_matrix._errors import Error
from onnx_matrix._lab.lab import Attempt
from onnx_matrix._models.graph import node_label
from onnx_matrix._plan.targets import Target
from onnx_matrix._plan.witnesses import reference_evaluator
from onnx_matrix._runtimes.settings import Settings
from onnx_matrix._workloads.prepare import Prepared
from onnx_matrix_schemas.results import Accuracy

_LONGEST_S = 90


@dataclass
class Shown:
    """A model that shows the fault."""

    model: Prepared
    bad: Attempt
    good: Attempt | None = None
    accuracy: Accuracy | None = None
    ratio: float | None = None


class Shrinker:
    def __init__(self, fault: Fault, workaround: Settings | None, scratch: Path) -> None:
        self._fault, self.cutter = fault, Cutter(fault.model, scratch)
        self._avoiding = fault.bad.with_settings(workaround) if workaround else None
        self.control: Target | None = fault.good or self._avoiding
        """What gives the right answer on a part of the graph, for which nothing is expected."""
        if self.control is None and fault.kind == "mismatch":
            with contextlib.suppress(Error):
                witness = reference_evaluator()
                attempt = fault.run(witness)
                self.control = witness if not attempt.failure and fault.accuracy(attempt).verdict == "match" else None

    def smallest(self) -> Shown | None:
        fault, nodes = self._fault, list(self._fault.model.graph.model.graph)
        fault.say("shrinking the graph")
        self._record_values()
        everything = list(range(len(nodes)))
        if fault.kind == "slower":
            # Timing is too dear for a search, and the profile has named the nodes already.
            named = [index for index in everything if node_label(nodes[index]) in fault.found.nodes]
            return (self.shows(self.cutter.cut(named)) if named else None) or self.shows(self.cutter.cut(everything))
        best = self.shows(self.cutter.cut(everything))
        if best is None:
            whole = self.cutter.saved(self.cutter.whole, fault.model.inputs)
            return Shown(whole, fault.seen, fault.reference, None if fault.seen.failure else fault.accuracy(fault.seen))
        until = time.monotonic() + _LONGEST_S

        def holds(kept: list[int]) -> bool:
            nonlocal best
            fault.say(f"shrinking: trying {len(kept)} nodes")
            candidate = self.cutter.cut(kept)
            shown = self.shows(candidate)
            if spent := best.model if shown and best else candidate:
                spent.path.unlink()
            best = shown or best
            return shown is not None

        minimise(everything, holds, lambda: fault.has_time() and time.monotonic() < until)
        return best

    def shows(self, model: Prepared | None) -> Shown | None:
        fault = self._fault
        if model is None:
            return None
        bad = fault.run(fault.bad, model)
        if not (same_failure(bad.failure, fault.seen.failure) if bad.failure else fault.kind != "broken"):
            return None
        good = fault.run(self.control, model) if self.control else None
        if good is None or good.failure:
            return Shown(model, bad) if good is None and fault.kind == "broken" else None
        shown = Shown(model, bad, good)
        if fault.kind == "slower":
            assert self.control
            [result] = fault.race(self.control, [fault.bad], model=model)
            shown.ratio = result.ratio
            return shown if result.verdict == "slower" else None
        if fault.kind == "mismatch":
            shown.accuracy = accuracy_of(model, bad, good, "")
            if _nature(shown.accuracy) != _nature(fault.accuracy(fault.seen)):
                return None
        if self._avoiding and self._avoiding is not self.control:
            # Another fault would not yield to the same workaround.
            cured = fault.run(self._avoiding, model)
            if cured.failure or accuracy_of(model, cured, good, "").verdict == "mismatch":
                return None
        return shown

    def _record_values(self) -> None:
        """From whatever can run the graph with every tensor exposed. These only feed the parts; they judge nothing."""
        fault, exposed = self._fault, self.cutter.with_every_tensor_exposed()
        plain = fault.bad.unoptimised() or fault.bad
        sources: list[Callable[[], Target | None]] = [lambda: self.control, lambda: plain, reference_evaluator]
        for find in sources:
            with contextlib.suppress(Error):
                if (target := find()) and not (attempt := fault.run(target, exposed)).failure:
                    self.cutter.values.update(named_outputs(exposed, attempt.outputs))
                    return


def _nature(accuracy: Accuracy) -> str | None:
    """Wrong values, or a wrong shape or type."""
    wrong = next((output for output in accuracy.outputs if output.verdict == "mismatch"), None)
    return None if wrong is None else "structure" if wrong.size is None else "values"
