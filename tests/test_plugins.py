import os
import subprocess
import sys
from pathlib import Path

import pytest

import onnx_matrix
from onnx_matrix.plugins import assert_conforms
from samples import NEW, OLD, OPENVINO, model, one_op, runtime

EXAMPLE = Path(__file__).parent.parent / "examples" / "onnx-matrix-tract"
TRACT = "0.23.9"
BARE = """
from pathlib import Path
from onnx_matrix.plugins import Packaging, RuntimeKind

class Kind(RuntimeKind):
    name, packaging, adapter = "bare", Packaging("tract", "0.23"), Path(__file__).with_name("bare_adapter.py")
"""


def on_the_path(project, folder):
    project.environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))


def plug_in(project, name, source, adapter=""):
    site = project.folder / "site"
    info = site / f"{name}_plugin-1.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}-plugin\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[onnx_matrix.runtimes]\n{name} = {name}_plugin:Kind\n")
    (site / f"{name}_plugin.py").write_text(source)
    (site / f"{name}_adapter.py").write_text(adapter)
    on_the_path(project, site)


def tracts_adapter(old, new):
    text = (EXAMPLE / "onnx_matrix_tract" / "adapter.py").read_text()
    assert old in text
    return text.replace(old, new)


def test_the_example_is_compared_timed_and_conforms_although_the_product_never_names_it(project):
    site = project.folder / "site"
    subprocess.run([sys.executable, "-m", "uv", "pip", "install", "-q", "--target", site, EXAMPLE], check=True)
    on_the_path(project, site)
    report = project.json("builtin:cnn", "-r", "onnxruntime@1.24", "-r", "tract@0.23", "--quick")
    cell = report["cells"][1]
    assert (cell["runtime"], cell["accuracy"]["verdict"], cell["operators"]) == ("tract", "match", None)
    assert cell["latency"]["ratio"] > 0 and report["answers"][1]["evidence"]["probes"] > 5
    assert "conforms" in project.run("conform", f"tract@{TRACT}", code=0).stdout
    sources = Path(onnx_matrix.__file__).parents[2].glob("[ors]*/onnx_matrix*/**/*.py")
    assert [path for path in sources if " tract" in path.read_text("utf-8").lower()] == []


@pytest.mark.slow
@pytest.mark.parametrize("name", [f"onnxruntime@{OLD}", f"openvino@{OPENVINO}", "windowsml@1.27.1"])
def test_the_built_in_runtimes_conform(name):
    if "windows" in name and sys.platform != "win32":
        pytest.skip("windowsml runs only on Windows")
    assert_conforms(name)


def test_an_adapter_that_would_give_false_timings_does_not_conform(project):
    lazy = tracts_adapter("functools.partial(self._runnable.run,", "functools.partial(list,")
    plug_in(project, "bare", BARE, lazy.replace("in returned]", "in self._runnable.run(returned)]"))
    failed = [item["duty"] for item in project.json("conform", f"bare@{TRACT}", code=1)["duties"] if item["problem"]]
    assert failed == ["does the inference inside the timed call"]


def test_pin_and_explain_need_no_optional_part(project):
    wrong = tracts_adapter("tensor.to_numpy()", f'tensor.to_numpy() + (tract.version() == "{TRACT}")')
    plug_in(project, "bare", BARE, wrong)
    project.matrix(runtime("0.23.8", TRACT, name="bare"), model(one_op(project.folder / "neg.onnx")))
    assert project.cells(code=1)[1]["kinds"] == ["mismatch"]
    [found] = project.json("explain", "matrix.toml")["findings"]
    assert (found["last_good"], found["first_bad"]) == ("0.23.8", TRACT)
    assert project.json("pin", "matrix.toml", "--up-to", TRACT)["pins"][0]["version"] == "0.23.8"


def test_a_plug_in_that_does_not_load_is_named_and_stops_nothing_else(project):
    plug_in(project, "bad", "import absent_module")
    plug_in(project, "quitter", "raise SystemExit(7)")
    plug_in(project, "openvino", BARE)
    project.matrix(runtime(NEW), runtime("1", name="bad"), model("builtin:cnn"))
    report = project.json("matrix.toml", code=3)
    sound, bad = report["cells"]
    assert (sound["status"], bad["status"]) == ("ok", "env_error")
    assert "No module named 'absent_module'); mend or uninstall bad-plugin" in bad["message"]
    assert [text.split('"')[1] for text in report["warnings"]] == ["openvino", "quitter"]


def test_a_device_that_a_plug_in_lacks_is_refused(project):
    plug_in(project, "bare", BARE)
    assert "bare has no npu" in project.run("builtin:cnn", "-r", "bare", "-d", "npu", code=2).stderr
