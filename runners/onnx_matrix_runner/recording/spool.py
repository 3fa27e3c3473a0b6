"""Keeps a bounded sample of calls on disk. Each is written at once, as a process may end without warning."""

from __future__ import annotations

import collections
import contextlib
import functools
import hashlib
import heapq
import inspect
import json
import os
import random
import shutil
import sys
import threading
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass
class _Sampler:
    """What one process has kept of one model. The calls with the highest draws are a uniform sample of all."""

    folder: str
    draws: random.Random = field(default_factory=lambda: random.Random(0))
    lock: Any = field(default_factory=threading.Lock)
    shapes: set[object] = field(default_factory=set)
    kept: list[tuple[float, str, int]] = field(default_factory=list)
    count: int = 0
    size: int = 0


class Spool:
    def __init__(self, folder: str, calls: int, shapes: int, size: int) -> None:
        self._folder, self._calls, self._shapes, self._size = folder, calls, shapes, size
        self._samplers: dict[tuple[int, str], _Sampler] = {}
        self._said: set[str] = set()
        self._read_lately: collections.deque[Any] = collections.deque(maxlen=64)
        sys.addaudithook(self._on_audit)

    @contextlib.contextmanager
    def harmless(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.note(f"something was not recorded ({type(error).__name__}: {error})")

    def note(self, text: str) -> None:
        if text not in self._said and len(self._said) < 20:
            self._said.add(text)
            with contextlib.suppress(OSError):
                _write(os.path.join(self._folder, f"{uuid.uuid4().hex}.note"), text.encode(errors="replace"))

    def after(self, owner: Any, name: str, watcher: Callable[..., object]) -> None:
        """Call ``watcher(result, *arguments)`` when the method has succeeded."""
        self.around(owner, name, lambda *given, **named: lambda result: watcher(result, *given, **named))

    def around(self, owner: Any, name: str, watcher: Callable[..., Callable[[Any], object] | None]) -> None:
        """Call ``watcher(*arguments)`` first, and what it returns on success. The class stays the same class."""
        if not (method := getattr(owner, name, None)):
            return

        @functools.wraps(method)
        def watched(*arguments: Any, **keywords: Any) -> Any:
            finish = None
            with self.harmless():
                finish = watcher(*arguments, **keywords)
            result = method(*arguments, **keywords)
            with self.harmless():
                if finish:
                    finish(result)
            return result

        with contextlib.suppress(ValueError, TypeError):
            watched.__dict__["__signature__"] = inspect.signature(method)
        setattr(owner, name, watched)

    def described(self, source: dict[str, str], version: str, entry: dict[str, Any], **more: Any) -> dict[str, Any]:
        from importlib import metadata  # Slow to import, and only a process that loads a model needs it.

        pins = []
        for name in ("numpy", "protobuf") if entry["name"] == "onnxruntime" else ("numpy",):
            with contextlib.suppress(metadata.PackageNotFoundError):
                pins.append(f"{name}=={metadata.version(name)}")
        lists = more.pop("lists", {})
        lists["packages"] = [*pins, *lists.get("packages", ())]
        python = "{}.{}".format(*sys.version_info)
        return {"model": source, "version": version, "entry": {**entry, "python": python}, "lists": lists, **more}

    def opened(self, session: str) -> None:
        """So that one which is never called is known all the same."""
        self._sampler(session)

    def _on_audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(arguments[0], (str, os.PathLike)):
            self._read_lately.append(arguments[0])

    def _read_from(self, content: bytes) -> str:
        """The file that these bytes came from, where the application has just read it."""
        for path in reversed(list(self._read_lately)):
            with contextlib.suppress(OSError):
                is_ours = os.fspath(path).startswith(self._folder)
                if not is_ours and os.path.isfile(path) and os.path.getsize(path) == len(content):
                    with open(path, "rb") as file:
                        if file.read() == content:
                            return str(os.path.abspath(path))
        return ""

    def leave_out(self, session: str, why: str) -> None:
        """A call that cannot be kept."""
        path = os.path.join(self._sampler(session).folder, "left-out")
        if not os.path.exists(path):
            _write(path, why.encode(errors="replace"))

    def model(self, source: Any) -> dict[str, str]:
        """Copy it now: it may be a temporary file."""
        path = "" if isinstance(source, (bytes, bytearray)) else os.path.abspath(os.fsdecode(source))
        stamp = repr((path, os.stat(path).st_size, os.stat(path).st_mtime_ns)).encode() if path else source
        copy = os.path.join(self._folder, hashlib.sha256(stamp).hexdigest() + ".model")
        if not os.path.exists(copy):
            partial = f"{copy}.{uuid.uuid4().hex}"
            if path:
                shutil.copyfile(path, partial)
            else:
                _write(partial, source)
            os.replace(partial, copy)
        return {"copy": copy, "path": path or self._read_from(source)}

    def call(self, session: str, feed: dict[str, Any]) -> None:
        """``session`` is JSON that describes the model and its settings."""
        sampler = self._sampler(session)
        shape = tuple(sorted((name, array.shape) for name, array in feed.items()))
        size = sum(array.nbytes for array in feed.values())
        with sampler.lock:
            sampler.count += 1
            draw, is_new = sampler.draws.random(), shape not in sampler.shapes
            if is_new and (len(sampler.shapes) >= self._shapes or sampler.size + size > self._size):
                is_new = False
                self.note("a model met more shapes than the limits of a recording hold; the rest are only sampled")
            is_full = len(sampler.kept) >= self._calls or sampler.size + size > self._size
            if not is_new and is_full and not (sampler.kept and draw > sampler.kept[0][0]):
                return
            path = os.path.join(sampler.folder, f"{sampler.count}.call")
            _write(path, *_encoded(feed, draw))
            sampler.size += size
            if is_new:
                sampler.shapes.add(shape)
                return
            heapq.heappush(sampler.kept, (draw, path, size))
            while sampler.kept and (len(sampler.kept) > self._calls or sampler.size > self._size):
                _, dropped, freed = heapq.heappop(sampler.kept)
                sampler.size -= freed
                os.remove(dropped)

    def _sampler(self, session: str) -> _Sampler:
        # A forked child keeps its own files, and its own lock.
        key = (os.getpid(), session)
        if key not in self._samplers:
            folder = os.path.join(self._folder, uuid.uuid4().hex)
            os.mkdir(folder)
            _write(os.path.join(folder, "session.json"), session.encode())
            self._samplers.setdefault(key, _Sampler(folder))
        return self._samplers[key]


def _encoded(feed: dict[str, Any], draw: float) -> list[bytes]:
    """A line of JSON, then the arrays' bytes."""
    arrays = {name: _as_text(array) if array.dtype.kind in "OS" else array for name, array in feed.items()}
    header = {"draw": draw, "arrays": [[name, array.dtype.str, array.shape] for name, array in sorted(arrays.items())]}
    return [json.dumps(header).encode() + b"\n", *(arrays[name].tobytes() for name in sorted(arrays))]


def _as_text(array: Any) -> Any:
    texts = [item.decode(errors="replace") if isinstance(item, bytes) else item for item in array.flat]
    return np.array(texts, str).reshape(array.shape)


def _write(path: str, *parts: bytes) -> None:
    with open(path, "wb") as file:
        file.writelines(parts)
