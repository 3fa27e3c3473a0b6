"""Whether two failures are the same fault."""

from __future__ import annotations

import re

from onnx_matrix._compare.evidence import Failure

# Source paths, line numbers and C++ signatures change with every release.
_PACKAGING = re.compile(r"\S*[/\\]\S*|\S*::\S*|\([^()]*&[^()]*\)|\[ONNXRuntimeError\]|Exception from|\d+")
_BOILERPLATE = {"load", "model", "from", "failed", "fail", "error", "node", "op", "name", "status", "message", "code"}
_BOILERPLATE |= {"non", "zero", "returned", "while", "running", "the", "a", "is", "of", "with", "at", "check", "const"}


def same_failure(one: Failure, other: Failure | None) -> bool:
    if other is None or (one.status, one.stage) != (other.status, other.stage):
        return False
    if one.status not in ("load_error", "run_error"):
        # Corrupt memory ends in one signal or another, but a division by zero is always itself.
        return (one.signal == "SIGFPE") == (other.signal == "SIGFPE")
    mine, theirs = _words(one.message), _words(other.message)
    return len(mine & theirs) >= 0.6 * min(len(mine), len(theirs))


def _words(message: str) -> set[str]:
    return set(re.findall(r"[a-z]+", _PACKAGING.sub(" ", message).lower())) - _BOILERPLATE
