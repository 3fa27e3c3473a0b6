"""The whole plan: targets, models, baselines, and the cells that this run takes."""

from __future__ import annotations

import fnmatch
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from onnx_matrix._plan.apps import AppSpec, app_specs
from onnx_matrix._plan.left_out import left_out
from onnx_matrix._plan.matrix_file import MatrixFile
from onnx_matrix._plan.model_files import ModelSpec, model_specs
from onnx_matrix._plan.targets import Resolver, Target, can_run
from onnx_matrix._runtimes import plug_in_problems
from onnx_matrix._system.errors import MatrixError, spelling_hint
from onnx_matrix._system.files import digest
from onnx_matrix_schemas.matrix import Known, Matrix

RowSpec = ModelSpec | AppSpec
_NOTHING_NEWER = "One release has no other to be compared with; name two, as with -r onnxruntime@1.24 -r latest."


@dataclass
class Plan:
    file: MatrixFile
    targets: list[Target]
    models: list[ModelSpec]
    baselines: dict[str, str]
    """Each target's id, to its baseline's."""
    warnings: list[str] = field(default_factory=list)
    only: dict[str, list[str]] | None = None
    """Each model's targets, where they are not all."""
    apps: list[AppSpec] = field(default_factory=list)

    @property
    def rows(self) -> list[RowSpec]:
        return [*self.models, *self.apps]

    @property
    def matrix(self) -> Matrix:
        return self.file.matrix

    def identity(self) -> str:
        """Tells the runs of this matrix from others. The flags that only set how much is measured are left out."""
        ignored: Any = {"known": True, "tune": True, "gate": True, "fail_on": True, "measure": True}
        measure = self.matrix.measure.model_dump(
            exclude={"preset", "budget", "latency", "profile"}, exclude_defaults=True
        )
        parts = [self.matrix.model_dump(exclude_defaults=True, exclude=ignored), measure]
        return digest([*parts, self.only] if self.only else parts)

    def target(self, name: str) -> Target:
        return next(target for target in self.targets if target.id == name)

    def cells(self, select: Sequence[str] = ()) -> dict[str, list[Target]]:
        """Each model's targets. A picked cell brings its baseline, since alone it could only pass."""
        if self.only is not None:
            return {name: [t for t in self.targets if t.id in wanted] for name, wanted in self.only.items()}
        picked = {}
        for model in self.rows:
            wanted = {
                target.id
                for target in self.targets
                if not select or any(_picks(pattern, model.name, target.id) for pattern in select)
            }
            wanted |= {self.baselines[name] for name in wanted}
            if wanted:
                picked[model.name] = [target for target in self.targets if target.id in wanted]
        if not picked:
            names = [*(model.name for model in self.rows), *(target.id for target in self.targets)]
            raise MatrixError(f"-k {select[0]} picks no cell; {spelling_hint(select[0], names)}")
        return picked

    def comparisons(self, chosen: dict[str, list[Target]]) -> int:
        paired = {model.name for model in self.models if model.against}
        return sum(
            can_run(t) and (name in paired or self.baselines[t.id] != t.id)
            for name, targets in chosen.items()
            for t in targets
        )

    def rows_called(self, names: Sequence[str]) -> list[RowSpec]:
        """With no names, all."""

        def aliases(row: RowSpec) -> set[str | None]:
            return {row.name, row.family, row.family.replace("[releases]", ""), row.entry.name}

        for name in names:
            if not any(name in aliases(row) for row in self.rows):
                hint = spelling_hint(name, [row.name for row in self.rows])
                raise MatrixError(f'the matrix has no model "{name}"; {hint}')
        return [row for row in self.rows if not names or aliases(row) & {*names}]

    def shard(self, index: int, count: int) -> list[str]:
        """Whole families, so that a baseline and its candidates meet the same host."""
        mine = set(sorted({model.family for model in self.rows})[index - 1 :: count])
        return [model.name for model in self.rows if model.family in mine]


def make_plan(resolver: Resolver) -> Plan:
    file = resolver.file
    # Before resolving, so that too large a matrix is refused at once.
    model_specs(file.matrix.model, file.folder, sum(len(entry.versions or "1") for entry in file.matrix.runtime))
    targets = resolver.targets()
    models = sized_for(model_specs(file.matrix.model, file.folder, len(targets)), targets)
    apps = app_specs(file.matrix.app, file.folder, {model.name for model in models})
    names = [*(model.name for model in models), *(app.name for app in apps)]
    idle = [
        file.problem(("known", index), "names no cell of this matrix; check its model and target, or remove it")
        for index, mark in enumerate(file.matrix.known)
        if not (any(names_model(mark, name) for name in names) and any(t.is_called(mark.target) for t in targets))
    ]
    unused = [problem for problem in plug_in_problems() if all(target.info.error != problem for target in targets)]
    warnings = [
        *dict.fromkeys(resolver.warnings),
        *idle,
        *left_out(models),
        *[_NOTHING_NEWER] * bool(apps and len(targets) == 1),
        *(f"T{problem[1:]}." for problem in unused),
    ]
    return Plan(file, targets, models, _baselines(file, targets), warnings, apps=apps)


def sized_for(models: Sequence[ModelSpec], targets: Sequence[Target]) -> list[ModelSpec]:
    """Beside a native target they stay whole, so that adding a processor hides nothing."""
    return [replace(spec, is_only_emulated=all(target.info.emulated for target in targets)) for spec in models]


def names_model(mark: Known, model: str) -> bool:
    return mark.model == model or fnmatch.fnmatchcase(model, mark.model)


def _picks(pattern: str, model: str, target: str) -> bool:
    if "::" in pattern:
        wanted_model, _, wanted_target = pattern.rpartition("::")
        return wanted_model in ("", model) and wanted_target in ("", target)
    names = (model.lower(), target.lower())
    return all(
        any(word in name or fnmatch.fnmatchcase(name, word) for name in names)
        for word in pattern.lower().split()
        if word != "and"
    )


def _baselines(file: MatrixFile, targets: list[Target]) -> dict[str, str]:
    name = file.matrix.baseline
    runnable = [target for target in targets if not target.info.skipped]
    if name is None:
        return {target.id: _on_device(runnable, target, target).id for target in targets}
    named = [target for target in targets if name in (target.id, target.info.label)]
    named = named or [target for target in targets if target.is_called(name)]
    # While the index is down, a target is known only by its spec.
    named = named or [target for target in targets if target.info.error and name.startswith(target.info.runtime)]
    if not named:
        hint = spelling_hint(name, [target.id for target in targets])
        raise MatrixError(file.problem(("baseline",), f'no target is called "{name}"; {hint}'))
    return {target.id: _on_device(named, target, named[0]).id for target in targets}


def _on_device(candidates: list[Target], target: Target, default: Target) -> Target:
    return next((other for other in candidates if other.info.device == target.info.device), default)
