"""What a runtime entry may say. An option that the runtime would ignore is an error."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename

from onnx_matrix._errors import spelling_hint
from onnx_matrix._files import resolved_path
from onnx_matrix._runtimes import facts as runtimes
from onnx_matrix._runtimes.facts import ORT_DISTRIBUTIONS, RUNTIMES
from onnx_matrix._text import remember_credentials
from onnx_matrix_schemas.matrix import Runtime

Place = tuple[str | int, ...]
Problems = Iterator[tuple[Place, str]]

_SESSION_OPTIONS: dict[str, type | tuple[str, ...]] = {
    "graph_optimization_level": ("disable", "basic", "extended", "all"),
    "execution_mode": ("sequential", "parallel"),
    "disabled_optimizers": list,
    "intra_op_num_threads": int,
    "inter_op_num_threads": int,
    "log_severity_level": int,
    "log_verbosity_level": int,
    "io_binding": bool,
    "enable_cpu_mem_arena": bool,
    "enable_mem_pattern": bool,
    "enable_mem_reuse": bool,
    "use_deterministic_compute": bool,
}
_TYPE_WORDS = {list: "a list of names", int: "a whole number", bool: "true or false"}


def runtime_problems(entry: Runtime, folder: Path) -> Problems:
    facts = RUNTIMES.get(entry.name)
    if facts is None:
        yield ("name",), f'"{entry.name}" is not a runtime; {spelling_hint(entry.name, RUNTIMES)}'
        return
    for key in runtimes.RUNTIME_SPECIFIC:
        if key in entry.model_fields_set and key not in facts.settings:
            homes = " or ".join(f'name = "{name}"' for name, other in RUNTIMES.items() if key in other.settings)
            yield (key,), f"{entry.name} would ignore this; remove it, or use {homes}"
    if "provider" in facts.settings:
        yield from _provider_problems(entry)
    for key, value in entry.session_options.items():
        if problem := session_option_problem(key, value):
            yield ("session_options", key), problem
    if entry.interpreter:
        for key in sorted(entry.model_fields_set & {"versions", "packages", "python"}):
            yield (key,), "an interpreter is used as it is; remove this key or interpreter"
        if interpreter_path(entry.interpreter, folder) is None:
            yield ("interpreter",), f"no Python at {entry.interpreter}; give the path of the executable or its venv"
    yield from _package_problems(entry, folder)


def session_option_problem(key: str, value: Any) -> str | None:
    wanted = _SESSION_OPTIONS.get(key)
    if wanted is None:
        return None if "." in key else f"not a session option; {spelling_hint(key, _SESSION_OPTIONS)}"
    if isinstance(wanted, tuple):
        return None if value in wanted else f'"{value}" is not known; {spelling_hint(str(value), wanted)}'
    return None if type(value) is wanted else f"should be {_TYPE_WORDS[wanted]}"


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


def _provider_problems(entry: Runtime) -> Problems:
    facts, known = RUNTIMES[entry.name], runtimes.known_provider(entry.provider)
    from_packages = facts.providers is not None and not entry.packages and not entry.interpreter
    if from_packages and entry.provider not in (None, "cpu", *runtimes.provider_names()):
        hint = spelling_hint(str(entry.provider), runtimes.provider_names())
        yield ("provider",), f'"{entry.provider}" needs its wheel in packages, or is misspelt: {hint}'
    for device in runtimes.devices_of(entry):
        provider = runtimes.provider_on(entry, device)
        if known and facts.providers is not None and device not in known.devices:
            yield ("devices",), f"the provider {provider} has no {device}; choose from {', '.join(known.devices)}"
        elif entry.provider == "cpu" and device != "cpu":
            yield ("devices",), f"the CPU provider has no {device}; remove provider"
        elif provider is None and device != "cpu" and facts.providers is not None:
            yield ("devices",), f'{device} needs a provider, such as provider = "openvino" or "qnn"'
        elif provider is None and device == "cpu" and entry.provider_options:
            yield ("provider_options",), "the CPU provider would ignore these; name a provider"


def _package_problems(entry: Runtime, folder: Path) -> Problems:
    facts, distributions = RUNTIMES[entry.name], set()
    for index, text in enumerate(entry.packages):
        try:
            requirement = requirement_of(text, folder)
        except ValueError as error:
            yield ("packages", index), str(error)
            continue
        name = canonicalize_name(requirement.name)
        if name not in ORT_DISTRIBUTIONS or facts.api != "onnxruntime":
            continue
        distributions.add(name)
        for device in runtimes.devices_of(entry):
            provider = runtimes.provider_on(entry, device)
            known = (facts.providers or {}).get(provider or "")
            ours = [row.distribution for row in (known.packagings if known else [facts.packaging])]
            may_replace = facts.providers is not None and (requirement.url or (provider and not known))
            if len(distributions) > 1 or (name not in ours and not may_replace):
                other = min(distributions - {name}, default=ours[0])
                yield ("packages", index), f"{name} and {other} would overwrite each other; {_way_to(name)}"


def _way_to(distribution: str) -> str:
    for name, facts in RUNTIMES.items():
        if facts.packaging.distribution == distribution:
            return f'remove it, and give name = "{name}" an entry of its own'
        for provider, row in (facts.providers or {}).items():
            if row.packagings[0].distribution == distribution:
                return f'remove it, and use name = "{name}" with provider = "{provider}"'
    return "keep one, and name its provider"
