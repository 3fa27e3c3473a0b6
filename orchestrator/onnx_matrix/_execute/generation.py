"""Greedy decoding on each target. Logits are compared with the baseline's tokens fed in, so both see the same text."""

from __future__ import annotations

import dataclasses
import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from onnx_matrix._compare.evidence import Evidence
from onnx_matrix._execute.restarting import RestartingSession
from onnx_matrix._execute.rows import Row
from onnx_matrix._inputs.demands import Tracer
from onnx_matrix._inputs.subject import Subject
from onnx_matrix._models.samples import Sample
from onnx_matrix._models.tensors import Array, Values
from onnx_matrix._verdict.judge import Ruling, judge
from onnx_matrix._verdict.ledger import DIVERGENCES_KEPT, Ledger, Stop
from onnx_matrix_schemas.cells import Continuation, Divergence, Generation, Remark


class _Decoded(NamedTuple):
    tokens: list[int]
    evidence: Evidence | None

    @property
    def whole(self) -> Evidence | None:
        return None if self.evidence is None or self.evidence.failure else self.evidence


def lacks_logits(subject: Subject, evidence: Evidence) -> Stop | None:
    """The argmax of a hidden state or of a few classes is no token, and would agree or not by chance."""
    decoder = subject.workload.decoder
    if not (decoder and subject.entry.generate and evidence.calls):
        return None
    tables = Tracer(subject.model.graph, {}).demands(decoder.tokens).below.values()
    shape = np.shape(np.asarray(evidence.calls[0][decoder.logits]))
    width, tokens = shape[-1] if shape else 1, max(tables, default=None)
    # Either table may be padded, or lack the other's special tokens.
    if tokens is None or (2 * width >= tokens if "logits" in decoder.logits.lower() else abs(width / tokens - 1) < 0.1):
        return None
    return Stop(Ruling("bad_input"), problem=Remark.of("no_logits", decoder.logits, width, tokens))


def generated(subject: Subject, sessions: Sequence[RestartingSession], ledgers: Sequence[Ledger]) -> Iterator[Row]:
    """Targets take turns, so that no target's tokens a second are measured beside another's work."""
    first, *others = decodings = [_Decoding(subject, session) for session in sessions]
    for place, prompt in enumerate(subject.workload.samples):
        baseline = first.decode(prompt)
        # Where the baseline failed, the chain ends with the call that it failed on.
        forced = first.forced(prompt, baseline.tokens if baseline.whole else [*baseline.tokens, 0])
        yield Row(place, forced, [baseline.evidence, *(other.follow(prompt, forced, baseline) for other in others)])
    for ledger, decoding in zip(ledgers, decodings, strict=True):
        ledger.generation = decoding.summary()


class _Decoding:
    def __init__(self, subject: Subject, session: RestartingSession) -> None:
        assert subject.workload.decoder and subject.entry.generate
        self._decoder, self._count = subject.workload.decoder, subject.entry.generate.tokens
        self._session, self._policy, self._generation = session, subject.policy, Generation(prompts=0)
        # The cache counts through the logits of the next step.
        state = subject.workload.feedback.values()
        self._compared = tuple(port.name for port in subject.model.graph.outputs if port.name not in state)
        self._first_ms: list[float] = []
        self._step_ms: list[float] = []

    def summary(self) -> Generation:
        self._generation.first_token_ms = statistics.median(self._first_ms) if self._first_ms else None
        self._generation.tokens_per_s = 1e3 / statistics.median(self._step_ms) if self._step_ms else None
        return self._generation

    def forced(self, prompt: Sample, tokens: Sequence[int]) -> Sample:
        return dataclasses.replace(self._decoder.forced(prompt, tokens), only=self._compared)

    def decode(self, prompt: Sample) -> _Decoded:
        decoder, tokens, steps = self._decoder, list[int](), list[Evidence]()
        while len(tokens) < self._count:
            feed = decoder.step(prompt.calls[0], tokens) if tokens else prompt.calls[0]
            call = Sample((feed,), feedback=decoder.feedback, continues=bool(tokens), only=self._compared)
            if (step := self._session.run(call)) is None or step.failure:
                return _Decoded(tokens, step)
            steps.append(step)
            tokens.append(int(self._last_logits(step.calls[0]).argmax()))
        ms = [step.ms[0] for step in steps]
        self._generation.prompts += 1
        self._first_ms.append(ms[0])
        self._step_ms += [statistics.fmean(ms[1:])] if ms[1:] else []
        # Token ids are the text itself, to anyone who has the tokenizer.
        if self._policy.show_data and len(self._generation.continuations) < DIVERGENCES_KEPT:
            self._generation.continuations.append(Continuation(source=prompt.source, tokens=tokens))
        return _Decoded(tokens, dataclasses.replace(steps[0], calls=[step.calls[0] for step in steps], ms=ms))

    def follow(self, prompt: Sample, forced: Sample, baseline: _Decoded) -> Evidence | None:
        """Its outputs on the baseline's text: from its own decoding, as far as that wrote the same."""
        if not baseline.whole:
            return self._session.run(forced)
        own = self.decode(prompt)
        if not own.whole or own.tokens == baseline.tokens:
            return own.evidence
        if (evidence := self._session.run(forced)) is None or evidence.failure:
            return evidence
        at = next(place for place, token in enumerate(own.tokens) if token != baseline.tokens[place])
        evidence.calls[: at + 1] = own.whole.calls[: at + 1]
        logits = np.nan_to_num(self._last_logits(baseline.whole.calls[at]), posinf=1e38, neginf=-1e38)
        found = Divergence(
            source=prompt.source,
            position=at + 1,
            token=own.tokens[at] if self._policy.show_data else None,
            baseline_token=baseline.tokens[at] if self._policy.show_data else None,
            margin=float(logits[baseline.tokens[at]] - logits[min(own.tokens[at], len(logits) - 1)]),
            near_tie=judge(evidence, baseline.whole, forced, self._policy).verdict == "match",
        )
        generation = self._generation
        generation.differing += 1
        generation.divergences = sorted([*generation.divergences, found], key=lambda item: -item.margin)[
            :DIVERGENCES_KEPT
        ]
        return evidence

    def _last_logits(self, outputs: Values) -> Array:
        logits = np.asarray(outputs[self._decoder.logits])
        return np.asarray(logits.reshape(-1, logits.shape[-1])[-1], np.float64)
