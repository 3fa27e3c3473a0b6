"""Whether a change may reach a loader: through a module of the repository that it imports, or a path that they name."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path, PureWindowsPath

from onnx_matrix._commands.gate.repository import Name, Repository


def reaches_loader(repository: Repository, loader: Path) -> bool:
    """Modules go by their last name alone, since the search path is not known. That errs towards running the model."""
    modules, named, unread = set[str](), set[str](), [loader]
    while unread:
        nodes = _nodes_of(unread.pop())
        named |= {part for node in nodes for part in _parts_of_a_path(node)}
        new = {name for node in nodes for name in _imported_by(node)} - modules
        modules |= new
        unread += [repository.root / name for name in repository.files if _module_of(name) in new]
    return any(
        _module_of(name) in modules or any(fnmatchcase(part, pattern) for part in name.parts for pattern in named)
        for pair in repository.changed.items()
        for name in pair
    )


def _nodes_of(path: Path) -> list[ast.AST]:
    with contextlib.suppress(OSError, SyntaxError, ValueError):
        return [*ast.walk(ast.parse(path.read_bytes()))]
    return []


def _imported_by(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Import | ast.ImportFrom):
        for dotted in (getattr(node, "module", None) or "", *(alias.name for alias in node.names)):
            yield from dotted.split(".")


def _parts_of_a_path(node: ast.AST) -> list[str]:
    """A text may be a path or a glob, written with either kind of slash. A bare star names nothing in particular."""
    if not (isinstance(node, ast.Constant) and isinstance(node.value, str)) or "\n" in node.value:
        return []
    return [part for part in PureWindowsPath(node.value).parts if part.strip("*.")]


def _module_of(name: Name) -> str | None:
    return None if name.suffix != ".py" else name.parent.name if name.stem == "__init__" else name.stem
