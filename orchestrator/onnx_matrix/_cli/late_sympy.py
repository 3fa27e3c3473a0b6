"""onnx-ir imports sympy, for arithmetic that this tool never asks for. That takes a quarter of a short run."""

from __future__ import annotations

import importlib
import sys
from types import ModuleType
from typing import Any

# All that onnx-ir takes from it as it is imported. Any other name imports the real one at once.
_CALLED_LATER = ("Max", "Min", "Mod", "floor", "sqrt")


class _NotYetImported(ModuleType):
    # inspect asks every module for this.
    __file__ = None

    def __getattr__(self, name: str) -> Any:
        if name in _CALLED_LATER:
            return lambda *arguments, **options: getattr(self._real(), name)(*arguments, **options)
        return getattr(self._real(), name)

    def _real(self) -> ModuleType:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return importlib.import_module(self.__name__)


def import_sympy_on_first_use() -> None:
    """Only for the command's own process: a program that uses the Python API keeps its imports as they are."""
    sys.modules.setdefault("sympy", _NotYetImported("sympy"))
