"""ONNX Runtime, with its execution providers."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from onnx_matrix._runtimes.kind import (
    Axis,
    Packaging,
    Problems,
    Provider,
    RuntimeKind,
    Setup,
    Where,
    built_in_adapter,
    option_axes,
)
from onnx_matrix._runtimes.onnxruntime import packages, providers, session
from onnx_matrix._runtimes.onnxruntime.optimisers import OrtOptimisers
from onnx_matrix._runtimes.settings import Option, Settings
from onnx_matrix._system.errors import spelling_hint
from onnx_matrix_schemas.matrix import Runtime, Tune

_SPINNING = "session.intra_op.allow_spinning"
_MEMORY_PLANNING = ("enable_mem_pattern", "enable_cpu_mem_arena", "enable_mem_reuse")
_EXACT_INT8 = Settings(session_options={"session.x64quantprecision": True})
_TUNED: Mapping[str, Sequence[Option]] = {
    "graph_optimization_level": ["all", "extended", "basic", "disable"],
    "execution_mode": ["sequential", "parallel"],
    "io_binding": [False, True],
    _SPINNING: [True, False],
}


class OnnxRuntime(RuntimeKind):
    name = "onnxruntime"
    adapter = built_in_adapter(name)
    devices = ("cpu", "gpu", "npu", "auto")
    spellings = (
        r"onnx[-_.]?runtime",
        r"\bort[-_](nightly|sys|ver|tag|rel)",
        r'^\s*ort\s*[=.]|name = "ort"',
        "windowsml",
    )
    has_profiler = True
    packaging = packages.PLAIN
    keys: tuple[str, ...] = (
        "provider",
        "session_options",
        "provider_options",
        "allow_partial",
        "custom_ops",
        "compute_precision",
    )
    providers: Mapping[str, Provider] = packages.PROVIDERS
    gpu_provider = "cuda"
    telemetry_off = MappingProxyType({"ORT_DISABLE_TELEMETRY": "1"})
    checks_indices = True
    slow_first_load = True  # It registers every operator then.
    optimisers = OrtOptimisers()
    witness_releases: tuple[str, ...] = ("1.32.0", "1.24.4")
    without_spinning = Settings(session_options={_SPINNING: False})
    memory_settings = (Settings(session_options={"session.disable_prepacking": True}),)
    without_saturation = _EXACT_INT8
    ways_to_load = (
        Settings(session_options={"load_from_bytes": False}),
        Settings(session_options={"load_from_bytes": True}),
    )
    remedies = (
        *(Settings(session_options={key: False}) for key in _MEMORY_PLANNING),
        _EXACT_INT8,
        Settings(session_options={"mlas.disable_kleidiai": True}),
    )

    def devices_of(self, entry: Runtime) -> list[str]:
        known = packages.PROVIDERS.get(entry.provider or "")
        return [known.devices[0]] if known and not entry.devices else super().devices_of(entry)

    def provider_on(self, entry: Runtime, device: str) -> str | None:
        if entry.provider in (None, "cpu"):
            return self.gpu_provider if device == "gpu" else None
        return entry.provider

    def packagings(self, provider: str | None, own_packages: set[str]) -> tuple[Packaging, ...]:
        """A plugin or a wheel in the user's packages chooses among the ways to get the provider."""
        rows = self.providers[provider].packagings if provider and provider in self.providers else (self.packaging,)
        plugins = [row for row in rows if row.plugin and row.plugin.replace("_", "-") in own_packages]
        rows = tuple(plugins or [row for row in rows if row.distribution in own_packages] or rows)
        if self.providers and (own := own_packages & packages.DISTRIBUTIONS):
            rows = (dataclasses.replace(rows[0], distribution=own.pop()),)
        # Helpers such as onnxruntime-qnn ask for the plain wheel, which would overwrite any other.
        plain = packages.PLAIN.distribution
        return tuple(
            row
            if row.distribution == plain
            else dataclasses.replace(row, never_installed=(*row.never_installed, plain))
            for row in rows
        )

    def installed_plugin(self, provider: str | None, installed: set[str]) -> str | None:
        rows = packages.PROVIDERS[provider].packagings if provider in packages.PROVIDERS else ()
        found = (row.plugin for row in rows if row.plugin and row.plugin.replace("_", "-") in installed)
        # A plugin sits beside a runtime; onnxruntime-qnn 1.x is a whole runtime by itself.
        return next(found, None) if installed & packages.DISTRIBUTIONS else None

    def entry_problems(self, entry: Runtime, requirements: Mapping[int, Requirement]) -> Problems:
        names = [*packages.PROVIDERS, *packages.BUILT_IN_PROVIDERS]
        if self.providers and not (entry.packages or entry.interpreter) and entry.provider not in (None, "cpu", *names):
            hint = spelling_hint(str(entry.provider), names)
            yield ("provider",), f'"{entry.provider}" needs its wheel in packages, or is misspelt: {hint}'
        for device in self.devices_of(entry):
            yield from self._device_problems(entry, device)
            yield from self._clashes(self.provider_on(entry, device), requirements)

    def _device_problems(self, entry: Runtime, device: str) -> Problems:
        provider, known = self.provider_on(entry, device), self.providers.get(entry.provider or "")
        if known and device not in known.devices:
            yield ("devices",), f"the provider {provider} has no {device}; choose from {', '.join(known.devices)}"
        elif entry.provider == "cpu" and device != "cpu":
            yield ("devices",), f"the CPU provider has no {device}; remove provider"
        elif provider is None and device != "cpu" and self.providers:
            yield ("devices",), f'{device} needs a provider, such as provider = "openvino" or "qnn"'
        elif provider is None and device == "cpu" and entry.provider_options:
            yield ("provider_options",), "the CPU provider would ignore these; name a provider"

    def _clashes(self, provider: str | None, requirements: Mapping[int, Requirement]) -> Problems:
        known, seen = self.providers.get(provider or ""), set[str]()
        ours = [row.distribution for row in (known.packagings if known else [self.packaging])]
        for index, requirement in requirements.items():
            if (name := canonicalize_name(requirement.name)) not in packages.DISTRIBUTIONS:
                continue
            seen.add(name)
            may_replace = self.providers and (requirement.url or (provider and not known))
            if len(seen) > 1 or (name not in ours and not may_replace):
                other = min(seen - {name}, default=ours[0])
                yield ("packages", index), f"{name} and {other} would overwrite each other; {packages.way_to(name)}"

    def option_problem(self, table: str, key: str, value: Option) -> str | None:
        return session.option_problem(key, value) if table == "session_options" else None

    def setup(self, where: Where, settings: Settings) -> Setup:
        return vars(session.setup_for(where, settings, by_device=bool(where.plugin)))

    def snippet(self, where: Where, settings: Settings, path: str) -> str:
        return session.snippet(where, session.setup_for(where, settings, bool(where.plugin)), path, bool(where.plugin))

    def unfit(self, where: Where, settings: Settings) -> str | None:
        return providers.unfit(where, settings)

    def lack_of_host(self, where: Where, error: str) -> str | None:
        return providers.lack_of_host(where, error)

    def needs_static_shapes(self, where: Where) -> bool:
        return where.device == "npu" or where.provider == "qnn"

    def proves_device(self, where: Where) -> bool:
        return where.provider != "coreml" or where.device in ("cpu", "auto")

    def fell_back_inside(self, log: str) -> bool:
        return "falling back to ov cpu" in log.lower()

    def axes(self, where: Where, settings: Settings, tune: Tune, most_threads: int) -> Iterator[Axis]:
        parallel = Settings(session_options={"execution_mode": "parallel"})
        # Left alone, parallel execution would take every core, whatever the user allows.
        is_bounded = "inter_op_num_threads" in {*settings.session_options, *tune.session_options}
        bounded = (
            parallel if is_bounded else parallel.with_option("session_options", "inter_op_num_threads", most_threads)
        )
        for key, changes in option_axes("session_options", _TUNED, settings.session_options, tune):
            yield Axis(key, [bounded if change == parallel else change for change in changes], key == _SPINNING)
        if where.provider:
            for key, changes in option_axes("provider_options", {}, settings.provider_options, tune):
                yield Axis(key, changes)
