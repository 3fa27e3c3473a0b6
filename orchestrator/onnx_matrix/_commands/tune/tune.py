"""Tunes each model on each target, writes the winners, and recommends one way to run each model."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from onnx_matrix._check.cells import accuracy_of
from onnx_matrix._commands.run import Options
from onnx_matrix._commands.stored import amend, stored_run
from onnx_matrix._commands.tune.search import Search
from onnx_matrix._commands.tune.space import tune_problems
from onnx_matrix._errors import BadInput, EnvError, Error, MatrixError
from onnx_matrix._files import safe_name, write_atomic
from onnx_matrix._lab.lab import Attempt, Lab
from onnx_matrix._plan.model_files import ModelSpec
from onnx_matrix._plan.plan import Plan
from onnx_matrix._plan.targets import Target, can_run
from onnx_matrix._plan.witnesses import reference_evaluator
from onnx_matrix._progress import Progress
from onnx_matrix._reports.toml_text import described
from onnx_matrix._reports.wording import milliseconds, with_interval
from onnx_matrix._runtimes.settings import Settings
from onnx_matrix._sweep.sweep import prepared
from onnx_matrix._text import counted
from onnx_matrix._timing.host_lock import quiet_host
from onnx_matrix._timing.measure import Contender, Contest
from onnx_matrix._workloads.prepare import Prepared
from onnx_matrix_schemas.results import Recommendation, Trial, Tuned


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

    def document(self) -> dict[str, Any]:
        records = {
            name: [item.model_dump(mode="json") for item in getattr(self, name)]
            for name in ("tuned", "recommendations")
        }
        return {**records, "differences": self.differences, "folder": str(self.folder)}


def tune_matrix(plan: Plan, options: Options, model: str | None, budget_s: float | None, progress: Progress) -> Tuning:
    if problems := [plan.file.problem(place, problem) for place, problem in tune_problems(plan.matrix)]:
        raise MatrixError(*problems)
    specs = plan.models_called(model)
    untimed = plan.matrix.model_copy(
        update={"measure": plan.matrix.measure.model_copy(update={"latency": False, "profile": False})}
    )
    run = stored_run(
        dataclasses.replace(plan, file=dataclasses.replace(plan.file, matrix=untimed)), options, specs, progress
    )
    tuning = Tuning(options.out / "tuned")
    with Lab(plan.matrix.measure, progress) as lab:
        tuner = _Tuner(plan, lab, tuning, budget_s or plan.matrix.tune.budget)
        for family, members in itertools.groupby(specs, lambda spec: spec.family):
            tuner.tune_family(family, list(members))
            amend(options.out, run.id, tuned=tuning.tuned, recommendations=tuning.recommendations)
    return tuning


class _Tuner:
    def __init__(self, plan: Plan, lab: Lab, tuning: Tuning, budget_s: float) -> None:
        self._plan, self._lab, self._tuning, self._budget_s = plan, lab, tuning, budget_s
        self._references: dict[tuple[Prepared, str], Attempt] = {}

    def tune_family(self, family: str, specs: list[ModelSpec]) -> None:
        finalists: dict[Contender, Tuned] = {}
        outside = 0
        for spec in specs:
            self._references.clear()
            try:
                model, original = prepared(spec, self._lab)
            except (BadInput, EnvError) as error:
                self._tuning.tuned += [_untuned(spec, target, error) for target in self._plan.targets]
                continue
            winners = {target: self._tune(spec, model, target) for target in self._plan.targets}
            results = {target: result for target, (result, _) in winners.items()}
            self._tuning.tuned += results.values()
            self._compare_versions(spec, results)
            truth = self._reference(original, self._plan.targets[0])
            for target, result in results.items():
                if result.trials[0].status == "ok" or result.settings:
                    best = target.with_settings(winners[target][1])
                    self._write(result, best, model)
                    attempt = self._lab.try_fresh(best, model)
                    verdict = (
                        "mismatch"
                        if attempt.failure or truth.failure
                        else accuracy_of(original, attempt, truth, "").verdict
                    )
                    if verdict == "mismatch" or (verdict == "unchecked" and model is not original):
                        outside += 1
                    elif not attempt.facts.get("simulated"):
                        finalists[Contender(best, model, attempt.peak_memory_mb)] = result
        self._tuning.recommendations.append(self._recommend(family, finalists, outside))

    def _tune(self, spec: ModelSpec, model: Prepared, target: Target) -> tuple[Tuned, Settings]:
        if not can_run(target):
            return _untuned(spec, target, None), Settings()
        return Search(self._lab, model, target, self._reference(model, target), self._budget_s).run(
            self._plan.matrix.tune
        )

    def _reference(self, model: Prepared, target: Target) -> Attempt:
        """The baseline's outputs or a stand-in's, unless another opinion differs and onnx.reference sides with it."""
        key = (model, self._plan.baselines[target.id])
        if key not in self._references:
            self._references[key] = self._best_opinion(*key)
        return self._references[key]

    def _best_opinion(self, model: Prepared, baseline: str) -> Attempt:
        targets = sorted(filter(can_run, self._plan.targets), key=lambda target: target.id != baseline)
        plain = [t.with_settings(t.kind.most_exact) for t in targets[:2]]
        attempts = [self._lab.try_fresh(target, model) for target in (*targets[:4], *plain)]
        first, *others = [attempt for attempt in attempts if not attempt.failure] or attempts or [Attempt()]
        dissent = [
            other
            for other in others
            if not other.failure and accuracy_of(model, other, first, "").verdict == "mismatch"
        ]
        if dissent and not model.expected:
            with contextlib.suppress(Error):
                witness = self._lab.try_fresh(reference_evaluator(), model)
                for opinion in () if witness.failure else (first, *dissent):
                    if accuracy_of(model, opinion, witness, "").verdict == "match":
                        return opinion
        return first

    def _compare_versions(self, spec: ModelSpec, results: dict[Target, Tuned]) -> None:
        ran = [target for target, result in results.items() if result.trials[0].status in ("ok", "mismatch")]
        for runtime in dict.fromkeys(target.info.runtime for target in ran):
            best = {target.id: described(results[target].settings) for target in ran if target.info.runtime == runtime}
            if len(set(best.values())) > 1:
                listed = "; ".join(f"{name}: {settings}" for name, settings in best.items())
                self._tuning.differences.append(f"{spec.name}: the best settings differ. {listed}.")
            elif len(best) > 1:
                self._tuning.differences.append(
                    f"{spec.name}: the best settings are the same on each {runtime} target."
                )

    def _write(self, result: Tuned, best: Target, model: Prepared) -> None:
        settings = best.settings.redacted().document()
        result.python, result.matrix = best.snippet(str(model.path)), best.matrix_entry("tuned")
        folder = self._tuning.folder / safe_name(result.model)
        folder.mkdir(parents=True, exist_ok=True)
        for suffix, text in (("json", json.dumps(settings, indent=2)), ("toml", result.matrix), ("py", result.python)):
            write_atomic(folder / f"{safe_name(result.target)}.{suffix}", f"{text}\n".encode())

    def _recommend(self, family: str, finalists: dict[Contender, Tuned], outside: int) -> Recommendation:
        left_out = f" {counted(outside, 'option')} fell outside the tolerance against float32." if outside else ""
        if not finalists:
            return Recommendation(model=family, message=f"No target runs it within the tolerance.{left_out}")
        first, *others = finalists
        with quiet_host(self._lab.progress):
            Contest(self._lab, len(others)).run(first, others)
        faster = [
            (result.ratio or 1, item)
            for item in others
            if (result := item.comparison) and result.verdict == "faster" and not item.failure
        ]
        winner = min(faster, key=lambda pair: pair[0])[1] if faster else first
        latency, settings = winner.latency(first), finalists[winner].settings
        if latency is None:
            return Recommendation(model=family, message=f"The last timing failed: {winner.failure}.")
        how = f"{winner.model.info.precision} on {winner.target.id} with {described(settings)}"
        message = f"Run {how}: {milliseconds(latency.p50_ms)}"
        if winner is not first:
            rival = f"tuned {first.model.info.precision} on {first.target.id}"
            message += f", {with_interval(latency)} the time of {rival}"
        elif others:
            message += "; no other target or precision was shown to be faster"
        facts = {
            "variant": winner.model.name,
            "target": winner.target.id,
            "settings": settings,
            "p50_ms": latency.p50_ms,
        }
        return Recommendation.model_validate({**facts, "model": family, "message": f"{message}.{left_out}"})


def _untuned(spec: ModelSpec, target: Target, error: Error | None) -> Tuned:
    message = str(error or target.info.skipped or target.info.error)
    trial = Trial(
        settings={}, status="bad_input" if error else "skipped" if target.info.skipped else "env_error", message=message
    )
    return Tuned(
        model=spec.name, target=target.id, improved=False, settings={}, message=f"Not tuned: {message}.", trials=[trial]
    )
