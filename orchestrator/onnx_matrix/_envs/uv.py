"""The one place that talks to uv. Requirements go through stdin, so they can never become flags."""

from __future__ import annotations

import json
import re
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import unquote, urlparse

import tomlkit
from packaging.requirements import Requirement
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from uv import find_uv_bin

from onnx_matrix._envs.index_settings import index_flags, uv_environment, uv_settings
from onnx_matrix._runtimes import stub_packages
from onnx_matrix._system.errors import EnvError
from onnx_matrix._system.process import run_to_end
from onnx_matrix._system.text import one_line, scrub

_LONGEST_CALL_S = 3600
# uv's own defaults are older systems, for which the newest runtimes have no wheels.
_PLATFORMS = {"linux": "x86_64-manylinux_2_35"}
_MACOS = "14.0"
_INDEX_TROUBLE = re.compile(r"could not be queried|network was disabled|401|403 Forbidden|Failed to fetch")


class NoSolution(EnvError):
    """The index answered, and has no such set of wheels."""


def resolve(
    requirements: Sequence[str], python: str, platform: str | None, *, alone: bool = False, omit: Sequence[str] = ()
) -> dict[str, str]:
    """Name to version, for a Python that need not be installed. ``alone`` leaves out dependencies."""
    pins = compiled(requirements, python, platform, alone=alone, omit=omit)
    return {canonicalize_name(pin.name): version_of(pin) for pin in pins}


def compiled(
    requirements: Sequence[str],
    python: str,
    platform: str | None,
    *,
    alone: bool = False,
    omit: Sequence[str] = (),
    constraints: Sequence[str] = (),
    overrides: Sequence[str] = (),
    wheels_of: str = ":all:",
) -> list[Requirement]:
    """``wheels_of`` names what must not be built from source."""
    stubs = [text for text in requirements if _is_stub(text)]
    wheels = [text for text in requirements if text not in stubs]
    arguments = ["pip", "compile", "-", "--no-header", "--no-annotate", "--python-version", python]
    # Otherwise uv first asks every Python on the path whether it is that one, which takes longer than resolving.
    arguments += ["--python", sys.executable]
    arguments += ["--prerelease", "explicit", "--no-python-downloads", *index_flags()]
    arguments += ["--python-platform", _PLATFORMS.get(platform, platform)] if platform else []
    lists = {"--excludes": omit, "--constraints": constraints, "--overrides": overrides}
    pins = _call([*arguments, "--only-binary", wheels_of, *["--no-deps"] * alone], wheels, lists)
    pins += _call([*arguments, "--no-deps"], stubs) if stubs else ""
    return [Requirement(line.rstrip(" \\")) for line in pins.splitlines() if line[:1].isalnum()]


def version_of(pin: Requirement) -> str:
    return _version_in(pin.url) if pin.url else str(pin.specifier)[2:]


def create_venv(folder: Path, python: str) -> None:
    _call(["venv", "--no-project", "--python", python, str(folder)])


def install(
    python: Path,
    pins: Sequence[str],
    *,
    into: Path | None = None,
    fresh: bool = False,
    may_build: bool = False,
    elsewhere: tuple[str, str] | None = None,
) -> None:
    """``elsewhere`` is the platform and the Python that the wheels are for, where those are not this Python's."""
    arguments = ["pip", "install", "-r", "-", "--python", str(python), "--no-deps"]
    arguments += ["--python-platform", elsewhere[0], "--python-version", elsewhere[1]] if elsewhere else []
    arguments += [*index_flags(), *(["--target", str(into)] if into else []), *(["--no-cache"] if fresh else [])]
    _call([*arguments, *(() if may_build else ("--only-binary", ":all:"))], [pin for pin in pins if not _is_stub(pin)])
    if stubs := [*filter(_is_stub, pins)]:
        _call(arguments, stubs)


def install_python(name: str, into: Path) -> None:
    _call(["python", "install", "--no-bin", "--install-dir", str(into), name])


def build_wheel(source: Path, into: Path, python: str) -> None:
    _call(["build", "--wheel", "--no-sources", "--python", python, "--out-dir", str(into), str(source), *index_flags()])


def _is_stub(requirement: str) -> bool:
    return canonicalize_name(Requirement(requirement).name) in stub_packages()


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


def _call(
    arguments: Sequence[str], requirements: Sequence[str] = (), lists: Mapping[str, Sequence[str]] | None = None
) -> str:
    """Each of ``lists`` goes into a file, which is named after that flag."""
    # With their metadata given, stubs are not built just to be resolved.
    settings = {**uv_settings(), "dependency-metadata": [{"name": name} for name in stub_packages()]}
    try:
        # Not in the cache, which gets shared: the settings may hold a password.
        with tempfile.TemporaryDirectory(prefix="onnx-matrix-", ignore_cleanup_errors=True) as folder:
            Path(folder, "uv.toml").write_text(tomlkit.dumps(settings), encoding="utf-8")
            command = [find_uv_bin(), *arguments, "--config-file", "uv.toml"]
            for flag, lines in (item for item in (lists or {}).items() if item[1]):
                Path(folder, f"{flag[2:]}.txt").write_text("\n".join(lines), encoding="utf-8")
                command += [flag, f"{flag[2:]}.txt"]
            variables = {"MACOSX_DEPLOYMENT_TARGET": _MACOS} if "macos" in arguments else {}
            # A copy of a project has no git history to take its version from.
            variables |= {"SETUPTOOLS_SCM_PRETEND_VERSION": "0+copy"} if arguments[0] == "build" else {}
            # Where its builds cannot be reached there is another source, which need not wait for retries.
            variables |= {"UV_HTTP_RETRIES": "0"} if arguments[:2] == ["python", "install"] else {}
            code, out, err = run_to_end(
                command, variables | uv_environment(), Path(folder), "\n".join(requirements).encode(), _LONGEST_CALL_S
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
