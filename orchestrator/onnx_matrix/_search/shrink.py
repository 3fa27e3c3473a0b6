"""Shrinks a graph while the same fault stays."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from onnx_matrix._models.bodies import lifted
from onnx_matrix._models.cutting import Cutter, Piece
from onnx_matrix._models.graph import bodies_of, node_label
from onnx_matrix._models.tensors import Values
from onnx_matrix._plan.targets import Target
from onnx_matrix._plan.witnesses import reference_evaluator
from onnx_matrix._runtimes.errors import same_failure
from onnx_matrix._runtimes.settings import Settings
from onnx_matrix._search.fault import Fault
from onnx_matrix._search.minimise import minimise
from onnx_matrix._search.trial import failure_of
from onnx_matrix._sessions.observe import Observation
from onnx_matrix._system.errors import Error
from onnx_matrix_schemas.cells import EXPECTED, ITSELF, REFEREE, Accuracy

_LONGEST_S = 90


@dataclass
class Shown:
    """A model that shows the fault."""

    piece: Piece
    bad: Observation
    good: Observation | None = None
    accuracy: Accuracy | None = None
    ratio: float | None = None


class Shrinker:
    def __init__(self, fault: Fault, workaround: Settings | None, scratch: Path) -> None:
        self._fault, self._scratch, self.cutter = fault, scratch, Cutter(Piece(fault.model, fault.sample), scratch)
        self._avoiding = fault.bad.with_settings(workaround) if workaround else None
        self._accuracy = fault.judged(fault.seen).ruling.accuracy if fault.kind == "mismatch" else None
        self.control: Target | None = fault.good or self._avoiding
        """What gives the right answer on a part of the graph, for which nothing is expected."""
        if self.control is None and fault.kind == "mismatch" and fault.against != ITSELF:
            witness = reference_evaluator()
            # It must not count as its own second vote.
            is_known = fault.against == EXPECTED or bool(self._accuracy and self._accuracy.truth)
            self.control = witness if is_known and fault.trial(witness).ruling.verdict == "match" else None

    def smallest(self) -> Shown | None:
        fault, nodes = self._fault, self.cutter.nodes
        fault.say("shrinking the graph")
        self._record_values(self.cutter)
        everything = list(range(len(nodes)))
        if fault.kind == "slower":
            # Timing is too dear for a search, and the profile has named the nodes already.
            named = [index for index in everything if node_label(nodes[index]) in fault.found.nodes]
            return (self.shows(self.cutter.cut(named)) if named else None) or self.shows(self.cutter.cut(everything))
        if best := self.shows(self.cutter.cut(everything)):
            return self._innermost(self._minimised(self.cutter, best))
        if fault.against != REFEREE:
            return Shown(self.cutter.whole(), fault.seen, fault.reference, self._accuracy)
        return Shown(self.cutter.whole(), fault.seen, fault.run(self.control), self._accuracy) if self.control else None

    def _innermost(self, best: Shown) -> Shown:
        """Goes on into a body, if that shows the fault by itself."""
        fault = self._fault
        if not any(map(bodies_of, best.piece.model.graph.model.graph)):
            return best
        cutter = Cutter(best.piece, self._scratch)
        self._record_values(cutter)
        for index, node in enumerate(cutter.nodes):
            body = lifted(cutter, index, best.piece.sample.calls, self._evaluated) if fault.has_time() else None
            if body and (shown := self.shows(body)):
                fault.found.inside.append(node_label(node))
                inner = Cutter(body, self._scratch)
                self._record_values(inner)
                return self._innermost(self._minimised(inner, shown))
        return best

    def _minimised(self, cutter: Cutter, best: Shown) -> Shown:
        fault, until = self._fault, time.monotonic() + _LONGEST_S

        def holds(kept: list[int]) -> bool:
            nonlocal best
            fault.say(f"shrinking: trying {len(kept)} nodes")
            candidate = cutter.cut(kept)
            shown = self.shows(candidate)
            if spent := best.piece if shown else candidate:
                spent.model.path.unlink()
            best = shown or best
            return shown is not None

        minimise(range(len(cutter.nodes)), holds, lambda: fault.has_time() and time.monotonic() < until)
        return best

    def shows(self, piece: Piece | None) -> Shown | None:
        if piece is None or not self._fails_alike(bad := self._fault.run(self._fault.bad, piece)):
            return None
        good = self._fault.run(self.control, piece) if self.control else None
        needs_control = self._fault.kind not in ("broken", "heavier") and self._fault.against != ITSELF
        if failure_of(good) if good else needs_control:
            return None
        shown = Shown(piece, bad, good)
        return shown if self._is_the_same_finding(shown) else None

    def _fails_alike(self, bad: Observation) -> bool:
        fault = self._fault
        return same_failure(failure, failure_of(fault.seen)) if (failure := failure_of(bad)) else fault.kind != "broken"

    def _is_the_same_finding(self, shown: Shown) -> bool:
        fault = self._fault
        if fault.kind == "slower":
            assert self.control
            [result] = fault.race(self.control, [fault.bad], piece=shown.piece)
            shown.ratio = result.ratio
            return result.verdict == "slower"
        if fault.is_heavy:
            return fault.is_heavy(fault.bad, shown.piece)
        if fault.kind == "mismatch":
            shown.accuracy = fault.judged(shown.bad, shown.good).ruling.accuracy
            if _nature(shown.accuracy) != _nature(self._accuracy):
                return False
        if self._avoiding is None or self._avoiding is self.control:
            return True
        # Another fault would not yield to the same workaround.
        avoided = fault.judged(fault.run(self._avoiding, shown.piece), shown.good).ruling
        return avoided.verdict in ("match", "unchecked")

    def _record_values(self, cutter: Cutter) -> None:
        if calls := self._run_anywhere(cutter.with_every_tensor_exposed()):
            cutter.record(calls)

    def _evaluated(self, piece: Piece) -> Values | None:
        return next(iter(self._run_anywhere(piece)), None)

    def _run_anywhere(self, piece: Piece) -> list[Values]:
        """On whatever can run it. These values only feed the parts; they judge nothing."""
        fault = self._fault
        plain = fault.bad.unoptimised() or fault.bad
        sources: list[Callable[[], Target | None]] = [lambda: self.control, lambda: plain, reference_evaluator]
        for find in sources:
            with contextlib.suppress(Error):
                if (target := find()) and not (evidence := fault.run(target, piece).evidence).failure:
                    return evidence.calls
        return []


def _nature(accuracy: Accuracy | None) -> bool | None:
    """Whether a shape or type is wrong, not the values. None if nothing is."""
    return accuracy.cause == "structure" if accuracy and accuracy.verdict == "mismatch" else None
