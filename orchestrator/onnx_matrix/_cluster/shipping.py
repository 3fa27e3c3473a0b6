"""Sends a model's files and local wheels to a worker by their hashes. No disk is shared, and nothing is sent twice."""

from __future__ import annotations

import dataclasses
import os
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

from onnx_matrix._cluster import worker
from onnx_matrix._cluster.worker import Parcel, Task
from onnx_matrix._inputs.subject import Subject
from onnx_matrix._models.file import ModelFile, sha256_at
from onnx_matrix._plan.model_files import ModelSpec
from onnx_matrix._plan.targets import Target
from onnx_matrix._sessions.lab import without_timing
from onnx_matrix._sweep.sweep import Sweep
from onnx_matrix._system.files import file_sha256, local_file

_CHUNK_BYTES = 16 * 1024**2


class Shipment:
    def __init__(self, spec: ModelSpec, models: tuple[Subject, Subject], targets: list[Target]) -> None:
        self._spec, self._targets = spec, targets
        self._sources: dict[Parcel, Path] = {}
        self._subjects = list(dict.fromkeys(models))
        files = [model for subject in self._subjects for model in (subject.model, subject.against) if model]
        self._files = {model.path: self._model_parcels(model) for model in files}
        self._wheels = {}
        for url in (url for target in targets if target.recipe for url in target.recipe.direct.values()):
            if path := local_file(url):
                sha256 = file_sha256(path)
                self._wheels[url] = Parcel(sha256[:32], path.name, sha256)
                self._sources[self._wheels[url]] = path

    def _model_parcels(self, model: ModelFile) -> list[Parcel]:
        parcels = []
        for path, stamp in model.stamps.items():
            name = Path(os.path.relpath(path, model.path.parent)).as_posix()
            parcels.append(Parcel(model.sha256[:32], name, sha256_at(path, stamp)))
            self._sources[parcels[-1]] = path
        return parcels

    def deliver(self, call: Callable[..., Any]) -> None:
        for parcel in call(worker.lacking, list(self._sources)):
            size, transfer = self._sources[parcel].stat().st_size, uuid.uuid4().hex
            with self._sources[parcel].open("rb") as file:
                for offset in range(0, size or 1, _CHUNK_BYTES):
                    call(
                        worker.receive, parcel, transfer, offset, file.read(_CHUNK_BYTES), offset + _CHUNK_BYTES >= size
                    )

    def task(self, sweep: Sweep, is_timed: bool) -> Task:
        targets = [dataclasses.replace(target, catalogue=None) for target in self._targets]
        measure = sweep.lab.settings if is_timed else without_timing(sweep.lab.settings)
        how = dict(sweep.baselines), measure, list(sweep.known), sweep.comparisons
        return Task(self._spec, self._subjects, self._files, targets, self._wheels, *how)
