"""All that decides a cell: the model, its workload, both environments, the method and the host."""

from __future__ import annotations

from datetime import date
from importlib import metadata
from pathlib import Path

from onnx_matrix._apps.application import Application, application
from onnx_matrix._inputs.subject import Subject
from onnx_matrix._models.file import sha256_at
from onnx_matrix._models.graph import stamp_of
from onnx_matrix._plan.apps import AppSpec
from onnx_matrix._plan.plan import RowSpec
from onnx_matrix._plan.targets import Target
from onnx_matrix._runtimes.settings import is_module
from onnx_matrix._sessions.lab import Lab
from onnx_matrix._sessions.variants import prepared
from onnx_matrix._system.errors import Error
from onnx_matrix._system.host import this_host
from onnx_matrix._system.variables import lasting_variables
from onnx_matrix._verdict.fingerprint import Fingerprint, fingerprint
from onnx_matrix_schemas.matrix import Measure
from onnx_matrix_schemas.secrets import redact

_VERSION = metadata.version("onnx-matrix")


def of_subject(subject: Subject, measure: Measure, host: str | None = None) -> Fingerprint:
    return fingerprint(
        model=subject.info.model_dump(exclude={"source", "path"}),
        entry=[subject.entry.model_dump(exclude={"path", "name"}, exclude_defaults=True), subject.show_data],
    ) | _of_the_method(measure, host)


def _of_the_method(measure: Measure, host: str | None) -> Fingerprint:
    return fingerprint(
        # Whether it was timed shows in the cell, and a decided speed holds however long that took.
        method=measure.model_dump(exclude={"latency", "profile", "budget", "preset"}),
        effort=measure.preset,
        host=host or this_host().id,
        tool=_VERSION,
    )


def of_application(app: Application, measure: Measure) -> Fingerprint:
    return fingerprint(
        files=[app.tree.digest(), app.spec.hashes_before()],
        entry=app.spec.entry.model_dump(exclude={"name"}, exclude_defaults=True),
        variables={name: redact(value) for name, value in lasting_variables().items()},
        # Packages that the project does not pin are resolved anew each day.
        resolved=date.today(),
    ) | _of_the_method(measure, None)


def of_row(spec: RowSpec, lab: Lab) -> Fingerprint:
    """Empty where it cannot be prepared. A sweep meets that again, and reports it."""
    try:
        if isinstance(spec, AppSpec):
            return of_application(application(spec, lab), lab.settings) | fingerprint(show_data=lab.show_data)
        return of_subject(prepared(spec, lab)[0], lab.settings)
    except (Error, OSError):
        return {}


def of_targets(target: Target, baseline: Target) -> Fingerprint:
    return fingerprint(target=_content(target), baseline=_content(baseline))


def _content(target: Target) -> list[object]:
    # A library of operators is built again under the same path.
    paths = (Path(text) for text in target.settings.custom_ops if not is_module(text))
    libraries = [sha256_at(path, stamp_of(path)) for path in paths if path.is_file()]
    environment = [target.recipe and target.recipe.key, target.info.packages]
    return [environment, target.settings.redacted().document(), vars(target.asked), libraries]
