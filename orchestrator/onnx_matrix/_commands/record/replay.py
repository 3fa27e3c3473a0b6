"""Writes the folder that replays a recording: each model, its calls, and the matrix."""

from __future__ import annotations

import json
import re
import shutil
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from packaging.version import Version

from onnx_matrix._commands.record.homes import home_of
from onnx_matrix._commands.record.spooled import Use, uses_in
from onnx_matrix._models.graph import read_graph
from onnx_matrix._models.samples import RECORDING_MARK
from onnx_matrix._system.errors import BadInput
from onnx_matrix._system.files import write_atomic
from onnx_matrix._system.toml_text import assignments

_HEADER = """\
# Replays a recorded application. The folders beside this file hold its real inputs.
# To judge a model by its task, add an agreement, such as:
#   agreement = { metric = "label", at_least = 0.99 }
"""


def write_replay(spool: Path, staged: Path, out: Path, notes: list[str]) -> dict[str, int]:
    """Return the count of calls that were kept of each model. Each folder is made in ``staged``, so it comes whole."""
    shutil.rmtree(staged, ignore_errors=True)
    staged.mkdir()
    uses, counts, models = uses_in(spool), dict[str, int](), []
    names = list[str]()
    for use in uses:
        home = home_of(use, out)
        names.append(name := _free_name(Path(use.path or home or "model"), names))
        try:
            if use.left_out and not use.calls:
                raise BadInput(use.left_out)
            file, inputs = _write_model(use, staged / name, has_a_home=home is not None)
        except (BadInput, FileNotFoundError) as error:
            shutil.rmtree(staged / name, ignore_errors=True)
            why = f"it was not recorded: {error}"
            why = why.replace(str(use.copy), name) if use.copy.name else why
            notes.append(f"{use.path or name} is in the matrix as not tested, since {why}")
            models.append(_table("model", {"name": name, "path": home or use.path or name, "not_tested": why}))
            continue
        use.unlike += [f"some calls were left out, since {use.left_out}"] if use.left_out else []
        use.unlike += [] if use.calls else ["the application never called it, so its inputs are generated"]
        notes += [f"{name}: {text}" for text in use.unlike]
        counts[name] = _write_calls(use, staged / name / "calls", inputs)
        if (out / name / "calls" / RECORDING_MARK).exists():  # From a recording that was stopped.
            (out / name).replace(staged / f".{name}")
        (staged / name).replace(out / name)
        shared = _shared_settings([other for other in uses if other.entry == use.entry])
        own = {
            table: {key: value for key, value in values.items() if key not in shared[table]}
            for table, values in use.settings.items()
        }
        models.append(
            _table(
                "model",
                {"name": name, "path": home or f"{name}/{file}", "samples": use.calls and f"{name}/calls", **own},
            )
        )
    if models:
        write_atomic(out / "matrix.toml", "\n".join([_HEADER, *_runtime_tables(uses), *models]).encode())
    return counts


def _free_name(path: Path, taken: list[str]) -> str:
    parts = [path.stem, *(parent.name for parent in path.parents)]
    stem = next((part for part in parts if part.lower() not in ("model", "onnx", "", "..")), "model")
    if "snapshots" in parts and re.fullmatch("[0-9a-f]{40}", stem):
        stem = parts[parts.index("snapshots") + 1].rpartition("--")[2]
    stem = re.sub(r"[^\w.-]+", "_", stem).strip(".")[:80] or "model"
    names = (stem if number == 1 else f"{stem}-{number}" for number in range(1, len(taken) + 4))
    return next(name for name in names if name.lower() not in {"results", "matrix.toml", *map(str.lower, taken)})


def _write_model(use: Use, folder: Path, has_a_home: bool) -> tuple[str, set[str] | None]:
    """Return the file's name, and its inputs where they can be read. Only a model with no home is copied."""
    folder.mkdir()
    with use.copy.open("rb") as file:
        if file.read(8)[4:] == b"ORTM":
            if not has_a_home:
                shutil.copyfile(use.copy, folder / "model.ort")
            return "model.ort", None
    graph = read_graph(use.copy if has_a_home else Path(shutil.copyfile(use.copy, folder / "model.onnx")))
    if not has_a_home:
        for location in graph.external_files:
            if not (folder / location).resolve().is_relative_to(folder.resolve()):
                raise BadInput(f"its external data, {location}, lies outside its folder")
            (folder / location).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(Path(use.path).parent / location, folder / location)
    return "model.onnx", {port.name for port in graph.proto.graph.input}


def _write_calls(use: Use, folder: Path, inputs: set[str] | None) -> int:
    folder.mkdir()
    calls = use.sample()
    for number, call in enumerate(calls, 1):
        # numpy.savez takes no array that is called "file".
        with zipfile.ZipFile(folder / f"{number:04}.npz", "w") as archive:
            for name, array in call.feed().items():
                if inputs is None or name in inputs:
                    with archive.open(f"{name}.npy", "w") as member:
                        np.save(member, array)
    facts = {"from": use.path, "versions": sorted(use.versions), "unlike": use.unlike}
    write_atomic(folder / RECORDING_MARK, json.dumps(facts).encode())
    return len(calls)


def _shared_settings(uses: list[Use]) -> dict[str, dict[str, Any]]:
    return {
        table: {
            key: value for key, value in values.items() if all(use.settings[table].get(key) == value for use in uses)
        }
        for table, values in uses[0].settings.items()
    }


def _runtime_tables(uses: list[Use]) -> list[str]:
    tables = []
    entries = list({json.dumps(use.entry): use.entry for use in uses}.values())
    for number, entry in enumerate(entries, 1):
        own = [use for use in uses if use.entry == entry]
        versions = sorted({version for use in own for version in use.versions}, key=Version)
        lists = {key: [*dict.fromkeys(item for use in own for item in use.lists.get(key, ()))] for key in own[0].lists}
        label = f"use-{number}" if [other["name"] for other in entries].count(entry["name"]) > 1 else None
        keys = {**entry, "versions": [*versions, "latest"], "label": label, **lists, **_shared_settings(own)}
        # The runner needs 3.10.
        keys["python"] = keys.get("python") if Version(keys.get("python", "0")) >= Version("3.10") else None
        tables.append(_table("runtime", keys))
    return tables


def _table(name: str, keys: dict[str, Any]) -> str:
    return "\n".join([f"[[{name}]]", *assignments({key: value for key, value in keys.items() if value}), ""])
