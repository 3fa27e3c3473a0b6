"""On Linux: with the libraries that the runner loads first, each release's CUDA provider lacks nothing but the driver.

It needs no GPU, and installs about 12 GB.
"""

import os
import re
import subprocess
import sys

from onnx_matrix._envs.venvs import Environments
from onnx_matrix._plan.overrides import matrix_of
from onnx_matrix._plan.targets import Resolver
from onnx_matrix._system.progress import Progress


def main() -> int:
    file = matrix_of(["builtin:cnn"], sys.argv[1:] or ["1.20", "1.24", "1.27", "latest"], ["gpu"])
    lacking = set()
    for target in Resolver(file, for_this_host=False).targets():
        [site] = Environments(Progress()).get(target.recipe).python.parents[1].glob("lib/*/site-packages")
        patterns = target.kind.setup(target.where, target.settings)["libraries"]
        first = " ".join(str(path) for pattern in patterns for path in sorted(site.glob(pattern)))
        provider = site / "onnxruntime/capi/libonnxruntime_providers_cuda.so"
        # The loader itself is asked, since 1.20 and 1.21 crash as they start without a driver.
        said = subprocess.check_output(["ldd", provider], env={"PATH": os.defpath, "LD_PRELOAD": first}, text=True)
        own = set(re.findall(r"(\S+) => not found", said))
        print(f"{target.id} lacks {', '.join(sorted(own)) or 'nothing'}", flush=True)
        lacking |= own
    return int(bool(lacking - {"libcuda.so.1"}))


if __name__ == "__main__":
    sys.exit(main())
