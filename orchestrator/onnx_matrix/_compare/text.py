"""Where one text differs from another, word by word. Its decimal numbers get the judge's tolerances."""

from __future__ import annotations

import difflib
import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from onnx_matrix._compare.floats import Rules, beyond_tolerance

_TOKEN = re.compile(
    r"(?P<moment>\d{4}[-/]\d\d[-/]\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?)?|\d+:\d\d:\d\d(?:[.,]\d+)?)"
    r"|\d+(?:\.\d+){2,}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
    r"|(?P<number>(?:(?<![\w.])[-+])?(?:\d+\.?\d*|(?<![\w.])\.\d+)(?:[eE][-+]?\d+)?)(?=[a-zµ]{0,3}(?!\w))"
    r"|\w+|(?P<sign>\S)(?P=sign)*"
)
_UNITS = r"[nuµm]?s|secs?|seconds?|minutes?|min|fps|[a-z]+/s(?:ec)?|s/[a-z]+"
_TIME_WORDS = r"time(?:s|stamp)?|elapsed?|took|duration|latency|seconds|speed|(?<![a-z])date|started|finished|_m?s|_at"
_UNIT_FOLLOWS = re.compile(rf"\s*(?:{_UNITS})\b")
_TIME_PRECEDES = re.compile(rf"(?i)(?:{_TIME_WORDS})(?![a-z])\W*(?:(?:m?s|at|in|is|was|taken)\W+)?$")
_BYTES_FOLLOW = re.compile(r"\s*(?:[kKMG]i?[Bb]|bytes)\b")
_MEMORY_PRECEDES = re.compile(r"(?i)(?:rss|(?<![a-z])mem(?:ory)?)(?:[ _](?:used?|usage|peak|[kmg]i?b))*\W*$")
_OF_A_TIMING = re.compile(rf"(?i)\w*(?:{_TIME_WORDS})|{_UNITS}|in|at|it|done|total|inference|mem(ory)?|rss|[kmg]i?b")
_AN_ID = re.compile(r"0x[0-9a-f]+|(?=.*[a-f])(?=.*\d)[0-9a-f-]{16,}")
_RULER = re.compile(r"[-=_~.─━═]{4,}")
_DECIMAL = re.compile(r"\d\.\d")
NUMBER, MOMENT = "\0", "\1"
"""The shapes of all numbers and of all moments. No text holds these."""
TEMPORARY = "<temporary>"
"""Stands for the folder of a run's temporary files."""
_MOST_ALIGNED = 20_000
# Rounding for print moves a last digit now and then. Where that is a hundredth of a number or more, it is seldom.
_LAST_DIGIT = 0.01
Kind = Literal["time", "memory", "path", "number", "text", "line", "order", "whole"]
Place = tuple[int | str, ...]


class Token(NamedTuple):
    shape: str
    """Its text, but the same for all numbers and for all moments."""
    text: str
    line: int
    start: int


class Change(NamedTuple):
    kind: Kind
    was: str
    now: str
    line: int = 0
    size: float = math.inf
    """Finite between two numbers."""


def tokens_of(line: str, number: int = 0) -> list[Token]:
    """Spaces count between words, and not beside a number, which is padded to fit its neighbours."""
    tokens, follows_a_word = list[Token](), False
    for found in _TOKEN.finditer(line):
        shape = {"number": NUMBER, "moment": MOMENT}.get(found.lastgroup or "")
        is_spaced = follows_a_word and line[found.start() - 1].isspace()
        text = found[0][0] if _is_a_ruler(found[0], line) else found[0]
        tokens.append(Token(shape or " " * is_spaced + text, found[0], number, found.start()))
        follows_a_word = not shape and (found.lastgroup != "sign" or found[0][-1] in ",.;:!?")
    return tokens


def _is_a_ruler(text: str, line: str) -> bool:
    """Its length follows the text beside it. After a label, a run of signs may be a rating or a bar."""
    return bool(_RULER.fullmatch(text)) and (text[0] == "." or not line.lstrip()[0].isalnum())


def shape_of(line: str) -> str:
    return "".join(token.shape for token in tokens_of(line))


def is_an_id(token: Token) -> bool:
    return bool(_AN_ID.fullmatch(token.text))


def is_a_result(token: Token) -> bool:
    """Punctuation is none, and nor are the words around a time."""
    return any(map(str.isalnum, token.text)) and not _OF_A_TIMING.fullmatch(token.text)


def text_changes(was: Sequence[str], now: Sequence[str], rules: Rules) -> dict[Place, Change]:
    """By their place in ``was``. A line that comes or goes is placed by its shape, as it may do so anywhere."""
    changes: dict[Place, Change] = {}
    rows: defaultdict[str, list[list[tuple[Token, Token]]]] = defaultdict(list)
    for old, new in _differing_lines(was, now):
        sides = [
            [token for n in numbers for token in tokens_of(lines[n], n)] for lines, numbers in ((was, old), (now, new))
        ]
        if len(old) != len(new) and _shapes(sides[0]) != _shapes(sides[1]):
            changes |= {("line", shape_of(was[n])): Change("line", was[n], "", n) for n in reversed(old)}
            changes |= {("line", shape_of(now[n])): Change("line", "", now[n], old.start) for n in reversed(new)}
            continue
        decimals = []
        for one, other in _paired(*sides):
            if other and one.shape == other.shape == NUMBER and not (_is_whole(one) and _is_whole(other)):
                decimals.append((one, other))
            elif other is None or _said(one) != _said(other):
                changes[one.line, one.start] = _change(was, one, other)
        rows["".join(_shapes(sides[0]))] += [decimals] if decimals else []
    return changes | {(one.line, one.start): _change(was, one, other) for one, other in _off(rows, rules, was)}


def _said(token: Token) -> tuple[str, str]:
    if token.shape == NUMBER:
        whole = token.text.partition(".")[0].removeprefix("+")
        return NUMBER, "0" if whole == "-0" else whole
    return token.shape, token.text if token.shape == MOMENT else ""


def _shapes(tokens: Sequence[Token]) -> list[str]:
    return [token.shape for token in tokens]


def _differing_lines(was: Sequence[str], now: Sequence[str]) -> Iterator[tuple[range, range]]:
    """One line of each side, or runs of lines that cannot be paired."""
    blocks = [(range(len(was)), range(len(now)))]
    if len(was) != len(now) and len(was) + len(now) <= _MOST_ALIGNED:
        matcher = difflib.SequenceMatcher(None, [*map(shape_of, was)], [*map(shape_of, now)])
        blocks = [(range(a, b), range(c, d)) for _, a, b, c, d in matcher.get_opcodes()]
    whole = [[token.shape for line in side for token in tokens_of(line)] for side in (was, now) if blocks[1:]]
    if whole and whole[0] == whole[1]:  # The lines of an array are only broken elsewhere.
        blocks = [(range(len(was)), range(len(now)))]
    for old, new in blocks:
        if len(old) != len(new):
            yield old, new
        else:
            yield from ((range(a, a + 1), range(b, b + 1)) for a, b in zip(old, new, strict=True) if was[a] != now[b])


def _paired(old: list[Token], new: list[Token]) -> Iterator[tuple[Token, Token | None]]:
    """What is added is paired with an empty token, just before the place where it stands."""
    if _shapes(old) == _shapes(new):
        yield from zip(old, new, strict=True)
        return
    steps = [("replace", 0, len(old), 0, len(new))]
    if len(old) + len(new) <= _MOST_ALIGNED:
        steps = [*difflib.SequenceMatcher(None, _shapes(old), _shapes(new), autojunk=len(old) > 500).get_opcodes()]
    for step, a, b, c, d in steps:
        if step == "insert":
            beside = old[min(a, len(old) - 1)]
            yield Token("", "", beside.line, -1 - a), new[c]
        else:
            yield from zip(old[a:b], itertools.chain(new[c:d], itertools.repeat(None)), strict=False)


def _is_whole(token: Token) -> bool:
    """As a float too, since classes and ids are printed so; but a large float is whole only for lack of digits."""
    return bool(re.fullmatch(r"[-+]?(\d+|\d{1,6}\.0?)", token.text))


def _off(
    rows: dict[str, list[list[tuple[Token, Token]]]], rules: Rules, lines: Sequence[str]
) -> list[tuple[Token, Token]]:
    """Lines of one shape are the rows of a table, so each number is judged beside those that mean the same."""
    off, flipped = [], []
    for alike in filter(None, rows.values()):
        pairs = [pair for row in alike for pair in row]
        wanted, got = (np.array([float(pair[side].text) for pair in pairs]) for side in (0, 1))
        shape = (len(alike), -1) if len({*map(len, alike)}) == 1 else (-1,)
        for index in np.flatnonzero(beyond_tolerance(got.reshape(shape), wanted.reshape(shape), rules)):
            step = min(_last_digit(token.text) for token in pairs[index])
            if not abs(got[index] - wanted[index]) <= 1.001 * step < 1:
                off.append(pairs[index])
            elif step > _LAST_DIGIT * abs(wanted[index]):
                flipped.append(pairs[index])
    count = sum(len(_DECIMAL.findall(line)) for line in lines) if flipped else 0
    return off + (flipped if len(flipped) > _LAST_DIGIT * count else [])


def _last_digit(text: str) -> float:
    digits, _, power = text.lower().partition("e")
    return float(f"1e{int(power[:6] or 0) - len(digits.partition('.')[2])}")


def _change(lines: Sequence[str], one: Token, other: Token | None) -> Change:
    kind = _kind_of(lines[one.line], one)
    size = abs(float(one.text) - float(other.text)) if other and one.shape == other.shape == NUMBER else math.inf
    return Change(kind, one.text, other.text if other else "", one.line, math.inf if math.isnan(size) else size)


def _kind_of(line: str, token: Token) -> Kind:
    """What it would be, if it varied by itself."""
    end = token.start + len(token.text)
    before, after = line[max(0, token.start - 200) : max(0, token.start)], line[end : end + 20]
    if TEMPORARY in before.rpartition(" ")[2] or is_an_id(token):
        return "path"
    if token.shape != NUMBER:
        return "time" if token.shape == MOMENT else "text"
    if _BYTES_FOLLOW.match(after) or _MEMORY_PRECEDES.search(before):
        return "memory"
    is_since_1970 = re.fullmatch(r"[12]\d{9}(\d{3}){0,3}(\.\d*)?", token.text)
    return "time" if is_since_1970 or _UNIT_FOLLOWS.match(after) or _TIME_PRECEDES.search(before) else "number"
