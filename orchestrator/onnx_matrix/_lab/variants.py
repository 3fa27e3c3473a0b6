"""Float16 and int8 variants, made once by ONNX Runtime's converters in a pinned environment."""

from __future__ import annotations

import shutil
import uuid
from pathlib import Path

from onnx_matrix._envs.runner import Failure, Runner
from onnx_matrix._envs.venvs import Environments
from onnx_matrix._errors import BadInput
from onnx_matrix._files import cache_folder, digest
from onnx_matrix._host import platform_name
from onnx_matrix._locks import held
from onnx_matrix._models.graph import Graph, read_graph, stamp_of
from onnx_matrix._models.half_guard import stranded_attribute
from onnx_matrix._models.traits import traits_of
from onnx_matrix._plan.model_files import ModelSpec
from onnx_matrix._plan.targets import catalogue_of
from onnx_matrix._progress import Progress
from onnx_matrix._runtimes import CONVERTER
from onnx_matrix._workloads.prepare import Prepared, content_sha256
from onnx_matrix_schemas.matrix import Runtime

_RUNTIME, _RELEASE, _ONNX = CONVERTER
_CONVERSION_TIMEOUT_S = 3600
_NOTE = "note.txt"


def variant_of(original: Prepared, spec: ModelSpec, environments: Environments, progress: Progress) -> Prepared:
    keep = sorted(spec.entry.keep_fp32)
    key = digest([original.info.sha256, spec.precision, keep, _RELEASE, _ONNX])[:16]
    folder = cache_folder("variants") / f"{spec.precision}-{key}"
    path = folder / "model.onnx"
    with held(folder.with_suffix(".lock")):
        if not path.exists():
            progress.status(f"converting {spec.family} to {spec.precision}")
            _convert(original, spec.precision, keep, environments, folder)
    stamps = {file: stamp_of(file) for file in [path, *(folder / name for name in read_graph(path).external_files)]}
    facts = {"path": str(path), "sha256": content_sha256(stamps), "precision": spec.precision, "original": spec.family}
    notes = [*original.notes, *(note.read_text(encoding="utf-8") for note in folder.glob(_NOTE))]
    if _port_types(read_graph(path)) != _port_types(original.graph):
        raise BadInput(
            f"the {spec.precision} converter changed the model's input or output types; remove this precision"
        )
    if spec.precision == "int8" and not traits_of(read_graph(path)).quantised:
        notes.append("the quantiser found nothing to turn into int8, so this variant computes as the original does")
    # Expected outputs describe the original. A variant is held to the same variant on the baseline.
    info = original.info.model_copy(update=facts)
    return original.with_file(path, name=spec.name, info=info, expected={}, stamps=stamps, notes=notes)


def _port_types(graph: Graph) -> list[tuple[str, int]]:
    return [(port.name, port.type.tensor_type.elem_type) for port in (*graph.inputs, *graph.outputs)]


def _convert(original: Prepared, precision: str, keep: list[str], environments: Environments, folder: Path) -> None:
    catalogue = catalogue_of(Runtime(name=_RUNTIME, packages=[_ONNX]), None, folder, platform_name())
    environment = environments.get(catalogue.recipe(catalogue.release(_RELEASE)))
    attempt = folder.with_name(f".{uuid.uuid4().hex[:12]}")
    attempt.mkdir()
    try:
        with Runner(environment, _CONVERSION_TIMEOUT_S) as runner:
            files = {"source": str(original.path), "destination": str(attempt / "model.onnx")}
            said = runner.call("convert", 1, **files, precision=precision, keep=keep)
        converted = read_graph(attempt / "model.onnx")
        if precision == "fp16" and (problem := stranded_attribute(original.graph, converted, keep)):
            raise BadInput(f"refused for fp16: {problem}")
        if note := said.get("note"):
            (attempt / _NOTE).write_text(note, encoding="utf-8")
        if invalid := said.get("invalid"):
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
