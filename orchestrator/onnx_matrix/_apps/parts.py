"""The parts of a run that are compared: what it printed and wrote, less what tells nothing of its results."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from onnx_matrix._apps.reading import Events
from onnx_matrix._apps.tree import Tree
from onnx_matrix._compare.written import Written, written
from onnx_matrix._system import limits
from onnx_matrix._system.files import file_sha256
from onnx_matrix._verdict.app_runs import STDERR, STDOUT, is_a_log

# Caches, and the optimised graphs and profiles that each release writes in its own way.
_NO_RESULT = re.compile(r"/(\.|__pycache__/|onnxruntime_profile)[^/]*$|/__pycache__/|\.(onnx|ort|blob|lock)$")
# A runtime's log, and Python's warnings with the line of source that follows each.
_OF_A_LIBRARY = re.compile(r"(?m)^(?:.*\[[WE]:.*|.*:\d+: \w*Warning: .*(?:\n  \S.*)?)$")
# Their line numbers move from one release to the next.
_FRAMES = re.compile(r"(?m)^(Traceback .*)(?:\n[ \t].*)+")
_OF_PYTEST = re.compile(rb"(?s)\x1eonnx-matrix: pytest begins\n(?:.*?\x1eonnx-matrix: pytest ends\r?\n)?")
_PROGRESS = re.compile(r"\r|\d%\||it/s|s/it")
_OVERWRITTEN_BAR = re.compile(rb"\r[^\r\n]*(?:\d%\||it/s|s/it)[^\r\n]*(?=\r(?!\n))")
_CLOCK_OF_A_BAR = re.compile(rb"\[[\d:]{5,}(?:<[\d:?]+)?, +[\d.?]+[A-Za-z]*/[A-Za-z]+")
Neutral = Callable[[str], str]
"""Takes out of text what differs between targets by design."""


def printed(stdout: bytes, stderr: str, patterns: Sequence[str], neutral: Neutral) -> dict[str, Written]:
    """``patterns`` are the entry's outputs."""
    parts = {STDOUT: written(without_progress(_OF_PYTEST.sub(b"", stdout)), neutral)}
    if STDERR in patterns or not patterns:
        parts[STDERR] = written(logged(stderr, holds_results=STDERR in patterns), neutral)
    return parts


def saved(tree: Tree, folder: Path, patterns: Sequence[str], events: Events, neutral: Neutral) -> dict[str, Written]:
    """By their paths from ``folder``, where it ran."""
    if patterns:
        found = (
            folder / name
            for text in patterns
            for name in glob.glob(text.replace("\\", "/"), root_dir=folder, recursive=True)
        )
        files = [path for item in found for path in (item.rglob("*") if item.is_dir() else [item])]
    else:
        files = [path for path in tree.written() if not _NO_RESULT.search(path.as_posix())]
        # Tests assert their own results.
        files = [path for path in files if not _is_by_pytest(path, events)]
    parts = {}
    # A file that was there before, as from the user's own run, is no output.
    for path in sorted(path for path in files if path.is_file() and tree.was_written(path)):
        name = Path(os.path.relpath(path, folder)).as_posix()
        parts[name] = _read(path, neutral, is_a_log(name) and not patterns)
    return parts


def _read(path: Path, neutral: Neutral, as_a_log: bool) -> Written:
    if path.stat().st_size > limits.APP_OUTPUT_BYTES:
        return Written(file_sha256(path))
    content = path.read_bytes()
    return written(logged(content.decode(errors="replace"), holds_results=False) if as_a_log else content, neutral)


def without_progress(stdout: bytes) -> bytes:
    """Without the states of a progress bar that were overwritten, and without its clock."""
    return _CLOCK_OF_A_BAR.sub(b"[", _OVERWRITTEN_BAR.sub(b"", stdout))


def _is_by_pytest(path: Path, events: Events) -> bool:
    """Whether it was last written while pytest ran."""
    return any(began <= path.lstat().st_mtime_ns <= ended for began, ended in events["in_pytest"])


def logged(stderr: str, holds_results: bool) -> bytes:
    """Without progress bars, and without the warnings of libraries, which are a caveat."""
    text = _OF_A_LIBRARY.sub("", stderr.replace("\r\n", "\n"))
    text = text if holds_results else _FRAMES.sub(r"\1", text)
    return "\n".join(line for line in text.split("\n") if not _PROGRESS.search(line)).encode()
