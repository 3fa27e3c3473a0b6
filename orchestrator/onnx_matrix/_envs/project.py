"""A project's own environment, with one runtime swapped in."""

from __future__ import annotations

import contextlib
import dataclasses
import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from onnx_matrix._envs import uv
from onnx_matrix._envs.index_settings import index_identity
from onnx_matrix._envs.recipe import Recipe
from onnx_matrix._envs.sysroot import wheel_platform
from onnx_matrix._runtimes.kind import Packaging
from onnx_matrix._system.errors import EnvError
from onnx_matrix._system.files import cache_folder, digest, wheel_hash, write_atomic
from onnx_matrix._system.host import platform_name


@dataclass(frozen=True)
class ProjectEnvironment:
    python: str | None = None
    pins: tuple[str, ...] = ()
    """They hold for whatever is installed."""
    requirements: tuple[str, ...] = ()
    """What is installed beside the runtime."""

    def around(self, plain: Recipe, runtime: Sequence[str], packaging: Packaging) -> Recipe:
        """``plain`` is the release's own environment, and ``runtime`` what that was asked for.

        Raises NoSolution if the release cannot be installed here, and EnvError if the index did not answer.
        """
        own = {*packaging.own_names(), *packaging.rivals}
        swapped = [text for text in runtime if _name_of(text) in own]

        def others(texts: Sequence[str]) -> list[str]:
            return [text for text in texts if _name_of(text) not in own]

        version, python = plain.packages[packaging.distribution], self.python or plain.python
        if Version(python) < Version("3.10"):
            raise EnvError(f"the project is for Python {python}, and only 3.10 or later can be tested")
        # What a release needs and does not declare is added, unless the project has made its own choice of that.
        chosen = {*map(_name_of, (*self.pins, *self.requirements))}
        undeclared = packaging.needs(version, platform_name())
        needs = [_name_of(text) if _name_of(text) in chosen else text for text in undeclared]
        wanted = [*runtime, "msgpack", *needs, *others(self.requirements)]
        # A library's pin of the runtime gives way, and so does its wish for another wheel of it.
        omit = sorted({*packaging.never_installed, *(packaging.rivals - {packaging.distribution})})
        platform = plain.foreign_machine and wheel_platform(plain.foreign_machine)
        asked = [wanted, python, platform, others(self.pins), omit, plain.wheel_hashes, index_identity(), date.today()]
        urls = filter(None, (Requirement(text).url for text in wanted))
        local = {url: wheel_hash(url) for url in urls if url.startswith("file:") and url.endswith(".whl")}
        remembered, lines = cache_folder("resolved") / f"project-{digest([asked, local])[:24]}.json", None
        with contextlib.suppress(OSError, ValueError):
            lines = json.loads(remembered.read_bytes())
        wheels_of = packaging.distribution if self.requirements and not platform else ":all:"
        pins = [*map(Requirement, lines or ())] or uv.compiled(
            wanted, python, platform, omit=omit, constraints=others(self.pins), overrides=swapped, wheels_of=wheels_of
        )
        direct = {str(canonicalize_name(pin.name)): pin.url for pin in pins if pin.url}
        # Any other URL may hold a password, and the cache gets shared.
        with contextlib.suppress(OSError):
            if not lines and {*direct.values()} <= local.keys():
                write_atomic(remembered, json.dumps([*map(str, pins)]).encode())
        packages = {str(canonicalize_name(pin.name)): uv.version_of(pin) for pin in pins}
        hashes = tuple(map(wheel_hash, direct.values()))
        return dataclasses.replace(
            plain, python=python, packages=packages, direct=direct, wheel_hashes=hashes, is_of_project=True
        )


def _name_of(text: str) -> str:
    return canonicalize_name(Requirement(text).name)
