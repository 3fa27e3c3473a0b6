"""Each target's environment for one application: the project's own, with that runtime swapped in."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from importlib import metadata
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from onnx_matrix._envs import pythons, uv
from onnx_matrix._envs.project import ProjectEnvironment
from onnx_matrix._envs.project_files import ProjectFiles
from onnx_matrix._plan.targets import Target
from onnx_matrix._system.errors import EnvError
from onnx_matrix._system.files import cache_folder, digest, in_site_packages
from onnx_matrix._system.locks import held
from onnx_matrix_schemas.cells import Remark


def names_of(target: Target) -> set[str]:
    """The packages that its release takes the place of."""
    return {*target.kind.packaging.own_names(), *target.kind.packaging.rivals}


def environment_of(project: ProjectFiles, wheels: Sequence[str], runs_pytest: bool) -> ProjectEnvironment:
    wanted = [*map(str, project.wanted), *project.urls, *wheels, *["pytest"] * runs_pytest]
    pins = (f"{demand.name}{demand.versions}" for demand in project.pins if demand.versions)
    return ProjectEnvironment(project.python, tuple(pins), tuple(wanted))


def wheel_of(source: Path, content: object, python: str | None) -> str:
    """The requirement for a package of the project. It is built once for each ``content``."""
    home = cache_folder("wheels") / digest([content, python])[:24]
    with held(home.with_suffix(".lock")):
        if not any(home.glob("*.whl")):
            with tempfile.TemporaryDirectory(dir=home.parent) as scratch:
                try:
                    uv.build_wheel(source, Path(scratch, "out"), pythons.executable(python or pythons.OURS))
                except EnvError as error:
                    raise EnvError(f"the package in {source.name} could not be built: {error}") from None
                shutil.rmtree(home, ignore_errors=True)
                Path(scratch, "out").replace(home)
        os.utime(home)
    wheel = next(home.glob("*.whl"))
    return f"{parse_wheel_filename(wheel.name)[0]} @ {wheel.as_uri()}"


def overridden(project: ProjectFiles, target: Target, venv: Path) -> Iterator[Remark]:
    """The pins of the runtime, the project's and its libraries', that this release does not meet."""
    names, installed = names_of(target), target.info.packages
    asked = [("the project", Requirement(str(demand))) for demand in (*project.wanted, *project.pins)]
    for file in in_site_packages(venv, "*/METADATA"):
        # Reading every package's metadata would take longer than a small application runs.
        if any(f"Requires-Dist: {name}".encode() in file.read_bytes() for name in names):
            package = metadata.PathDistribution(file.parent)
            with contextlib.suppress(InvalidRequirement):
                asked += [(package.name, Requirement(text)) for text in package.requires or ()]
    for owner, wish in asked:
        name = canonicalize_name(wish.name)
        is_met = name in installed and wish.specifier.contains(installed[name], prereleases=True)
        if name in names and not is_met and (not wish.marker or wish.marker.evaluate({"extra": ""})):
            yield Remark.of("pin_overridden", owner, f"{name}{wish.specifier}")
