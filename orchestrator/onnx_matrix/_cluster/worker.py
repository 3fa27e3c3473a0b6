"""What runs on a Dask worker. Each function may run twice, and does no harm then."""

from __future__ import annotations

import dataclasses
import os
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

from onnx_matrix._execute.cells import Draft
from onnx_matrix._inputs.subject import Subject
from onnx_matrix._models.file import ModelFile
from onnx_matrix._models.graph import stamp_of
from onnx_matrix._plan.model_files import ModelSpec
from onnx_matrix._plan.targets import Target
from onnx_matrix._runtimes import runtimes
from onnx_matrix._sessions.lab import Lab
from onnx_matrix._sweep.sweep import Sweep
from onnx_matrix._system import host
from onnx_matrix._system.files import cache_folder, file_sha256
from onnx_matrix._system.processors import HostProcessor, host_processor
from onnx_matrix._system.progress import Progress
from onnx_matrix_schemas.cells import Cell
from onnx_matrix_schemas.matrix import Known, Measure


@dataclass(frozen=True)
class Abilities:
    version: str
    host: str
    platform: str
    devices: frozenset[str]
    has_nvidia_gpu: bool
    runtimes: frozenset[str]
    processor: HostProcessor

    def suit(self, target: Target) -> bool:
        has_device = self.has_nvidia_gpu if target.needs_nvidia else target.info.device in self.devices
        return has_device and target.info.runtime in self.runtimes


@dataclass(frozen=True)
class Parcel:
    """One file. It is stored as ``received/FOLDER/NAME``, where FOLDER is a hash of what belongs together."""

    folder: str
    name: str
    sha256: str

    @property
    def path(self) -> Path:
        root = cache_folder("received") / self.folder
        if not (root / self.name).resolve().is_relative_to(root.resolve()):
            raise ValueError(f"{self.name} is outside the model's folder")
        return root / self.name


@dataclass(frozen=True)
class Task:
    """One model on the targets that must meet the same host."""

    spec: ModelSpec
    subjects: list[Subject]
    """The model, then its float32 original if it is a variant."""
    files: dict[Path, list[Parcel]]
    targets: list[Target]
    wheels: dict[str, Parcel]
    baselines: dict[str, str]
    measure: Measure
    known: list[Known]
    comparisons: int


@dataclass
class Outcome:
    cells: list[Cell] = field(default_factory=list)
    feeds: dict[str, bytes] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    drafts: dict[str, Draft] = field(default_factory=dict)
    absent: set[str] = field(default_factory=set)
    """The targets whose device is not here."""

    def add(self, cells: list[Cell], feeds: Mapping[str, bytes]) -> None:
        self.cells += cells
        self.feeds.update(feeds)


def abilities() -> Abilities:
    loaded = frozenset(name for name, kind in runtimes().items() if not kind.problem)
    where = host.this_host().name, host.platform_name()
    return Abilities(
        metadata.version("onnx-matrix"), *where, host.devices(), host.has_nvidia_gpu(), loaded, host_processor()
    )


def lacking(parcels: list[Parcel]) -> list[Parcel]:
    return [parcel for parcel in parcels if not parcel.path.exists()]


def receive(parcel: Parcel, transfer: str, offset: int, chunk: bytes, last: bool) -> None:
    parcel.path.parent.mkdir(parents=True, exist_ok=True)
    partial = parcel.path.with_name(f".{uuid.UUID(transfer).hex}.part")
    partial.touch()
    with partial.open("r+b") as file:
        file.seek(offset)
        file.write(chunk)
    if last and file_sha256(partial) == parcel.sha256:
        os.replace(partial, parcel.path)
    elif last:
        partial.unlink()
        if not parcel.path.exists():
            raise ValueError(f"{parcel.name} changed while it was sent")


def run_task(task: Task) -> Outcome:
    models = [
        dataclasses.replace(
            item, model=_received(item.model, task), against=item.against and _received(item.against, task)
        )
        for item in task.subjects
    ]
    targets, outcome = [], Outcome()
    for target in task.targets:
        assert target.recipe
        direct = {
            name: task.wheels[url].path.as_uri() if url in task.wheels else url
            for name, url in target.recipe.direct.items()
        }
        targets.append(dataclasses.replace(target, recipe=dataclasses.replace(target.recipe, direct=direct)))
    with Lab(task.measure, Progress(), models[0].show_data) as lab:
        sweep = Sweep(
            lab, task.baselines, task.known, task.comparisons, prepare=lambda spec, lab: (models[0], models[-1])
        )
        sweep.run([(task.spec, targets)], outcome.add)
    outcome.warnings, outcome.drafts = sweep.warnings, sweep.drafts
    outcome.absent = sweep.absent
    return outcome


def _received(model: ModelFile, task: Task) -> ModelFile:
    parcels = task.files[model.path]
    return dataclasses.replace(model, path=parcels[0].path, stamps={item.path: stamp_of(item.path) for item in parcels})
