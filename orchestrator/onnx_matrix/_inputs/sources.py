"""Opens what ``samples`` names: a table, lines of text, files of arrays, or a Python generator."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from onnx import ValueInfoProto

from onnx_matrix._inputs import given
from onnx_matrix._inputs.loader import loaded
from onnx_matrix._inputs.rows import Row
from onnx_matrix._inputs.tables import read_table
from onnx_matrix._inputs.tables.binary import read_columns
from onnx_matrix._inputs.tables.columns import Columns
from onnx_matrix._inputs.tables.table import Expected, Table
from onnx_matrix._inputs.tables.text_file import text_of
from onnx_matrix._models.graph import Graph
from onnx_matrix._models.samples import RECORDING_MARK
from onnx_matrix._plan.model_files import ModelSpec, loader_of, matches
from onnx_matrix._plan.rules import interpreter_path
from onnx_matrix._system import limits
from onnx_matrix._system.errors import BadInput, spelling_hint
from onnx_matrix._system.files import resolved_path
from onnx_matrix_schemas.cells import Remark
from onnx_matrix_schemas.wire import STRING

_ARRAYS = (".npz", ".npy")


@dataclass
class Source:
    spec: ModelSpec
    graph: Graph
    needed: Sequence[ValueInfoProto]
    """The inputs that only the samples can give."""
    remarks: list[Remark]
    timeout: float

    @property
    def path(self) -> Path:
        return resolved_path(loader_of(str(self.spec.entry.samples))[0], self.spec.folder)

    def rows(self) -> Iterator[Row]:
        path, suffix = self.path, self.path.suffix.lower()
        if function := loader_of(str(self.spec.entry.samples))[1]:
            return self._generated(path, function)
        if not path.is_file():
            return self._files(path)
        if suffix in _ARRAYS:
            return self._table(table) if (table := read_columns(path)) else iter([self._file(path, path.name)])
        table = read_table(path, self.spec.entry, self._expected())
        return self._table(table) if table else self._lines(path)

    def _expected(self) -> Expected:
        entry = self.spec.entry
        names = ["text"] if entry.tokenizer else [port.name for port in self.needed]
        takes_text = bool(entry.tokenizer) or any(port.type.tensor_type.elem_type == STRING for port in self.needed)
        return Expected([*names, *filter(None, [entry.labels])], takes_text)

    def _table(self, table: Table) -> Iterator[Row]:
        columns, entry = Columns(self.path, table, self.spec.entry, self.remarks), self.spec.entry
        others = [port for port in (*self.graph.inputs, *self.graph.overridable) if port not in self.needed]
        return columns.texts() if entry.tokenizer else columns.feeds(self.needed, others)

    def _lines(self, path: Path) -> Iterator[Row]:
        if self.spec.entry.labels:
            raise BadInput(f"{path}: lines of text have no labels; use a table with a column called text")
        for number, line in enumerate(re.finditer(r"^.*$", text_of(path, self.spec.entry.encoding), re.M), 1):
            if len(line[0]) > limits.LINE_CHARACTERS:
                raise BadInput(
                    f"{path}, line {number}: past the limit of a million characters; put each sample on a line"
                )
            if line[0].strip():
                yield Row(f"{path.name}, line {number}", line[0].strip())

    def _files(self, path: Path) -> Iterator[Row]:
        found = [path] if path.is_dir() else matches(str(self.spec.entry.samples), self.spec.folder)
        files = [
            file for item in found for file in (_inside(item) if item.is_dir() and not _is_data_set(item) else [item])
        ]
        usable = sorted(
            (file for file in files if file.suffix.lower() in _ARRAYS or _is_data_set(file)), key=_in_natural_order
        )
        if left_out := sorted({file for file in files if file.name != RECORDING_MARK} - set(usable)):
            self.remarks.append(Remark.of("files_left_out", len(left_out), left_out[0].name))
        are_distinct = len({file.name for file in usable}) == len(usable)
        return (self._file(file, file.name if are_distinct else f"{file.parent.name}/{file.name}") for file in usable)

    def _file(self, path: Path, source: str) -> Row:
        if not path.is_dir():
            return self._labelled(source, [given.read_arrays(path)])
        inputs = given.read_values(path, self.graph.inputs, "input", self.remarks)
        return Row(
            source,
            [{**given.read_values(path, self.graph.outputs, "output", self.remarks), **inputs}],
            from_data_set=True,
        )

    def _labelled(self, source: str, calls: list[Mapping[str, object]]) -> Row:
        if not (key := self.spec.entry.labels):
            return Row(source, calls)
        if key not in calls[-1]:
            raise BadInput(f'{source}: there is no key "{key}" for labels; {spelling_hint(key, calls[-1])}')
        return Row(
            source, [{name: value for name, value in call.items() if name != key} for call in calls], calls[-1][key]
        )

    def _generated(self, path: Path, function: str) -> Iterator[Row]:
        python = self.spec.entry.loader_python
        interpreter = python and (interpreter_path(python, self.spec.folder) or python)
        with contextlib.closing(loaded(path, function, self.timeout, interpreter)) as items:
            for number, item in enumerate(items, 1):
                yield self._item(f"{path.name}, sample {number}", item)

    def _item(self, source: str, item: object) -> Row:
        if isinstance(item, tuple) and len(item) == 2:
            return Row(source, _content(item[0]), item[1])
        content = _content(item)
        row = Row(source, content) if isinstance(content, str) else self._labelled(source, content)
        only = row.content[0] if not isinstance(row.content, str) and len(row.content) == 1 else {}
        return row._replace(content=str(only["text"])) if self.spec.entry.tokenizer and "text" in only else row


def _content(item: object) -> str | list[Mapping[str, object]]:
    if isinstance(item, str):
        return item
    is_chain = isinstance(item, list) and item and all(isinstance(call, Mapping) for call in item)
    return [
        call if isinstance(call, Mapping) else {"arr_0": call}
        for call in (item if isinstance(item, list) and is_chain else [item])
    ]


def _is_data_set(path: Path) -> bool:
    return (path / "input_0.pb").is_file()


def _inside(folder: Path) -> Iterator[Path]:
    for item in (item for item in folder.iterdir() if not item.name.startswith(".")):
        yield from _inside(item) if item.is_dir() and not item.is_symlink() and not _is_data_set(item) else [item]


def _in_natural_order(path: Path) -> list[int | str]:
    """Frame 10 comes after frame 9, which matters where state is carried."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d{1,18})", str(path)))]
