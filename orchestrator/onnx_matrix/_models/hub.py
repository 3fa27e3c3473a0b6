"""Models on the Hugging Face Hub. Once fetched, one needs no network."""

from __future__ import annotations

import os
import shutil
import uuid
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from onnx_matrix._models.graph import read_graph
from onnx_matrix._models.sources import hub_address
from onnx_matrix._system.errors import BadInput
from onnx_matrix._system.files import cache_folder, safe_name
from onnx_matrix._system.progress import Progress
from onnx_matrix._system.text import one_line, scrub


def hub_path(source: str, progress: Progress) -> Path:
    """A model comes with its external data."""
    address = hub_address(source)
    assert address
    repo = address["repo"]
    revision = address["revision"] and unquote(address["revision"])
    file = PurePosixPath(address["file"])
    root = cache_folder("hub") / safe_name(f"{repo}@{revision or 'main'}")

    def fetched(name: PurePosixPath) -> Path:
        if ".." in name.parts or name.is_absolute():
            raise BadInput(f"{source}: {name} is outside the repository")
        if not (root / name).exists():
            progress.status(f"fetching {repo}/{name}")
            _fetch(repo, revision, str(name), root / name)
        return root / name

    path = fetched(file)
    if path.suffix == ".onnx":
        for location in read_graph(path).external_files:
            fetched(file.parent / location)
    return path


def _fetch(repo: str, revision: str | None, name: str, destination: Path) -> None:
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    import truststore
    from huggingface_hub import hf_hub_download

    truststore.inject_into_ssl()
    try:
        blob = Path(hf_hub_download(repo, name, revision=revision)).resolve()
    except Exception as error:
        said = one_line(scrub(str(error)), 300)
        raise BadInput(
            f"hf://{repo}/{name} could not be fetched: {said}; check the name, network and HF_TOKEN"
        ) from error
    finally:
        truststore.extract_from_ssl()  # A program that calls us keeps its own ssl.
    # The hub's cache is made of symlinks, and runtimes refuse external data behind one.
    destination.parent.mkdir(parents=True, exist_ok=True)
    temporary = destination.with_name(f".{uuid.uuid4().hex[:12]}.tmp")
    try:
        # onnx also refuses external data that has a second hard link.
        if destination.suffix != ".onnx":
            raise OSError
        os.link(blob, temporary)
    except OSError:
        shutil.copyfile(blob, temporary)
    temporary.replace(destination)
