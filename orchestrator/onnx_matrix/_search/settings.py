"""Searches a release's own settings for what avoids a fault, and proves the workaround by running it."""

from __future__ import annotations

import re
from collections.abc import Callable

from onnx_matrix._runtimes.kind import Optimisers
from onnx_matrix._runtimes.settings import Settings
from onnx_matrix._search.fault import Fault
from onnx_matrix._search.minimise import minimise
from onnx_matrix._sessions.optimisers import log_and_words
from onnx_matrix._system.toml_text import described
from onnx_matrix._timing.measure import PRESETS, SCREENING
from onnx_matrix_schemas.cells import EXPECTED, ITSELF, REFEREE, Accuracy
from onnx_matrix_schemas.results import Workaround

Helps = Callable[[Settings], bool]


def search_settings(fault: Fault, passes: Helps) -> Settings | None:
    """Fills in the optimiser, and the workaround if it ``passes`` a whole run. Returns what avoids the fault."""
    fault.say("searching the optimisers")
    chosen, still_differs = cure(fault)
    if chosen is None:
        _blame_on_both(fault)
        fault.missed("setting" if fault.has_time() else "setting_no_time")
        return None
    fault.say("running the workaround")
    widest = [fault.bad.kind.unoptimised] if fault.kind in ("broken", "mismatch") else []
    if proved := next(filter(passes, filter(None, [chosen, *widest])), None):
        _offer(fault, proved, still_differs)
    else:
        fault.missed("whole_run", described(chosen.redacted().document()))
    return chosen


def cure(fault: Fault) -> tuple[Settings | None, Accuracy | None]:
    """The change that avoids it, and how the outputs still differ with it."""
    return _for_speed(fault) if fault.kind == "slower" else (_avoiding(fault), None)


def _avoiding(fault: Fault) -> Settings | None:
    def avoids(change: Settings) -> bool:
        ruling = fault.trial(target := fault.bad.with_settings(change)).ruling
        if fault.is_heavy:
            is_no_worse = fault.is_sound(ruling) or ruling.verdict == fault.judged(fault.seen).ruling.verdict
            return is_no_worse and not fault.is_heavy(target)
        return fault.is_sound(ruling)

    remedies = [*([Settings(threads=1)] if fault.bad.threads > 1 else []), *fault.bad.kind.remedies]
    if (ways := fault.bad.kind.ways_to_load) and fault.bad.settings | ways[1] == fault.bad.settings:
        remedies.insert(0, ways[0])
    remedies += fault.bad.kind.memory_settings if fault.is_heavy else ()
    whole = next((change for change in remedies if fault.has_time() and avoids(change)), None)
    return whole or _optimisers(fault, avoids)


def _blame_on_both(fault: Fault) -> None:
    """Changing one side alone may only move it elsewhere, so name the optimisers without which the two agree."""
    good = fault.good
    if (
        fault.kind != "mismatch"
        or fault.against in (EXPECTED, ITSELF, REFEREE, fault.bad.id)
        or not good
        or not good.kind.optimisers
    ):
        return

    def agree(change: Settings) -> bool:
        other = fault.run(good.with_settings(change))
        return fault.trial(fault.bad.with_settings(change), other).ruling.verdict == "match"

    _optimisers(fault, agree)


def _optimisers(fault: Fault, helps: Helps) -> Settings | None:
    if not (optimisers := fault.bad.kind.optimisers):
        return None
    level = next((level for level in optimisers.levels if fault.has_time() and helps(optimisers.at_level(level))), None)
    if level is None:
        return None
    fault.found.optimization_level = level

    def helps_without(names: list[str]) -> bool:
        return helps(optimisers.without(fault.bad.settings, names))

    for names in _ever_wider(fault, optimisers):
        if names and fault.has_time() and helps_without(names):
            fault.found.optimizers = minimise(names, helps_without, fault.has_time)
            return optimisers.without(fault.bad.settings, fault.found.optimizers)
    fault.missed("single_optimisers")
    return optimisers.at_level(level)


def _names(fault: Fault, optimisers: Optimisers) -> tuple[list[str], list[str]]:
    return optimisers.candidates(*log_and_words(fault.lab, fault.bad, fault.seen.case))


def _ever_wider(fault: Fault, optimisers: Optimisers) -> list[list[str]]:
    applied, others = _names(fault, optimisers)
    # A bundle's single rules are tried before the bundle.
    single = [name for name in reversed(applied) if not optimisers.is_bundle(name)]
    # One that throws never logs a change, but the error may name it. Where several would do, the search keeps the
    # last: so, the one that the error names, or that ran first.
    said = set(re.findall(r"\w+", str(fault.seen.evidence.failure or "")))
    single = [*(name for name in single if name not in said), *sorted(said & {*single, *others})]
    return [single, [*others, *single], [*others, *applied]]


def _speed_choices(fault: Fault) -> list[Settings]:
    if not (optimisers := fault.bad.kind.optimisers):
        return list(fault.bad.kind.remedies)
    applied, others = _names(fault, optimisers)
    stem = (fault.found.operator or "?")[:9].lower()
    related = [name for name in (*applied, *others) if stem in name.lower()]
    groups = [*([name] for name in sorted(applied, key=lambda name: name not in related)[:10]), related]
    return [
        *(optimisers.without(fault.bad.settings, names) for names in groups if names),
        *map(optimisers.at_level, optimisers.levels),
    ]


def _for_speed(fault: Fault) -> tuple[Settings | None, Accuracy | None]:
    """The settings, and what they do to the outputs where those differed from the reference already."""
    choices = _speed_choices(fault)
    screened = fault.race(fault.bad, [*map(fault.bad.with_settings, choices)], SCREENING) if fault.has_time() else []
    # It must win back at least half of the slowdown.
    hopeful = [
        choice
        for choice, result in zip(choices, screened, strict=False)
        if result.ratio and result.ratio < fault.ratio**-0.5
    ]
    allowed = {"match", "unchecked", fault.judged(fault.seen).ruling.verdict}
    # Screening cannot rank close results, so among the hopeful the narrowest change goes first.
    for choice in hopeful[:3]:
        target = fault.bad.with_settings(choice)
        if not fault.has_time() or (after := fault.trial(target).ruling).verdict not in allowed:
            continue
        if fault.race(fault.bad, [target])[0].verdict == "faster":
            _name_optimisers(fault, choice)
            return choice, after.accuracy if after.verdict == "mismatch" else None
    return None, None


def _name_optimisers(fault: Fault, choice: Settings) -> None:
    if optimisers := fault.bad.kind.optimisers:
        fault.found.optimizers = optimisers.disabled(choice)
        fault.found.optimization_level = next(
            (name for name in optimisers.levels if optimisers.at_level(name) == choice), None
        )


def _offer(fault: Fault, change: Settings, still_differs: Accuracy | None) -> None:
    fault.say("timing the workaround")
    target, cost = fault.bad.with_settings(change), None
    against = fault.good if fault.kind == "broken" else fault.bad
    is_real = against and not (against.info.emulated or target.info.emulated or fault.seen.evidence.facts.simulated)
    if against and is_real and fault.has_time():
        [cost] = fault.race(against, [target], PRESETS["quick"])
    shown = change.redacted().document()
    fault.found.workaround = described(shown)
    fault.found.workaround_details = Workaround(
        settings=shown,
        python=target.snippet(fault.model.path.name) or "",
        matrix=target.matrix_entry("workaround"),
        still_differs=still_differs,
        cost=cost if cost and cost.ratio else None,
        cost_against=against.id if against else None,
    )
