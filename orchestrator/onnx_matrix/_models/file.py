"""A model's files on disk, and its graph."""

from __future__ import annotations

import functools
import os
import shutil
import uuid
from dataclasses import dataclass
from pathlib import Path

from onnx_matrix._models.graph import Graph, Stamp, check_external_data, read_graph, stamp_of
from onnx_matrix._models.traits import Traits, traits_of
from onnx_matrix._system.errors import BadInput
from onnx_matrix._system.files import cache_folder, digest, file_sha256
from onnx_matrix._system.text import as_unicode


@dataclass(frozen=True, eq=False)
class ModelFile:
    name: str
    path: Path
    graph: Graph
    stamps: dict[Path, Stamp]
    """Of the model, then of each file of external data."""
    as_onnx: Path | None = None
    """For a file in a runtime's own format: the same graph as ONNX."""

    @classmethod
    def read(cls, name: str, path: Path) -> ModelFile:
        stamp, graph = stamp_of(path), read_graph(path)
        check_external_data(path, graph)
        beside = [path.parent / location for location in graph.external_files]
        return cls(name, path, graph, {path: stamp, **{file: stamp_of(file) for file in beside}})

    @functools.cached_property
    def traits(self) -> Traits:
        return traits_of(self.graph)

    @property
    def size(self) -> int:
        return sum(stamp[0] for stamp in self.stamps.values())

    @property
    def sha256(self) -> str:
        hashes = [sha256_at(path, stamp) for path, stamp in self.stamps.items()]
        return hashes[0] if len(hashes) == 1 else digest(hashes)

    def changed_on_disk(self) -> bool:
        return any(stamp_of(path) != stamp for path, stamp in self.stamps.items())

    def loadable_path(self) -> Path:
        """The user's own, unless it is not UTF-8, which runtimes refuse."""
        return self.path if as_unicode(str(self.path)) == str(self.path) else self._copy()

    def unlinked_path(self) -> Path:
        """For the onnx library, which refuses external data behind any kind of link."""
        if self.as_onnx:
            return self.as_onnx
        linked = (path.resolve() != path.absolute() or path.stat().st_nlink > 1 for path in list(self.stamps)[1:])
        return self._copy() if any(linked) else self.loadable_path()

    def _copy(self) -> Path:
        names = [f"model{self.path.suffix}", *(os.path.relpath(path, self.path.parent) for path in [*self.stamps][1:])]
        if any(".." in Path(name).parts for name in names):
            return self.path
        folder = cache_folder("unlinked") / self.sha256[:32]
        for name, source in zip(names, self.stamps, strict=True):
            if not (folder / name).exists():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                os.replace(shutil.copyfile(source, folder / f".{uuid.uuid4().hex[:12]}.tmp"), folder / name)
        return folder / names[0]


@functools.lru_cache(maxsize=64)
def sha256_at(path: Path, stamp: Stamp) -> str:
    try:
        return file_sha256(path)
    except OSError as error:
        raise BadInput(f"{path}: cannot be read ({error.strerror})") from error
