"""What a runtime entry may say. An option that the runtime would ignore is an error."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from onnx_matrix._runtimes import runtimes
from onnx_matrix._runtimes.kind import Problems, RuntimeKind
from onnx_matrix._runtimes.settings import TABLES, is_module
from onnx_matrix._system.errors import spelling_hint
from onnx_matrix._system.files import resolved_path
from onnx_matrix._system.processors import NATIVE
from onnx_matrix_schemas.matrix import Runtime
from onnx_matrix_schemas.secrets import remember_credentials


def runtime_problems(entry: Runtime, folder: Path) -> Problems:
    kind = runtimes().get(entry.name)
    if kind is None:
        hint = spelling_hint(entry.name, runtimes())
        yield ("name",), f'"{entry.name}" is not a runtime, or its plug-in is not installed; {hint}'
        return
    yield from _setting_problems(entry, kind)
    for device in sorted(set(entry.devices or ()) - set(kind.devices)):
        yield ("devices",), f"{entry.name} has no {device}; choose from {', '.join(kind.devices)}"
    yield from _processor_problems(entry, kind, folder)
    if entry.interpreter:
        for key in sorted(entry.model_fields_set & {"versions", "packages", "python", "processors"}):
            yield (key,), "an interpreter is used as it is; remove this key or interpreter"
        if interpreter_path(entry.interpreter, folder) is None:
            yield ("interpreter",), f"no Python at {entry.interpreter}; give the path of the executable or its venv"
    for index, text in enumerate(entry.custom_ops):
        if not is_module(text) and not os.path.isfile(path := resolved_path(text, folder)):
            yield ("custom_ops", index), f"no library at {path}; give its path from the matrix, or a module's name"
    requirements = {}
    for index, text in enumerate(entry.packages):
        try:
            requirements[index] = requirement_of(text, folder)
        except ValueError as error:
            yield ("packages", index), str(error)
    yield from kind.entry_problems(entry, requirements)


def _processor_problems(entry: Runtime, kind: RuntimeKind, folder: Path) -> Problems:
    is_named = entry.processors != [NATIVE]
    if is_named and kind.devices_of(entry) != ["cpu"]:
        yield ("processors",), "only the device cpu has these; give the other devices an entry of their own"
    if is_named and "linux" not in kind.packaging.platforms:
        yield ("processors",), f"these need Linux, where {entry.name} does not run; remove this key"
    if entry.sysroot and not is_named:
        yield ("sysroot",), 'nothing is emulated, so this would be ignored; add processors = ["neoverse-n1"]'
    elif entry.sysroot and not os.path.isdir((path := resolved_path(entry.sysroot, folder)) / "lib"):
        yield ("sysroot",), f"{path} has no folder lib; name the root of the other architecture's files"


def _setting_problems(entry: Runtime, kind: RuntimeKind) -> Problems:
    for key in sorted(entry.model_fields_set - set(kind.keys)):
        if homes := [f'name = "{name}"' for name, other in runtimes().items() if key in other.keys]:
            yield (key,), f"{entry.name} would ignore this; remove it, or use {' or '.join(homes)}"
    for table in TABLES:
        for key, value in getattr(entry, table).items():
            if problem := kind.option_problem(table, key, value):
                yield (table, key), problem


def interpreter_path(text: str, folder: Path) -> str | None:
    path = resolved_path(text, folder)
    # Not through its symlink, which would leave the venv.
    places = (path, path / "bin" / "python", path / "Scripts" / "python.exe")
    return next((str(place) for place in places if os.path.isfile(place)), None) or shutil.which(text)


def requirement_of(text: str, folder: Path) -> Requirement:
    """Raises ValueError, with the mend, for anything but a requirement or a wheel."""
    remember_credentials(text)
    if text.lower().endswith(".whl") and "://" not in text:
        path = resolved_path(text, folder)
        if not os.path.isfile(path):
            raise ValueError(f"no wheel at {path}; paths are relative to the matrix")
        try:
            return Requirement(f"{parse_wheel_filename(path.name)[0]} @ {path.as_uri()}")
        except InvalidWheelFilename:
            raise ValueError(f"{path.name} is not a wheel's name; keep the name that it was built with") from None
    try:
        if text.isprintable():
            return Requirement(text)
    except InvalidRequirement:
        pass
    raise ValueError(f'"{text}" is not a requirement such as "numpy<2", or a .whl file; options are not accepted')
