"""Company networks, and users' own settings. Every server here is local."""

import contextlib
import datetime
import functools
import http.server
import ipaddress
import ssl
import subprocess
import sys
import threading
import urllib.request  # noqa: F401 - It cannot be imported once the platform is changed.
import uuid
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from onnx_matrix._envs.index_settings import uv_environment
from samples import NEW, OLD, model, one_op, runtime, wheel

CNN, PEM = model("builtin:cnn"), serialization.Encoding.PEM


def issued(subject, key, issuer, issuers_key, extension):
    names = [x509.Name.from_rfc4514_string(f"CN={name}") for name in (issuer, subject)]
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(*names, key.public_key(), x509.random_serial_number(), now - day, now + day)
    return builder.add_extension(extension, True).sign(issuers_key, hashes.SHA256()).public_bytes(PEM)


class Files(http.server.SimpleHTTPRequestHandler):
    def end_headers(self):
        self.send_header("X-Repo-Commit", "a" * 40)  # The hub's client asks for these two.
        self.send_header("ETag", '"one"')
        super().end_headers()

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def served_over_tls(folder):
    """Yields the address. The authority's certificate is left in the folder."""
    authority, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    (folder / "ca.pem").write_bytes(issued("ours", authority, "ours", authority, x509.BasicConstraints(True, None)))
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    private = key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (folder / "server.pem").write_bytes(issued("index", key, "ours", authority, address) + private)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "server.pem")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Files, directory=folder)) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"https://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def test_an_index_with_its_own_authority_needs_no_flag(project):
    project.own_cache()
    for name, version in (("onnxruntime", "9.0.0+cu12"), ("msgpack", "1.0")):
        (project.folder / "simple" / name).mkdir(parents=True)
        wheel(project.folder / "simple" / name, name, version, {})
    project.matrix(runtime("latest"), CNN)
    project.environment = {
        k: v for k, v in project.environment.items() if not k.startswith(("UV_", "PIP_", "SSL_", "REQ"))
    }
    settings = project.folder / "pip.conf"
    project.environment.update(PIP_CONFIG_FILE=str(settings), UV_HTTP_RETRIES="0", UV_NO_CACHE="1")
    with served_over_tls(project.folder) as address:
        settings.write_text(f"[global]\nindex-url = {address}/simple\n")
        assert "certificate" in project.json("plan", code=3)["targets"][0]["error"].lower()
        settings.write_text(f"{settings.read_text()}cert = ca.pem\n")
        assert project.json("plan", code=0)["targets"][0]["version"] == "9.0.0+cu12"


def test_uv_is_told_to_use_the_systems_certificates(monkeypatch):
    for name in ("UV_SYSTEM_CERTS", "UV_NATIVE_TLS"):
        monkeypatch.delenv(name, raising=False)
    assert uv_environment()["UV_SYSTEM_CERTS"] == "1"


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere no variable adds to the system's certificates")
def test_a_hub_with_its_own_authority_gives_a_pull_requests_file(project):
    name = f"us/{uuid.uuid4().hex}"  # A file is fetched only once for each cache.
    (folder := project.folder / name / "resolve/refs/pr/3/onnx").mkdir(parents=True)
    one_op(folder / "model.onnx")
    with served_over_tls(project.folder) as address:
        trusted = {"HF_ENDPOINT": address, "HF_HOME": str(project.folder / "hf"), "SSL_CERT_FILE": "ca.pem"}
        project.run("builtin:cnn", "-r", NEW, "--check-only", code=0)
        project.environment |= trusted
        assert (
            project.json(f"hf://{name}@refs/pr/3/onnx/model.onnx", "-r", NEW, "--check-only", code=0)["cells"][0][
                "status"
            ]
            == "ok"
        )


def test_a_users_uv_toml_chooses_where_packages_come_from_but_not_which(project):
    project.own_cache()
    (project.folder / "uv" / "wheels").mkdir(parents=True)
    wheel(project.folder / "uv" / "wheels", "onnxruntime", "9.0.0", {})
    (project.folder / "uv" / "uv.toml").write_text(
        'find-links = ["wheels"]\nresolution = "lowest"\nexclude-newer = "2020-01-01"\n'
        'override-dependencies = ["onnxruntime==1.20.1"]\n[pip]\nno-deps = true\n'
    )
    project.environment["XDG_CONFIG_HOME"] = project.environment["APPDATA"] = str(project.folder)
    project.environment["PIP_CONFIG_FILE"] = "nul" if sys.platform == "win32" else "/dev/null"
    project.environment.pop("PIP_FIND_LINKS", None)
    project.matrix(runtime("1.24", "9"), CNN)
    old, own = project.json("plan", code=0)["targets"]
    assert (old["packages"]["onnxruntime"], "numpy" in old["packages"], own["version"]) == (OLD, True, "9.0.0")


def test_macos_has_the_newest_releases(project):
    assert project.json("plan", "builtin:cnn", "-r", NEW, "--platform", "macos", code=0)["targets"][0]["version"] == NEW


@pytest.mark.parametrize("place", [".config/pip", "Library/Application Support/pip", ".pip"])
def test_pips_settings_are_found_on_macos(monkeypatch, tmp_path, place):
    (tmp_path / place).mkdir(parents=True)
    (tmp_path / place / "pip.conf").write_text("[global]\nproxy = http://127.0.0.1:9\n")
    for name in ("PIP_CONFIG_FILE", "HTTPS_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(Path, "home", lambda: tmp_path)
    monkeypatch.setattr(sys, "platform", "darwin")
    assert uv_environment()["HTTPS_PROXY"] == "http://127.0.0.1:9"


def test_a_wheel_with_a_local_version_runs_and_can_be_the_baseline(project):
    real = project.folder / "real"
    subprocess.run(
        [sys.executable, "-m", "uv", "pip", "install", "-q", "--no-deps", "--target", real, f"onnxruntime=={NEW}"],
        check=True,
    )
    built = wheel(project.folder, "onnxruntime", f"{NEW}+cu12", {"real.pth": f"{real}\n"})
    own = f'[[runtime]]\nname = "ort"\npackages = ["{built.name}", "numpy"]\n'
    project.matrix(runtime(OLD), own, CNN, top=f'baseline = "ort@{NEW}"')
    old, local = project.cells(code=0)
    assert (local["target"], old["baseline"]) == (f"onnxruntime-{NEW}+cu12-cpu",) * 2
