"""ONNX Runtime's optimisers. No API lists them, so their names come from a verbose log and from the library's text."""

from __future__ import annotations

import re
from collections.abc import Sequence

from onnx_matrix._runtimes.settings import Settings


class OrtOptimisers:
    levels: Sequence[str] = ("extended", "basic", "disable")

    def at_level(self, level: str) -> Settings:
        return Settings(session_options={"graph_optimization_level": level})

    def disabled(self, settings: Settings) -> list[str]:
        names = settings.session_options.get("disabled_optimizers")
        return names if isinstance(names, list) else []

    def without(self, settings: Settings, names: Sequence[str]) -> Settings:
        return Settings(session_options={"disabled_optimizers": [*self.disabled(settings), *names]})

    def candidates(self, log: str, words: Sequence[str]) -> tuple[list[str], list[str]]:
        applied = list(dict.fromkeys(name for name, modified in _logged(log) if modified != "0"))
        return applied, [
            name for name in sorted(self.known(log, words)) if name not in applied and not self.is_bundle(name)
        ]

    def known(self, log: str, words: Sequence[str]) -> set[str]:
        transformers = {name for name, _ in _logged(log)}
        # The library also holds the stem of a name that gets a level added, and that stem turns nothing off.
        stems = {re.sub(r"L\d$", "", name) for name in transformers}
        return transformers | (set(words) - stems)

    def is_bundle(self, name: str) -> bool:
        return "RuleBased" in name


def _logged(log: str) -> list[tuple[str, str]]:
    return re.findall(r"GraphTransformer (\S+) modified: (\d)", log)
