"""Tunes each model on each target, writes the winners, and recommends one way to run each model."""

from __future__ import annotations

import dataclasses
import itertools
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from onnx_matrix._commands.run import Options
from onnx_matrix._commands.stored import amend, stored_run
from onnx_matrix._commands.tune.search import Search, runs_right
from onnx_matrix._commands.tune.space import tune_problems
from onnx_matrix._inputs.subject import Subject
from onnx_matrix._plan.model_files import ModelSpec
from onnx_matrix._plan.plan import Plan
from onnx_matrix._plan.targets import Target, can_run
from onnx_matrix._reports import tuning as words
from onnx_matrix._sessions.lab import Lab, without_timing
from onnx_matrix._sessions.observe import Observation, observe
from onnx_matrix._sessions.session import Case
from onnx_matrix._sessions.variants import prepared
from onnx_matrix._system.errors import BadInput, EnvError, Error, MatrixError
from onnx_matrix._system.files import safe_name, write_atomic
from onnx_matrix._system.progress import Progress
from onnx_matrix._timing.host_lock import quiet_host
from onnx_matrix._timing.measure import Benchmark
from onnx_matrix._timing.timed_case import TimedCase
from onnx_matrix_schemas.results import Recommendation, Trial, Tuned

_MOST_SAMPLES = 200


class _Finalist(NamedTuple):
    timed_case: TimedCase
    result: Tuned
    precision: str


@dataclass
class Tuning:
    folder: Path
    tuned: list[Tuned] = field(default_factory=list)
    recommendations: list[Recommendation] = field(default_factory=list)
    differences: list[str] = field(default_factory=list)

    @property
    def complete(self) -> bool:
        statuses = {item.trials[0].status for item in self.tuned}
        return bool(statuses - {"skipped"}) and not statuses & {"env_error", "bad_input"}

    def document(self) -> dict[str, object]:
        records = {
            name: [item.model_dump(mode="json") for item in getattr(self, name)]
            for name in ("tuned", "recommendations")
        }
        return {**records, "differences": self.differences, "folder": str(self.folder)}


def tune_matrix(
    plan: Plan, options: Options, models: Sequence[str], budget_s: float | None, progress: Progress
) -> Tuning:
    if problems := [plan.file.problem(place, problem) for place, problem in tune_problems(plan.matrix)]:
        raise MatrixError(*problems)
    specs = [spec for spec in plan.rows_called(models) if isinstance(spec, ModelSpec) and not spec.compares_releases]
    if not specs:
        raise MatrixError("tune sets a model's session, and an application makes its own; `record` gives its models")
    untimed = plan.matrix.model_copy(update={"measure": without_timing(plan.matrix.measure)})
    run = stored_run(
        dataclasses.replace(plan, file=dataclasses.replace(plan.file, matrix=untimed)), options, specs, progress
    )
    tuning = Tuning(options.out / "tuned")
    with Lab(plan.matrix.measure, progress, plan.matrix.show_data) as lab:
        tuner = _Tuner(plan, lab, tuning, budget_s or plan.matrix.tune.budget)
        for family, members in itertools.groupby(specs, lambda spec: spec.family):
            tuner.tune_family(family, list(members))
            amend(options.out, run.id, tuned=tuning.tuned, recommendations=tuning.recommendations)
    return tuning


class _Tuner:
    def __init__(self, plan: Plan, lab: Lab, tuning: Tuning, budget_s: float) -> None:
        self._plan, self._lab, self._tuning, self._budget_s = plan, lab, tuning, budget_s
        self._references: dict[tuple[Subject, str], Observation] = {}

    def tune_family(self, family: str, specs: list[ModelSpec]) -> None:
        finalists, outside = list[_Finalist](), 0
        for spec in specs:
            self._references.clear()
            try:
                subject, original = _thinned(*prepared(spec, self._lab))
            except (BadInput, EnvError) as error:
                self._tuning.tuned += [_untuned(spec, target, error) for target in self._plan.targets]
                continue
            for best, result in self._tune(spec, subject).items():
                seen, is_within = self._beside_float32(Case(subject.model, best), subject, original)
                outside += not is_within
                if is_within and not seen.evidence.facts.simulated:
                    timed_case = TimedCase(seen.case, seen.sample.calls[-1:], seen.evidence.peak_memory_mb)
                    finalists.append(_Finalist(timed_case, result, spec.precision))
        self._tuning.recommendations.append(self._recommend(family, finalists, outside))

    def _tune(self, spec: ModelSpec, subject: Subject) -> dict[Target, Tuned]:
        """Returns each target that can run it rightly, with its best settings."""
        results = {}
        for target in map(subject.fitted, self._plan.targets):
            if target.info.emulated:
                self._tuning.tuned.append(_untuned(spec, target, EnvError("it is emulated, so it is never timed")))
            elif can_run(target):
                search = Search(self._lab, subject, target, self._reference(subject, target), self._budget_s)
                result, change = search.run(self._plan.matrix.tune)
                results[target.with_settings(change)] = result
            else:
                results[target] = _untuned(spec, target, None)
        self._tuning.tuned += results.values()
        self._compare_versions(spec, results)
        usable = {
            best: result for best, result in results.items() if result.trials[0].status == "ok" or result.settings
        }
        for best, result in usable.items():
            self._write(result, best, subject.model.path)
        return usable

    def _beside_float32(self, case: Case, subject: Subject, original: Subject) -> tuple[Observation, bool]:
        truth = self._reference(original, self._plan.targets[0])
        seen = observe(self._lab, case, truth.sample)
        verdict = runs_right(self._lab, original, truth).judged(seen).found.ruling.verdict
        return seen, verdict == "match" or (verdict == "unchecked" and subject is original)

    def _reference(self, subject: Subject, target: Target) -> Observation:
        """The baseline's outputs, or a stand-in's. Where they are wrong, the referee overrules them."""
        baseline, sample = self._plan.baselines[target.id], subject.workload.samples[0]
        if (subject, baseline) not in self._references:
            for other in sorted(filter(can_run, self._plan.targets), key=lambda other: other.id != baseline):
                seen = self._references[subject, baseline] = observe(
                    self._lab, Case(subject.model, subject.fitted(other)), sample
                )
                if not seen.evidence.failure:
                    break
        return self._references[subject, baseline]

    def _compare_versions(self, spec: ModelSpec, results: dict[Target, Tuned]) -> None:
        ran = [target for target, result in results.items() if result.trials[0].status in ("ok", "mismatch")]
        for runtime in dict.fromkeys(target.info.runtime for target in ran):
            best = {target.id: results[target].settings for target in ran if target.info.runtime == runtime}
            if len(best) > 1:
                self._tuning.differences.append(words.between_versions(spec.name, runtime, best))

    def _write(self, result: Tuned, best: Target, model: Path) -> None:
        result.python, result.matrix = best.snippet(str(model)), best.matrix_entry("tuned")
        folder = self._tuning.folder / safe_name(result.model)
        folder.mkdir(parents=True, exist_ok=True)
        texts = {
            "json": json.dumps(best.settings.redacted().document(), indent=2),
            "toml": result.matrix,
            "py": result.python,
        }
        for suffix, text in texts.items():
            if text:
                write_atomic(folder / f"{safe_name(result.target)}.{suffix}", f"{text}\n".encode())

    def _recommend(self, family: str, finalists: list[_Finalist], outside: int) -> Recommendation:
        if not finalists:
            return Recommendation(model=family, message=words.no_recommendation(outside))
        first, *others = finalists
        with quiet_host(self._lab.progress):
            Benchmark(self._lab, len(others)).run(first.timed_case, [item.timed_case for item in others])
        timed = [(item, latency) for item in finalists if (latency := item.timed_case.latency(first.timed_case))]
        ahead = [pair for pair in timed if pair[1].verdict in ("faster", "baseline")]
        if not ahead:
            return Recommendation(model=family, message=words.no_recommendation(outside, first.timed_case.failure))
        winner, latency = min(ahead, key=lambda pair: pair[1].ratio or 1)
        chosen = Recommendation(
            model=family,
            variant=winner.result.model,
            target=winner.result.target,
            settings=winner.result.settings,
            p50_ms=latency.p50_ms,
            message="",
        )
        rival = None if winner is first else (first.precision, first.result.target)
        chosen.message = words.recommendation(chosen, winner.precision, latency, rival, len(others), outside)
        return chosen


def _thinned(subject: Subject, original: Subject) -> tuple[Subject, Subject]:
    """Every setting is checked on the samples, so a large set would use up the budget."""

    def thin(whole: Subject) -> Subject:
        samples = whole.workload.samples
        kept = samples[:_MOST_SAMPLES] if samples[0].continues else samples[:: math.ceil(len(samples) / _MOST_SAMPLES)]
        return dataclasses.replace(whole, workload=dataclasses.replace(whole.workload, samples=kept))

    thinned = thin(subject)
    return thinned, thinned if original is subject else thin(original)


def _untuned(spec: ModelSpec, target: Target, error: Error | None) -> Tuned:
    why = str(error or target.info.skipped or target.info.error)
    trial = Trial(
        settings={}, status="bad_input" if error else "skipped" if target.info.skipped else "env_error", message=why
    )
    return Tuned(
        model=spec.name, target=target.id, improved=False, settings={}, message=words.not_tuned(why), trials=[trial]
    )
