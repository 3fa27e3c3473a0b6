"""PEER_MODELS=a.onnx:b.onnx PEER_OUT=dir nox -f noxfile.py --envdir DIR [-R]"""

import os

import nox

nox.options.default_venv_backend = "uv"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
SPECS = [f"onnxruntime=={v}" for v in ("1.24.4", "1.25.1", "1.26.0", "1.27.0")] + ["openvino==2026.5.1"]


@nox.session(python="3.11")
@nox.parametrize("spec", SPECS, ids=SPECS)
def bench(session, spec):
    # --no-deps leaves out openvino-telemetry, which "import openvino" would otherwise use
    session.install(spec, "numpy==2.4.6", *(["--no-deps"] if "openvino" in spec else []))
    for model in os.environ["PEER_MODELS"].split(os.pathsep):
        session.run("python", "worker.py", spec, model)


@nox.session(python="3.11")
def report(session):
    session.install("numpy==2.4.6")
    session.run("python", "report.py", *SPECS)
