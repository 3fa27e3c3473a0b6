"""Follows each page as a reader would: a toml block is saved as matrix.toml, and sh and python blocks are run."""

import json
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import click
import jsonschema
import pytest
import yaml

from onnx_matrix._cli import orchestrate
from onnx_matrix_schemas import matrix
from onnx_matrix_schemas.json_schemas import json_schema

ROOT = Path(__file__).parent.parent
PAGES = sorted((ROOT / "docs").rglob("*.md"))
BLOCK = re.compile(r"^```(toml|sh|python)\n(.*?)^```", re.M | re.S)


@pytest.mark.skipif(sys.platform == "win32", reason="the pages' commands are for a POSIX shell")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda page: page.name
)
def test_a_page_works_as_written(project, page):
    environment = {
        **project.environment,
        "REPO": str(ROOT),
        "PATH": f"{Path(sys.executable).parent}:{project.environment['PATH']}",
    }
    for language, text in BLOCK.findall(page.read_text("utf-8")):
        if language == "toml":
            jsonschema.validate(tomllib.loads(text), json_schema("matrix"))
            (project.folder / "matrix.toml").write_text(text)
            project.run("plan", code=0)
            continue
        for command in (
            [[sys.executable, "-c", text]]
            if language == "python"
            else [["sh", "-c", line] for line in text.splitlines()]
        ):
            done = subprocess.run(command, cwd=project.folder, env=environment, capture_output=True, text=True)
            assert done.returncode == int(command[-1].partition("# exits with")[2] or 0), (
                command,
                done.stdout,
                done.stderr,
            )


@pytest.mark.parametrize("page", [ROOT / "README.md", *PAGES], ids=lambda page: page.name)
def test_what_needs_the_readers_own_files_is_valid(page):
    text = page.read_text("utf-8")
    fences = re.findall(r"^```(\w+)(.*)\n((?s:.*?))^```", text, re.M)
    for language, title, body in fences:
        if language == "toml" and title:
            matrix.Matrix.model_validate(tomllib.loads(body))
        elif language in ("json", "yaml"):
            assert yaml.safe_load(body)
        elif language == "python":
            compile(body, page.name, "exec")
    bodies = "".join(body for language, _, body in fences if language in ("console", "sh", "cron", "yaml"))
    for line in re.findall(r"\borchestrate ([^#|>&\n]*)", bodies):
        words = shlex.split(line.partition(" -- ")[0] if not line.startswith("--") else "")
        name = words.pop(0) if words[:1] and words[0] in orchestrate.commands else "run"
        command = orchestrate.commands[name]
        # Only the parser, which knows the options and opens no file.
        command.make_parser(click.Context(command)).parse_args(words)


def test_the_root_matrix_passes(project):
    shutil.copy(ROOT / "matrix.toml", project.folder)
    cells = project.cells("--check-only", code=0)
    assert len(cells) == 15 and all(cell["verdict"] == "pass" for cell in cells if cell["runtime"] == "onnxruntime")


@pytest.mark.parametrize("name", ["matrix", "report"])
def test_the_published_schemas_are_current(name):
    published = json.loads((ROOT / "docs" / "schemas" / f"{name}.schema.json").read_text())

    def fields(schema):
        return {title: list(part.get("properties", ())) for title, part in {"": schema, **schema["$defs"]}.items()}

    assert fields(published) == fields(json_schema(name))


def test_every_key_and_command_is_documented_and_every_link_leads_somewhere():
    manual = "".join(page.read_text("utf-8") for page in PAGES)
    tables = (matrix.Measure, matrix.Runtime, matrix.Model, matrix.App, matrix.Gate, matrix.Known, matrix.Tune)
    assert [key for table in tables for key in table.model_fields if f"`{key}`" not in manual] == []
    assert [name for name in orchestrate.commands if f"`orchestrate {name}" not in manual] == []
    for page in (ROOT / "README.md", *PAGES):
        for file, _, anchor in (link.partition("#") for link in re.findall(r"\]\((.*?)\)", page.read_text("utf-8"))):
            assert (page.parent / file).exists(), (page.name, file)
            assert not anchor or f"#-{anchor}\n" in (page.parent / file).read_text("utf-8").lower().replace(" ", "-")


def test_help_imports_nothing_heavy():
    code = "import sys, onnx_matrix._cli; print(*{'numpy', 'onnx', 'pydantic', 'rich', 'psutil'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


def test_sympy_is_imported_only_when_it_is_used():
    code = """
import sys, onnx_matrix._cli.late_sympy as late
late.import_sympy_on_first_use()
import onnx_ir, onnx_matrix._sweep.sweep
print("sympy.core" in sys.modules, (onnx_ir.SymbolicDim("max(n, 2)") + 1).evaluate({"n": 5}))"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["False", "6"]
