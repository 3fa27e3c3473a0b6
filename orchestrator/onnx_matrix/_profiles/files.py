"""Opens a profile and picks its reader."""

from __future__ import annotations

import codecs
from pathlib import Path

from onnx_matrix import _limits
from onnx_matrix._profiles.events import Trace, TraceError
from onnx_matrix._profiles.openvino import read_openvino
from onnx_matrix._profiles.ort import read_ort
from onnx_matrix._profiles.qnn import read_qnn


def text_of(path: Path) -> str:
    try:
        if path.stat().st_size > _limits.TRACE_BYTES:
            raise TraceError("it is past the limit of 512 MiB for a profile; record fewer inferences")
        data = path.read_bytes()
    except OSError as error:
        raise TraceError(f"it cannot be read ({error.strerror})") from None
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if wide else "utf-8-sig", errors="replace").lstrip()


def read_trace(path: Path) -> Trace:
    text = text_of(path)
    if text.startswith("{") and '"runs"' in text[:1000]:
        return read_openvino(text)
    if text.startswith(("[", "{")):
        return read_ort(text)
    if "Event Identifier" in text[:500]:
        return read_qnn(text)
    raise TraceError("it is neither ONNX Runtime's JSON profile nor QNN's CSV")
