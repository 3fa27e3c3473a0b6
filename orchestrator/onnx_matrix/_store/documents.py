"""One msgpack document a file, with its format's number. A file may come from another host, so none is trusted."""

from __future__ import annotations

from pathlib import Path
from typing import TypeVar

import msgpack
from pydantic import BaseModel, ValidationError
from pydantic_core import PydanticSerializationError

from onnx_matrix._store.migrations import MIGRATIONS, Document
from onnx_matrix._system import limits
from onnx_matrix._system.errors import StoreError
from onnx_matrix._system.files import write_atomic
from onnx_matrix._system.text import one_line
from onnx_matrix_schemas.results import FORMAT

Model = TypeVar("Model", bound=BaseModel)


class Damaged(StoreError):
    """The file is not a whole document."""


def write_document(path: Path, document: Document, *, durable: bool = False) -> None:
    try:
        write_atomic(path, _packed({"format": FORMAT, **document}), durable=durable)
    except OSError as error:
        raise unwritable(path, error) from error


def write_file(path: Path, content: bytes) -> None:
    """A report or a sample, in a folder that may not exist yet."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomic(path, content)
    except OSError as error:
        raise unwritable(path, error) from error


def as_stored(record: Model) -> Model:
    """The bytes of file names that are not UTF-8 come back spelled out."""
    try:
        record.model_dump_json()
    except PydanticSerializationError:
        return record.model_validate(msgpack.unpackb(_packed(record.model_dump())))
    return record


def _packed(document: Document) -> bytes:
    return bytes(msgpack.packb(document, unicode_errors="backslashreplace"))


def unwritable(path: Path, error: OSError) -> StoreError:
    return StoreError(
        f"{path}: cannot be written ({error.strerror}); make room or allow writing, or choose another --out"
    )


def read_document(path: Path) -> Document:
    """Raises FileNotFoundError as it is: another run may have just compacted or pruned the file."""
    try:
        if path.stat().st_size > limits.RESULT_FILE_BYTES:
            raise StoreError(f"{path}: past the limit of 1 GiB for a result file; split the matrix")
        document = msgpack.unpackb(path.read_bytes(), ext_hook=_refuse)
    except FileNotFoundError:
        raise
    except OSError as error:
        raise StoreError(f"{path}: cannot be read ({error.strerror})") from error
    except (ValueError, TypeError, msgpack.UnpackException):
        document = None
    if not isinstance(document, dict) or type(document.get("format")) is not int or document["format"] < 1:
        raise Damaged(f"{path}: cut short or damaged; restore it from a copy, or delete it")
    if document["format"] > FORMAT:
        raise StoreError(f"{path}: written in the newer format {document['format']}; upgrade onnx-matrix")
    while document["format"] < FORMAT:
        document = {**MIGRATIONS[document["format"]](document), "format": document["format"] + 1}
    return dict(document)


def parsed(model: type[Model], document: object, path: Path) -> Model:
    try:
        return model.model_validate(document)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        place = one_line(".".join(map(str, error["loc"])), 80)
        raise Damaged(f"{path}: damaged at {place} ({error['msg']}); restore it from a copy, or delete it") from None


def _refuse(code: int, data: bytes) -> None:
    raise ValueError("results hold no extension types")
