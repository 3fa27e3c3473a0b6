"""One application, for as long as a command runs: its copy of the project, its environments, and its runs."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import glob
import itertools
import os
import re
import shutil
import tempfile
import threading
from dataclasses import dataclass, field
from pathlib import Path

from onnx_matrix._apps.environment import environment_of, names_of, overridden, wheel_of
from onnx_matrix._apps.hook import HOOK_VARIABLE, PYTEST_PLUGIN, anchor_hook, install_hook, with_hook
from onnx_matrix._apps.parts import printed, saved
from onnx_matrix._apps.reading import events_in, read_run
from onnx_matrix._apps.running import run_once
from onnx_matrix._apps.tree import Tree
from onnx_matrix._compare.evidence import Failure
from onnx_matrix._compare.text import TEMPORARY
from onnx_matrix._envs.project_files import ProjectFiles, read_project
from onnx_matrix._envs.venvs import installed_in
from onnx_matrix._plan.apps import AppSpec
from onnx_matrix._plan.targets import Target, can_run
from onnx_matrix._runtimes import telemetry_off
from onnx_matrix._sessions.lab import Lab, failure_to_build
from onnx_matrix._system.errors import EnvError
from onnx_matrix._system.files import cache_root, repository_root, resolved_path
from onnx_matrix._system.processors import host_processor
from onnx_matrix._system.variables import users_variables
from onnx_matrix._verdict.app_runs import STDOUT, AppRun
from onnx_matrix_schemas.cells import Remark
from onnx_matrix_schemas.secrets import remember_assigned

_DEFAULT_TIMEOUT_S = 900
_PYTHON = re.compile(r"python[\d.]*(\.exe)?")
# These would put the project's own pin of the runtime back.
_STARTERS = [[tool, "run"] for tool in ("uv", "poetry", "pdm", "pipenv")]
_OF_SYNCING = ("--frozen", "--locked", "--no-sync", "--offline", "--quiet", "-q", "--")


@dataclass(eq=False)
class Side:
    """The application on one target."""

    target: Target
    """In the project's environment."""
    is_before: bool
    python: Path | None = None
    remarks: list[Remark] = field(default_factory=list)
    runs: list[AppRun] = field(default_factory=list)
    was_held_back: bool = False


def application(spec: AppSpec, lab: Lab) -> Application:
    """Raises BadInput, or MatrixError for a file of pins that cannot be read."""
    found = lab.kept.get(key := ("app", spec.name))
    if not isinstance(found, Application):
        found = lab.kept[key] = Application(spec, lab)
    return found


class Application(contextlib.ExitStack):
    def __init__(self, spec: AppSpec, lab: Lab) -> None:
        super().__init__()
        self.spec, self._lab, self._folder = spec, lab, spec.folder.resolve()
        self.guard = threading.RLock()
        """Runs share one copy, and may bind one port, so they go one at a time."""
        entry = spec.entry
        self._requirements = resolved_path(entry.requirements, self._folder).resolve() if entry.requirements else None
        self._command = _without_its_starter(entry.command)
        scratch = tempfile.TemporaryDirectory(prefix="onnx-matrix-", ignore_cleanup_errors=True)
        self._scratch = Path(self.enter_context(scratch)).resolve()
        leave_out = [os.path.normpath(Path(glob.escape(str(self._folder)), text)) for text in entry.leave_out]
        root = self._root()
        self.tree = Tree(root, self._scratch / "project" / root.name, leave_out, [cache_root(), self._scratch])
        for file in (place / ".env" for place in (self._folder, root) if (place / ".env").is_file()):
            remember_assigned(file.read_text(errors="replace").splitlines())
        # It may write to a file that its command names, so that is copied even from a folder that is left out.
        self.tree.add_files([Path(word.rpartition("=")[2]) for word in self._command[1:]])
        # A link to where it writes would lead out of the copy.
        self.tree.unlink_outwards([self._folder / text for text in entry.outputs])
        self._sides: dict[tuple[str, str, bool], Side] = {}
        self._projects: dict[tuple[bool, str, str], tuple[ProjectFiles, list[str]]] = {}

    def _root(self) -> Path:
        """The repository; or else the matrix's folder, with whatever the entry names above it."""
        folder = self._folder
        if top := repository_root(folder):
            return top
        above = [(folder / word).resolve() for word in self._command if word.startswith("../")]
        named = [path.parent for path in (*above, self._requirements) if path and os.path.exists(path)]
        return Path(os.path.commonpath([folder, *named]))

    @property
    def timeout(self) -> float:
        settings = self._lab.settings
        usual = settings.timeout if "timeout" in settings.model_fields_set else _DEFAULT_TIMEOUT_S
        return self.spec.entry.timeout or usual

    def side(self, target: Target, is_baseline: bool) -> Side:
        """With its environment built. One that has none holds that failure as its only run."""
        is_before = is_baseline and bool(self.spec.before)
        key = target.id, target.recipe.key if target.recipe else "", is_before
        if key not in self._sides:
            side = Side(target, is_before)
            try:
                self._build(side)
            except EnvError as error:
                side.runs.append(AppRun(failure_to_build(error, side.target)))
            except OSError as error:
                side.runs.append(AppRun(Failure("env_error", str(error))))
            self._sides[key] = side
        return self._sides[key]

    def _build(self, side: Side) -> None:
        target = side.target
        if not can_run(target):
            return
        project, wheels = self._project(side)
        self._lab.progress.status(f"resolving the packages of {self.spec.name} on {target.id}")
        choices = [project]
        if side.is_before:  # Today's code may import what was added, though that may not fit the old pins.
            today, _ = self._project(Side(target, is_before=False))
            choices.insert(0, project.with_new_packages(today, names_of(target)))
        for choice in choices:
            environment = environment_of(choice, wheels, "pytest" in map(os.path.basename, self._command[:3]))
            side.target = target.in_project(
                dataclasses.replace(environment, python=target.entry.python or environment.python)
            )
            if not side.target.info.is_uninstallable:
                break
        target = side.target
        if target.recipe and can_run(target):
            side.python = self._lab.environments.get(target.recipe).python
            side.remarks += overridden(project, target, side.python.parents[1]) if target.catalogue else ()
        if target.settings.session_options or target.settings.provider_options or target.settings.properties:
            side.remarks.append(Remark.of("app_own_settings"))

    def _project(self, side: Side) -> tuple[ProjectFiles, list[str]]:
        machine = host_processor().machine_of(side.target.info.processor)
        tree, key = self.tree, (side.is_before, side.target.info.runtime, machine)
        with self.guard:
            if key not in self._projects:
                # Messages should name the user's own files, so only an old side is read in the copy.
                place = tree.inside if side.is_before else Path
                self._restore(side)
                chosen = self._requirements and place(self._requirements)
                project = read_project(place(self._folder), names_of(side.target), chosen, place(tree.root), machine)
                wheels = [self._wheel(side, project, *package) for package in project.packages]
                self._projects[key] = project, wheels
        return self._projects[key]

    def _wheel(self, side: Side, project: ProjectFiles, folder: Path, extras: str) -> str:
        own = self.tree.outside(folder)
        if not own.is_relative_to(self.tree.root):
            raise EnvError(f"the package in {own} lies outside {self.tree.root}; require a wheel of it instead")
        older = self.spec.hashes_before() if side.is_before else {}
        self._lab.progress.status(f"building {own.name}")
        requirement = wheel_of(self.tree.inside(own), [str(own), self.tree.digest(own), older], project.python)
        return requirement.replace(" @", f"{extras} @", 1)

    def _restore(self, side: Side) -> None:
        self.tree.restore(self.spec.before if side.is_before else {})

    def run(self, side: Side, seconds: float, is_held_back: bool = False, spool: Path | None = None) -> AppRun:
        """With ``spool``, its models' calls are recorded there."""
        assert side.target.recipe
        with self.guard:
            try:
                side.python = self._lab.environments.get(side.target.recipe).python  # It may have been rebuilt.
            except EnvError as error:
                return AppRun(failure_to_build(error, side.target))
            scratch, folder, venv = self._scratch, self.tree.inside(self._folder), side.python.parents[1]
            self._restore(side)
            shutil.rmtree(scratch / "tmp", ignore_errors=True)
            (scratch / "tmp").mkdir(exist_ok=True)
            (events := scratch / "events").unlink(missing_ok=True)
            install_hook(scratch / "hook", [side.target.kind.implementation], spool, events)
            if not side.target.recipe.interpreter:
                anchor_hook(venv)
            variables, installed = self._variables(side, folder, events), installed_in(venv)
            try:
                command = self._words(side.python, variables["PATH"], folder)
                done = run_once(command, variables, folder, seconds, self._lab.settings.memory_limit_mb, is_held_back)
            except OSError as error:
                problem = Remark.of("app_not_started", self._command[0])
                return AppRun(Failure("bad_input", error.strerror or str(error)), problem)
            if installed_in(venv) != installed:
                self._rebuild(side)
                return AppRun(Failure("bad_input", ""), Remark.of("app_installs"))
            neutral = functools.partial(self._neutral, side)
            stderr = self._as_the_users(done.stderr.decode(errors="replace"), venv)
            noted = events_in(events)
            for loaded in noted["loaded"]:
                loaded[1] = str(self.tree.outside(Path(loaded[1])))
            run = read_run(done, noted, stderr, side.target, venv, self._lab.show_data)
            if not run.failure:
                patterns = self.spec.entry.outputs
                run.parts = printed(done.stdout, stderr, patterns, neutral)
                run.parts |= saved(self.tree, folder, patterns, noted, neutral)
                run.unnamed = set() if patterns else run.parts.keys() - {STDOUT}
            run.tests = run.tests and {self._as_the_users(name, venv): ended for name, ended in run.tests.items()}
            return run

    def _rebuild(self, side: Side) -> None:
        """At once, since models and other applications may share its environment."""
        assert side.target.recipe
        environments, recipe = self._lab.environments, side.target.recipe
        with contextlib.suppress(EnvError):  # Whoever needs it next reports that.
            environments.get(recipe, suspect=environments.get(recipe))

    def _variables(self, side: Side, folder: Path, events: Path) -> dict[str, str]:
        assert side.python and side.target.recipe
        own = {name: self._moved(value) for name, value in users_variables().items() if name != "PYTHONHOME"}
        # The order of a set would otherwise differ from run to run.
        variables = {"PYTHONHASHSEED": "0", **telemetry_off(), **own, **side.target.recipe.variables}
        variables |= dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(self._scratch / "tmp")) | {
            "PATH": os.pathsep.join([str(side.python.parent), own.get("PATH", os.defpath)]),
            "VIRTUAL_ENV": str(side.python.parents[1]),
            "UV_PROJECT_ENVIRONMENT": str(side.python.parents[1]),
            "UV_NO_SYNC": "1",
            "PWD": str(folder),
            "PYTEST_PLUGINS": ",".join(filter(None, [own.get("PYTEST_PLUGINS"), PYTEST_PLUGIN])),
            "ONNX_MATRIX_EVENTS": str(events),
            HOOK_VARIABLE: str(self._scratch / "hook"),
        }
        return with_hook(variables, self._scratch / "hook")

    def _moved(self, text: str) -> str:
        """With each path into the user's tree leading into the copy, unless it names what was not copied."""

        def moved(found: re.Match[str]) -> str:
            root, rest = found[0], re.split(r"[:;\"']", text[found.end() :])[0]
            # A space may be part of the path, or end it.
            readings = (rest[: end.start()] for end in [*re.finditer(r"\s|/|$", rest)][::-1])
            path = next((path for path in readings if os.path.exists(root + path)), "")
            is_whole = not rest[len(path) :].startswith("/")
            return root if is_whole and self.tree.leaves_out(path.strip("/")) else str(self.tree.copy)

        roots = "|".join(re.escape(str(root)) for root in {self.tree.root, self._root_as_named})
        return re.sub(rf"(?<![\w/.])(?:{roots})(?![\w.-])", moved, text)

    @property
    def _root_as_named(self) -> Path:
        """Before links are followed."""
        return Path(os.path.normpath(self.spec.folder / os.path.relpath(self.tree.root, self._folder)))

    def _words(self, python: Path, search: str, folder: Path) -> list[str]:
        program, *rest = self._command
        name, rest = os.path.basename(program), [*map(self._moved, rest)]
        if _PYTHON.fullmatch(name):
            return [str(python), *rest]
        if name.endswith(".py"):
            return [str(python), self._moved(program), *rest]
        # A program of the user's own venv stands for the target's.
        is_of_a_venv = (self._folder / program).parent.parent.joinpath("pyvenv.cfg").exists() and name != program
        wanted = name if is_of_a_venv or name == program else str(folder / self._moved(program))
        if not (found := shutil.which(wanted, path=search)):
            raise FileNotFoundError("no such program")
        return [found, *rest]

    def _as_the_users(self, text: str, venv: Path) -> str:
        text = text.replace(str(self._scratch / "tmp"), TEMPORARY).replace(str(venv), "<venv>")
        return text.replace(str(self.tree.copy), str(self.tree.root))

    def _neutral(self, side: Side, text: str) -> str:
        """Without what differs between targets by design, or what the entry ignores."""
        assert side.python
        text = self._as_the_users(text, side.python.parents[1])
        for pattern in self.spec.entry.ignore:
            text = re.sub(pattern, "", text, flags=re.M)
        return text


def _without_its_starter(command: list[str]) -> list[str]:
    rest = [*itertools.dropwhile(_OF_SYNCING.__contains__, command[2:])]
    return rest if command[:2] in _STARTERS and rest and not rest[0].startswith("-") else command
