"""Turns a version spec into releases, and a release into a full set of packages."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from onnx_matrix._envs import pythons, uv
from onnx_matrix._envs.index_settings import index_identity
from onnx_matrix._envs.recipe import Recipe
from onnx_matrix._envs.sysroot import wheel_platform
from onnx_matrix._runtimes.kind import Packaging
from onnx_matrix._system.errors import EnvError, MatrixError
from onnx_matrix._system.files import cache_folder, digest, wheel_hash, write_atomic
from onnx_matrix._system.host import platform_name
from onnx_matrix._system.process import in_parallel


@dataclass(frozen=True)
class Release:
    version: str
    python: str
    packages: dict[str, str]
    plugin: str | None = None


def is_exact(spec: str) -> bool:
    return bool(re.match(r"(==)?\d+\.\d+\.\d[^,*]*$", spec))


def is_open(spec: str) -> bool:
    """Whether a later release can join it: latest, pre, or a range."""
    return not spec[:1].isdigit() and not is_exact(spec)


@dataclass(frozen=True)
class Catalogue:
    """The releases of one runtime, for one provider and platform, beside the user's own packages."""

    adapter: str
    packagings: tuple[Packaging, ...]
    user_packages: tuple[Requirement, ...]
    python: str | None
    platform: str
    emulated: str | None = None
    sysroot: str | None = None
    """These two are as in Recipe."""
    machine: str | None = None
    """The architecture, where it is not this host's."""

    def releases(self, spec: str, *, refresh: bool = False) -> list[Release]:
        if is_exact(spec):
            return [self.release(spec.lstrip("="), refresh=refresh)]
        versions = self.versions(spec)
        refresh = refresh or is_open(spec) or bool(self.user_packages)
        return in_parallel(lambda version: self.release(version, refresh=refresh), versions, 4)

    def versions(self, spec: str) -> list[str]:
        """Oldest first. A range gives each release in it, and any other spec its newest."""
        if spec == "pre":
            return [self._newest_pre_release()]
        found: list[str] = []
        for packaging in self.packagings:
            if spec[:1].isdigit():
                found += self._newest_in_series(packaging, spec) if not found else []
            else:
                found += self._walk(packaging, spec, [version for version in found if spec != "latest"])
        if not found:
            raise self._nothing_matches(spec)
        found = sorted(set(found), key=Version)
        return found[-1:] if spec == "latest" else found

    def newest_in(self, span: str) -> str | None:
        """What an installer would take for this range."""
        found = (self._newest(row, span, python) for row in self.packagings for python in self._pythons())
        return next(filter(None, found), None)

    def since(self, oldest: Version) -> list[str]:
        """Oldest first, and perhaps none. uv names one release a call, so it is asked only for those not seen today."""
        rows = [(row.distribution, row.oldest) for row in self.packagings]
        key = [
            rows,
            [*map(str, self.user_packages)],
            self.python,
            self.platform,
            self.machine,
            index_identity(),
            date.today(),
        ]
        remembered, seen = cache_folder("resolved") / f"list-{digest(key)[:24]}.json", []
        with contextlib.suppress(OSError, ValueError):
            seen = json.loads(remembered.read_bytes())
        found = [version for version in seen if Version(version) >= oldest]
        for packaging in self.packagings:
            found += self._walk(packaging, f">={oldest.public}", found)
        with contextlib.suppress(OSError):
            write_atomic(remembered, json.dumps([*{*seen, *found}]).encode())
        return sorted(set(found), key=Version)

    def release(self, version: str, *, refresh: bool = False) -> Release:
        identity: list[object] = [
            version,
            [str(item) for item in self.user_packages],
            self._wheel_hashes(),
            self.platform,
            *filter(None, [self.machine]),
        ]
        identity += [
            self.python or pythons.OURS,
            [[row.distribution, row.needs(version, self.platform)] for row in self.packagings],
        ]
        remembered = cache_folder("resolved") / f"{digest(identity)[:24]}.json"
        if not refresh:
            with contextlib.suppress(OSError, ValueError, TypeError):
                return Release(**json.loads(remembered.read_bytes()))
        release = self._resolve(version)
        with contextlib.suppress(OSError):
            write_atomic(remembered, json.dumps(vars(release)).encode())
        return release

    def unpinned(self) -> Catalogue:
        """Without the user's pin or wheel of the runtime itself, so that its other releases can be tried."""
        own = {name for row in self.packagings for name in (row.distribution, row.partner)}
        others = tuple(item for item in self.user_packages if canonicalize_name(item.name) not in own)
        return dataclasses.replace(self, user_packages=others)

    def packaging_for(self, plugin: str | None) -> Packaging:
        return next((row for row in self.packagings if row.plugin == plugin), self.packagings[0])

    def recipe(self, release: Release) -> Recipe:
        direct = {str(canonicalize_name(item.name)): item.url for item in self.user_packages if item.url}
        variables = self.packaging_for(release.plugin).variables(release.version)
        return Recipe(
            self.adapter,
            release.python,
            release.packages,
            direct,
            self._wheel_hashes(),
            variables,
            emulated=self.emulated,
            sysroot=self.sysroot,
        )

    def _wheel_hashes(self) -> tuple[str, ...]:
        return tuple(wheel_hash(item.url) for item in self.user_packages if item.url)

    def _pythons(self) -> Iterable[str]:
        return [self.python] if self.python else pythons.in_order()

    def _uv_platform(self) -> str | None:
        if self.machine and self.platform == "linux":
            return wheel_platform(self.machine)
        return None if self.platform == platform_name() else self.platform

    def _newest(self, packaging: Packaging, clause: str, python: str) -> str | None:
        wanted = [f"{packaging.distribution}{clause}"]
        related = (packaging.distribution, packaging.partner)
        wanted += [str(item) for item in self.user_packages if canonicalize_name(item.name) in related]
        wanted += packaging.pairing()
        try:
            packages = uv.resolve(wanted, python, self._uv_platform(), alone=not packaging.partner)
        except uv.NoSolution:
            return None
        return _shown(packaging, packages[packaging.distribution])

    def _newest_pre_release(self) -> str:
        # A bound that is itself a pre-release lets uv consider them.
        packaging, clause = self.packagings[0], f">={self.packagings[0].oldest}.dev0"
        while version := self.newest_in(clause):
            if Version(version).is_prerelease:
                return version
            clause += f",!={_exactly(packaging, version)}"
        raise uv.NoSolution(
            f"the index has no pre-release of {packaging.distribution}; name its nightly index in UV_INDEX"
        )

    def _newest_in_series(self, packaging: Packaging, series: str) -> list[str]:
        floor = f",>={packaging.oldest}" if packaging.plugin else ""
        newest = (self._newest(packaging, f"=={series}.*{floor}", python) for python in self._pythons())
        return next(([version] for version in newest if version), [])

    def _walk(self, packaging: Packaging, spec: str, known: list[str]) -> list[str]:
        # With every Python: ours alone would miss the releases that have dropped it, and call an old one latest.
        def beyond(python: str, seen: list[str]) -> list[str]:
            new: list[str] = []
            while not (spec == "latest" and new):
                if spec == "latest":
                    clauses = [f">={Version(version).public},!={_exactly(packaging, version)}" for version in seen]
                else:
                    clauses = [spec, *(f"!={_exactly(packaging, version)}" for version in [*seen, *new])]
                version = self._newest(packaging, ",".join([f">={packaging.oldest}", *clauses]), python)
                if version is None or version in new or version in seen:
                    break
                new.append(version)
            return new

        found = beyond(self.python or pythons.OURS, known)
        others = [] if self.python else [python for python in pythons.KNOWN if python != pythons.OURS]
        more = in_parallel(lambda python: beyond(python, [*known, *found]), others, 4)
        return [*found, *(version for versions in more for version in versions)]

    def _resolve(self, version: str) -> Release:
        conflict = None
        for packaging in self.packagings:
            if packaging.plugin and Version(version) < Version(packaging.oldest):
                continue
            clause = f"=={_exactly(packaging, version)}"
            wanted = [f"{packaging.distribution}{packaging.extras}{clause}", "msgpack"]
            wanted += [*packaging.needs(version, self.platform), *map(str, self.user_packages)]
            wanted += packaging.pairing()
            for python in self._pythons():
                try:
                    packages = uv.resolve(wanted, python, self._uv_platform(), omit=packaging.never_installed)
                except uv.NoSolution as error:
                    conflict = conflict or (error if self._newest(packaging, clause, python) else None)
                    continue
                if len(clashing := sorted(packaging.rivals & set(packages))) > 1:
                    raise MatrixError(f"{' and '.join(clashing)} would overwrite each other; remove what asks for one")
                return Release(version, python, packages, packaging.plugin_among(packages))
        raise conflict or self._nothing_matches(version)

    def _nothing_matches(self, spec: str) -> Exception:
        packaging = self.packagings[0]
        name, partner = packaging.distribution, packaging.partner
        pins = [item for item in self.user_packages if canonicalize_name(item.name) in (name, partner)]
        if pins:
            try:
                unpinned = self.unpinned()
                right = unpinned.release(unpinned.versions(spec)[-1])
            except EnvError as error:
                return error
            mend = "remove versions or that package"
            if partner:
                mend = f"{name} {right.version} pairs with {partner} {right.packages[partner]}"
                with contextlib.suppress(EnvError):
                    [theirs] = self._walk(packaging, "latest", [])[-1:] or ["no release"]
                    mend += f", and {pins[0]} with {theirs}; remove the pin"
            return MatrixError(f"{pins[0]} does not go with {name} {spec}: {mend}")
        where = " ".join(filter(None, [self.platform, self.machine, self.python and f"and Python {self.python}"]))
        what = f"with a released {partner} partner" if partner else f"with wheels for {where}"
        return uv.NoSolution(f"the index has no {name} {spec} {what}; check the version and your index settings")


def _exactly(packaging: Packaging, version: str) -> str:
    # Builds with a partner carry a timestamp as a fourth number.
    return f"{version}.*" if packaging.partner and version.count(".") < 3 else version


def _shown(packaging: Packaging, version: str) -> str:
    return ".".join(version.split(".")[:3]) if packaging.partner else version
