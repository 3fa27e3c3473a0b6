import contextlib
import datetime
import json
import subprocess
import sys

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from samples import NEW, OLD, fault, model, one_op, runtime, saboteur
from test_misbehaviour import eventually


@contextlib.contextmanager
def cluster(project, workers, *flags):
    def dask(*arguments):
        command = [sys.executable, "-m", "dask", *arguments, "--host", "127.0.0.1", "--no-dashboard", *flags]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        processes.append(
            subprocess.Popen([*command, "--dashboard-address", "127.0.0.1:0"], env=project.environment, **quiet)
        )

    processes, file = [], project.folder / "scheduler.json"
    try:
        dask("scheduler", "--port", "0", "--scheduler-file", file)
        eventually(lambda: file.exists() and file.read_text().endswith("}"))
        address = json.loads(file.read_text())["address"]
        for _ in range(workers):
            dask("worker", address, "--no-nanny", "--nthreads", "1")
        yield address, processes
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_every_cell_arrives_once_although_a_worker_is_killed(project):
    models = [model(one_op(project.folder / f"slow{index}.onnx")) for index in range(8)]
    targets = runtime(NEW, extra=saboteur(project.folder)) + runtime(OLD) + runtime(OLD, extra='provider = "qnn"')
    project.matrix(targets, *models, fault("ort-fp16-function-attribute"), measure="latency = false\nprobe = false")
    with (
        cluster(project, 2) as (address, processes),
        project.start("matrix.toml", "--scheduler", address, "--worker-wait", 5, "--json") as run,
    ):
        eventually(lambda: len(list(project.folder.glob("results/runs/*/cell-*"))) >= 8 or run.poll() is not None, 200)
        processes[1].kill()
        out, err = run.communicate(timeout=200)
    cells = json.loads(out or pytest.fail(err))["cells"]
    assert [cell["status"] for cell in cells] == ["ok", "ok", "skipped"] * 8 + ["load_error", "ok", "skipped"]
    assert "no worker has" in cells[2]["message"] and cells[1]["accuracy"]["verdict"] == "match"


def test_tls_is_used_and_a_client_without_it_gets_a_message(project):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day).sign(
        key, hashes.SHA256()
    )
    pem, path = serialization.Encoding.PEM, project.folder / "all.pem"
    path.write_bytes(
        certificate.public_bytes(pem)
        + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    flags = [word for flag in ("--tls-ca-file", "--tls-cert", "--tls-key") for word in (flag, path)]
    project.matrix(runtime(OLD, NEW), model("builtin:cnn"), top="fail_on = []", measure="budget = 1")
    with cluster(project, 1, *flags, "--protocol", "tls") as (address, _):
        assert project.cells("--scheduler", address, *flags, code=0)[1]["latency"]["ratio"] > 0
        assert (
            "check the address and the TLS options" in project.run("matrix.toml", "--scheduler", address, code=2).stderr
        )


def test_a_lost_scheduler_is_no_finding(project):
    project.matrix(runtime(NEW), model("builtin:cnn"))
    with cluster(project, 0) as (address, [scheduler]), project.start("matrix.toml", "--scheduler", address) as run:
        eventually(lambda: list(project.folder.glob("results/runs/*/header.msgpack")))
        scheduler.kill()
        err = run.communicate(timeout=200)[1]
    assert run.returncode == 3 and "the scheduler was lost" in err and "Traceback" not in err
