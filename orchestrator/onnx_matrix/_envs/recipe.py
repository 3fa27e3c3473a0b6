"""What an environment holds."""

from __future__ import annotations

import platform
from dataclasses import dataclass, field

from onnx_matrix._system.files import digest
from onnx_matrix._system.host import platform_name
from onnx_matrix._system.processors import NATIVE, host_processor


def foreign_machine(emulated: str | None) -> str | None:
    machine = host_processor().machine_of(emulated or NATIVE)
    return None if machine == host_processor().machine else machine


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
    emulated: str | None = None
    """The processor, if it needs an emulator here."""
    sysroot: str | None = None
    """The user's own."""

    @property
    def foreign_machine(self) -> str | None:
        """The architecture, where this host's Python and wheels will not do."""
        return foreign_machine(self.emulated)

    @property
    def key(self) -> str:
        content = [self.python, self.packages, self.wheel_hashes, self.interpreter, platform_name(), platform.machine()]
        return digest(content + ([self.emulated, self.sysroot] if self.emulated else []))[:16]

    def pins(self) -> list[str]:
        return [
            f"{name} @ {self.direct[name]}" if name in self.direct else f"{name}=={version}"
            for name, version in self.packages.items()
        ]
