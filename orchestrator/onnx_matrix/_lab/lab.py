"""Starts runners for targets, and tries one model on one target."""

from __future__ import annotations

import contextlib
import sys
import tempfile
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from onnx_matrix import _host
from onnx_matrix._envs.runner import Environment, Failure, Runner
from onnx_matrix._envs.venvs import Environments, is_built, proof_job
from onnx_matrix._errors import EnvError
from onnx_matrix._plan.targets import Target
from onnx_matrix._profiles.events import CPU_PROVIDER, TraceError
from onnx_matrix._profiles.files import read_trace
from onnx_matrix._progress import Progress
from onnx_matrix_schemas.matrix import Measure
from onnx_matrix_schemas.results import Placement
from onnx_matrix_schemas.wire import Message, Value

if TYPE_CHECKING:
    from onnx_matrix._workloads.prepare import Prepared

_IDLE_TEMPLATES = 6
# A random choice among a few values can repeat itself many times.
_RANDOM_REPEATS = 500


@dataclass
class Attempt:
    """What happened when a model was loaded and run."""

    failure: Failure | None = None
    outputs: list[Value] = field(default_factory=list)
    again: list[Value] | None = None
    """A second inference's outputs, where they were not the same bytes."""
    facts: Message = field(default_factory=dict)
    placement: list[Placement] | None = None
    peak_memory_mb: float | None = None
    log: str | None = None
    notes: list[str] = field(default_factory=list)


def job_for(target: Target, model: Prepared, **extra: Any) -> Message:
    where = {"device": target.info.device, "provider": target.info.provider, "plugin": target.plugin}
    what = {"path": str(model.path), "inputs": model.inputs, "output_types": model.output_types}
    return {
        **what,
        **where,
        "setups": target.kind.setups(target.where, target.settings),
        "allow_download": target.entry.allow_download,
        **extra,
    }


class Lab:
    def __init__(self, settings: Measure, progress: Progress) -> None:
        self.settings, self.progress = settings, progress
        self.environments = Environments(progress)
        self._templates: list[tuple[str, Runner]] = []
        self._ahead: dict[str, Runner] = {}
        self._guard = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for _key, runner in (*self._templates, *self._ahead.items()):
            runner.close()
        self.environments.close()

    def start_ahead(self, targets: Sequence[Target]) -> None:
        """Let a few runners of cached environments import their runtimes, without waiting for them."""
        for target in targets[: _host.cores()]:
            if target.recipe and is_built(target.recipe):
                with contextlib.suppress(EnvError, Failure):  # start() meets it again, and reports it.
                    self._ahead[target.id] = self._launched(target, self.environments.get(target.recipe))

    def _launched(self, target: Target, environment: Environment) -> Runner:
        assert target.recipe
        runner = Runner(environment, self.settings.timeout, self.settings.memory_limit_mb)
        runner.send("start", adapter=target.recipe.adapter)
        return runner

    def start(self, target: Target) -> Runner:
        """A new process with the runtime imported. Raises Failure."""
        assert target.recipe
        suspect: Environment | None = None
        while True:
            try:
                environment = self.environments.get(target.recipe, suspect=suspect)
            except EnvError as error:
                raise Failure("env_error", str(error)) from error
            try:
                with contextlib.ExitStack() as on_failure:
                    runner = self._ahead.pop(target.id, None) or self._launched(target, environment)
                    on_failure.enter_context(runner)
                    runner.answer("start")
                    on_failure.pop_all()
                    return runner
            except Failure as failure:
                if failure.status == "out_of_memory":
                    raise
                if suspect:
                    failure.status = "env_error"
                    raise
                # The cache may have been deleted or damaged since it was checked.
                suspect = environment

    @contextlib.contextmanager
    def fresh(self, target: Target) -> Iterator[Runner]:
        """A process that no model has touched. Where it is safe, a fork of an idle one, which saves the import."""
        assert target.recipe
        if sys.platform != "linux" or target.info.device != "cpu" or target.info.provider or target.recipe.interpreter:
            with self.start(target) as runner:
                yield runner
            return
        runner = self._template(target)
        try:
            runner.call("fork")
            yield runner
        except BaseException:
            runner.close()
            raise
        with contextlib.suppress(Failure):
            if runner.alive:
                runner.call("leave")
                with self._guard:
                    self._templates.append((target.recipe.key, runner))
                    if len(self._templates) > _IDLE_TEMPLATES:
                        self._templates.pop(0)[1].close()

    def _template(self, target: Target) -> Runner:
        assert target.recipe
        with self._guard:
            for index, (key, _) in enumerate(self._templates):
                if key == target.recipe.key:
                    return self._templates.pop(index)[1]
        runner = self.start(target)
        if target.kind.slow_first_load:
            runner.call("load", job=proof_job())
            runner.call("unload")
        return runner

    def try_fresh(self, target: Target, model: Prepared, **extra: Any) -> Attempt:
        try:
            with self.fresh(target) as runner:
                return self.attempt(runner, target, model, **extra)
        except Failure as failure:
            return Attempt(failure)

    def attempt(self, runner: Runner, target: Target, model: Prepared, **extra: Any) -> Attempt:
        result = Attempt()
        try:
            result.facts = runner.call("load", job=job_for(target, model, **extra))
            ran = runner.call("run", repeats=_RANDOM_REPEATS if model.traits.random else 1)
            result.outputs, result.again = ran["outputs"], ran["again"]
            result.peak_memory_mb, result.log = runner.peak_memory_mb(), runner.log()
            if len(result.outputs) != len(model.output_types):
                message = f"the runtime gave {len(result.outputs)} outputs; the model has {len(model.output_types)}"
                raise Failure("run_error", message, "run")
        except Failure as failure:
            result.failure = failure
        try:
            if runner.alive:
                runner.call("unload")
        except Failure as failure:
            if not result.failure:
                result.notes.append(f"after its results were in, {failure}")
        if not result.failure and "provider" in result.facts:
            result.placement = self._placement(target, model, result)
        return result

    def _placement(self, target: Target, model: Prepared, attempt: Attempt) -> list[Placement] | None:
        """get_providers() lists a provider that took nothing. Only the graph's assignment or a profile is proof."""
        assigned, executed = attempt.facts.get("nodes", {}), Counter[str]()
        try:
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, self.start(target) as runner:
                runner.call("load", job=job_for(target, model, profile_dir=folder))
                runner.call("warm", count=1, seconds=0)
                nodes = read_trace(Path(runner.call("profile")["path"])).nodes()
            executed.update(node.first.provider for node in nodes if node.first.category == "node")
            fused = {node.first.provider for node in nodes if node.first.name.startswith(node.first.provider)}
        except (Failure, TraceError) as problem:
            attempt.notes.append(f"the profile that shows placement failed: {problem}")
            return [Placement(provider=name, nodes=count) for name, count in assigned.items()] or None
        return [
            Placement(provider=name, nodes=assigned.get(name), partitions=executed[name])
            if name in fused and name != CPU_PROVIDER
            else Placement(provider=name, nodes=executed[name] or assigned[name])
            for name in sorted({*executed, *assigned})
        ] or None
