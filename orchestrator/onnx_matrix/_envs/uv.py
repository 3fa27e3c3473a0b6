"""The one place that talks to uv. Requirements go through stdin, so they can never become flags."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote, urlparse

from packaging.requirements import Requirement
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from uv import find_uv_bin

from onnx_matrix._envs.index_settings import index_flags, uv_environment
from onnx_matrix._errors import EnvError
from onnx_matrix._files import cache_folder, digest, write_atomic
from onnx_matrix._process import run_to_end
from onnx_matrix._text import one_line, scrub

_LONGEST_CALL_S = 3600
# uv looks upward for a project and applies its overrides. These two files end that search.
_FENCE = {"uv.toml": b"", "pyproject.toml": b'[project]\nname = "fence"\nversion = "0"\n'}
_INDEX_TROUBLE = re.compile(r"could not be queried|network was disabled|401|403 Forbidden|Failed to fetch")


class NoSolution(EnvError):
    """The index answered, and has no such set of wheels."""


def resolve(
    requirements: Sequence[str], python: str, platform: str | None, *, alone: bool = False, omit: Sequence[str] = ()
) -> dict[str, str]:
    """Name to version, for a Python that need not be installed. ``alone`` leaves out dependencies."""
    arguments = ["pip", "compile", "-", "--no-header", "--no-annotate", "--python-version", python]
    arguments += ["--only-binary", ":all:", "--prerelease", "explicit", "--no-python-downloads", *index_flags()]
    if platform:
        arguments += ["--python-platform", platform]
    if alone:
        arguments.append("--no-deps")
    if omit:
        excludes = _home() / f"omit-{digest(omit)[:12]}.txt"
        if not excludes.exists():
            write_atomic(excludes, "\n".join(omit).encode())
        arguments += ["--excludes", excludes.name]
    packages: dict[str, str] = {}
    for line in _call(arguments, requirements).splitlines():
        if line[:1].isalnum():
            pin = Requirement(line.rstrip(" \\"))
            packages[canonicalize_name(pin.name)] = _version_in(pin.url) if pin.url else str(pin.specifier)[2:]
    return packages


def create_venv(folder: Path, python: str) -> None:
    _call(["venv", "--no-project", "--python", python, str(folder)])


def install(python: Path, pins: Sequence[str], *, into: Path | None = None, fresh: bool = False) -> None:
    arguments = ["pip", "install", "-r", "-", "--python", str(python), "--no-deps", "--only-binary", ":all:"]
    arguments += [*index_flags(), *(["--target", str(into)] if into else []), *(["--no-cache"] if fresh else [])]
    _call(arguments, pins)


def installed_pythons() -> dict[str, str]:
    """Full version to executable."""
    try:
        listed = json.loads(_call(["python", "list", "--only-installed", "--output-format", "json"]))
    except (EnvError, ValueError):
        return {}
    usable = [item for item in listed if (item["implementation"], item["variant"]) == ("cpython", "default")]
    return {item["version"]: item["path"] for item in reversed(usable)}


def _version_in(url: str) -> str:
    try:
        return str(parse_wheel_filename(unquote(urlparse(url).path.rpartition("/")[2]))[1])
    except InvalidWheelFilename:
        return "direct"


def _home() -> Path:
    folder = cache_folder("uv-home")
    for name, content in _FENCE.items():
        if not (folder / name).exists():
            write_atomic(folder / name, content)
    return folder


def _call(arguments: Sequence[str], requirements: Sequence[str] = ()) -> str:
    try:
        command = [find_uv_bin(), *arguments]
        code, out, err = run_to_end(
            command, uv_environment(), _home(), "\n".join(requirements).encode(), _LONGEST_CALL_S
        )
    except OSError as error:
        raise EnvError(f"uv could not run: {error}") from error
    if code == 0:
        return out.decode(errors="replace")
    # Progress and warnings come before the error.
    said = re.split(r"^\s*(?:error:|×)", scrub(err), maxsplit=1, flags=re.M)[-1]
    message = one_line(re.sub("[╰├│─▶]", "", said), 1500)
    if "No solution found" in message and not _INDEX_TROUBLE.search(message):
        raise NoSolution(message)
    raise EnvError(message or f"uv ended with code {code}")
