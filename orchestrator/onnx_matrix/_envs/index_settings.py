"""The environment that uv runs in: the user's index and certificate settings, and nothing that changes packages."""

from __future__ import annotations

import configparser
import os
import sys
from pathlib import Path

import platformdirs
import tomli

from onnx_matrix._files import local_file
from onnx_matrix._text import remember_credentials

_CHANGE_THE_PACKAGES = {"UV_OVERRIDE", "UV_CONSTRAINT", "UV_EXCLUDE", "UV_RESOLUTION", "UV_PRERELEASE"}
_CHANGE_THE_PLACE = {"UV_PYTHON", "UV_SYSTEM_PYTHON", "UV_PROJECT", "UV_WORKING_DIR", "VIRTUAL_ENV", "CONDA_PREFIX"}
_UV_INDEX_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX", "UV_EXTRA_INDEX_URL")
_UV_INDEX_KEYS = {"index", "index-url", "extra-index-url", "no-index"}


def uv_environment() -> dict[str, str]:
    dropped = _CHANGE_THE_PACKAGES | _CHANGE_THE_PLACE | {"UV_REQUIRE_HASHES", "UV_COMPILE_BYTECODE", "FORCE_COLOR"}
    environment = {name: value for name, value in os.environ.items() if name not in dropped}
    # uv runs in a folder of ours, where a relative path would mean something else.
    for name in ("UV_CONFIG_FILE", "UV_CACHE_DIR", "SSL_CERT_FILE", "UV_FIND_LINKS"):
        if environment.get(name):
            environment[name] = ",".join(_anchored(item) for item in environment[name].split(","))
    for name, value in _from_pip().items():
        if value:
            environment.setdefault(name, value)
    return {**environment, "NO_COLOR": "1"}


def index_flags() -> list[str]:
    """The one pip setting that uv takes only as a flag."""
    no_index = _pip_settings().get("no-index", "").lower() in ("1", "true", "yes", "on")
    return ["--no-index"] if no_index and not _uv_has_an_index() else []


def _from_pip() -> dict[str, str]:
    pip = _pip_settings()
    for value in pip.values():
        remember_credentials(value)
    variables = {
        "SSL_CERT_FILE": _anchored(pip.get("cert", "")),
        "SSL_CLIENT_CERT": _anchored(pip.get("client-cert", "")),
        "UV_INSECURE_HOST": " ".join(pip.get("trusted-host", "").split()),
        "HTTPS_PROXY": pip.get("proxy", ""),
        "UV_FIND_LINKS": ",".join(_locations(pip.get("find-links", ""))),
    }
    if not _uv_has_an_index():
        variables["UV_DEFAULT_INDEX"] = _anchored(pip.get("index-url", ""))
        if extra := _locations(pip.get("extra-index-url", "")):
            # pip takes the best version from any of its indexes.
            variables.update(UV_INDEX=" ".join(extra), UV_INDEX_STRATEGY="unsafe-best-match")
    return variables


def _anchored(location: str) -> str:
    return location if not location or "://" in location else str(Path(location).expanduser().absolute())


def _locations(text: str) -> list[str]:
    """pip passes over a local folder that is absent; uv would stop."""
    found = []
    for location in [text] if os.path.isdir(text) else text.split():
        local = str(local_file(location) or _anchored(location))
        if "://" in local:
            found.append(location)
        elif os.path.exists(local):
            found.append(Path(local).absolute().as_uri())
    return found


def _pip_settings() -> dict[str, str]:
    parser = configparser.RawConfigParser(strict=False)
    for path in _pip_files():
        try:
            parser.read(path, encoding="utf-8-sig")
        except (configparser.Error, UnicodeError):
            continue
    settings = {key: value for part in ("global", "install") if part in parser for key, value in parser[part].items()}
    settings.update({name[4:]: value for name, value in os.environ.items() if name.startswith("PIP_") and value})
    return {key.lower().replace("_", "-"): value.strip() for key, value in settings.items()}


def _pip_files() -> list[Path]:
    """In pip's order: a later file wins."""
    chosen = os.environ.get("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return []
    name, legacy = ("pip.ini", "pip") if sys.platform == "win32" else ("pip.conf", ".pip")
    folders = [Path(item) for item in platformdirs.site_config_dir("pip", False, multipath=True).split(os.pathsep)]
    folders.append(Path("/etc"))
    if not (chosen and os.path.exists(chosen)):
        folders += [Path.home() / legacy, platformdirs.user_config_path("pip", False, roaming=True)]
    return [*(folder / name for folder in [*folders, Path(sys.prefix)]), *([Path(chosen)] if chosen else [])]


def _uv_has_an_index() -> bool:
    user = os.environ.get("APPDATA" if sys.platform == "win32" else "XDG_CONFIG_HOME") or Path.home() / ".config"
    files = [Path(user, "uv", "uv.toml"), Path(os.environ.get("PROGRAMDATA", "/etc"), "uv", "uv.toml")]
    if chosen := os.environ.get("UV_CONFIG_FILE"):
        files = [Path(chosen)]
    found = any(os.environ.get(name) for name in _UV_INDEX_VARIABLES)
    for path in files:
        try:
            text = path.read_text(encoding="utf-8-sig")
            settings = tomli.loads(text)
        except (OSError, ValueError):
            continue
        remember_credentials(text)
        found = found or bool(_UV_INDEX_KEYS & {*settings, *settings.get("pip", ())})
    return found
