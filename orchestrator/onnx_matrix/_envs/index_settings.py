"""The user's index and certificate settings, as uv takes them, and nothing of theirs that changes packages."""

from __future__ import annotations

import configparser
import os
import sys
from pathlib import Path
from typing import Any

import platformdirs
import tomli

from onnx_matrix._system.errors import EnvError
from onnx_matrix._system.files import local_file
from onnx_matrix._system.text import decoded
from onnx_matrix_schemas.secrets import remember_credentials

_CHANGE_THE_PACKAGES = {"UV_OVERRIDE", "UV_CONSTRAINT", "UV_EXCLUDE", "UV_RESOLUTION", "UV_PRERELEASE"}
_CHANGE_THE_PACKAGES |= {"UV_FORK_STRATEGY", "UV_TORCH_BACKEND", "UV_NO_BINARY", "UV_NO_BINARY_PACKAGE"}
_CHANGE_THE_PLACE = {"UV_PYTHON", "UV_SYSTEM_PYTHON", "UV_PROJECT", "UV_WORKING_DIR", "VIRTUAL_ENV", "CONDA_PREFIX"}
_UV_INDEX_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX", "UV_EXTRA_INDEX_URL")
_UV_INDEX_KEYS = {"index", "index-url", "extra-index-url", "no-index"}
_UV_LOCATIONS = {"index-url", "extra-index-url", "find-links", "cache-dir"}
_UV_KEPT = {
    *_UV_INDEX_KEYS,
    *_UV_LOCATIONS,
    *("index-strategy", "keyring-provider", "allow-insecure-host", "native-tls", "system-certs", "offline"),
    *("http-proxy", "https-proxy", "no-proxy", "no-cache", "link-mode", "concurrent-downloads"),
    *("python-downloads", "python-preference", "python-install-mirror", "python-downloads-json-url"),
}


def uv_environment() -> dict[str, str]:
    dropped = _CHANGE_THE_PACKAGES | _CHANGE_THE_PLACE | {"UV_REQUIRE_HASHES", "UV_COMPILE_BYTECODE", "FORCE_COLOR"}
    dropped |= {"UV_CONFIG_FILE", "UV_NO_CONFIG"}  # uv_settings() follows these.
    environment = {name: value for name, value in os.environ.items() if name not in dropped}
    # uv runs in a folder of ours, where a relative path would mean something else.
    for name in ("UV_CACHE_DIR", "SSL_CERT_FILE", "UV_FIND_LINKS"):
        if environment.get(name):
            environment[name] = ",".join(_anchored(item) for item in environment[name].split(","))
    for name, value in _from_pip().items():
        if value:
            environment.setdefault(name, value)
    if not ("UV_NATIVE_TLS" in environment or {"native-tls", "system-certs"} & {*uv_settings()}):
        environment.setdefault("UV_SYSTEM_CERTS", "1")
    return {**environment, "NO_COLOR": "1"}


def index_identity() -> object:
    """All that decides which releases there are."""
    return {name: value for name, value in uv_environment().items() if name.startswith("UV_")}, uv_settings()


def index_flags() -> list[str]:
    """The one pip setting that uv takes only as a flag."""
    no_index = _pip_settings().get("no-index", "").lower() in ("1", "true", "yes", "on")
    return ["--no-index"] if no_index and not _uv_has_an_index() else []


def _from_pip() -> dict[str, str]:
    pip = _pip_settings()
    for value in pip.values():
        remember_credentials(value)
    variables = {
        "SSL_CERT_FILE": _anchored(pip.get("cert") or os.environ.get("REQUESTS_CA_BUNDLE", "")),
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


def _anchored(location: str, folder: Path = Path()) -> str:
    return location if not location or "://" in location else str((folder / Path(location).expanduser()).absolute())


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
    if sys.platform == "darwin":
        support = Path("Library", "Application Support", "pip")
        folders = [Path("/opt/homebrew/share/pip"), "/" / support]
        user = Path.home() / support if (Path.home() / support).is_dir() else Path.home() / ".config" / "pip"
    else:
        folders = [
            *map(Path, platformdirs.site_config_dir("pip", False, multipath=True).split(os.pathsep)),
            Path("/etc"),
        ]
        user = platformdirs.user_config_path("pip", False, roaming=True)
    if not (chosen and os.path.exists(chosen)):
        folders += [Path.home() / legacy, user]
    return [*(folder / name for folder in [*folders, Path(sys.prefix)]), *([Path(chosen)] if chosen else [])]


def _uv_has_an_index() -> bool:
    settings = uv_settings()
    return any(map(os.environ.get, _UV_INDEX_VARIABLES)) or bool(_UV_INDEX_KEYS & {*settings, *settings.get("pip", ())})


def uv_settings() -> dict[str, Any]:
    """What the user's uv.toml files say about where packages come from. Overrides and the like are left behind."""
    merged: dict[str, Any] = {}
    for path in filter(Path.is_file, _uv_files()):
        try:
            remember_credentials(text := decoded(path.read_bytes()))
            settings = _kept(tomli.loads(text), path.parent)
        except (OSError, ValueError, TypeError, LookupError, AttributeError) as error:
            raise EnvError(f"{path}: cannot be read ({error}); mend it, or set UV_NO_CONFIG=1") from None
        for key, value in settings.items():
            merged[key] = merged.get(key, []) + value if isinstance(value, list) else merged.get(key, value)
    return merged


def _kept(table: dict[str, Any], folder: Path) -> dict[str, Any]:
    kept = {key: value for key, value in table.items() if key in _UV_KEPT}
    for key in _UV_LOCATIONS & kept.keys():
        value = kept[key]
        kept[key] = [_anchored(item, folder) for item in value] if isinstance(value, list) else _anchored(value, folder)
    for index in kept.get("index", ()):
        index["url"] = _anchored(index["url"], folder)
    return kept | ({"pip": _kept(table["pip"], folder)} if "pip" in table else {})


def _uv_files() -> list[Path]:
    """In uv's order: an earlier file wins."""
    if chosen := os.environ.get("UV_CONFIG_FILE"):
        return [Path(chosen)]
    if os.environ.get("UV_NO_CONFIG", "").lower() in ("1", "true", "yes", "on"):
        return []
    if sys.platform == "win32":
        return [Path(os.environ.get(name, ""), "uv", "uv.toml") for name in ("APPDATA", "PROGRAMDATA")]
    shared = [*(os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":"), "/etc"]
    user = os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"
    return [Path(user, "uv", "uv.toml"), *[*filter(Path.is_file, (Path(at, "uv", "uv.toml") for at in shared))][:1]]
