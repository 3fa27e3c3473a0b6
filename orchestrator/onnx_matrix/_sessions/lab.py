"""Starts runners for targets. It needs no onnx, so the first ones can start before that is imported."""

from __future__ import annotations

import contextlib
import copy
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Self

from onnx_matrix._compare.evidence import Failure
from onnx_matrix._envs.channel import Environment
from onnx_matrix._envs.runner import Runner
from onnx_matrix._envs.venvs import DoesNotWork, Environments, is_built, proof_job
from onnx_matrix._plan.targets import Target, slowest_first
from onnx_matrix._runtimes import REFERENCE
from onnx_matrix._system import host
from onnx_matrix._system.errors import EnvError
from onnx_matrix._system.processors import NATIVE
from onnx_matrix._system.progress import Progress
from onnx_matrix_schemas.matrix import Measure

_IDLE_TEMPLATES = 12
_REFERENCE_MB = 4096
EMULATED_PATIENCE = 10
"""Timeouts are far above a native call's time already, so they need not grow as much as calls do."""


def without_timing(settings: Measure) -> Measure:
    return settings.model_copy(update={"latency": False, "profile": False})


def failure_to_build(error: EnvError, target: Target) -> Failure:
    """It is a finding if the project chose the packages, or the release dies on the processor that was named."""
    if isinstance(error, DoesNotWork) and target.recipe:
        if error.signal and target.info.processor != NATIVE:
            return Failure("crashed", str(error), "import", error.signal)
        if target.recipe.is_of_project:
            return Failure("load_error", str(error), "import")
    return Failure("env_error", str(error), "import")


class Lab:
    def __init__(self, settings: Measure, progress: Progress, show_data: bool = False) -> None:
        self.settings, self.progress, self.show_data = settings, progress, show_data
        self.environments = Environments(progress)
        self._templates: list[tuple[str, Runner]] = []
        self._ahead: dict[str, Runner] = {}
        self._guard = threading.Lock()
        self.kept: dict[object, AbstractContextManager[object]] = {}
        """What higher layers keep for as long as one command runs."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for _key, runner in (*self._templates, *self._ahead.items()):
            runner.close()
        for item in self.kept.values():
            item.__exit__(None, None, None)
        self.environments.close()

    def untimed(self) -> Lab:
        """The same environments and runners, for work that only checks."""
        twin = copy.copy(self)
        twin.settings = without_timing(self.settings)
        return twin

    def start_ahead(self, targets: Sequence[Target]) -> None:
        """Let a few runners of cached environments import their runtimes, without waiting for them."""
        for target in slowest_first(targets)[: host.cores()]:
            if target.recipe and is_built(target.recipe):
                with contextlib.suppress(EnvError, Failure):  # start() meets it again, and reports it.
                    self._ahead[target.id] = self._launched(target, self.environments.get(target.recipe))

    def _launched(self, target: Target, environment: Environment) -> Runner:
        assert target.recipe
        limit_mb = _REFERENCE_MB if target.kind is REFERENCE else self.settings.memory_limit_mb
        runner = Runner(
            environment, self.settings.timeout * (EMULATED_PATIENCE if target.info.emulated else 1), limit_mb
        )
        runner.show_data = self.show_data
        runner.begin_start(target.recipe.adapter)
        return runner

    def start(self, target: Target) -> Runner:
        """A new process with the runtime imported. Raises Failure."""
        assert target.recipe
        suspect: Environment | None = None
        while True:
            try:
                environment = self.environments.get(target.recipe, suspect=suspect)
            except EnvError as error:
                raise failure_to_build(error, target) from error
            try:
                with contextlib.ExitStack() as on_failure:
                    runner = self._ahead.pop(target.id, None) or self._launched(target, environment)
                    on_failure.enter_context(runner)
                    runner.finish_start()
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
        is_users_own = target.recipe.interpreter and target.kind is not REFERENCE
        if sys.platform != "linux" or target.info.device != "cpu" or target.info.provider or is_users_own:
            with self.start(target) as runner:
                yield runner
            return
        runner = self._template(target)
        try:
            runner.fork()
            yield runner
        except BaseException:
            runner.close()
            raise
        with contextlib.suppress(Failure):
            if runner.alive:
                runner.leave()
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
            runner.load(proof_job(target.recipe))
            runner.unload()
        return runner
