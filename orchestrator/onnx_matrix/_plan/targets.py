"""Expands the runtime entries into targets."""

from __future__ import annotations

import dataclasses
import fnmatch
import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from onnx_matrix._compare.evidence import Asked, Failure
from onnx_matrix._envs.pin_files import in_full
from onnx_matrix._envs.project import ProjectEnvironment
from onnx_matrix._envs.project_files import read_project
from onnx_matrix._envs.recipe import Recipe
from onnx_matrix._envs.runner import Runner
from onnx_matrix._envs.sysroot import usual_python
from onnx_matrix._envs.uv import NoSolution
from onnx_matrix._envs.venvs import own_interpreter
from onnx_matrix._plan.lockfile import Pins
from onnx_matrix._plan.matrix_file import MatrixFile
from onnx_matrix._plan.releases import Catalogue, Release
from onnx_matrix._plan.rules import interpreter_path, requirement_of
from onnx_matrix._runtimes import REFERENCE, runtimes
from onnx_matrix._runtimes.kind import RuntimeKind, Where
from onnx_matrix._runtimes.settings import TABLES, Settings
from onnx_matrix._system import host
from onnx_matrix._system.errors import EnvError, Error, MatrixError
from onnx_matrix._system.files import resolved_path
from onnx_matrix._system.process import in_parallel
from onnx_matrix._system.processors import NATIVE, HostProcessor, host_processor
from onnx_matrix._system.toml_text import assignments
from onnx_matrix_schemas.matrix import ALIASES, Model, Runtime
from onnx_matrix_schemas.results import TargetInfo
from onnx_matrix_schemas.secrets import redact

_PLATFORM_NAMES = {"linux": "Linux", "windows": "Windows", "macos": "macOS"}


@dataclass(frozen=True, eq=False)
class Target:
    info: TargetInfo
    entry: Runtime
    settings: Settings
    recipe: Recipe | None = None
    plugin: str | None = None
    catalogue: Catalogue | None = None
    dims: Mapping[str, int] = field(default_factory=dict)
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """These two are as in Where."""

    @property
    def id(self) -> str:
        return self.info.target

    @property
    def kind(self) -> RuntimeKind:
        return runtimes().get(self.info.runtime, REFERENCE)

    @property
    def line(self) -> tuple[str, str, str]:
        """The same for targets that differ only in release, whether or not one entry lists both."""
        entry = self.entry.model_dump_json(exclude={"versions", "label", "devices", "processors"})
        return entry, self.info.device, self.info.processor

    @property
    def where(self) -> Where:
        return Where(self.info.version, self.info.device, self.info.provider, self.plugin, self.dims, self.shapes)

    @functools.cached_property
    def asked(self) -> Asked:
        info, entry = self.info, self.entry
        return Asked(
            self.id,
            self.kind.implementation,
            info.device,
            info.provider,
            entry.allow_partial,
            entry.require_device,
            info.processor,
        )

    @property
    def needs_nvidia(self) -> bool:
        known = self.kind.providers.get(self.info.provider or "")
        return bool(known and known.needs_nvidia)

    @property
    def threads(self) -> int:
        return self.settings.threads or 1

    def with_settings(self, change: Settings) -> Target:
        return dataclasses.replace(self, settings=self.settings | change)

    def for_model(self, model: Model) -> Target:
        """With the model's own settings, where this runtime takes them."""
        own = {name: getattr(model, name) for name in TABLES if name in self.kind.keys and getattr(model, name, None)}
        return self.with_settings(Settings(**own)) if own else self

    def unoptimised(self) -> Target | None:
        return self.with_settings(self.kind.unoptimised) if self.kind.unoptimised else None

    def snippet(self, path: str) -> str | None:
        return self.kind.snippet(self.where, self.settings.redacted(), path)

    def matrix_entry(self, label: str) -> str:
        """An entry that gives this very target, with its settings."""
        entry = {"name": self.info.runtime, "versions": [self.info.version], "devices": [self.info.device]}
        entry["processors"] = [self.info.processor] if self.info.processor != NATIVE else []
        entry |= self.entry.model_dump(exclude_defaults=True, exclude={*entry, *vars(self.settings)})
        entry |= {"provider": self.info.provider or "", "packages": [*map(redact, self.entry.packages)], "label": label}
        kept = {
            key: value
            for key, value in entry.items()
            if value not in ("", []) and not (key == "versions" and self.entry.interpreter)
        }
        return "\n".join(["[[runtime]]", *assignments({**kept, **self.settings.redacted().document()})])

    def at(self, release: Release) -> Target:
        """The same entry, device and settings on another release."""
        assert self.catalogue
        info = _named(self.info, release.version, python=release.python, packages=release.packages)
        return dataclasses.replace(self, info=info, recipe=self.catalogue.recipe(release), plugin=release.plugin)

    def in_project(self, project: ProjectEnvironment) -> Target:
        """With the project's Python and packages. One that cannot be installed there holds its error."""
        if not (self.recipe and self.catalogue and can_run(self)):
            return self
        given = {canonicalize_name(item.name): str(item) for item in self.catalogue.user_packages}
        wanted = [
            text for text in self.requirements() if canonicalize_name(Requirement(text).name) not in self.recipe.direct
        ]
        try:
            recipe = project.around(self.recipe, [*wanted, *given.values()], self.catalogue.packaging_for(self.plugin))
        except (EnvError, OSError) as error:
            info = self.info.model_copy(update={"error": str(error), "is_uninstallable": isinstance(error, NoSolution)})
            return dataclasses.replace(self, info=info, recipe=None)
        info = self.info.model_copy(update={"python": recipe.python, "packages": recipe.packages})
        return dataclasses.replace(self, info=info, recipe=recipe)

    def on_the_processor_of(self, other: Target) -> Target:
        """This release, with its settings and label."""
        moved = other if other.info.version == self.info.version else other.released_as(self.info.version)
        info = _named(moved.info, self.info.version, label=self.info.label)
        return dataclasses.replace(moved, info=info, settings=self.settings)

    def labelled(self, word: str) -> Target:
        label = "-".join(filter(None, [self.info.label, word]))
        return dataclasses.replace(self, info=_named(self.info, self.info.version, label=label))

    def released_as(self, version: str) -> Target:
        """On another release, whatever the user's packages pin. One that cannot be had holds its error."""
        assert self.catalogue
        free = dataclasses.replace(self, catalogue=(catalogue := self.catalogue.unpinned()))
        try:
            return free.at(catalogue.release(version))
        except (Error, OSError) as error:
            return dataclasses.replace(
                self, info=_named(self.info, version, error=str(error), packages={}), recipe=None
            )

    def requirements(self) -> list[str]:
        """The pins that choose this release, as a requirements file takes them."""
        rows, packages = self.catalogue.packagings if self.catalogue else (), self.info.packages
        extras = {name: "" for row in rows for name in row.own_names() if name in packages}
        extras |= {row.distribution: row.extras for row in rows if row.distribution in packages}
        return [f"{name}{extra}=={packages[name]}" for name, extra in extras.items()]

    def is_called(self, name: str) -> bool:
        name, own = name.lower(), self.id.lower()
        if name in (own, (self.info.label or "").lower()) or fnmatch.fnmatchcase(own, name):
            return True
        # Whole parts only: onnxruntime-1.2 is not the start of onnxruntime-1.24.
        runtime, dash, rest = name.replace("@", "-").partition("-")
        name = ALIASES.get(runtime, runtime) + dash + rest
        return own.startswith(name) and (name[-1] in "-." or own[len(name) : len(name) + 1] in ("", "-", ".", "+"))


def slowest_first(targets: Iterable[Target]) -> list[Target]:
    """The order to start them in, so that the others fit in beside those that take long to load."""
    return sorted(targets, key=lambda target: not target.kind.compiles_slowly)


def can_run(target: Target) -> bool:
    return not (target.info.skipped or target.info.error)


@dataclass
class Resolver:
    file: MatrixFile
    platform: str = field(default_factory=host.platform_name)
    lock: Pins | None = None
    refresh: bool = False
    for_this_host: bool = True
    processor: HostProcessor = field(default_factory=host_processor)
    """Of the host that will run the targets."""
    pins: Pins = field(default_factory=dict)
    """What was resolved, in the form of a lock."""
    warnings: list[str] = field(default_factory=list)

    def targets(self) -> list[Target]:
        wanted = [
            (index, spec, device, processor)
            for index, entry in enumerate(self.file.matrix.runtime)
            # This host comes first, so that the baseline is one that can be timed.
            for processor in sorted(dict.fromkeys(entry.processors), key=lambda name: name != NATIVE)
            for spec in dict.fromkeys(entry.versions or self._by_default(entry))
            for device in runtimes()[entry.name].devices_of(entry)
        ]
        problems: list[str] = []
        unique: dict[str, Target] = {}
        for outcome in in_parallel(lambda item: self._expand_or_refuse(*item), wanted, 6):
            if isinstance(outcome, str):
                problems.append(outcome)
                continue
            for target in outcome:
                first = unique.setdefault(target.id, target)
                if first.info.entry != target.info.entry and not _same_but_for_spec(first, target):
                    message = f'gives {target.id}, as runtime[{first.info.entry + 1}] does; add label = "NAME" to one'
                    problems.append(self.file.problem(("runtime", target.info.entry), message))
        if problems:
            raise MatrixError(*dict.fromkeys(problems))
        return list(unique.values())

    def _by_default(self, entry: Runtime) -> list[str]:
        """An application is run on the release that its project pins, as well as on the latest."""
        apps, folder, kind = self.file.matrix.app, self.file.folder, runtimes()[entry.name]
        if not apps or entry.interpreter:
            return ["latest"]
        names = {kind.packaging.distribution, *kind.packaging.rivals}
        chosen = resolved_path(apps[0].requirements, folder) if apps[0].requirements else None
        pinned = read_project(folder, names, chosen).release_of(names)
        if pinned is None or pinned.exact:
            return [*([in_full(pinned.exact)] if pinned and pinned.exact else []), "latest"]
        catalogue = catalogue_of(entry, kind.provider_on(entry, kind.devices_of(entry)[0]), folder, self.platform)
        return [*filter(None, [catalogue.newest_in(str(pinned.versions))]), "latest"]

    def _expand_or_refuse(self, index: int, spec: str, device: str, processor: str) -> list[Target] | str:
        try:
            return self._expand(index, spec, device, processor)
        except MatrixError as error:
            return self.file.problem(("runtime", index, "packages"), str(error))

    def _expand(self, index: int, spec: str, device: str, processor: str) -> list[Target]:
        entry = self.file.matrix.runtime[index]
        provider = runtimes()[entry.name].provider_on(entry, device)
        info = TargetInfo(target="", runtime=entry.name, version="", device=device, provider=provider)
        info = _named(info, spec, label=entry.label, spec=spec, entry=index, processor=processor)
        info.emulated = self.processor.emulates(processor)
        settings = Settings.of(entry, self.file.matrix.measure.threads, self.file.folder)
        if problem := runtimes()[entry.name].problem:
            return [Target(_named(info, spec, error=problem), entry, settings)]
        if self.for_this_host and Target(info, entry, settings).needs_nvidia and not host.has_nvidia_gpu():
            # Found out here, to save gigabytes of downloads.
            absent = "an NVIDIA GPU is not available here; available: cpu"
            info.skipped, info.error = (None, absent) if entry.require_device else (absent, None)
        if entry.interpreter:
            return [_own_interpreter_target(Target(info, entry, settings), self.file.folder)]
        catalogue = catalogue_of(entry, provider, self.file.folder, self.platform, processor, self.processor)
        if catalogue.platform != self.platform:
            what = provider if provider in runtimes()[entry.name].providers else entry.name
            info.skipped, info.error = f"{what} runs only on {_PLATFORM_NAMES[catalogue.platform]}", None
        target = Target(info, entry, settings, catalogue=catalogue)
        try:
            return [target.at(release) for release in self._releases(catalogue, entry, provider, spec)]
        except (EnvError, OSError) as error:
            info.error = None if info.skipped else info.error or str(error)
            return [target]

    def _releases(self, catalogue: Catalogue, entry: Runtime, provider: str | None, spec: str) -> list[Release]:
        python = entry.python and f"python {entry.python}"
        packages = [redact(text).rpartition("/")[2] for text in entry.packages]
        key = " ".join(
            filter(None, [f"{catalogue.platform}:", catalogue.machine, entry.name, spec, provider, python, *packages])
        )
        if self.lock is not None and key not in self.lock:
            self.warnings.append(f'The lock file has no entry for "{key}"; run `orchestrate lock` again.')
        self.pins[key] = (self.lock or {}).get(key) or catalogue.releases(spec, refresh=self.refresh)
        return self.pins[key]


def catalogue_of(
    entry: Runtime,
    provider: str | None,
    folder: Path,
    platform: str,
    processor: str = NATIVE,
    on: HostProcessor | None = None,
) -> Catalogue:
    requirements = tuple(requirement_of(text, folder) for text in entry.packages)
    packagings = runtimes()[entry.name].packagings(provider, {canonicalize_name(item.name) for item in requirements})
    platforms = packagings[0].platforms
    on, sysroot = on or host_processor(), entry.sysroot and str(resolved_path(entry.sysroot, folder))
    machine = on.machine_of(processor)
    return Catalogue(
        entry.name,
        packagings,
        requirements,
        entry.python or (usual_python(sysroot) if machine != on.machine else None),
        platform if platform in platforms else platforms[0],
        processor if on.emulates(processor) else None,
        sysroot if machine != on.machine else None,
        machine if machine != host_processor().machine else None,
    )


def _named(info: TargetInfo, version: str, **changes: Any) -> TargetInfo:
    info = info.model_copy(update={"version": version, **changes})
    processor = None if info.processor == NATIVE else info.processor
    info.target = "-".join(filter(None, [info.runtime, version, info.provider, info.device, processor, info.label]))
    return info


def _same_but_for_spec(first: Target, second: Target) -> bool:
    # "latest" may well be a release that another entry names.
    apart = {"versions", "devices", "processors"}
    alike = first.entry.model_dump(exclude=apart) == second.entry.model_dump(exclude=apart)
    return alike and first.info.spec != second.info.spec


def _own_interpreter_target(target: Target, folder: Path) -> Target:
    python = str(interpreter_path(str(target.entry.interpreter), folder))
    try:
        with Runner(own_interpreter(python), timeout=120) as runner:
            version = runner.start(target.info.runtime)
            python_version, installed = runner.packages()
    except (EnvError, Failure, OSError) as error:
        problem = f"{python} cannot run {target.info.runtime}: {error}; install it there, on Python 3.10 or later"
        return dataclasses.replace(target, info=_named(target.info, "unknown", error=problem))
    packages = {str(canonicalize_name(name)): number for name, number in sorted(installed.items())}
    plugin = target.kind.installed_plugin(target.info.provider, set(packages))
    recipe = Recipe(target.info.runtime, python_version, packages, interpreter=python)
    info = _named(target.info, version, python=python_version, packages=packages, spec="interpreter")
    return dataclasses.replace(target, info=info, recipe=recipe, plugin=plugin)
