"""A target's settings, spelled out as its runtime's API takes them.

The parent decides every value. A runner applies a setup as it is, and the printed snippet is written from the same one,
so what users paste is what was verified.
"""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass
class OrtSetup:
    attributes: dict[str, object] = field(default_factory=dict)
    """Of SessionOptions."""
    enums: dict[str, str] = field(default_factory=dict)
    """More attributes, whose values are written as Class.MEMBER."""
    config: dict[str, str] = field(default_factory=dict)
    disabled_optimizers: list[str] = field(default_factory=list)
    io_binding: bool = False
    load_from_bytes: bool = False
    custom_op_modules: list[str] = field(default_factory=list)
    custom_op_libraries: list[str] = field(default_factory=list)
    provider_options: dict[str, str] = field(default_factory=dict)
    plugin_paths: dict[str, str] = field(default_factory=dict)
    """More provider options, each with the function of the plugin's module that gives its value."""
    helpers: list[str] = field(default_factory=list)
    """Providers that take what the first leaves."""
    dims: dict[str, int] = field(default_factory=dict)
    libraries: list[str] = field(default_factory=list)
    """Patterns, from the folder that holds the runtime, of libraries to load first."""
    variables: dict[str, str] = field(default_factory=dict)
    precision: str | None = None
    """What the provider then computes float32 in, as its maker documents."""


@dataclass
class OpenVinoSetup:
    config: dict[str, str] = field(default_factory=dict)
    cpu_properties: dict[str, str] = field(default_factory=dict)
    """Set on the core, for a device that may pass the model on to the CPU."""
    shapes: dict[str, list[int]] = field(default_factory=dict)
