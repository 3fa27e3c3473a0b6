"""What the runtimes' error texts mean."""

from __future__ import annotations

import re

from onnx_matrix._compare.evidence import Failure

# Source paths, line numbers and C++ signatures change with every release.
_PACKAGING = re.compile(r"\S*[/\\]\S*|\S*::\S*|\([^()]*&[^()]*\)|\[ONNXRuntimeError\]|Exception from|\d+")
_BOILERPLATE = {"load", "model", "from", "failed", "fail", "error", "node", "op", "name", "status", "message", "code"}
_BOILERPLATE |= {"non", "zero", "returned", "while", "running", "the", "a", "is", "of", "with", "at", "check", "const"}
_WRAPPING = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .{1,600}? failed:|Exception from \S{1,300}:\d+: "
    r"|Check 'false' failed at \S{1,300} |(?<=') failed at \S{1,300}(?=:)|FrontEnd API failed with \w+: "
    r"|[\w./-]{1,300}\.(?:cc|cpp|h):\d+ "
    r"(?:[\w:<>*&, ]{0,200}::[\w<>~]+\((?:[^()]|\([^()]*\))*\)(?: const)?(?: \[with [^]]*\])? )?"
)
_ABOUT_VALUES = re.compile(
    r"out of (data )?(bounds|range)|broadcast|cannot be reshaped|invalid (input|dim|shape)|dimension mismatch", re.I
)
_ABOUT_PARAMETERS = re.compile(r"(should|must) be (greater|positive|non-?negative)|can ?not be zero", re.I)
_LACKING = re.compile(r"not (yet )?(supported|implemented)|unsupported", re.I)
_ALLOCATION_FAILED = re.compile(r"bad_alloc|bad allocation|Failed to allocate|out of memory", re.I)
_LOADER_FAILED = re.compile(r"cannot open shared|Failed to load|Error loading|undefined symbol|not found", re.I)
_NODE_NAME = re.compile(r"(?:Node|[Nn]ame)\s*[:(]\s*['\"]?([^\s'\")]+)")


def gist(message: str) -> str:
    """A runtime's error without its codes, source places and C++ signatures. The cell keeps the whole text."""
    return _WRAPPING.sub("", " ".join(message.split())).strip() or message


def is_out_of_memory(said: str) -> bool:
    return bool(_ALLOCATION_FAILED.search(said))


def is_unsupported(said: str) -> bool:
    return bool(_LACKING.search(said))


def is_about_parameters(said: str) -> bool:
    return bool(_ABOUT_PARAMETERS.search(said))


def is_about_inputs(said: str) -> bool:
    return bool(_ABOUT_VALUES.search(said)) or is_about_parameters(said)


def nodes_named_in(said: str) -> set[str]:
    return set(_NODE_NAME.findall(said))


def loader_complaints(log: str) -> list[str]:
    """The lines of a log that say why a provider's library did not load, or else its last."""
    lines = log.splitlines()
    return [*filter(_LOADER_FAILED.search, lines)][:2] or lines[-2:]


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
