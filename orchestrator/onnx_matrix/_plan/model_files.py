"""Finds the files that model entries name, and gives each model its name."""

from __future__ import annotations

import dataclasses
import glob
import itertools
import math
import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from onnx_matrix._models.sources import BUILTINS, builtin_name, hub_address
from onnx_matrix._runtimes import runtimes
from onnx_matrix._runtimes.kind import Problems
from onnx_matrix._runtimes.settings import TABLES
from onnx_matrix._system import limits
from onnx_matrix._system.errors import MatrixError, spelling_hint
from onnx_matrix._system.files import resolved_path
from onnx_matrix._system.text import as_unicode
from onnx_matrix_schemas.matrix import Model

MARKS_OF_OTHER_FOLDERS = frozenset({"pyvenv.cfg", "results.msgpack"})
"""The models and pins in a venv are other projects', and those in a results folder are reproductions."""


class Before(NamedTuple):
    """A model as it was before a change. Baselines run it in the model's place."""

    source: str
    entry: Model


@dataclass(frozen=True, eq=False)
class ModelSpec:
    """One row of the matrix."""

    name: str
    entry: Model
    index: int
    source: str
    """builtin:NAME, hf://..., or the file's absolute path."""
    alone: bool
    """False for one of many that a glob or a folder gave."""
    inputs: Path | None = None
    expected: Path | None = None
    folder: Path = Path()
    """What the entry's paths are relative to."""
    data_sets: tuple[Path, ...] = ()
    """Test data beside the model that is checked as well, where the entry makes its own inputs."""
    dims: dict[str, int] = field(default_factory=dict)
    precision: str = "fp32"
    family: str = ""
    """The name of the float32 row. A family is checked together, on one host."""
    before: Before | None = None
    is_only_emulated: bool = False
    """Generated inputs are then shorter."""
    compares_releases: bool = False
    """The second row of an entry that has ``against``: its own file on each target, against the baseline."""

    @property
    def against(self) -> str | None:
        return None if self.compares_releases else self.entry.against


def model_problems(entry: Model, folder: Path) -> Problems:
    if entry.not_tested:
        return
    if builtin_name(entry.path) is not None:
        yield from _builtin_problems("path", entry.path)
    elif "://" in entry.path:
        if not hub_address(entry.path):
            yield ("path",), "write a hub model as hf://OWNER/REPO/FILE.onnx; download any other URL first"
    elif not model_files(entry.path, folder):
        path = resolved_path(entry.path, folder)
        beside = [item.name for item in path.parent.glob("*.onnx")] if os.path.isdir(path.parent) else []
        hint = spelling_hint(path.name, beside) if beside else "paths are relative to the matrix file"
        yield ("path",), f"no ONNX file at {path}; {hint}"
    yield from _file_problems(entry, folder)
    yield from _combination_problems(entry)
    for table in set(TABLES) & set(Model.model_fields):
        for key, value in getattr(entry, table).items():
            problems = (kind.option_problem(table, key, value) for kind in runtimes().values())
            yield from (((table, key), problem) for problem in problems if problem)


def _builtin_problems(key: str, source: str) -> Problems:
    if (name := str(builtin_name(source))) not in BUILTINS:
        yield (key,), f'there is no builtin model "{name}"; {spelling_hint(name, BUILTINS)}'


def _file_problems(entry: Model, folder: Path) -> Problems:
    local = {key: getattr(entry, key) for key in ("inputs", "expected", "tokenizer", "against", "loader_python")}
    for key, text in {**local, "samples": entry.samples and loader_of(entry.samples)[0]}.items():
        if not text or (key in ("tokenizer", "against") and hub_address(text)):
            continue
        if key == "against" and builtin_name(text) is not None:
            yield from _builtin_problems(key, text)
        elif not os.path.exists(path := resolved_path(text, folder)) and not (
            key == "samples" and matches(text, folder)
        ):
            yield (key,), f"no such file: {path}; paths are relative to the matrix file"


def _combination_problems(entry: Model) -> Problems:
    metric = entry.agreement.metric if entry.agreement else None
    is_loader = bool(entry.samples and loader_of(entry.samples)[1])
    mistakes = [
        (
            "keep_fp32",
            entry.precisions == ["fp32"],
            'nothing is converted, so this would be ignored; add precisions = ["fp32", "fp16"]',
        ),
        ("inputs", entry.samples, "samples gives the inputs; keep one of the two"),
        ("expected", entry.samples, "it holds one sample's outputs; put each sample's own beside its inputs"),
        ("tokenizer", not entry.samples, 'there is no text to turn into tokens; add samples = "sentences.txt"'),
        ("loader_python", not is_loader, 'there is no loader to run; add samples = "loader.py:samples"'),
        *(
            (key, is_loader or not entry.samples, 'there is no table to read; add samples = "rows.csv"')
            for key in ("separator", "decimal", "header", "encoding", "columns", "sheet")
        ),
        ("labels", not entry.samples, 'there are no samples to hold them; add samples = "rows.csv"'),
        (
            "agreement",
            metric == "accuracy" and not entry.labels,
            'accuracy needs the true answers; add labels = "COLUMN"',
        ),
        (
            "agreement",
            metric == "tokens" and not entry.generate,
            "tokens needs generated text; add generate = { tokens = 32 }",
        ),
    ]
    yield from (((key,), message) for key, is_wrong, message in mistakes if is_wrong and getattr(entry, key))
    yield from (
        (("ranges", name), "this input is in values too; keep one")
        for name in sorted({*entry.values} & {*entry.ranges})
    )


def loader_of(samples: str) -> tuple[str, str | None]:
    """The path, and the function if it is a Python file."""
    found = re.fullmatch(r"(.*\.py)(?::(\w+))?", samples, re.I)
    return (found[1], found[2] or "samples") if found else (samples, None)


def matches(pattern: str, folder: Path) -> list[Path]:
    pattern = os.path.expanduser(pattern.replace("\\", "/"))
    return [folder / item for item in glob.glob(pattern, root_dir=folder, recursive=True)]


def model_specs(entries: list[Model], folder: Path, targets: int) -> list[ModelSpec]:
    files = [spec for index, entry in enumerate(entries) for spec in _entry_files(entry, index, folder)]
    rows = sum(math.prod(map(len, spec.entry.dims.values())) * len(spec.entry.precisions) for spec in files)
    if rows * targets > limits.CELLS:
        raise MatrixError(f"{rows * targets:,} cells are past the limit of {limits.CELLS:,}; split the matrix")
    return [row for spec in _told_apart(files) for part in _with_releases(spec, targets) for row in _swept(part)]


def _with_releases(spec: ModelSpec, targets: int) -> list[ModelSpec]:
    """A fault that a release has on both files would cancel out between them."""
    if not spec.against or targets == 1:
        return [spec]
    return [dataclasses.replace(spec, name=f"{spec.name}[releases]", compares_releases=True), spec]


def model_files(text: str, folder: Path) -> dict[Path, str]:
    """Each file, with the part of its path that tells it from the others."""
    path = resolved_path(text, folder)
    if os.path.isfile(path):
        return {path: ""}
    if os.path.isdir(path):
        root, matched = path, [path]
    else:
        pattern = os.path.expanduser(text.replace("\\", "/"))
        root = folder / os.path.dirname(re.split(r"[*?[]", pattern)[0])
        matched = matches(text, folder)
    # A folder often holds a converted copy beside each model, so .ort files must be asked for.
    suffixes = (".ort",) if text.lower().endswith(".ort") else (".onnx",)
    found = [file for item in matched for file in (_models_under(item) if item.is_dir() else [item])]
    return {file: os.path.relpath(file, root) for file in sorted(found) if file.suffix.lower() in suffixes}


def _models_under(folder: Path) -> list[Path]:
    return [
        path for path in walked(folder) if not path.name.startswith(".") and path.suffix and not os.path.isdir(path)
    ]


def walked(folder: Path) -> Iterator[Path]:
    """Every file, and the folders that are not entered: hidden, linked or unreadable."""
    unreadable: list[OSError] = []
    for at, folders, names in os.walk(folder, onerror=unreadable.append):
        if at != str(folder) and MARKS_OF_OTHER_FOLDERS.intersection(names):
            folders.clear()
            continue
        closed = [name for name in folders if name.startswith(".") or os.path.islink(os.path.join(at, name))]
        folders[:] = [name for name in folders if name not in closed]
        yield from (Path(at, name) for name in (*names, *closed))
    yield from (Path(error.filename) for error in unreadable)


def _name_from(path: str) -> str:
    """The path without its suffix; a file that is only called model is named after its folder."""
    plain = PurePosixPath(re.sub(r"\\(?!udc[89a-f])", "/", path)).with_suffix("")
    if plain.name != "model":
        return str(plain)
    parts = [*plain.parts]
    # Exporters write MODEL/onnx/model.onnx.
    for generic in ("model", "onnx"):
        if parts[-1] == generic and parts[:-1] and parts[-2] not in ("/", "..", "~"):
            parts.pop()
    return str(PurePosixPath(*parts))


def _entry_files(entry: Model, index: int, folder: Path) -> list[ModelSpec]:
    inputs, expected = (resolved_path(text, folder) if text else None for text in (entry.inputs, entry.expected))
    spec = ModelSpec("", entry, index, entry.path, True, inputs, expected, folder)
    if entry.not_tested:
        return [dataclasses.replace(spec, name=entry.name or _name_from(entry.path), alone=False)]
    if name := builtin_name(entry.path):
        return [dataclasses.replace(spec, name=entry.name or name, source=f"builtin:{name}")]
    if address := hub_address(entry.path):
        name = _name_from(f"{address['repo'].partition('/')[2]}/{address['file'].rpartition('/')[2]}")
        return [dataclasses.replace(spec, name=entry.name or name)]
    files = model_files(entry.path, folder)
    named = [
        dataclasses.replace(
            spec, name=as_unicode(_file_name(entry, file, relative, len(files))), source=str(file), alone=not relative
        )
        for file, relative in files.items()
    ]
    return [row for spec in named for row in _with_data_sets(spec)]


def _file_name(entry: Model, file: Path, relative: str, files: int) -> str:
    name = _name_from(relative) if relative else _name_from(entry.path).rpartition("/")[2]
    if name == "model" and relative and "*" not in entry.path:
        name = _name_from(f"{entry.path}/model.onnx").rpartition("/")[2]
    if name == "onnx" and file.stem == "model":
        name = Path(os.path.abspath(file)).parent.parent.name or name
    return name if not entry.name else entry.name if files == 1 else f"{entry.name}/{name}"


def _with_data_sets(spec: ModelSpec) -> list[ModelSpec]:
    entry = spec.entry
    data_sets = [] if entry.inputs or entry.samples else data_sets_of(Path(spec.source))
    if not data_sets or entry.values or entry.ranges or entry.dims or entry.shapes:
        return [dataclasses.replace(spec, data_sets=tuple(data_sets))]
    names = [f"{spec.name}[{folder.name}]" for folder in data_sets] if data_sets[1:] else [spec.name]
    return [dataclasses.replace(spec, name=name, inputs=folder) for name, folder in zip(names, data_sets, strict=True)]


def data_sets_of(file: Path) -> list[Path]:
    """Those beside it, where it is clear whose they are."""
    if not (file.parent / "test_data_set_0").is_dir() and file.stem != "model":
        return []
    is_owner = file.stem == "model" or len(list(file.parent.glob("*.onnx"))) == 1
    return [path for path in sorted(file.parent.glob("test_data_set_*")) if is_owner and path.is_dir()]


def _told_apart(specs: list[ModelSpec]) -> list[ModelSpec]:
    uses = Counter(spec.name for spec in specs)
    specs = [
        dataclasses.replace(spec, name=_name_from(spec.entry.path) + ("" if spec.alone else f"/{spec.name}"))
        if uses[spec.name] > 1 and not spec.entry.name
        else spec
        for spec in specs
    ]
    first: dict[str, ModelSpec] = {}
    for spec in specs:
        if (other := first.setdefault(spec.name, spec)) is not spec:
            where = f"model[{other.index + 1}] and model[{spec.index + 1}]"
            raise MatrixError(f'{where} are both called "{spec.name}"; give each its own name = "..."')
    return specs


def _swept(spec: ModelSpec) -> list[ModelSpec]:
    rows, sizes = [], {name: list(dict.fromkeys(values)) for name, values in spec.entry.dims.items()}
    for values in itertools.product(*sizes.values()):
        dims = dict(zip(sizes, values, strict=True))
        varied = ",".join(f"{name}={size}" for name, size in dims.items() if len(sizes[name]) > 1)
        family = f"{spec.name}[{varied}]" if varied else spec.name
        for precision in sorted(set(spec.entry.precisions), key=["fp32", "fp16", "int8"].index):
            name = family if precision == "fp32" else f"{family}[{precision}]"
            rows.append(dataclasses.replace(spec, name=name, dims=dims, precision=precision, family=family))
    return rows
