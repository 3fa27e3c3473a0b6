"""What onnx-matrix must know to install tract, and to print code for it."""

from pathlib import Path

from onnx_matrix.plugins import Packaging, RuntimeKind, Settings, Where

_SNIPPET = """\
import tract

model = tract.onnx().load({path!r})
names = [model.input_name(index) for index in range(model.input_count())]
runnable = model.into_model().into_runnable()


def run(feed):
    return [tensor.to_numpy() for tensor in runnable.run([feed[name] for name in names])]"""


class Tract(RuntimeKind):
    name = "tract"
    packaging = Packaging("tract", oldest="0.23")  # Earlier releases have another Python API.
    adapter = Path(__file__).with_name("adapter.py")

    def snippet(self, where: Where, settings: Settings, path: str) -> str:
        return _SNIPPET.format(path=path)
