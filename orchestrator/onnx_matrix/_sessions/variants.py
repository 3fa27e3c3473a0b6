"""Files that ONNX Runtime's converters derive, once, in a pinned environment: precision variants, and .ort graphs."""

from __future__ import annotations

import dataclasses
import functools
import shutil
import uuid
from pathlib import Path

from onnx_matrix._compare.evidence import Failure
from onnx_matrix._envs.runner import Runner
from onnx_matrix._envs.venvs import Environments
from onnx_matrix._inputs.subject import Subject, prepare
from onnx_matrix._models.file import ModelFile, sha256_at
from onnx_matrix._models.graph import Graph, read_graph, stamp_of
from onnx_matrix._models.half_guard import stranded_attribute
from onnx_matrix._plan.model_files import ModelSpec
from onnx_matrix._plan.targets import catalogue_of
from onnx_matrix._runtimes import CONVERTER
from onnx_matrix._runtimes.errors import gist
from onnx_matrix._sessions.lab import Lab
from onnx_matrix._system.errors import BadInput
from onnx_matrix._system.files import cache_folder, digest
from onnx_matrix._system.host import platform_name
from onnx_matrix._system.locks import held
from onnx_matrix_schemas.cells import Remark
from onnx_matrix_schemas.matrix import Runtime

_RUNTIME, _RELEASE, _ONNX = CONVERTER
_CONVERSION_TIMEOUT_S = 3600
_NOTE = "note.txt"


def prepared(spec: ModelSpec, lab: Lab) -> tuple[Subject, Subject]:
    """The row's subject, and the float32 original that it was derived from."""
    original = prepare(spec, lab.settings.seed, lab.progress, functools.partial(_read, lab), lab.settings.timeout)
    original = dataclasses.replace(original, show_data=lab.show_data)
    if spec.precision == "fp32":
        return original, original
    variant = _variant_of(original, spec, lab)
    if before := original.before:
        info = original.info.model_copy(update={"sha256": before[0].sha256})
        old = _variant_of(dataclasses.replace(original, model=before[0], info=info), spec, lab)
        variant = dataclasses.replace(variant, before=(old.model, before[1]))
    return variant, original


def _read(lab: Lab, name: str, path: Path) -> ModelFile:
    if path.suffix.lower() != ".ort":
        return ModelFile.read(name, path)
    stamp = stamp_of(path)
    graph = cache_folder("variants") / f"graph-{sha256_at(path, stamp)[:16]}.onnx"
    with held(graph.with_suffix(".lock")):
        if not graph.exists():
            try:
                with _converter(lab.environments) as runner:
                    runner.as_onnx(path, graph.with_suffix(".part"))
            except Failure as failure:
                raise BadInput(
                    f"{path}: not an .ort model that {_RUNTIME} {_RELEASE} can read ({gist(str(failure))}); "
                    "give the .onnx file"
                ) from failure
            graph.with_suffix(".part").replace(graph)
    return ModelFile(name, path, read_graph(graph), {path: stamp}, as_onnx=graph)


def _converter(environments: Environments) -> Runner:
    catalogue = catalogue_of(Runtime(name=_RUNTIME, packages=[_ONNX]), None, Path(), platform_name())
    return Runner(environments.get(catalogue.recipe(catalogue.release(_RELEASE))), _CONVERSION_TIMEOUT_S)


def _variant_of(original: Subject, spec: ModelSpec, lab: Lab) -> Subject:
    keep = sorted(spec.entry.keep_fp32)
    key = digest([original.info.sha256, spec.precision, keep, _RELEASE, _ONNX])[:16]
    folder = cache_folder("variants") / f"{spec.precision}-{key}"
    with held(folder.with_suffix(".lock")):
        if not (folder / "model.onnx").exists():
            lab.progress.status(f"converting {spec.family} to {spec.precision}")
            _convert(original.model, spec.precision, keep, lab.environments, folder)
    model = ModelFile.read(spec.name, folder / "model.onnx")
    said = (Remark.of("said", note.read_text(encoding="utf-8")) for note in folder.glob(_NOTE))
    remarks = [*original.remarks, *said]
    if _port_types(model.graph) != _port_types(original.model.graph):
        raise BadInput(
            f"the {spec.precision} converter changed the model's input or output types; remove this precision"
        )
    if spec.precision == "int8" and not model.traits.quantised:
        remarks.append(Remark.of("nothing_quantised"))
    facts = {"path": str(model.path), "sha256": model.sha256, "precision": spec.precision, "original": spec.family}
    # Expected outputs describe the original. A variant is held to the same variant on the baseline.
    workload = original.workload.without_expected()
    return dataclasses.replace(
        original, model=model, workload=workload, info=original.info.model_copy(update=facts), remarks=remarks
    )


def _port_types(graph: Graph) -> list[tuple[str, int]]:
    return [(port.name, port.type.tensor_type.elem_type) for port in (*graph.inputs, *graph.outputs)]


def _convert(original: ModelFile, precision: str, keep: list[str], environments: Environments, folder: Path) -> None:
    attempt = folder.with_name(f".{uuid.uuid4().hex[:12]}")
    attempt.mkdir()
    try:
        with _converter(environments) as runner:
            said = runner.convert(original.unlinked_path(), attempt / "model.onnx", precision, keep)
        converted = read_graph(attempt / "model.onnx")
        if precision == "fp16" and (problem := stranded_attribute(original.graph, converted, keep)):
            raise BadInput(f"refused for fp16: {problem}")
        if note := said.note:
            (attempt / _NOTE).write_text(note, encoding="utf-8")
        if invalid := said.invalid:
            # No runtime is to blame for that, so it must not show as broken on each of them.
            raise BadInput(
                f"the {precision} converter made an invalid model; change keep_fp32 or precisions: {invalid}"
            )
        if original.changed_on_disk():
            raise BadInput(f"{original.path} changed while it was converted; run again")
        shutil.rmtree(folder, ignore_errors=True)
        attempt.rename(folder)
    except Failure as failure:
        raise BadInput(f"the conversion to {precision} failed: {failure}") from failure
    finally:
        shutil.rmtree(attempt, ignore_errors=True)
