import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from forked import can_fork, run_forked

TIMEOUT_S = 600
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=120, database=None)
settings.load_profile("seeded")
# With it, every command would compile its imports anew, which takes longer than most of them run.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# Real venvs are kept between runs of the tests, apart from the user's own cache.
os.environ.setdefault("ONNX_MATRIX_CACHE", str(Path(__file__).parent.parent / ".test_cache"))


class Project:
    """A folder in which a user runs the command."""

    def __init__(self, folder):
        self.folder = folder
        self.environment = {
            **os.environ,
            "COLUMNS": "80",
            "PYTHONUTF8": "1",
            "ONNX_MATRIX_QUEUE": str(folder / ".queue"),
        }

    def matrix(self, *parts, top="", measure="latency = false"):
        path = self.folder / "matrix.toml"
        path.write_text(f"{top}\n[measure]\n{measure}\n" + "".join(parts), encoding="utf-8")
        return path

    def own_cache(self):
        self.environment["ONNX_MATRIX_CACHE"] = str(self.folder / ".cache")
        return self.folder / ".cache"

    def start(self, *arguments, **options):
        command = [sys.executable, "-m", "onnx_matrix", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
        return subprocess.Popen(command, cwd=self.folder, env=self.environment, **{**pipes, **options})

    def run(self, *arguments, code=None, **options):
        if can_fork(self.environment) and not options:
            exit_code, out, err = run_forked([*map(str, arguments)], self.folder, self.environment, TIMEOUT_S)
        else:
            with self.start(*arguments, **options) as process:
                try:
                    out, err = process.communicate(timeout=TIMEOUT_S)
                finally:
                    process.kill()
            exit_code = process.returncode
        assert "Traceback" not in err, err
        assert code in (None, exit_code), f"exit code {exit_code}\n{out[:3000]}\n{err}"
        return subprocess.CompletedProcess(arguments, exit_code, out, err)

    def json(self, *arguments, code=None):
        end = arguments.index("--") if "--" in arguments else len(arguments)
        done = self.run(*arguments[:end], "--json", *arguments[end:], code=code)
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    def cells(self, *arguments, code=None):
        return self.json("matrix.toml", *arguments, code=code)["cells"]


def pytest_collection_modifyitems(items):
    for item in items:
        if {"project", "browser"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)
