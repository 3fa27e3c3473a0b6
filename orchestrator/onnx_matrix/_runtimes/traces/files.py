"""Opens a profile and picks its reader."""

from __future__ import annotations

from pathlib import Path

from onnx_matrix._runtimes.traces.events import Trace, TraceError
from onnx_matrix._runtimes.traces.openvino import read_openvino
from onnx_matrix._runtimes.traces.ort import read_ort
from onnx_matrix._runtimes.traces.qnn import read_qnn
from onnx_matrix._system import limits
from onnx_matrix._system.text import decoded


def text_of(path: Path) -> str:
    try:
        if path.stat().st_size > limits.TRACE_BYTES:
            raise TraceError("it is past the limit of 512 MiB for a profile; record fewer inferences")
        return decoded(path.read_bytes()).lstrip()
    except OSError as error:
        raise TraceError(f"it cannot be read ({error.strerror})") from None
    except UnicodeError as error:
        raise TraceError(str(error)) from None


def read_trace(path: Path) -> Trace:
    text = text_of(path)
    if text.startswith("{") and '"runs"' in text[:1000]:
        return read_openvino(text)
    if text.startswith(("[", "{")):
        return read_ort(text)
    if "Event Identifier" in text[:500]:
        return read_qnn(text)
    raise TraceError("it is neither ONNX Runtime's JSON profile nor QNN's CSV")
