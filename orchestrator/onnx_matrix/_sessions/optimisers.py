"""Asks a release about its own optimisers."""

from __future__ import annotations

import contextlib
import dataclasses

from onnx_matrix._compare.evidence import Failure
from onnx_matrix._envs.channel import runner_digest
from onnx_matrix._envs.recipe import Recipe
from onnx_matrix._envs.runner import Runner
from onnx_matrix._envs.venvs import proof_job
from onnx_matrix._plan.targets import Target
from onnx_matrix._sessions.lab import Lab
from onnx_matrix._sessions.session import Case, Session
from onnx_matrix._system.files import cache_folder, write_atomic

_VERBOSE_LOG_BYTES = 4 * 1024**2


def log_and_words(lab: Lab, target: Target, case: Case | None = None) -> tuple[str, list[str]]:
    """The log of a verbose load, of the case or else of any model, and the words in the library that may be names."""
    assert target.recipe
    with contextlib.suppress(Failure), lab.start(target) as runner:
        words = _words(runner, target.recipe)
        runner.log_limit = _VERBOSE_LOG_BYTES
        with contextlib.suppress(Failure):
            if case:
                Session(runner, case, verbose=True)
            else:
                runner.load(dataclasses.replace(proof_job(target.recipe), verbose=True))
        return runner.final_log() or "", words
    return "", []


def _words(runner: Runner, recipe: Recipe) -> list[str]:
    """Finding them takes longer than starting the runner, so they are kept beside its environment."""
    if recipe.interpreter:
        return runner.optimiser_words()
    kept = cache_folder("envs") / recipe.key / f"optimisers-{runner_digest()}.txt"
    with contextlib.suppress(OSError, ValueError):
        return kept.read_text(encoding="utf-8").split()
    words = runner.optimiser_words()
    with contextlib.suppress(OSError):
        write_atomic(kept, "\n".join(words).encode())
    return words


def unknown_optimisers(lab: Lab, target: Target) -> tuple[list[str], set[str]]:
    """The names that the target disables and its release lacks, and those that it has. A runtime ignores the first."""
    optimisers = target.kind.optimisers
    if not optimisers or not (names := optimisers.disabled(target.settings)):
        return [], set()
    known = optimisers.known(*log_and_words(lab, target))
    return [name for name in names if known and name not in known], known
