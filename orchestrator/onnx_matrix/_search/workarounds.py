"""The newest release that suits every model once its faults are avoided, with one set of settings for all of them."""

from __future__ import annotations

import dataclasses
from pathlib import Path

from onnx_matrix._compare.evidence import Failure
from onnx_matrix._plan.targets import Target
from onnx_matrix._runtimes.settings import Settings
from onnx_matrix._search.newest import Search
from onnx_matrix._search.replay import replayed
from onnx_matrix._search.settings import cure
from onnx_matrix._search.suits import OutOfTime
from onnx_matrix._search.trial import trial
from onnx_matrix._verdict.verdicts import KINDS
from onnx_matrix_schemas.cells import Remark
from onnx_matrix_schemas.results import Explanation, Reason, TriedRelease, WithWorkarounds

# Avoiding one fault can bring the next to light, as when a model loads at last.
_ROUNDS = 3


class Workarounds:
    def __init__(self, search: Search, folder: Path) -> None:
        """``folder`` holds the feeds that the search's cells name."""
        self._search, self._supply, self._folder = search, search.supply, folder
        self._unavoidable: list[Reason] = []

    def find(self) -> None:
        pin = self._search.pin
        try:
            for release in (release for release in reversed(pin.releases) if release.answer == "no"):
                if found := self._for(release):
                    pin.with_workarounds = found
                    return
                self._unavoidable += release.unavoidable
        except OutOfTime:
            self._search.obstacle = self._search.obstacle or Remark.of("out_of_time")

    def _for(self, release: TriedRelease) -> WithWorkarounds | None:
        search, plain = self._search, self._supply.targets[release.target]
        change, tried, reasons, avoided = Settings(), plain, release.reasons, list[Reason]()
        for _ in range(_ROUNDS):
            before = change
            # What a newer release could not avoid is the likeliest to end this try, and early.
            for reason in sorted(reasons, key=lambda reason: reason not in self._unavoidable):
                if (more := self._avoiding(tried, change, reason)) is None:
                    release.unavoidable = [reason]
                    return None
                change |= more
            if change == before:
                break
            avoided += [reason for reason in reasons if reason not in avoided]
            tried = plain.with_settings(change).labelled("workaround")
            if (result := trial(search.question, tried)).outcome == "good":
                return WithWorkarounds(
                    version=release.version,
                    settings=change.redacted().document(),
                    requirements=tried.requirements(),
                    target=tried.id,
                    python=tried.snippet("model.onnx"),
                    matrix=tried.matrix_entry(str(tried.info.label)),
                    avoids=avoided,
                )
            reasons = result.found.answer.reasons
        release.unavoidable = reasons
        return None

    def _avoiding(self, tried: Target, change: Settings, reason: Reason) -> Settings | None:
        """No settings at all where those so far avoid this fault too."""
        supply, cells = self._supply, trial(self._search.question, tried).found.cells
        kind = next((kind for kind in KINDS if kind == reason.kind), None)
        if kind is None:
            return None
        cell = next(cell for cell in cells if cell.model == reason.model and reason.processor in (None, cell.processor))
        if cell.app:  # It makes its own sessions, so no setting of the matrix reaches them.
            return None
        found = Explanation(model=cell.model, target=cell.target, runtime=cell.runtime, kind=kind)
        try:
            changed = supply.targets[cell.target].with_settings(change)
            plan = dataclasses.replace(supply.plan, targets=[changed, *supply.targets.values()])
            fault = replayed(supply.lab, plan, self._folder, cell, found, supply.deadline)
            more = cure(fault)[0] if fault else Settings()
        except Failure:
            return None
        if fault and more is None and not fault.has_time():
            raise OutOfTime
        return more
