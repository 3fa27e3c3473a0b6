"""What an application printed or wrote, and which of it the baseline's runs agree on."""

from __future__ import annotations

import functools
import gzip
import hashlib
import io
import json
import math
import re
import tarfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from onnx import TensorProto

from onnx_matrix._compare.floats import Rules, beyond_tolerance
from onnx_matrix._compare.text import (
    MOMENT,
    NUMBER,
    Change,
    Place,
    is_a_result,
    is_an_id,
    shape_of,
    text_changes,
    tokens_of,
)
from onnx_matrix._compare.tolerance import precision_of
from onnx_matrix._models.tensors import Array, element_type_of
from onnx_matrix._system import limits
from onnx_matrix_schemas.matrix import Limits

# A number that varies by itself may be so many times further off than it was seen to be. Beyond that, it changed.
REACH = 10
# Two runs may show a wide variation by luck, so a number that is this many times as far off in every run has moved.
SHIFT = 2
_MOST_ELEMENTS = 1000
_EXPLAINED = ("time", "memory", "path")


@dataclass(frozen=True)
class Written:
    """Text, arrays, or for anything else only a hash."""

    sha256: str
    lines: Sequence[str] | None = field(default=None, compare=False)
    arrays: dict[str, Array] | None = field(default=None, compare=False)
    is_json: bool = field(default=False, compare=False)


ABSENT = Written("")


def written(content: bytes, plain: Callable[[str], str]) -> Written:
    """``plain`` takes out of text what is not to be compared."""
    try:
        if content.startswith(b"\x1f\x8b"):  # Its header holds a time.
            content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(limits.APP_OUTPUT_BYTES)
        if content[257:262] == b"ustar":
            with tarfile.open(fileobj=io.BytesIO(content)) as archive:
                members = {item.name: archive.extractfile(item) for item in archive if item.isfile()}
                content = _joined({name: file.read() for name, file in members.items() if file})
        elif content.startswith((b"\x93NUMPY", b"PK\x03\x04")):
            loaded = np.load(io.BytesIO(content))
            arrays = {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
            if all(isinstance(array, np.ndarray) for array in arrays.values()):
                return Written(hashlib.sha256(content).hexdigest(), arrays=arrays)
            content = _joined({name: bytes(held) for name, held in arrays.items()})  # Any other, such as a workbook.
    except (ValueError, OSError, EOFError, tarfile.TarError, zipfile.BadZipFile, zlib.error):
        pass
    if len(content) > limits.APP_TEXT_BYTES or b"\0" in content:
        return Written(hashlib.sha256(content).hexdigest())
    text, is_json = plain(content.decode(errors="backslashreplace")), False
    try:
        if is_json := text.lstrip().startswith(("{", '["', "[{")):
            text = "\n".join(_flattened(json.loads(text), ""))
    except (ValueError, RecursionError):
        is_json = False
    lines = [line for line in text.splitlines() if line.strip()]
    return Written(hashlib.sha256("\n".join(lines).encode(errors="replace")).hexdigest(), lines, is_json=is_json)


def _joined(members: dict[str, bytes]) -> bytes:
    """An archive without its headers, which hold times."""
    return b"\n".join(b"%s\n%s" % (name.encode(errors="replace"), members[name]) for name in sorted(members))


def _flattened(value: object, path: str) -> Iterator[str]:
    """A line for each value, so that neither layout nor the order of keys counts."""
    if isinstance(value, dict) and value:
        for key in sorted(value):
            yield from _flattened(value[key], f"{path}.{key}" if key.isidentifier() else f"{path}[{key!r}]")
    elif isinstance(value, list) and value:
        for index, item in enumerate(value):
            yield from _flattened(item, f"{path}[{index}]")
    else:
        yield f"{path.removeprefix('.')} = {json.dumps(value, ensure_ascii=False)}"


class Steady:
    """One part, such as stdout or a file, over the baseline's runs."""

    def __init__(self, runs: Sequence[Written], tolerance: Limits) -> None:
        self.first, self._limits = runs[0], tolerance
        self.is_unordered = False
        self.noise = self._noise(runs)
        self._varying = self._varying_elements(runs)
        if any(change.kind not in _EXPLAINED for change in self.noise.values()) and self.first.lines:
            self.is_unordered, as_printed = True, self.noise
            self.noise = self._noise(runs)
            if len(self.noise) >= len(as_printed):
                self.is_unordered, self.noise = False, as_printed

    def _noise(self, runs: Sequence[Written]) -> dict[Place, Change]:
        seen = (item for run in runs[1:] for item in self._changes(run).items())
        return dict(sorted(seen, key=lambda item: item[1].size))

    def _varying_elements(self, runs: Sequence[Written]) -> dict[str, Array]:
        """Of each array that has some."""
        varying: dict[str, Array] = {}
        for name, was, now in (pair for run in runs[1:] for pair in _like_arrays(self.first, run)):
            if ("array", name) in self.noise:
                varying[name] = varying.get(name, False) | _wrong_elements(was, now, self._limits)
        return varying

    def _beside_varying_elements(self, other: Written) -> dict[Place, Change]:
        """A column of times must not mask the labels beside it."""
        found: dict[Place, Change] = {}
        for name, was, now in _like_arrays(self.first, other):
            if name in self._varying:
                wrong = _wrong_elements(was, now, self._limits) & ~self._varying[name]
                for index in np.flatnonzero(wrong)[:_MOST_ELEMENTS]:
                    found["array", name, int(index)] = _worst(was.flat[[index]], now.flat[[index]])
        return found

    def count_at(self, place: Place) -> int:
        """How many values a place of its noise stands for."""
        is_array = place[0] == "array" and place[1] in self._varying
        return int(self._varying[str(place[1])].sum()) if is_array else 1

    def _changes(self, other: Written) -> dict[Place, Change]:
        return _changes(self.first, other, (self._limits.rtol, self._limits.atol), self.is_unordered)

    def differences(
        self, other: Written, releases: tuple[str, str] = ("", ""), reach: float = REACH
    ) -> dict[Place, Change]:
        """Those that neither ``reach`` times its own variation nor the numbers of the two ``releases`` account for."""
        if ("whole",) in self.noise:
            return {}
        if other.lines and self.first.lines and any(releases[1] in line for line in other.lines):
            lines = as_on_the_baseline(other.lines, self.first.lines, releases)
            other = replace(other, sha256=f"{other.sha256} {releases}", lines=lines)
        series = tuple(".".join(version.split(".")[:2]) for version in releases)
        found = (
            (place, change) for place, change in self._changes(other).items() if change[1:3] != series or not series[0]
        )
        unmasked = {place: change for place, change in found if not self._covers(place, change, reach)}
        return unmasked | self._beside_varying_elements(other)

    def _covers(self, place: Place, change: Change, reach: float) -> bool:
        if (own := self.noise.get(place)) is None:
            return False
        return own.kind in _EXPLAINED or change.size <= (REACH if _is_slight(own) else reach) * own.size

    @property
    def unexplained(self) -> list[Change]:
        """What varies, is no time or path, and is not held closely all the same."""
        return [change for change in self.noise.values() if change.kind not in _EXPLAINED and not _is_slight(change)]

    @functools.cached_property
    def has_results(self) -> bool:
        """Whether more of it stays the same than varies. The words around a random number are no result."""
        varying = Counter(change.kind for change in self.unexplained)
        if self.first.lines is None:
            return self.first != ABSENT and not varying["whole"] and varying.total() < len(self.first.arrays or "1")
        lines = _in_order(self.first) if self.is_unordered else self.first.lines
        loose = {place for place, change in self.noise.items() if not _is_slight(change)}
        steady = Counter[bool]()
        for number, line in enumerate(lines):
            tokens = [] if varying["line"] and ("line", shape_of(line)) in loose else tokens_of(line, number)
            steady.update(token.shape == NUMBER for token in tokens if is_a_result(token) and token[2:] not in loose)
            if steady[True] > varying.total():
                break
        return not varying["whole"] and varying["number"] <= steady[True] and varying["text"] < steady.total()

    def where(self, place: Place, change: Change, show_data: bool) -> str | None:
        if self.first.lines is None or place == ("whole",):
            return None if place == ("whole",) else str(place[1]) or None
        if not self.first.is_json:
            return None if self.is_unordered else f"line {change.line + 1}"
        lines = _in_order(self.first) if self.is_unordered else self.first.lines
        path = (change.now if not change.was and change.kind == "line" else lines[change.line]).partition(" = ")[0]
        return path if show_data else None  # Keys may be data.


def as_on_the_baseline(texts: Iterable[str], theirs: Iterable[str], releases: tuple[str, str]) -> list[str]:
    """With the baseline's release in place of the candidate's, in each text that the baseline does not have."""
    known, own = set(theirs), re.compile(rf"(?<![\d.]){re.escape(releases[1])}(?!\.?\d)")
    return [text if text in known or not releases[1] else own.sub(releases[0], text) for text in texts]


def _is_slight(change: Change) -> bool:
    try:
        return REACH * change.size < abs(float(change.was)) / REACH
    except ValueError:
        return False


def _in_order(text: Written) -> list[str]:
    def key(line: str) -> tuple[str, list[str]]:
        tokens = [token for token in tokens_of(line) if not is_an_id(token)]
        return "".join(token.shape for token in tokens), [token.text for token in tokens if token.shape != MOMENT]

    return sorted(text.lines or (), key=key)


@functools.lru_cache(256)
def _changes(
    was: Written, now: Written, tolerance: tuple[float | None, float | None], is_unordered: bool
) -> dict[Place, Change]:
    given = Limits(rtol=tolerance[0], atol=tolerance[1])
    if was == now:
        return {}
    if was.lines is not None and now.lines is not None:
        sides = (_in_order(was), _in_order(now)) if is_unordered else (was.lines, now.lines)
        return text_changes(*sides, Rules(precision_of(TensorProto.FLOAT, None), given))
    if was.arrays is not None and now.arrays is not None:
        found = {name: _of_array(was.arrays.get(name), now.arrays.get(name), given) for name in was.arrays | now.arrays}
        return {("array", name): change for name, change in found.items() if change}
    old, new = ("absent" if side == ABSENT else "present" for side in (was, now))
    return {("whole",): Change("whole", old, new)}


def _like_arrays(was: Written, now: Written) -> Iterator[tuple[str, Array, Array]]:
    for name, old in (was.arrays or {}).items():
        if (new := (now.arrays or {}).get(name)) is not None and _are_alike(old, new):
            yield name, old, new


def _are_alike(was: Array, now: Array) -> bool:
    return was.shape == now.shape and was.dtype.kind == now.dtype.kind


def _of_array(was: Array | None, now: Array | None, given: Limits) -> Change | None:
    if was is None or now is None or not _are_alike(was, now):
        one, other = ("absent" if array is None else f"{array.dtype} {list(array.shape)}" for array in (was, now))
        return Change("whole", one, other)
    wrong = _wrong_elements(was, now, given)
    return _worst(was[wrong], now[wrong]) if wrong.any() else None


def _wrong_elements(was: Array, now: Array, given: Limits) -> Array:
    if was.dtype.kind not in "fc" or not was.size:
        return np.asarray(was != now)
    # A result that is stored in float64 was most likely computed in float32.
    precision = precision_of(element_type_of(was.dtype) if was.itemsize == 2 else TensorProto.FLOAT, None)
    return beyond_tolerance(now, was, Rules(precision, given)).reshape(was.shape)


def _worst(old: Array, new: Array) -> Change:
    if old.dtype.kind not in "fciub":
        return Change("text", str(old[0]), str(new[0]))
    with np.errstate(all="ignore"):
        errors = np.nan_to_num(np.abs(old.astype(complex) - new), nan=math.inf, posinf=math.inf)
    worst = int(errors.argmax())
    return Change("number", str(old[worst]), str(new[worst]), size=float(errors[worst]))
