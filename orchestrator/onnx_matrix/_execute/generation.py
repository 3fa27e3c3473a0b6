"""Greedy decoding on each target. Logits are compared with the baseline's tokens fed in, so both see the same text."""

from __future__ import annotations

import dataclasses
import statistics
from dataclasses import dataclass, field

import numpy as np

from onnx_matrix._compare.evidence import Evidence
from onnx_matrix._execute.lane import Lane
from onnx_matrix._inputs.subject import Subject
from onnx_matrix._models.samples import Sample
from onnx_matrix._models.tensors import Array, Values
from onnx_matrix._verdict.judge import Ruling
from onnx_matrix._verdict.tally import Tally
from onnx_matrix_schemas.cells import Continuation, Divergence, Generation

SHOWN = 20


@dataclass
class _Decoded:
    tokens: list[int]
    evidence: Evidence


@dataclass
class _Record:
    generation: Generation = field(default_factory=lambda: Generation(prompts=0))
    first_ms: list[float] = field(default_factory=list)
    step_ms: list[float] = field(default_factory=list)


class Generating:
    """Targets take turns, so that no target's tokens a second are measured beside another's work."""

    def __init__(self, subject: Subject, lanes: list[Lane], tallies: list[Tally]) -> None:
        assert subject.workload.decoder and subject.entry.generate
        self._decoder, self._count = subject.workload.decoder, subject.entry.generate.tokens
        self._lanes, self._tallies, self._records = lanes, tallies, [_Record() for _ in lanes]

    def add(self, prompt: Sample) -> bool:
        """Returns whether the baseline took it."""
        if not (baseline := self._decode(self._lanes[0], prompt)):
            return False
        forced = dataclasses.replace(self._decoder.forced(prompt, baseline.tokens), only=(self._decoder.logits,))
        for lane, tally, record in zip(self._lanes, self._tallies, self._records, strict=True):
            own = baseline if lane is self._lanes[0] or baseline.evidence.failure else self._decode(lane, prompt)
            evidence = own and (
                own.evidence if own.tokens == baseline.tokens or own.evidence.failure else lane.run(forced)
            )
            if own and evidence:
                ruling = tally.add(forced, evidence, baseline.evidence)
                if not own.evidence.failure:
                    self._note(record, prompt, own, baseline, ruling)
        return not baseline.evidence.failure

    def close(self) -> None:
        for tally, record in zip(self._tallies, self._records, strict=True):
            tally.generation = record.generation
            record.generation.first_token_ms = statistics.median(record.first_ms) if record.first_ms else None
            record.generation.tokens_per_s = 1e3 / statistics.median(record.step_ms) if record.step_ms else None

    def _decode(self, lane: Lane, prompt: Sample) -> _Decoded | None:
        decoder, tokens, steps = self._decoder, list[int](), list[Evidence]()
        while len(tokens) < self._count:
            feed = decoder.step(prompt.calls[0], tokens) if tokens else prompt.calls[0]
            step = lane.run(Sample((feed,), feedback=decoder.feedback, continues=bool(tokens), only=(decoder.logits,)))
            if step is None or step.failure:
                return _Decoded(tokens, step) if step else None
            steps.append(step)
            tokens.append(int(self._last_logits(step.calls[0]).argmax()))
        return _Decoded(
            tokens, dataclasses.replace(steps[0], calls=[s.calls[0] for s in steps], ms=[s.ms[0] for s in steps])
        )

    def _last_logits(self, outputs: Values) -> Array:
        logits = np.asarray(outputs[self._decoder.logits])
        return np.asarray(logits.reshape(-1, logits.shape[-1])[-1], np.float64)

    def _note(self, record: _Record, prompt: Sample, own: _Decoded, baseline: _Decoded, ruling: Ruling) -> None:
        generation, ms = record.generation, own.evidence.ms
        generation.prompts += 1
        generation.continuations = [*generation.continuations, Continuation(source=prompt.source, tokens=own.tokens)][
            :SHOWN
        ]
        record.first_ms.append(ms[0])
        record.step_ms += [statistics.fmean(ms[1:])] if ms[1:] else []
        for position, (token, theirs) in enumerate(zip(own.tokens, baseline.tokens, strict=True)):
            if token != theirs:
                logits = np.nan_to_num(self._last_logits(baseline.evidence.calls[position]), posinf=1e38, neginf=-1e38)
                margin = float(logits[theirs] - logits[min(token, len(logits) - 1)])
                found = Divergence(
                    source=prompt.source,
                    position=position + 1,
                    token=token,
                    baseline_token=theirs,
                    margin=margin,
                    near_tie=ruling.verdict == "match",
                )
                generation.differing += 1
                generation.divergences = sorted([*generation.divergences, found], key=lambda item: -item.margin)[:SHOWN]
                break
