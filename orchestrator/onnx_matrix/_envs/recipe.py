"""What an environment holds."""

from __future__ import annotations

import platform
from dataclasses import dataclass, field

from onnx_matrix._system.files import digest
from onnx_matrix._system.host import platform_name


@dataclass(frozen=True)
class Recipe:
    adapter: str
    python: str
    packages: dict[str, str]
    direct: dict[str, str] = field(default_factory=dict)
    """Package name to URL, for wheels that the user gave."""
    wheel_hashes: tuple[str, ...] = ()
    variables: dict[str, str] = field(default_factory=dict)
    interpreter: str | None = None
    """The user's own Python. Nothing is built then."""
    is_of_project: bool = False
    """The project chose its packages, so if they do not work together, that is a finding."""

    @property
    def key(self) -> str:
        content = [self.python, self.packages, self.wheel_hashes, self.interpreter, platform_name(), platform.machine()]
        return digest(content)[:16]

    def pins(self) -> list[str]:
        return [
            f"{name} @ {self.direct[name]}" if name in self.direct else f"{name}=={version}"
            for name, version in self.packages.items()
        ]
