"""The text of a file of samples, within the limits."""

from __future__ import annotations

import gzip
import re
import zlib
from pathlib import Path

from onnx_matrix._inputs.tables.table import check_count
from onnx_matrix._system import limits
from onnx_matrix._system.errors import BadInput
from onnx_matrix._system.text import decoded

# No Western word has this many accents in a row. Cyrillic or Japanese has, when it is read as Windows-1252.
_GARBLED = re.compile("[^\x00-\x7f]{4}|(\u0192.){2}")
_GIVE_ENCODING = 'save it as UTF-8, or name its encoding, such as encoding = "cp1251"'


def suffix_of(path: Path) -> str:
    """Of the file itself, or of the one inside a .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _bytes_of(path: Path) -> bytes | None:
    """None past the limit."""
    if path.suffix.lower() != ".gz":
        return path.read_bytes() if path.stat().st_size <= limits.TEXT_BYTES else None
    with gzip.open(path) as file:
        return data if len(data := file.read(limits.TEXT_BYTES + 1)) <= limits.TEXT_BYTES else None


def text_of(path: Path, encoding: str | None) -> str:
    try:
        data = _bytes_of(path)
    except (OSError, EOFError, zlib.error) as error:
        raise BadInput(f"{path}: cannot be read ({getattr(error, 'strerror', None) or 'a damaged .gz'})") from None
    if data is None:
        raise BadInput(f"{path}: past the limit of 256 MiB for samples as text; use Parquet, or fewer rows")
    # A row of a JSON array may take many lines.
    if suffix_of(path) != ".json":
        check_count(path, max(data.count(b"\n"), data.count(b"\r")) - 1, "lines")
    try:
        text = decoded(data, encoding)
    except UnicodeError:
        raise BadInput(f"{path}: this is not text in {encoding or 'a usual encoding'}; {_GIVE_ENCODING}") from None
    is_unicode = encoding or b"\0" in data
    if not is_unicode and (garbled := _GARBLED.search(text)) and garbled[0].encode() not in data:
        raise BadInput(f"{path}: this is neither UTF-8 nor Western European text; {_GIVE_ENCODING}")
    if not text.strip():
        raise BadInput(f"{path}: the file is empty; it needs a row for each sample")
    return text
