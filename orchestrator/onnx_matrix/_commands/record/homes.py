"""Where a recorded model ships from, so that the matrix follows that file and not a copy of it."""

from __future__ import annotations

import filecmp
import os
import re
from pathlib import Path

from onnx_matrix._commands.record.spooled import Use
from onnx_matrix._plan.model_files import MARKS_OF_OTHER_FOLDERS, walked
from onnx_matrix._system.files import repository_root
from onnx_matrix._system.text import as_unicode

_IN_THE_HUBS_CACHE = re.compile(r"/models--([^/]+?)--([^/]+)/snapshots/([0-9a-f]{40})/(.+\.onnx)$")


def home_of(use: Use, out: Path) -> str | None:
    """As the matrix in ``out`` names it. None for a file that is temporary, another project's, or since changed."""
    if found := _IN_THE_HUBS_CACHE.search(Path(use.path).as_posix()):
        return "hf://{}/{}@{}/{}".format(*found.groups())
    here = Path.cwd()
    root = repository_root(here) or here
    # Bytes that were read before the runtime was imported have no path. Only one file may be their home then.
    paths = (
        [Path(use.path)] if use.path else (path for path in walked(root) if path.suffix.lower() in (".onnx", ".ort"))
    )
    own = (path for path in paths if path.is_file() and _is_of(path, root) and not path.is_relative_to(out.absolute()))
    homes = [path for path in own if use.copy.is_file() and filecmp.cmp(path, use.copy, shallow=False)]
    return as_unicode(Path(os.path.relpath(homes[0], out.absolute())).as_posix()) if len(homes) == 1 else None


def _is_of(path: Path, root: Path) -> bool:
    between = [place for place in path.parents if place.is_relative_to(root) and place != root]
    is_foreign = any((place / mark).exists() for place in between for mark in MARKS_OF_OTHER_FOLDERS)
    return path.is_relative_to(root) and not is_foreign
