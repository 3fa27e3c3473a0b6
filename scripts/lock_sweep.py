"""Has each of five tools write its own lock, for a harmless and a harmful bump, and gates both."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from uv import find_uv_bin

from onnx_matrix._envs.index_settings import uv_environment

FOREST = Path(__file__).parent.parent / "tests/data/faults/ort-forest-binary-probabilities/model.onnx"
SHIPPED, EXIT_CODES = "1.24.4", {"1.25.1": 0, "1.27.0": 1}
PYTHON = "{}.{}".format(*sys.version_info)
PROJECT = (
    f'[project]\nname = "app"\nversion = "1"\nrequires-python = "=={PYTHON}.*"\ndependencies = ["onnxruntime==PIN"]\n'
)
PIPFILE = f'[packages]\nonnxruntime = "==PIN"\n[requires]\npython_version = "{PYTHON}"\n'
# The file that the tool reads, its text, and the command that locks.
TOOLS = {
    "uv": ("pyproject.toml", PROJECT, "uv lock"),
    "poetry": ("pyproject.toml", PROJECT + "[tool.poetry]\npackage-mode = false\n", "poetry lock"),
    "pdm": ("pyproject.toml", PROJECT, "pdm lock"),
    "pipenv": ("Pipfile", PIPFILE, "pipenv lock"),
    "pip-tools": ("requirements.in", "onnxruntime==PIN\n", "pip-compile requirements.in"),
}


def lock(folder: Path, tool: str, version: str) -> None:
    """The manifest is then left open, so that only the lock says which release ships."""
    name, text, command = TOOLS[tool]
    (folder / name).write_text(text.replace("PIN", version))
    run = [find_uv_bin(), "tool", "run", "-q", "--python", sys.executable, "--from", tool]
    # PDM does not bound its HTTP libraries, and fails beside their newest releases.
    run += [*(["--exclude-newer", "2026-03-01"] if tool == "pdm" else []), *command.split()]
    environment = {**uv_environment(), "PIPENV_IGNORE_VIRTUALENVS": "1", "WORKON_HOME": str(folder / ".venvs")}
    environment |= {"POETRY_VIRTUALENVS_IN_PROJECT": "1"}
    subprocess.run(run, cwd=folder, env=environment, check=True, capture_output=True)
    (folder / name).write_text(text.replace("==PIN", ">=1.20"))


def exit_codes(tool: str, folder: Path) -> dict[str, int]:
    shutil.copy(FOREST, folder / "churn.onnx")
    (folder / "matrix.toml").write_text('[[runtime]]\nname = "onnxruntime"\n[[model]]\npath = "churn.onnx"\n')
    (folder / ".gitignore").write_text(".venv*\n")
    lock(folder, tool, SHIPPED)
    for words in ("init -q", "add -A", "-c user.name=Test -c user.email=test@example.invalid commit -qm Start"):
        subprocess.run(["git", *words.split()], cwd=folder, check=True)
    codes = {}
    for version in EXIT_CODES:
        lock(folder, tool, version)
        gate = [sys.executable, "-m", "onnx_matrix", "gate", "--base", "HEAD", "--check-only"]
        done = subprocess.run(gate, cwd=folder, capture_output=True, text=True, check=False)
        codes[version] = done.returncode if f"{SHIPPED} becomes {version}" in " ".join(done.stdout.split()) else -1
    return codes


right = 0
for tool in (tools := sys.argv[1:] or [*TOOLS]):
    with tempfile.TemporaryDirectory() as folder:
        codes = exit_codes(tool, Path(folder))
    print(tool, codes, flush=True)
    right += codes == EXIT_CODES
print(f"{right} of {len(tools)} tools' locks were judged rightly")
sys.exit(right < len(tools))
