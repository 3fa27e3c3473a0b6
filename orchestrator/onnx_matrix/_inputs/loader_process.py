"""Runs a user's loader: ``python THIS FILE FUNCTION``, maybe on the project's Python. It speaks the runner's protocol.

Each request gets some samples, pickled, as parts. The result is empty while there are more.
"""

from __future__ import annotations

import importlib.util
import os
import pickle
import re
import sys
import traceback
from collections.abc import Iterator, Mapping
from importlib.machinery import SourceFileLoader

import numpy as np

from onnx_matrix_schemas import wire

_BATCH_SAMPLES, _BATCH_BYTES = 64, 4 * 1024**2
_IN_ARRAYS = (str, bytes, int, float, list, np.generic, np.ndarray, type(None))


class _NotASample(TypeError):
    pass


def _plain(item: object) -> object:
    """So that the parent need not import the loader's libraries."""
    if isinstance(item, Mapping):
        return {_plain(key): _field(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return (list if isinstance(item, list) else tuple)(map(_plain, item))
    if item is None or type(item) in (bytes, int, float, bool):
        return item
    if isinstance(item, str):
        return str(item)
    array = np.asarray(item)
    if array.dtype.kind == "O" and not all(isinstance(value, _IN_ARRAYS) for value in array.flat):
        raise _NotASample(f"it gave a {type(item).__name__}; give arrays, numbers or text")
    return array


def _field(value: object) -> object:
    """Rows often carry more than the model takes, such as a path or a date."""
    try:
        return _plain(value)
    except TypeError:
        return str(value)


def _imported(path: str) -> object:
    """As a module with its own name, which multiprocessing needs to find its functions."""
    name = os.path.splitext(os.path.basename(path))[0]
    spec = importlib.util.spec_from_loader(name, SourceFileLoader(name, path))
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(name, module)
    spec.loader.exec_module(module)
    return module


def _replies(path: str, function: str) -> Iterator[wire.Message]:
    try:
        if callable(made := getattr(_imported(path), function, None)):
            made = made()
        if made is None:
            yield {"result": {"absent": True}}
            return
        count = size = 0
        for item in [made] if isinstance(made, Mapping) else made:
            content = pickle.dumps(_plain(item))
            yield {"part": {"data": content}}
            count, size = count + 1, size + len(content)
            if count == _BATCH_SAMPLES or size > _BATCH_BYTES:
                yield {"result": {}}
                count = size = 0
        yield {"result": {"ended": True}}
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
        # Any other error may quote a sample, which must reach no report. The terminal gets what is unquoted.
        is_about_code = isinstance(error, ImportError | NameError | SyntaxError | AttributeError | _NotASample)
        kind = "TypeError" if isinstance(error, _NotASample) else type(error).__name__
        said = str(error) if is_about_code else "its message is on stderr"
        unquoted = re.sub(r"""(?s)(?<!\w)(["']).*\1""", "[data]", str(error))
        sys.stderr.write("" if is_about_code else f"{os.path.basename(path)}: {kind}: {unquoted}\n")
        yield {"result": {"raised": [lines[-1] if lines else None, kind, said]}}


def main(path: str, function: str) -> None:
    # What the loader prints or reads must not get among the messages.
    with os.fdopen(os.dup(0), "rb") as requests, os.fdopen(os.dup(1), "wb") as channel:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        ours = os.path.dirname(os.path.realpath(__file__))
        sys.path[:] = [os.path.dirname(path), *(entry for entry in sys.path if entry != ours)]
        wire.receive(requests)
        for reply in _replies(path, function):
            sys.stdout.flush()
            wire.send(channel, reply)
            if "result" in reply and wire.receive(requests) is None:
                return


if __name__ == "__main__":
    main(*sys.argv[1:])
