"""The cache folder, content hashes, and writes that are whole or absent."""

from __future__ import annotations

import hashlib
import json
import os
import re
import time
import uuid
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlparse

import platformdirs


def cache_root() -> Path:
    chosen = os.environ.get("ONNX_MATRIX_CACHE")
    return Path(chosen).expanduser().absolute() if chosen else platformdirs.user_cache_path("onnx-matrix", False)


def cache_folder(name: str) -> Path:
    folder = cache_root() / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OSError(
            f"{folder}: cannot be written ({error.strerror}); set ONNX_MATRIX_CACHE to another folder"
        ) from error
    return folder


def runner_folder() -> Path:
    """The runner's package, which the parent copies and never imports."""
    spec = find_spec("onnx_matrix_runner")
    assert spec and spec.origin
    return Path(spec.origin).parent


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def safe_name(text: str) -> str:
    """A file name for any text; the hash keeps apart texts that differ only in what was replaced."""
    plain = re.sub(r"[^A-Za-z0-9._-]+", "_", text).strip("._-")[:80]
    return plain if plain == text else f"{plain}-{digest(text)[:6]}".lstrip("-")


def write_atomic(path: Path, data: bytes, *, durable: bool = False) -> None:
    temporary = path.with_name(f".{uuid.uuid4().hex[:12]}.tmp")
    try:
        with temporary.open("wb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        _replace(temporary, path)
    except BaseException:
        temporary.unlink(missing_ok=True)
        raise


def _replace(source: Path, destination: Path) -> None:
    # Windows refuses while a reader or a virus scanner has the file open.
    retries = 20 if os.name == "nt" else 0
    for _ in range(retries):
        try:
            source.replace(destination)
            return
        except PermissionError:
            time.sleep(0.1)
    source.replace(destination)


def resolved_path(text: str, folder: Path) -> Path:
    """A path as a user wrote it, with ~ and either kind of slash."""
    path = folder / os.path.expanduser(text)
    # A name that is not UTF-8 is written as messages show it.
    raw = folder / re.sub(r"\\u(dc[89a-f][0-9a-f])", lambda found: chr(int(found[1], 16)), os.path.expanduser(text))
    if found := next(filter(os.path.lexists, (path, raw)), None):
        return found
    return folder / os.path.expanduser(text.replace("\\", "/"))


def in_site_packages(venv: Path, pattern: str) -> list[Path]:
    return [path for site in site_packages(venv) for path in site.glob(pattern)]


def site_packages(venv: Path) -> list[Path]:
    return [*venv.glob("lib/*/site-packages"), *venv.glob("Lib/site-packages")]


def repository_root(folder: Path) -> Path | None:
    return next((place for place in (folder, *folder.parents) if (place / ".git").exists()), None)


def local_file(url: str) -> Path | None:
    if not url.startswith("file:"):
        return None
    from urllib.request import url2pathname  # It brings ssl and http with it.

    return Path(url2pathname(urlparse(url).path))


def wheel_hash(url: str) -> str:
    """Of the file where it is local, and otherwise of its address."""
    return file_sha256(path) if (path := local_file(url)) and path.is_file() else digest(url)
