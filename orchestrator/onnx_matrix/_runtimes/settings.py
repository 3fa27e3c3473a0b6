"""A target's settings, or a change to them, as one value."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from onnx_matrix._system.files import resolved_path
from onnx_matrix_schemas.matrix import Runtime, Scalar
from onnx_matrix_schemas.secrets import is_secret_name, redact

Option = Scalar | list[str]
TABLES = ("session_options", "provider_options", "properties")


@dataclass(frozen=True)
class Settings:
    threads: int | None = None
    session_options: Mapping[str, Option] = field(default_factory=dict)
    provider_options: Mapping[str, Option] = field(default_factory=dict)
    properties: Mapping[str, Option] = field(default_factory=dict)
    compute_precision: str | None = None
    custom_ops: Sequence[str] = ()
    """Modules, and absolute paths."""

    @classmethod
    def of(cls, entry: Runtime, threads: int, folder: Path = Path()) -> Settings:
        tables = {name: getattr(entry, name) for name in TABLES}
        custom_ops = [text if is_module(text) else str(resolved_path(text, folder)) for text in entry.custom_ops]
        return cls(entry.threads or threads, compute_precision=entry.compute_precision, custom_ops=custom_ops, **tables)

    @property
    def wants_model_precision(self) -> bool:
        return self.compute_precision != "default"

    def table(self, name: str) -> Mapping[str, Option]:
        options: Mapping[str, Option] = getattr(self, name)
        return options

    def with_option(self, table: str, key: str, value: Option) -> Settings:
        return dataclasses.replace(self, **{table: {**self.table(table), key: value}})  # type: ignore[arg-type]

    def __or__(self, change: Settings) -> Settings:
        merged = {name: {**self.table(name), **change.table(name)} for name in TABLES}
        return dataclasses.replace(self, **{**change.document(), **merged})  # type: ignore[arg-type]

    def __bool__(self) -> bool:
        return bool(self.document())

    def document(self) -> dict[str, object]:
        """As the matrix writes them and the results hold them."""
        return {name: value for name, value in vars(self).items() if value}

    def redacted(self) -> Settings:
        def hidden(name: str, value: Option) -> Option:
            return value if not isinstance(value, str) else "***" if is_secret_name(name) else redact(value)

        tables = {name: {key: hidden(key, value) for key, value in self.table(name).items()} for name in TABLES}
        return dataclasses.replace(self, **tables)  # type: ignore[arg-type]


def is_module(text: str) -> bool:
    return all(part.isidentifier() for part in text.split(".")) and not text.lower().endswith((".so", ".dll", ".dylib"))


def as_text(value: Option, true: str, false: str) -> str:
    return (true if value else false) if isinstance(value, bool) else str(value)
