"""On a Linux machine with no NVIDIA driver: the CUDA provider of each release must find all that it needs but that.

It installs about 12 GB.
"""

import re
import sys

from onnx_matrix._judge.evidence import Failure
from onnx_matrix._lab.lab import Lab
from onnx_matrix._lab.session import Case, Session
from onnx_matrix._models.builtin import builtin_path
from onnx_matrix._models.file import ModelFile
from onnx_matrix._plan.overrides import matrix_of
from onnx_matrix._plan.targets import Resolver
from onnx_matrix._progress import Progress
from onnx_matrix._text import one_line
from onnx_matrix_schemas.matrix import Measure

ONLY_THE_DRIVER = re.compile(r"libcuda\.so\.1: cannot open|CUDA driver version is insufficient")


def main() -> int:
    file = matrix_of(["builtin:cnn"], sys.argv[1:] or ["1.20", "1.24", "1.27", "latest"], ["gpu"])
    model, wrong = ModelFile.read("cnn", builtin_path("cnn")), 0
    with Lab(Measure(), Progress()) as lab:
        for target in Resolver(file, for_this_host=False).targets():
            try:
                with lab.start(target) as runner:
                    Session(runner, Case(model, target))
                said = "it started, so this machine has a driver"
            except Failure as failure:
                said = str(failure)
            found = ONLY_THE_DRIVER.search(said)
            wrong += not found
            print(f"{target.id}: {found[0] if found else one_line(said, 600)}", flush=True)
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
