import json
import re
import shutil
import subprocess
from pathlib import PurePosixPath

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from uv import find_uv_bin

from onnx_matrix._envs.index_settings import uv_environment
from onnx_matrix._envs.pin_files import read_pins
from onnx_matrix._system.errors import MatrixError
from samples import DATA, FAULTS, NEW, OLD, UNPINNED, Repository, model, parsed, scale

FOREST = FAULTS / "ort-forest-binary-probabilities"
PINS = DATA / "pins"


@pytest.fixture
def repository(project):
    return Repository(project)


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """Each kind of file, by its tool and its name. uv's name their index, so they are written here and not kept."""
    folder = tmp_path_factory.mktemp("uv")
    pins = [f"onnxruntime=={OLD}; python_version >= '3.11'", "onnxruntime==1.23.2; python_version < '3.11'"]
    project = f'[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.10"\ndependencies = {json.dumps(pins)}\n'
    (folder / "pyproject.toml").write_text(project)
    for name in ("pylock.toml", "requirements.txt"):
        subprocess.run([find_uv_bin(), "export", "-q", "-o", name], cwd=folder, env=uv_environment(), check=True)
    kept = {tuple(path.stem.split("--")): path.read_text() for path in PINS.glob("*.txt")}
    return kept | {("uv", path.name): path.read_text() for path in sorted(folder.iterdir()) if path.is_file()}


def with_forest(repository):
    shutil.copytree(FOREST, repository.folder / "forest")
    entry = model("forest/model.onnx", 'inputs = "forest/inputs.npz"\nexpected = "forest/expected.npz"')
    repository.project.matrix(UNPINNED, model("scale.onnx"), entry)


def test_a_harmless_bump_passes_and_a_harmful_one_fails(repository, tmp_path_factory):
    with_forest(repository)
    repository.commit()
    repository.write({"requirements.txt": "onnxruntime==1.25.1\n"})
    report = repository.gate(0)
    assert [answer["answer"] for answer in report["answers"]] == ["baseline", "yes"]
    repository.write({"requirements.txt": f"onnxruntime=={NEW}\n"})
    comment = tmp_path_factory.mktemp("comment") / "said.md"
    report = repository.gate(1, "--comment", comment)
    assert report["answers"][1]["reasons"] == [{"model": "forest", "kind": "mismatch"}]
    said = comment.read_text()
    assert f"onnxruntime {OLD} becomes {NEW}, in requirements.txt" in said and "this change fails" in said
    assert f"orchestrate explain matrix.toml -r onnxruntime@{OLD} -r onnxruntime@{NEW}" in said


def test_a_finding_that_was_there_before_is_not_held_against_a_change(repository):
    with_forest(repository)
    repository.write({"requirements.txt": "onnxruntime==1.26.0\n"})
    repository.commit()
    repository.write({"requirements.txt": f"onnxruntime=={NEW}\n"})
    forest = repository.gate(0)["cells"][-1]
    assert (forest["version"], forest["kinds"], forest["known_kinds"]) == (NEW, ["mismatch"], ["mismatch"])


def test_an_unrelated_change_runs_nothing_even_where_the_base_has_moved_on(repository):
    repository.commit()
    repository.git("branch", "work")
    repository.write({"requirements.txt": f"onnxruntime=={NEW}\n"})
    repository.commit()
    repository.git("checkout", "-q", "work")
    repository.write({"notes.md": "Hello", "requirements.txt": f"# Pins\nflask==3.0\nONNXRuntime == {OLD}\n"})
    cache = repository.project.own_cache()
    repository.write({".gitignore": ".queue\n.cache\n"})
    report = repository.project.json("gate", "--base", "main", code=0)
    assert report["cells"] == [] and "has moved on" in report["gate"]["assumed"][0]
    assert not (cache / "envs").exists()


@pytest.mark.parametrize("kept", ["plain", "external", "lfs", "renamed"])
def test_a_changed_model_is_compared_with_its_old_self(repository, kept):
    saving = {"location": "scale.data"} if kept == "external" else {}
    if kept == "lfs":
        if not shutil.which("git-lfs"):
            pytest.skip("git-lfs is not installed")
        repository.git("lfs", "install", "--local")
        repository.git("lfs", "track", "*.onnx")
    scale(repository.folder / "scale.onnx", 2, **saving)
    repository.commit()
    path = repository.folder / ("scale-v2.onnx" if kept == "renamed" else "scale.onnx")
    repository.project.matrix(UNPINNED, model(path.name))
    scale(path, 2.5, **saving)
    old, new = repository.gate(1)["cells"]
    assert (old["target"], new["target"]) == (f"onnxruntime-{OLD}-cpu-before", f"onnxruntime-{OLD}-cpu")
    assert new["accuracy"]["max_rel_error"] == pytest.approx(0.25, rel=0.01)


def test_the_next_version_in_a_folder_is_compared_with_the_one_that_it_replaces(repository):
    (repository.folder / "scale.onnx").rename(repository.folder / "scale-v1.onnx")
    repository.project.matrix(UNPINNED, model("*.onnx"))
    repository.commit()
    (repository.folder / "scale-v1.onnx").unlink()
    scale(repository.folder / "scale-v2.onnx", 2.5)
    assert repository.gate(1)["gate"]["changes"] == ["scale-v2 is another file"]


def test_a_model_is_held_to_expected_outputs_that_change(repository):
    def expect(factor):
        np.savez(repository.folder / "y.npz", y=np.full(300, factor, "f"))

    np.savez(repository.folder / "x.npz", x=np.ones(300, "f"))
    expect(2)
    repository.project.matrix(UNPINNED, model("scale.onnx", 'inputs = "x.npz"\nexpected = "y.npz"'))
    repository.commit()
    expect(10)
    assert repository.gate(1)["gate"]["changes"] == ["scale has other test data or limits"]
    for factor, code in ((7, 1), (10, 0)):
        scale(repository.folder / "scale.onnx", factor)
        repository.gate(code)


def test_a_model_and_its_runtime_can_change_together(repository):
    """The new file does not load on the old release, and need not."""
    repository.write({"requirements.txt": "onnxruntime==1.21.0\n"})
    repository.commit()
    exported = onnx.load(repository.folder / "scale.onnx")
    exported.ir_version = 11
    onnx.save(exported, repository.folder / "scale.onnx")
    repository.write({"requirements.txt": f"onnxruntime=={NEW}\n"})
    assert [answer["answer"] for answer in repository.gate(0)["answers"]] == ["baseline", "yes"]


def test_a_new_model_and_a_changed_setting_are_judged(repository):
    repository.write({"requirements.txt": f"onnxruntime=={NEW}\n"})
    repository.commit()
    shutil.copy(FAULTS / "ort-fp16-layernorm-pair" / "model.onnx", repository.folder / "pair.onnx")
    repository.project.matrix(UNPINNED, model("*.onnx"))
    assert [(cell["model"], cell["status"]) for cell in repository.gate(1)["cells"]] == [("pair", "load_error")] * 2
    workaround = 'session_options = { disabled_optimizers = ["SimplifiedLayerNormFusion"] }\n'
    repository.project.matrix(UNPINNED + workaround, model("*.onnx"))
    repository.commit()
    repository.project.matrix(UNPINNED, model("*.onnx"))
    assert repository.gate(1)["gate"]["changes"] == ["onnxruntime has other settings"]


def test_a_range_with_no_lock_says_what_was_assumed(repository):
    repository.write({"requirements.txt": "onnxruntime>=1.20,<1.25\n"})
    repository.commit()
    assert "no lock file pins that" in repository.gate(0)["gate"]["assumed"][0]
    repository.write({"requirements.txt": "onnxruntime>=1.20,<1.27.1\n"})
    said = " ".join(repository.project.run("gate", "--base", "main", code=0).stdout.split())
    assert f"so {OLD}, the newest in that range, is assumed before" in said and f"{OLD} becomes {NEW}" in said


def test_a_lock_overrules_its_range_and_each_folder_is_its_own_comparison(repository, written):
    (repository.folder / "requirements.txt").unlink()
    lock = written["uv", "uv.lock"]
    repository.write({"uv.lock": lock, "other/requirements.txt": "onnxruntime==1.20.1"})
    repository.write({"pyproject.toml": '[project]\ndependencies = ["onnxruntime>=1.20"]'})
    repository.commit()
    repository.write({"uv.lock": lock.replace(OLD, NEW), "other/requirements.txt": "onnxruntime==1.21.0"})
    gate = repository.gate(0)["gate"]
    assert gate["changes"] == [
        f"onnxruntime {OLD} becomes {NEW}, in uv.lock",
        "onnxruntime 1.20.1 becomes 1.21.0, in other/requirements.txt",
    ]


def test_what_cannot_be_judged_is_refused(repository):
    def refused(*arguments):
        return repository.project.run("gate", "--base", *arguments, code=2).stderr

    repository.commit()
    assert 'no revision "mian"' in refused("mian")
    repository.write({"requirements.txt": "flask\nonnxruntime=1.27\n"})
    assert "requirements.txt, line 2" in refused("main")
    repository.write({"requirements.txt": "onnxrunt"})
    assert refusals(repository.gate(3)) == [("lost_pin", "requirements.txt")]


def refusals(report):
    return [(item["kind"], item["details"][0]) for item in report["gate"]["refused"]]


UNREAD = {
    "Dockerfile": "ARG ORT=VERSION\nRUN pip install onnxruntime==$ORT\n",
    "web/package.json": '{"dependencies": {"onnxruntime-node": "VERSION"}}',
    "App/App.csproj": '<PackageReference Include="Microsoft.ML.OnnxRuntime" Version="VERSION" />',
    "deploy.sh": "pip install onnxruntime==VERSION",
    "job.py": '# /// script\n# dependencies = ["onnxruntime==VERSION"]\n# ///\n',
    "gpu/requirements.txt": "onnxruntime-gpu==VERSION",
    "mac/requirements.txt": "onnxruntime==VERSION; sys_platform == 'sunos5'",
}
PROSE = {"README.md": "We use onnxruntime==VERSION.", "app.py": "import onnxruntime  # From VERSION on."}


def test_a_pin_that_was_not_tested_does_not_pass_until_it_is_ignored(repository, tmp_path_factory):
    def bump(version):
        repository.write({name: text.replace("VERSION", version) for name, text in (UNREAD | PROSE).items()})

    bump(OLD)
    repository.commit()
    bump(NEW)
    comment = tmp_path_factory.mktemp("comment") / "said.md"
    assert {name for _, name in refusals(repository.gate(3, "--comment", comment))} == {*UNREAD}
    assert "could not be judged" in comment.read_text()
    advice = re.search(r"(?s)\[gate]\s+ignore = \[.*?]", comment.read_text())[0]
    repository.project.matrix(UNPINNED, model("scale.onnx"), advice)
    repository.gate(0)


DOCKERFILE = "FROM python:3.11-slim\nARG RT\nRUN pip install -r requirements.txt numpy==2.2.6\n"
EXTRAS = '[project.optional-dependencies]\nprod = ["onnxruntime==%s"]\ncanary = ["onnxruntime==1.27.0"]\n'
BY_VARIABLE = {"Dockerfile": "RUN pip install onnxruntime==${RT}"}
# The files before, those that change, and whether that is tested, refused or of no concern.
LAYOUTS = {
    "other constraints": (
        {
            "requirements.txt": "-c c/a.txt\nonnxruntime",
            "c/a.txt": f"onnxruntime=={OLD}",
            "c/b.txt": f"onnxruntime=={NEW}",
        },
        {"requirements.txt": "-c c/b.txt\nonnxruntime"},
        "tested",
    ),
    "the release of another extra": ({"pyproject.toml": EXTRAS % OLD}, {"pyproject.toml": EXTRAS % NEW}, "tested"),
    "a range beside a list of oldest releases": (
        {"requirements.txt": "onnxruntime<1.25", "requirements-min.txt": f"onnxruntime=={OLD}"},
        {"requirements.txt": "onnxruntime<1.27.1"},
        "tested",
    ),
    "the list for documents": (
        {"requirements-docs.txt": "numpy==1.23.5"},
        {"requirements-docs.txt": "numpy==1.21.6"},
        None,
    ),
    "a container's Python": ({"Dockerfile": DOCKERFILE}, {"Dockerfile": DOCKERFILE.replace("11", "10")}, "refused"),
    "a container's command": ({"Dockerfile": DOCKERFILE}, {"Dockerfile": DOCKERFILE + "CMD serve"}, None),
    "a build argument": (BY_VARIABLE | {".env": f"RT={OLD}"}, {".env": f"RT={NEW}"}, "refused"),
    "a pin that a script drops": (
        {"a.sh": f"pip install onnxruntime=={OLD}"},
        {"a.sh": "pip install onnxruntime"},
        "refused",
    ),
    "another index": ({}, {"requirements.txt": f"--no-index\nonnxruntime=={OLD}"}, "refused"),
    "a pin lost elsewhere": ({"b/requirements.txt": f"onnxruntime=={OLD}"}, {"b/requirements.txt": "flask"}, "refused"),
    "a step's name": (
        {"ci.yml": "- name: Test onnxruntime\n- uses: a/b@v4.5"},
        {"ci.yml": "- name: Test onnxruntime\n- uses: a/b@v4.6"},
        None,
    ),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_change_is_tested_or_refused_unless_it_cannot_matter(repository, name):
    before, after, fate = LAYOUTS[name]
    repository.write(before)
    repository.commit()
    repository.write(after)
    report = repository.gate(3 if fate == "refused" else 0)
    assert {cell["version"] for cell in report["cells"]} == ({OLD, NEW} if fate == "tested" else set())


def test_nothing_passes_where_neither_side_can_be_installed(repository):
    repository.write({"requirements.txt": f"onnxruntime=={OLD}\nnumpy==1.19.0\n"})
    repository.commit()
    repository.write({"requirements.txt": f"onnxruntime=={NEW}\nnumpy==1.19.0\n"})
    assert "fails before this change too" in repository.gate(3)["cells"][1]["message"]


def test_an_added_model_passes_unless_it_may_replace_one(repository):
    repository.project.matrix(UNPINNED, model("*.onnx"))
    repository.commit()
    scale(repository.folder / "other.onnx", 5)
    repository.gate(0)
    (repository.folder / "scale.onnx").unlink()
    parsed(repository.folder / "other.onnx", "(float[3] x) => (float[3] z) { z = Neg(x) }")
    assert refusals(repository.gate(3)) == [("model_replaced", "other.onnx")]


def test_a_bump_of_numpy_is_judged_on_the_projects_own_packages(repository):
    repository.write({"requirements.txt": "onnxruntime==1.17.3\nnumpy==1.26.4\nflask==3.0.0\n"})
    repository.commit()
    repository.write({"requirements.txt": "onnxruntime==1.17.3\nnumpy==1.26.4\nflask==3.0.1\n"})
    assert repository.gate(0)["cells"] == []
    repository.write({"requirements.txt": "onnxruntime==1.17.3\nnumpy==2.2.6\nflask==3.0.0\n"})
    old, new = repository.gate(1)["cells"]
    assert (old["packages"]["numpy"], new["packages"]["numpy"], new["kinds"]) == ("1.26.4", "2.2.6", ["broken"])


def test_a_release_that_the_projects_python_cannot_install_is_broken(repository):
    repository.write({"requirements.txt": "onnxruntime==1.23.2\n", ".python-version": "3.10\n"})
    repository.commit()
    repository.write({"requirements.txt": f"onnxruntime=={NEW}\n"})
    old, new = repository.project.json("gate", "--base", "main")["cells"]
    if old["status"] == "env_error":
        pytest.skip("this machine has no Python 3.10")
    assert (old["python"][:4], new["kinds"], new["stage"]) == ("3.10", ["broken"], "install")


def test_a_small_old_fault_does_not_excuse_a_large_new_one(repository):
    def wrong_on(count):
        limit = np.float32(count - 0.5)
        graph = "(float[1] x) => (float[1] y) { low = Less(x, limit)  n = Neg(one)  y = Where(low, n, one) }"
        parsed(repository.folder / "scale.onnx", graph, limit=limit, one=np.ones(1, "f"))

    (repository.folder / "rows").mkdir()
    for number in range(20):
        np.savez(repository.folder / "rows" / f"{number}.npz", x=np.float32([number]), y=np.ones(1, "f"))
    repository.project.matrix(UNPINNED, model("scale.onnx", 'samples = "rows"'))
    wrong_on(1)
    repository.commit()
    wrong_on(15)
    repository.gate(1)
    wrong_on(1)
    repository.write({"requirements.txt": f"onnxruntime=={NEW}\n"})
    repository.gate(0)


def test_a_renamed_output_is_a_finding(repository):
    repository.commit()
    parsed(repository.folder / "scale.onnx", "(float[300] x) => (float[300] z) { z = Add(x, x) }")
    assert repository.gate(1)["cells"][1]["kinds"] == ["mismatch"]


def test_weights_that_git_does_not_hold_need_a_recorded_hash(repository):
    repository.write({".gitignore": ".queue\n*.onnx\n"})
    repository.commit()
    assert refusals(repository.gate(3)) == [("weights_unrecorded", "scale.onnx")]
    repository.project.run("lock", "matrix.toml", "--models", code=0)
    repository.commit()
    repository.gate(0)
    scale(repository.folder / "scale.onnx", 3)
    assert refusals(repository.gate(3)) == [("weights_stale", "scale.onnx")]
    repository.project.run("lock", "matrix.toml", "--models", code=0)
    assert refusals(repository.gate(3)) == [("weights_changed", "scale.onnx")]


def test_a_submodule_that_bumps_its_pin_is_not_passed(repository, tmp_path_factory):
    inner = Repository(type(repository.project)(tmp_path_factory.mktemp("inner")))
    inner.commit()
    repository.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", str(inner.folder), "vendor")
    repository.commit()
    inner.folder = repository.folder / "vendor"
    inner.write({"notes.md": "Hello"})
    inner.commit()
    repository.gate(0)
    inner.write({"requirements.txt": f"onnxruntime=={NEW}\n"})
    inner.commit()
    assert refusals(repository.gate(3)) == [("submodule", "vendor")]


def test_init_writes_the_release_that_the_project_pins(repository):
    (repository.folder / "matrix.toml").unlink()
    repository.write({"requirements.txt": "onnxruntime==1.21\n"})
    repository.project.run("init", code=0)
    assert 'versions = ["1.21.0", "latest"]' in (repository.folder / "matrix.toml").read_text()


@pytest.mark.parametrize("is_staged", [False, True])
def test_a_project_that_is_moved_keeps_its_old_pin(repository, is_staged):
    (repository.folder / "old").mkdir()
    for name in ("matrix.toml", "scale.onnx", "requirements.txt"):
        (repository.folder / name).rename(repository.folder / "old" / name)
    repository.commit()
    (repository.folder / "old").rename(repository.folder / "new")
    repository.write({"new/requirements.txt": f"onnxruntime=={NEW}\n"})
    repository.git("add", "-A") if is_staged else None
    gate = repository.project.json("gate", "new/matrix.toml", "--base", "main", code=0)["gate"]
    assert f"onnxruntime {OLD} becomes {NEW}, in new/requirements.txt" in gate["changes"]


def versions(name, text):
    data = text if isinstance(text, bytes) else text.encode()
    demands = read_pins(PurePosixPath(name), data, ["onnxruntime"]).demands
    return [str(demand.versions) for demand in demands if demand.name == "onnxruntime" and demand.holds_on("3.11")]


def test_each_kind_of_file_is_read_as_its_own_tool_wrote_it(written):
    assert len(written) == 7
    for (_, name), text in written.items():
        for saved in (text.encode(), text.replace("\n", "\r\n").encode("utf-8-sig"), text.encode("utf-16")):
            assert versions(name, saved) == [f"=={OLD}"], name


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("requirements.txt", "-e .\n./a\nonnxruntime-gpu==1\nOnnxRuntime[x]==1.27 # Why\n", ["==1.27"]),
        ("requirements.txt", "onnxruntime==1.23; python_version<'3.11'\nonnxruntime==1.27; os_name!=''", ["==1.27"]),
        ("requirements.txt", "./wheels/onnxruntime-1.27.0+cu12-cp311-cp311-linux_x86_64.whl", ["==1.27.0+cu12"]),
        ("pyproject.toml", '[dependency-groups]\na = [{include-group = "b"}, "onnxruntime~=1.24.0"]', ["~=1.24.0"]),
        ("pyproject.toml", '[tool.poetry.dependencies]\nonnxruntime = "^1.24"', ["<2.0,>=1.24"]),
        ("pyproject.toml", '[tool.poetry.dependencies]\nonnxruntime = "~1.24.1"', ["<1.25.0,>=1.24.1"]),
        (
            "pyproject.toml",
            '[tool.poetry.group.a.dependencies]\nonnxruntime = [{version="1.1", python="<3.11"}, {version="1.2"}]',
            ["==1.2"],
        ),
        (
            "pyproject.toml",
            '[tool.poetry.dependencies]\nonnxruntime = [{version="1.1", platform="darwin"}, '
            '{version="1.2", platform="linux"}]\nlib = {path = "../lib"}',
            ["==1.2"],
        ),
        (
            "pyproject.toml",
            '[project]\ndependencies = ["onnxruntime"]\n[tool.uv.sources]\n'
            'onnxruntime = {path = "onnxruntime-1.27.0-cp311-cp311-linux_x86_64.whl"}',
            ["==1.27.0"],
        ),
        (
            "pylock.toml",
            'lock-version = "1.0"\n[[packages]]\nname = "onnxruntime"\n'
            'archive = {path = "onnxruntime-1.27.0-cp311-cp311-linux_x86_64.whl"}',
            ["==1.27.0"],
        ),
        ("Pipfile.lock", '{"default": {"onnxruntime": {"version": "==1.27.0"}}}', ["==1.27.0"]),
    ],
)
def test_the_ways_to_pin(name, text, expected):
    assert versions(name, text) == expected


@given(st.data())
def test_a_damaged_pin_file_is_read_or_refused_with_its_name(written, data):
    tool, name = data.draw(st.sampled_from(sorted(written)))
    lines = [line for line in written[tool, name].splitlines(keepends=True) if not line.startswith("    {")]
    place = data.draw(st.integers(0, len(lines) - 1))
    other = data.draw(st.sampled_from([1, [], [1], {}, "", "onnxruntime", "(", True]))
    damaged = [*lines[:place], f"{lines[place].partition('=')[0]}= {json.dumps(other)}\n", *lines[place + 1 :]]
    for text in ("".join(damaged), "".join(lines)[: data.draw(st.integers(0, len("".join(lines))))]):
        try:
            assert all(versions(name, text)) or "onnxruntime" in text
        except MatrixError as error:
            assert str(error).startswith(f"{name}, ") and "line " in str(error)


@pytest.mark.parametrize(
    ("changed", "runs"), [("prep/deep.py", True), ("rows/a.txt", True), ("other.py", False), ("README.md", False)]
)
def test_a_model_runs_when_what_its_loader_reads_has_changed(repository, changed, runs):
    files = {
        "loader.py": "from prep import steps\ndef samples(): yield {'x': steps.feed()}\n",
        "prep/steps.py": "import glob, numpy\nfrom . import deep\nglob.glob('rows/*')\n"
        "def feed(): return numpy.ones(300, 'f')\n",
    }
    repository.write({**files, "prep/deep.py": "", changed: ""})
    repository.project.matrix(UNPINNED, model("scale.onnx", 'samples = "loader.py"'))
    repository.commit()
    repository.write({changed: "# another\n"})
    assert bool(repository.gate(0)["cells"]) == runs


@pytest.mark.parametrize(
    ("table", "code"),
    [
        ('[tool.pixi.dependencies]\nonnxruntime = "=={}"', 3),
        ('[tool.hatch.envs.default]\ndependencies = ["onnxruntime=={}"]', 3),
        ('[tool.pixi.pypi-dependencies]\nonnxruntime-gpu = {{ version = ">={}" }}', 3),
        ('[tool.ruff.per-file-ignores]\n"onnxruntime_backend.py" = ["E{}"]', 0),
        ('[tool.mine]\nversion = "{}"\nuntyped = ["onnxruntime.*"]', 0),
    ],
)
def test_a_pin_in_another_tools_table_is_refused(project, table, code):
    repository = Repository(project)
    repository.write({"pyproject.toml": table.format(OLD)})
    repository.commit()
    repository.write({"pyproject.toml": table.format(NEW)})
    assert len(repository.gate(code)["gate"]["refused"]) == bool(code)
