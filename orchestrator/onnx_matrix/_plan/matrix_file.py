"""Reads a matrix as people save it, and reports all of its mistakes at once."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tomli
from pydantic import BaseModel, ValidationError

from onnx_matrix._envs.project_files import runtime_pinned_in
from onnx_matrix._plan.apps import app_problems
from onnx_matrix._plan.model_files import model_problems
from onnx_matrix._plan.rules import runtime_problems
from onnx_matrix._runtimes.kind import Place
from onnx_matrix._system import limits
from onnx_matrix._system.errors import MatrixError, spelling_hint
from onnx_matrix._system.text import decoded
from onnx_matrix_schemas import matrix as schema
from onnx_matrix_schemas.matrix import Matrix
from onnx_matrix_schemas.secrets import redact

_TABLES: dict[str, type[BaseModel]] = {
    "measure": schema.Measure,
    "runtime": schema.Runtime,
    "model": schema.Model,
    "app": schema.App,
    "gate": schema.Gate,
    "known": schema.Known,
    "tune": schema.Tune,
    "tolerance": schema.Tolerance,
    "agreement": schema.Agreement,
    "generate": schema.Generate,
    "serve": schema.Serve,
}
_PATH_KEYS = (
    "sysroot",
    "requirements",
    "outputs",
    "path",
    "inputs",
    "expected",
    "samples",
    "tokenizer",
    "against",
    "custom_ops",
    "interpreter",
    "loader_python",
    "packages",
)
_BACKSLASH_HINT = (
    "in double quotes a backslash starts an escape such as \\n or \\t; write the path with / or in 'single quotes'"
)


@dataclass(frozen=True)
class MatrixFile:
    matrix: Matrix
    folder: Path
    """Paths in the matrix are relative to it."""
    path: Path | None = None
    text: str = field(default="", repr=False)

    def problem(self, place: Place, message: str) -> str:
        return _problem(self.path, self.text, place, message)


def read_matrix(path: Path) -> MatrixFile:
    text = _text_of(path)
    try:
        document = tomli.loads(text)
    except tomli.TOMLDecodeError as error:
        line = "".join(text.split("\n")[error.lineno - 1 : error.lineno])
        raise MatrixError(f"{path}, line {error.lineno}: {_syntax_hint(line, error.msg)}") from None
    except (RecursionError, ValueError):
        raise MatrixError(f"{path}: a value is too long or nested too deeply to read") from None
    return validated(document, path.absolute().parent, path, text)


def validated(document: dict[str, object], folder: Path, path: Path | None = None, text: str = "") -> MatrixFile:

    found = list(_escaped_paths(document))
    try:
        matrix = Matrix.model_validate(document)
    except ValidationError as invalid:
        found += [_explained(error) for error in invalid.errors()]
    # Entries are checked one by one, so that a mistake in one does not hide those in another.
    for table, problems_of in (("runtime", runtime_problems), ("model", model_problems), ("app", app_problems)):
        for index, entry in _usable_entries(document, table):
            found += [((table, index, *place), problem) for place, problem in problems_of(entry, folder)]
    lacking = (key for key in ("runtime", "model") if not (document.get(key) or document.get("app")))
    found += [((key,), f"missing; add a [[{key}]] entry") for key in lacking]
    first_of_each = dict(reversed(found))
    if found:
        ordered = (
            sorted(first_of_each.items(), key=lambda item: _line_of(text, item[0]) or 0) if len(found) < 200 else found
        )
        raise MatrixError(*(_problem(path, text, place, message) for place, message in ordered[:200]))
    if not matrix.runtime:
        matrix.runtime = [schema.Runtime(name=runtime_pinned_in(folder))]
    return MatrixFile(matrix, folder, path, text)


def _text_of(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(limits.MATRIX_BYTES + 1)
    except FileNotFoundError:
        raise MatrixError(f"{path}: no such file; `orchestrate init` writes a matrix to start from") from None
    except OSError as error:
        raise MatrixError(f"{path}: cannot be read ({error.strerror}); give the path of a matrix file") from None
    if len(data) > limits.MATRIX_BYTES:
        raise MatrixError(f"{path}: past the limit of 4 MiB for a matrix; name many models with a glob or a folder")
    try:
        return decoded(data)
    except UnicodeError as error:
        raise MatrixError(f"{path}: {error}") from None


def _syntax_hint(line: str, said: str) -> str:
    if re.search("[“”‘’„]", line):
        return 'curly quotes are not TOML; replace them with straight ones (")'
    if re.search("[\u00a0\u200b\u3000]", line):
        return "this line has a non-breaking or invisible space; replace it with a plain one"
    if re.search(r'"[^"]*\\', line):
        return _BACKSLASH_HINT
    if re.match(r"\s*\[(runtime|model|app|known)\]", line):
        return f"write [{line.strip()}], with double brackets, before each entry"
    if re.search(r"=\s*\[?\s*(v?\d+\.\d+\.\d|[A-Za-z./~])", line) and "overwrite" not in said:
        return f"{said}; put text and versions in quotes, and write true and false in lower case"
    return f"{said}; this line is not valid TOML"


def _entries(document: dict[str, object], table: str) -> Iterator[tuple[int, dict[str, object]]]:
    listed = document.get(table, [])
    for index, entry in enumerate(listed if isinstance(listed, list) else [listed]):
        if isinstance(entry, dict):
            yield index, entry


def _usable_entries(document: dict[str, object], table: str) -> Iterator[tuple[int, Any]]:
    for index, entry in _entries(document, table):
        for _ in range(2):
            try:
                yield index, _TABLES[table].model_validate(entry)
                break
            except ValidationError as invalid:
                wrong = {error["loc"][0] for error in invalid.errors() if error["loc"]}
                entry = {key: value for key, value in entry.items() if key not in wrong}


def _escaped_paths(document: dict[str, object]) -> Iterator[tuple[Place, str]]:
    for table in ("model", "runtime", "app"):
        for index, entry in _entries(document, table):
            for key in _PATH_KEYS:
                values = given if isinstance(given := entry.get(key), list) else [given]
                if any(isinstance(value, str) and re.search("[\x07-\x0d\x1b]", value.rstrip()) for value in values):
                    yield (table, index, key), f"holds a control character: {_BACKSLASH_HINT}"


def _explained(error: Any) -> tuple[Place, str]:
    place: Place = error["loc"]
    key = str(place[-1])
    if error["type"] == "extra_forbidden":
        owner = next((_TABLES[part] for part in place[-2::-1] if part in _TABLES), Matrix) if place[1:] else Matrix
        homes = [f"[{name}]" for name, table in _TABLES.items() if key in table.model_fields and table is not owner]
        if key in Matrix.model_fields:
            return place, "belongs at the top of the file, before the first [table]"
        hint = f"it belongs under {' or '.join(homes)}" if homes else spelling_hint(key, owner.model_fields)
        return place, f"unknown key; {hint}"
    if error["type"] == "missing":
        return place, "missing; add this key"
    if error["type"] == "literal_error":
        choices = re.findall(r"'([^']*)'", error["ctx"]["expected"])
        return place, f'"{error["input"]}" is not known; {spelling_hint(str(error["input"]), choices)}'
    if error["type"] == "value_error":
        return place, str(error["ctx"]["error"])
    if error["type"] == "string_pattern_mismatch" and key == "python":
        return place, 'write a Python version from 3.10, such as "3.12"; for the path of one, use interpreter'
    if error["type"] in ("too_short", "too_long"):
        return place, error["msg"].lower().replace(" after validation", "")
    said = "should be a table" if error["type"] == "model_type" else error["msg"].removeprefix("Input ")
    return place, f"{said[0].lower()}{said[1:]}, not {str(error['input'])[:60]!r}"


def _problem(path: Path | None, text: str, place: Place, message: str) -> str:
    line = _line_of(text, place)
    # Entries are counted from 1, as a reader would.
    key = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in place).lstrip(".")
    return redact(f"{path or 'command line'}{f', line {line}' if line else ''}: {key}: {message}")


def _line_of(text: str, place: Place) -> int | None:
    start, keys = 0, [part for part in place if isinstance(part, str)]
    headers = list(re.finditer(rf"^[ \t]*\[\[?\s*{re.escape(keys[0])}\s*\]", text, re.M))
    index = place[1] if place[1:] and isinstance(place[1], int) else 0
    if index < len(headers):
        start, keys = headers[index].start(), keys[1:]
    key = keys and re.compile(rf"^[ \t]*{re.escape(keys[0])}\s*[=.]", re.M).search(text, start)
    if key and "\n[[" not in text[start : key.start()]:
        start = key.start()
    elif not headers:
        return None
    return text.count("\n", 0, start) + 1
