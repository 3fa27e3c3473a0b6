"""Started as ``python -I FOLDER/onnx_matrix_runner/__main__.py PARENT_PID [SIDE_FOLDER]``."""

import faulthandler
import gc
import os
import sys


def main() -> None:
    # Native libraries print to descriptor 1, so the channel moves away before any of them loads.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    faulthandler.enable()
    # Imports make many objects that stay, and a runner starts many times.
    gc.disable()
    sys.path.insert(0, os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    sys.path.extend(sys.argv[2:])

    from onnx_matrix_runner.lifetime import die_with_parent

    die_with_parent(int(sys.argv[1]))

    from onnx_matrix_runner.server import Server

    gc.freeze()
    gc.enable()
    Server(requests, replies).serve()
    # Some drivers crash in their exit handlers, and the results are already sent.
    os._exit(0)


if __name__ == "__main__":
    main()
