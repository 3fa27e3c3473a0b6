"""Searches a release's own settings for what avoids a fault, and proves the workaround by running it."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable

from onnx_matrix._check.cells import accuracy_of
from onnx_matrix._commands.explain.fault import Fault
from onnx_matrix._commands.explain.minimise import minimise
from onnx_matrix._envs.runner import Failure
from onnx_matrix._lab.lab import job_for
from onnx_matrix._reports.toml_text import described
from onnx_matrix._runtimes.kind import Optimisers
from onnx_matrix._runtimes.settings import Settings
from onnx_matrix._timing.measure import PRESETS, SCREENING
from onnx_matrix_schemas.results import Workaround

_VERBOSE_LOG_BYTES = 4 * 1024**2


def without(fault: Fault, names: list[str]) -> Settings:
    assert fault.bad.kind.optimisers
    return fault.bad.kind.optimisers.without(fault.bad.settings, names)


def search_settings(fault: Fault) -> Settings | None:
    """Fills in the optimiser and the workaround, and returns the settings that avoid the fault."""
    fault.say("searching the optimisers")
    note = None
    if fault.kind == "slower":
        chosen, note = _for_speed(fault)
    elif not fault.bad.kind.optimisers:
        chosen = next((item for item in fault.bad.kind.remedies if _avoids(fault, item)), None)
    else:
        chosen = _optimisers(fault, lambda settings: _avoids(fault, settings))
        # Changing one side alone may only move it elsewhere, so ask what makes the two releases agree.
        good = fault.good if chosen is None and fault.kind == "mismatch" and not fault.model.expected else None
        if good and good.kind.optimisers and (both := _optimisers(fault, lambda settings: _agree(fault, settings))):
            note = f"It does not restore the old outputs: set it on {good.info.version} too, and the two agree."
            _offer(fault, both, note)
            return None
    if chosen is None:
        fault.found.not_found.append("a setting that avoids it" + ("" if fault.has_time() else " (out of time)"))
    else:
        _offer(fault, chosen, note)
    return chosen


def _avoids(fault: Fault, settings: Settings) -> bool:
    attempt = fault.run(fault.bad.with_settings(settings))
    wanted = ("match",) if fault.kind == "mismatch" else ("match", "unchecked")
    return not attempt.failure and fault.accuracy(attempt).verdict in wanted


def _agree(fault: Fault, settings: Settings) -> bool:
    assert fault.good
    bad, good = (fault.run(target.with_settings(settings)) for target in (fault.bad, fault.good))
    return not (bad.failure or good.failure) and accuracy_of(fault.model, bad, good, "").verdict == "match"


def _optimisers(fault: Fault, helps: Callable[[Settings], bool]) -> Settings | None:
    optimisers = fault.bad.kind.optimisers
    assert optimisers
    level = next((level for level in optimisers.levels if fault.has_time() and helps(optimisers.at_level(level))), None)
    if level is None:
        return None
    fault.found.optimization_level = level
    applied, others = _names(fault, optimisers)
    # A rule-based transformer is a bundle, so its single rules are tried first.
    single = [name for name in reversed(applied) if not optimisers.is_bundle(name)]
    # One that throws never logs a change, but the error may name it. Where several would do, the search keeps the
    # last: so, the one that the error names, or that ran first.
    said = set(re.findall(r"\w+", fault.seen.failure.message if fault.seen.failure else ""))
    single = [*(name for name in single if name not in said), *sorted(said & {*single, *others})]
    for names in (single, [*others, *single], [*others, *applied]):
        if names and fault.has_time() and helps(without(fault, names)):
            fault.found.optimizers = minimise(names, lambda some: helps(without(fault, some)), fault.has_time)
            return without(fault, fault.found.optimizers)
    fault.found.not_found.append("single optimisers that avoid it")
    return optimisers.at_level(level)


def _names(fault: Fault, optimisers: Optimisers) -> tuple[list[str], list[str]]:
    """The transformers that this release's log says changed the graph, and every other name that it may know."""
    log, words = "", []
    with contextlib.suppress(Failure), fault.lab.start(fault.bad) as runner:
        words = runner.call("optimizers", 2)["names"]
        runner.log_limit = _VERBOSE_LOG_BYTES
        with contextlib.suppress(Failure):
            runner.call("load", job=job_for(fault.bad, fault.model, verbose=True))
        log = runner.final_log() or ""
    return optimisers.candidates(log, words)


def _for_speed(fault: Fault) -> tuple[Settings | None, str | None]:
    """The settings, and what they do to the outputs where those differed from the reference already."""
    choices = list(fault.bad.kind.remedies)
    if optimisers := fault.bad.kind.optimisers:
        applied, others = _names(fault, optimisers)
        stem = (fault.found.operator or "?")[:9].lower()
        related = [name for name in (*applied, *others) if stem in name.lower()]
        groups = [
            *([name] for name in sorted(applied, key=lambda name: name not in related)[:10]),
            *([related] if related else []),
        ]
        choices = [*(without(fault, names) for names in groups), *map(optimisers.at_level, optimisers.levels)]
    if not fault.has_time():
        return None, None
    screened = fault.race(fault.bad, [fault.bad.with_settings(choice) for choice in choices], SCREENING)
    # It must win back at least half of the slowdown.
    hopeful = [index for index, result in enumerate(screened) if result.ratio and result.ratio < fault.ratio**-0.5]
    before = fault.accuracy(fault.seen)
    # Screening cannot rank close results, so among the hopeful the narrowest change goes first.
    for index in hopeful[:3]:
        choice = choices[index]
        if not fault.has_time() or (attempt := fault.run(fault.bad.with_settings(choice))).failure:
            continue
        after = fault.accuracy(attempt)
        if after.verdict != "mismatch" or before.verdict == "mismatch":
            [confirmed] = fault.race(fault.bad, [fault.bad.with_settings(choice)])
            if confirmed.verdict == "faster":
                if optimisers:
                    fault.found.optimizers = optimisers.disabled(choice)
                    fault.found.optimization_level = next(
                        (n for n in optimisers.levels if optimisers.at_level(n) == choice), None
                    )
                still = f"It does not restore the old outputs; with it, {after.reason}."
                return choice, still if after.verdict == "mismatch" else None
    return None, None


def _offer(fault: Fault, settings: Settings, note: str | None) -> None:
    fault.say("timing the workaround")
    target, cost = fault.bad.with_settings(settings), None
    against = fault.good if fault.kind == "broken" else fault.bad
    if against and fault.has_time():
        [cost] = fault.race(against, [target], PRESETS["quick"])
    shown = settings.redacted().document()
    fault.found.workaround = described(shown)
    fault.found.workaround_details = Workaround(
        settings=shown,
        python=target.snippet(fault.model.path.name) or "",
        matrix=target.matrix_entry("workaround"),
        note=note,
        cost=cost if cost and cost.ratio else None,
        cost_against=against.id if against else None,
    )
