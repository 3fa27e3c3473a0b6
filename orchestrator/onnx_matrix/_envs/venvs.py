"""The cache of environments.

envs/KEY.lock          held to build, lease or remove one
envs/KEY/ATTEMPT/      a venv; each try has its own, since a killed run's uv may still be writing
envs/KEY/ready.json    names the attempt that passed an inference, and what it holds; written last
envs/KEY/*.lease       locked by each run that uses it
"""

from __future__ import annotations

import base64
import compileall
import contextlib
import csv
import json
import os
import re
import shutil
import sys
import threading
import uuid
from collections import defaultdict
from pathlib import Path

import msgpack
from filelock import BaseFileLock, FileLock

from onnx_matrix._compare.evidence import Failure
from onnx_matrix._envs import pythons, uv
from onnx_matrix._envs.channel import Environment
from onnx_matrix._envs.emulator import emulator_for, launcher_for
from onnx_matrix._envs.recipe import Recipe
from onnx_matrix._envs.runner import Runner
from onnx_matrix._envs.sysroot import Sysroot, sysroot_for, wheel_platform
from onnx_matrix._runtimes import REFERENCE, is_runtime_package, runtimes
from onnx_matrix._runtimes.kind import Where
from onnx_matrix._runtimes.settings import Settings
from onnx_matrix._system.errors import EnvError
from onnx_matrix._system.files import cache_folder, digest, file_sha256, in_site_packages, write_atomic
from onnx_matrix._system.locks import held, is_held
from onnx_matrix._system.process import run_to_end
from onnx_matrix._system.progress import Progress
from onnx_matrix._system.text import one_line, scrub
from onnx_matrix_schemas import wire

READY = "ready.json"
_PROOF_TIMEOUT_S = 300
# Over half of a venv's files. Bytecode is checked by Python itself.
_NEVER_LOADED = re.compile(r"^\.\.|^(numpy|sympy|mpmath)/(.*/)?tests/|\.(pyc|pyi|h)$")
# Two threads that each stat thousands of files spend most of their time handing the GIL to and fro.
_ONE_AT_A_TIME = threading.Lock()


class DoesNotWork(EnvError):
    """The packages were installed, and cannot run an inference together."""

    def __init__(self, message: str, signal: str | None = None) -> None:
        super().__init__(message)
        self.signal = signal


class Environments:
    """The environments that one command uses. They cannot be pruned until it closes."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._known: dict[str, Environment | EnvError] = {}
        self._guards: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._leases: list[BaseFileLock] = []

    def close(self) -> None:
        for lease in self._leases:
            lease.release()
            with contextlib.suppress(OSError):
                os.unlink(lease.lock_file)

    def get(self, recipe: Recipe, *, suspect: Environment | None = None) -> Environment:
        """``suspect`` is one that was changed, or whose runner just failed to start; it is checked again."""
        key = recipe.key
        with self._guards[key]:
            if key not in self._known or self._known[key] is suspect:
                try:
                    self._known[key] = own_interpreter(recipe.interpreter) if recipe.interpreter else self._venv(recipe)
                except (EnvError, OSError) as error:
                    said = f"the environment could not be built: {error}"
                    self._known[key] = error if isinstance(error, DoesNotWork) else EnvError(said)
            found = self._known[key]
        if isinstance(found, EnvError):
            raise found
        return found

    def _venv(self, recipe: Recipe) -> Environment:
        if recipe.emulated:
            emulator_for(recipe.emulated)  # Before anything is fetched for it.
        home = cache_folder("envs") / recipe.key
        with held(home.with_suffix(".lock"), lambda: self._progress.status("waiting for another run's install")):
            home.mkdir(exist_ok=True)
            venv = _marked_ready(home)
            if venv is None or not _python_in(venv).exists():
                venv = self._build(recipe, home, fresh=False)
            elif damaged := _first_damaged_file(venv, (home / READY).stat().st_mtime):
                self._progress.notice(f"Rebuilding a damaged environment: {damaged} has changed.")
                # uv links files from its own cache, so that copy may be damaged too.
                venv = self._build(recipe, home, fresh=True)
            lease = FileLock(home / f"{uuid.uuid4().hex[:8]}.lease", thread_local=False)
            lease.acquire()
            self._leases.append(lease)
            os.utime(home)
            return self._environment(recipe, venv)

    def _sysroot(self, recipe: Recipe) -> Sysroot | None:
        machine = recipe.foreign_machine
        return sysroot_for(machine, pythons.minor(recipe.python), recipe.sysroot, self._progress) if machine else None

    def _environment(self, recipe: Recipe, venv: Path) -> Environment:
        launcher: tuple[str, ...] = ()
        if recipe.emulated:
            sysroot = self._sysroot(recipe)
            real = sysroot.python if sysroot else _home_of(venv) / f"python{pythons.minor(recipe.python)}"
            launcher = launcher_for(recipe.emulated, venv, real, sysroot)
        return Environment(_python_in(venv), variables=recipe.variables, launcher=launcher)

    def _build(self, recipe: Recipe, home: Path, fresh: bool) -> Path:
        self._progress.status(f"installing {headline(recipe.packages)}")
        (home / READY).unlink(missing_ok=True)
        for leftover in home.iterdir():
            shutil.rmtree(leftover, ignore_errors=True)
        venv = home / uuid.uuid4().hex[:6]
        try:
            if sysroot := self._sysroot(recipe):
                _install_foreign(recipe, venv, sysroot, fresh)
            else:
                uv.create_venv(venv, pythons.executable(recipe.python))
                uv.install(_python_in(venv), recipe.pins(), fresh=fresh, may_build=recipe.is_of_project)
            if not fresh and _first_damaged_file(venv, 0):
                return self._build(recipe, home, fresh=True)
            environment = self._environment(recipe, venv)
            if recipe.emulated:
                _prepare_for_emulation(environment, recipe, venv)
            _prove(environment, recipe)
        except EnvError:
            shutil.rmtree(venv, ignore_errors=True)
            raise
        marker = {"venv": venv.name, "python": recipe.python, "packages": recipe.packages, "emulated": recipe.emulated}
        write_atomic(home / READY, json.dumps({**marker, "installed": installed_in(venv)}).encode(), durable=True)
        return venv


def _install_foreign(recipe: Recipe, venv: Path, sysroot: Sysroot, fresh: bool) -> None:
    """uv fills a venv of this host's Python with the other wheels, and it is then handed to the other Python."""
    version = pythons.minor(recipe.python)
    uv.create_venv(venv, pythons.executable(pythons.OURS))
    uv.install(
        _python_in(venv), recipe.pins(), fresh=fresh, elsewhere=(wheel_platform(str(recipe.foreign_machine)), version)
    )
    (venv / "lib" / f"python{pythons.OURS}").rename(venv / "lib" / f"python{version}")
    (venv / "pyvenv.cfg").write_text(f"home = {sysroot.python.parent}\ninclude-system-site-packages = false\n", "utf-8")


def _prepare_for_emulation(environment: Environment, recipe: Recipe, venv: Path) -> None:
    """Raises EnvError if even Python does not run, so that a later crash is known to be the runtime's."""
    ended = run_to_end([*environment.launcher, "-I", "-c", "import ctypes"], os.environ, venv, b"", _PROOF_TIMEOUT_S)
    if ended.code:
        said = one_line(scrub(ended.err), 300) or f"exit code {ended.code}"
        raise EnvError(f"Python does not run as {recipe.emulated} ({said}); check the emulator and the sysroot")
    if pythons.minor(recipe.python) == pythons.OURS:  # The emulator would take a hundred times as long over it.
        for folder in in_site_packages(venv, "numpy"):
            compileall.compile_dir(folder, quiet=2, rx=re.compile("/(tests|f2py|distutils|testing)/"))


def headline(packages: dict[str, str]) -> str:
    runtimes = [f"{name} {version}" for name, version in packages.items() if is_runtime_package(name)]
    return ", ".join(runtimes) or "packages"


def is_built(recipe: Recipe) -> bool:
    return (cache_folder("envs") / recipe.key / READY).exists()


def is_leased(home: Path) -> bool:
    return any(map(is_held, home.glob("*.lease")))


def own_interpreter(interpreter: str) -> Environment:
    """The user's environment is never changed: msgpack goes into a folder of ours."""
    if interpreter == sys.executable:
        # An isolated Python does not look where `pip install --user` puts packages.
        return Environment(Path(interpreter), Path(msgpack.__file__).parents[1])
    side = cache_folder("side") / digest([interpreter, os.path.realpath(interpreter)])[:16]
    with held(side.with_suffix(".lock")):
        if not (side / READY).exists():
            shutil.rmtree(side, ignore_errors=True)
            uv.install(Path(interpreter), ["msgpack"], into=side)
            write_atomic(side / READY, b"{}")
    return Environment(Path(interpreter), side)


def proof_job(recipe: Recipe) -> wire.Job:
    path = cache_folder("builtin") / "proof-1.onnx"
    if not path.exists():
        from onnx_matrix._models.builtin import negation

        write_atomic(path, negation().SerializeToString())
    kind = runtimes().get(recipe.adapter, REFERENCE)
    version = recipe.packages.get(kind.packaging.distribution, kind.packaging.oldest)
    setups = kind.setups(Where(version), Settings(threads=1))
    return wire.Job(str(path), [1], setups=setups, input_names=["x"])


def _prove(environment: Environment, recipe: Recipe) -> None:
    # An import is no proof: old releases import beside numpy 2, and crash on their first inference.
    try:
        with Runner(environment, _PROOF_TIMEOUT_S) as runner:
            runner.start(recipe.adapter)
            runner.load(proof_job(recipe))
            runner.begin_run(
                [
                    {
                        "feeds": [{"x": wire.tensor(1, [1], b"\0\0\x80\x3f")}],
                        "order": [0],
                        "feedback": {},
                        "continues": False,
                        "callers": 0,
                        "reuses_buffers": False,
                        "wanted": None,
                        "repeats": 0,
                    }
                ]
            )
            runner.finish_run()
            [ran] = runner.parts
            if "error" in ran:
                raise runner.refusal(ran["error"], ran["message"])
    except Failure as failure:
        said = f"it failed a trial inference: {failure}\n{(failure.log or '')[-600:]}".strip()
        raise DoesNotWork(said, failure.signal) from failure
    if ran["outputs"] != [[wire.tensor(1, [1], b"\0\0\x80\xbf")]]:
        raise DoesNotWork("it gave a wrong answer in a trial inference")


def _python_in(venv: Path) -> Path:
    return venv / "Scripts" / "python.exe" if sys.platform == "win32" else venv / "bin" / "python"


def _home_of(venv: Path) -> Path:
    return Path((venv / "pyvenv.cfg").read_text(encoding="utf-8").partition("home = ")[2].splitlines()[0])


def installed_in(venv: Path) -> list[str]:
    """Each package with its version. An application's own script may install others."""
    return sorted(path.name for path in in_site_packages(venv, "*.dist-info"))


def _marked_ready(home: Path) -> Path | None:
    try:
        marker = json.loads((home / READY).read_bytes())
        venv = home / str(marker["venv"])
        base, is_as_built = _home_of(venv), marker["installed"] == installed_in(venv)
    except (OSError, ValueError, LookupError, TypeError):
        return None
    return venv if is_as_built and os.path.isdir(base) else None


def _first_damaged_file(venv: Path, trusted_until: float) -> str | None:
    """Compare with each wheel's RECORD: every file's size, and the hash of those written since a moment."""
    with _ONE_AT_A_TIME:
        return _first_unlike_its_record(venv, trusted_until)


def _first_unlike_its_record(venv: Path, trusted_until: float) -> str | None:
    records = in_site_packages(venv, "*/RECORD")
    if not any(record.parent.name.startswith("msgpack") for record in records):
        return "site-packages"
    for record in records:
        site = str(record.parent.parent)
        try:
            for name, checksum, size in csv.reader(record.read_text(encoding="utf-8").splitlines()):
                if not size or not checksum.startswith("sha256=") or _NEVER_LOADED.search(name):
                    continue
                path = os.path.join(site, name)
                stat = os.stat(path)
                if stat.st_size != int(size) or (stat.st_mtime > trusted_until and not _has_hash(path, checksum[7:])):
                    return name
        except (OSError, ValueError, csv.Error):
            return record.parent.name
    return None


def _has_hash(path: str, recorded: str) -> bool:
    actual = file_sha256(Path(path))
    return recorded.rstrip("=") in (actual, base64.urlsafe_b64encode(bytes.fromhex(actual)).decode().rstrip("="))
