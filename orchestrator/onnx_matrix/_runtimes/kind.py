"""What the parent can ask about a runtime. Only its name, packaging and adapter are required."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple, Protocol

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from onnx_matrix._runtimes.settings import Option, Settings
from onnx_matrix._system.files import runner_folder
from onnx_matrix_schemas.matrix import Runtime, Tune

Place = tuple[str | int, ...]
Problems = Iterator[tuple[Place, str]]
Setup = Mapping[str, object]
"""What the runtime's own adapter in the runner reads."""


@dataclass(frozen=True)
class Packaging:
    distribution: str
    oldest: str
    companions: tuple[str, ...] = ()
    for_versions: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """A version range, and the requirements that those releases need but do not declare."""
    extras: str = ""
    plugin: str | None = None
    """The module of a plugin provider."""
    plugin_prefix: str | None = None
    """How the names of other plugins' packages start."""
    platforms: tuple[str, ...] = ("linux", "windows", "macos")
    partner: str | None = None
    """A package whose release must match the runtime's."""
    partner_extras: str = ""
    """The partner's extra that holds the pin."""
    never_installed: tuple[str, ...] = ()
    rivals: frozenset[str] = frozenset()
    """Distributions that overwrite each other, this one among them."""
    executable_stack: str | None = None
    on_windows: Callable[[str], list[str]] = lambda version: []
    built_here: tuple[str, ...] = ()
    """Requirements' names whose makers publish only a stub, which fetches the wheel when it is built."""

    def own_names(self) -> list[str]:
        """The packages that together are the runtime."""
        return [self.distribution, *filter(None, [self.partner, self.plugin and self.plugin.replace("_", "-")])]

    def pairing(self) -> list[str]:
        return [f"{self.partner}{self.partner_extras}"] if self.partner else []

    def needs(self, version: str, platform: str) -> list[str]:
        undeclared = [
            item for span, needed in self.for_versions.items() if version in SpecifierSet(span) for item in needed
        ]
        return [*self.companions, *undeclared, *(self.on_windows(version) if platform == "windows" else [])]

    def variables(self, version: str) -> dict[str, str]:
        # From 2.41, glibc refuses such a library unless the process starts with an executable stack.
        needed = self.executable_stack and version in SpecifierSet(self.executable_stack)
        return {"GLIBC_TUNABLES": "glibc.rtld.execstack=2"} if needed else {}

    def plugin_among(self, packages: Mapping[str, str]) -> str | None:
        others = (name for name in packages if self.plugin_prefix and name.startswith(self.plugin_prefix))
        return self.plugin or next((name.replace("-", "_") for name in others), None)


@dataclass(frozen=True)
class Provider:
    devices: tuple[str, ...]
    """The first is the default."""
    packagings: tuple[Packaging, ...]
    """The first that has the release is used."""
    needs_nvidia: bool = False


class Where(NamedTuple):
    version: str
    device: str = "cpu"
    provider: str | None = None
    plugin: str | None = None
    dims: Mapping[str, int] = MappingProxyType({})
    """The sizes to fix, by name, where shapes must be static."""
    shapes: Mapping[str, Sequence[int]] = MappingProxyType({})
    """The same, as each input's shape, with -1 where it stays free."""


@dataclass(frozen=True)
class Axis:
    """One setting that tune varies."""

    name: str
    changes: list[Settings]
    needs_threads: bool = False
    lowers_precision: bool = False


class Optimisers(Protocol):
    """A runtime whose graph optimisers can be turned off one by one."""

    levels: Sequence[str]
    """From the most optimised to none."""

    def at_level(self, level: str) -> Settings: ...

    def disabled(self, settings: Settings) -> list[str]: ...

    def without(self, settings: Settings, names: Sequence[str]) -> Settings: ...

    def candidates(self, log: str, words: Sequence[str]) -> tuple[list[str], list[str]]:
        """Those that a verbose load's log says changed the graph, and every other name that the release may know."""

    def known(self, log: str, words: Sequence[str]) -> set[str]:
        """The names that the release surely knows."""

    def is_bundle(self, name: str) -> bool: ...


def built_in_adapter(name: str) -> Path:
    return runner_folder() / "adapters" / f"{name}.py"


class RuntimeKind:
    name: str
    packaging: Packaging
    adapter: Path
    """One file, with a ``start()``. It is copied to the runner, and never imported here."""
    problem: str | None = None
    """Why its plug-in did not load."""
    devices: tuple[str, ...] = ("cpu",)
    spellings: Sequence[str] = ()
    """Patterns for its packages in any language's manifests, where its distribution's name is not enough."""
    has_profiler = False
    keys: tuple[str, ...] = ()
    """The keys of a runtime entry that it honours, among those that not every runtime does."""
    providers: Mapping[str, Provider] = MappingProxyType({})
    """Those that need other packages."""
    telemetry_off: Mapping[str, str] = MappingProxyType({})
    checks_indices = False
    """Whether it refuses an index that is out of range, so that its success clears the inputs."""
    slow_first_load = False
    compiles_slowly = False
    follows_links = True
    optimisers: Optimisers | None = None
    witness_releases: Sequence[str] = ()
    """Those that the referee may fetch for a vote. They are exact, so that a verdict does not move with the index."""
    without_spinning = Settings()
    """Makes idle threads sleep."""
    without_saturation: Settings | None = None
    """Keeps the sums of int8 products from saturating, as they do on x86 with AVX2 and no VNNI."""
    ways_to_load: tuple[Settings, Settings] | None = None
    """From a path, and from bytes."""
    memory_settings: Sequence[Settings] = ()
    """Those that may shorten a load or save memory."""
    remedies: Sequence[Settings] = ()
    """Whole settings that may avoid a fault, the narrowest first."""

    @property
    def implementation(self) -> str:
        """Whose kernels it runs. Runtimes that share them are no witnesses for each other."""
        return self.name

    @property
    def unoptimised(self) -> Settings | None:
        return self.optimisers.at_level(self.optimisers.levels[-1]) if self.optimisers else None

    def devices_of(self, entry: Runtime) -> list[str]:
        return [*dict.fromkeys(entry.devices or ["cpu"])]

    def provider_on(self, entry: Runtime, device: str) -> str | None:
        return None

    def packagings(self, provider: str | None, own_packages: set[str]) -> tuple[Packaging, ...]:
        return (self.packaging,)

    def installed_plugin(self, provider: str | None, installed: set[str]) -> str | None:
        return None

    def entry_problems(self, entry: Runtime, requirements: Mapping[int, Requirement]) -> Problems:
        yield from ()

    def option_problem(self, table: str, key: str, value: Option) -> str | None:
        return None

    def setup(self, where: Where, settings: Settings) -> Setup:
        """What the adapter gets as ``job.setup``."""
        return {}

    def setups(self, where: Where, settings: Settings) -> dict[str, Setup]:
        """Under "", and under a provider's name too where only the runner can tell which it will be."""
        return {"": self.setup(where, settings)}

    def snippet(self, where: Where, settings: Settings, path: str) -> str | None:
        """Code that loads the model as the runner does, and defines ``run(feed)``."""
        return None

    def unfit(self, where: Where, settings: Settings) -> str | None:
        """Why this release cannot be asked for this, and the mend."""
        return None

    def lack_of_host(self, where: Where, error: str) -> str | None:
        """The mend, if this error is about what the host lacks and says nothing of the release."""
        return None

    def needs_static_shapes(self, where: Where) -> bool:
        return where.device == "npu"

    def proves_device(self, where: Where) -> bool:
        """False where the runtime may move work to the CPU, and nothing shows it."""
        return True

    def fell_back_inside(self, log: str) -> bool:
        """Whether a provider moved the work to the CPU, under its own name."""
        return False

    def axes(self, where: Where, settings: Settings, tune: Tune, most_threads: int) -> Iterator[Axis]:
        yield from ()


def option_axes(
    table: str, usual: Mapping[str, Sequence[Option]], own: Mapping[str, Option | None], tune: Tune
) -> Iterator[tuple[str, list[Settings]]]:
    """Each option's other values. The first of its ``usual`` ones is the runtime's default."""
    for key, values in {**({} if tune.only_listed else usual), **getattr(tune, table)}.items():
        current = own.get(key, usual.get(key, [None])[0])
        yield key, [Settings().with_option(table, key, value) for value in values if value != current]
