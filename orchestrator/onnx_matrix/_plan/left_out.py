"""The models and test data that a folder or a glob holds, and that no cell will use."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from onnx_matrix._plan.model_files import ModelSpec, matches, walked
from onnx_matrix._system.files import resolved_path
from onnx_matrix._system.text import one_line

_NAMED = 3
_BY_NAME = {
    r"^\._": "",
    r"^\..*\.onnx$": "a hidden file is run only when it is named",
    r"\.ort$": "an .ort file is run only when a path or glob ends in .ort",
    r"\.onnx\.(gz|zip|xz|bz2|zst|tar(\.\w+)?)$": "it is packed; unpack it",
    r"(\.(pt|pth|tflite|h5|keras|safetensors|gguf|engine|mlmodel|onnxtxt)|^saved_model\.pb)$": "it is not an ONNX file",
    r"^test_data_\d+\.npz$": "test data is read only from test_data_set_N folders; name it with samples",
}


def left_out(specs: Sequence[ModelSpec]) -> list[str]:
    """A warning for each reason."""
    local = [spec for spec in specs if os.path.isabs(spec.source) or os.path.exists(spec.source)]
    used = {os.path.normpath(spec.source) for spec in local}
    found: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for path, why in (*_unused_files(local), *_unused_data_sets(local)):
        if why and os.path.normpath(path) not in used:
            found[why][one_line(os.path.relpath(path, local[0].folder), 120)] = None
    return [
        f"Left out {', '.join([*names][:_NAMED])}{f' and {len(names) - _NAMED:,} more' * (len(names) > _NAMED)}: {why}."
        for why, names in found.items()
    ]


def _unused_files(specs: Sequence[ModelSpec]) -> Iterator[tuple[Path, str]]:
    for text, folder in dict.fromkeys((spec.entry.path, spec.folder) for spec in specs if not spec.alone):
        path = resolved_path(text, folder)
        for item in [path] if os.path.isdir(path) else matches(text, folder):
            for other in walked(item) if item.is_dir() else [item]:
                yield other, _why(other)


def _why(path: Path) -> str:
    if path.suffix.lower() in (".onnx", ".pb") and not path.name.startswith((".", "saved_")):
        return ""
    if not os.path.isdir(path):
        return next((why for pattern, why in _BY_NAME.items() if re.search(pattern, path.name.lower())), "")
    if not os.access(path, os.R_OK | os.X_OK):
        return "the folder cannot be read"
    holds_models = any(path.glob("*.onnx")) or any(path.glob("*/*.onnx"))
    return "a hidden or linked folder is searched only when it is named" if holds_models else ""


def _unused_data_sets(specs: Sequence[ModelSpec]) -> Iterator[tuple[Path, str]]:
    used = {path for spec in specs for path in (spec.inputs, *spec.data_sets)}
    bare = (spec for spec in specs if not (spec.entry.inputs or spec.entry.samples or spec.inputs or spec.data_sets))
    for folder in dict.fromkeys(Path(spec.source).parent for spec in bare):
        for path in (path for path in sorted(folder.glob("test_data_set_*/")) if path not in used):
            yield path, "it is not clear which model this test data is for; name it with inputs"
