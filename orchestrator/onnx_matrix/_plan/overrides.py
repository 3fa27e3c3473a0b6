"""A matrix as a command or a program names it: a file or models, with the runtimes to try."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

from onnx_matrix._models.sources import builtin_name
from onnx_matrix._plan.matrix_file import MatrixFile, read_matrix, validated
from onnx_matrix._runtimes import DEFAULT_RUNTIME
from onnx_matrix._system.errors import MatrixError
from onnx_matrix._system.text import as_unicode
from onnx_matrix_schemas.matrix import ALIASES, Matrix, Runtime


def matrix_of(sources: Sequence[str], runtimes: Sequence[str] = (), devices: Sequence[str] = ()) -> MatrixFile:
    """Each of ``runtimes`` is NAME, NAME@VERSION, or a version of the matrix's first runtime."""
    are_models = any(
        s.lower().endswith((".onnx", ".ort")) or s.startswith("hf://") or builtin_name(s) or os.path.isdir(s)
        for s in sources
    )
    if runtimes and not any(source.lower().endswith(".toml") for source in sources):
        entries = [_entry(text, devices, DEFAULT_RUNTIME) for text in runtimes]
        return validated(
            {"runtime": entries, "model": [{"path": as_unicode(source)} for source in sources]}, Path.cwd()
        )
    if are_models and not runtimes:
        raise MatrixError(f"{sources[0]}: name the runtimes to try, such as: -r onnxruntime@1.24 -r openvino")
    if sources[1:] or (devices and not runtimes):
        raise MatrixError("give one matrix file or else models, and -d only with -r")
    file = read_matrix(Path(sources[0]))
    return _overridden(file, runtimes, devices) if runtimes else file


def matrix_for(
    command: Sequence[str], sources: Sequence[str], runtimes: Sequence[str], devices: Sequence[str]
) -> MatrixFile:
    """With this one application as its only row. A matrix file lends its runtimes and settings."""
    document: dict[str, object] = {"app": [{"command": [*map(as_unicode, command)]}]}
    if not sources:
        entries = [_entry(text, devices, DEFAULT_RUNTIME) for text in runtimes]
        if devices and not runtimes:
            raise MatrixError("give -d only with -r")
        return validated({**document, "runtime": entries}, Path.cwd())
    file = matrix_of(sources, runtimes, devices)
    rows = {"app": validated({**document, "runtime": [{"name": DEFAULT_RUNTIME}]}, file.folder).matrix.app, "model": []}
    return dataclasses.replace(file, matrix=file.matrix.model_copy(update=rows))


def on_processors(file: MatrixFile, processors: Sequence[str]) -> MatrixFile:
    entries = [entry.model_dump(exclude_unset=True) | {"processors": list(processors)} for entry in file.matrix.runtime]
    chosen = _validated_runtimes(entries, file.folder)
    return dataclasses.replace(file, matrix=file.matrix.model_copy(update={"runtime": chosen}))


def _validated_runtimes(entries: list[dict[str, object]], folder: Path) -> list[Runtime]:
    return validated({"runtime": entries, "model": [{"path": "builtin:cnn"}]}, folder).matrix.runtime


def _entry(text: str, devices: Sequence[str], default: str) -> dict[str, object]:
    is_version = text.strip().lower() in ("latest", "pre") or not text.strip().lstrip("v")[:1].isalpha()
    name, _, version = (default, "", text) if is_version else text.replace("==", "@", "@" not in text).partition("@")
    return {"name": name, "versions": [version or "latest"], **({"devices": list(devices)} if devices else {})}


def _overridden(file: MatrixFile, runtimes: Sequence[str], devices: Sequence[str]) -> MatrixFile:
    """An entry of the same runtime lends its settings, since those are how the models are served."""
    matrix = file.matrix
    entries = [_entry(text, devices, matrix.runtime[0].name) for text in runtimes]
    documents = []
    for asked in _validated_runtimes(entries, file.folder):
        for own in [entry for entry in matrix.runtime if entry.name == asked.name] or [asked]:
            document = own.model_dump(exclude_unset=True, exclude={"interpreter"}) | asked.model_dump(
                exclude_unset=True
            )
            documents += [document] * (document not in documents)
    chosen = _validated_runtimes(documents, file.folder)
    baseline = matrix.baseline
    if baseline and not _named_among(baseline, chosen):
        kept = _named_among(baseline, matrix.runtime)
        chosen, baseline = ([kept, *chosen], baseline) if kept else (chosen, None)
    changed: Matrix = matrix.model_copy(update={"runtime": chosen, "baseline": baseline})
    return dataclasses.replace(file, matrix=changed)


def _named_among(baseline: str, entries: Sequence[Runtime]) -> Runtime | None:
    """The entry that holds this baseline, cut to its one version."""
    runtime, _, rest = baseline.lower().replace("@", "-").partition("-")
    parts = rest.partition("-")[0].split(".") if rest else []
    for entry in entries:
        for spec in entry.versions or ["latest"]:
            is_version = all(one == other for one, other in zip(spec.split("."), parts, strict=False))
            if baseline == entry.label or (ALIASES.get(runtime, runtime) == entry.name and is_version):
                return entry if entry.interpreter else entry.model_copy(update={"versions": [spec]})
    return None
