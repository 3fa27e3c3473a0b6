"""Inputs and expected outputs that the user supplies: .npz files, literal values and test_data_set folders."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from onnx import MapProto, OptionalProto, SequenceProto, TensorProto, ValueInfoProto, numpy_helper

from onnx_matrix._inputs.dimensions import tensor_type_of
from onnx_matrix._models.tensors import Array, Value, dtype_of, element_type_of, is_float, type_name
from onnx_matrix._system import limits
from onnx_matrix._system.errors import BadInput
from onnx_matrix_schemas.cells import Remark
from onnx_matrix_schemas.wire import NUMPY_TYPES, STRING

_PROTOS: dict[str | None, tuple[Any, Any]] = {
    "sequence_type": (SequenceProto, numpy_helper.to_list),
    "map_type": (MapProto, numpy_helper.to_dict),
    "optional_type": (OptionalProto, numpy_helper.to_optional),
}


def read_values(
    path: Path, ports: Sequence[ValueInfoProto], role: str, remarks: list[Remark], optional: int = 0
) -> dict[str, Value]:
    """``role`` is input or output. Ports that the file lacks are left out. The last few may be ``optional``."""
    if path.is_dir():
        return _read_data_set(path, ports[: len(ports) - optional], role, remarks)
    arrays = read_arrays(path)
    if list(arrays) == ["arr_0"] and len(ports) - optional > 1:
        raise BadInput(
            f"{path}: holds one array with no name, but the model has {len(ports)} {role}s; "
            "save an .npz with their names as keys"
        )
    if ports and list(arrays) == ["arr_0"]:
        arrays = {ports[0].name: arrays["arr_0"]}
    if extra := sorted(set(arrays) - {port.name for port in ports}):
        if len(extra) == len(arrays):
            names = ", ".join(port.name for port in ports)
            raise BadInput(f"{path}: holds {', '.join(extra)}, but the model's {role}s are {names}; use those as keys")
        remarks.append(Remark.of("unused_arrays", path.name, ", ".join(extra), role))
    return {
        port.name: fitted(arrays[port.name], port, f"{path.name}: {port.name}", remarks)
        for port in ports
        if port.name in arrays
    }


def literal(value: Any, port: ValueInfoProto, shape: list[int]) -> Value:
    """One number or string fills the shape; a list is the tensor itself."""
    place = f"values.{port.name}"
    try:
        array = np.asarray(value)
    except ValueError:
        raise BadInput(f"{place}: the rows have different lengths; make them equal") from None
    if array.dtype.kind == "O":
        raise BadInput(f"{place}: write a number, a string, or a nested list of them")
    rank = len(tensor_type_of(port.type).shape.dim)
    if not isinstance(value, list):
        array = np.broadcast_to(array, shape)
    elif array.ndim < rank:
        array = array.reshape(shape if array.size == np.prod(shape) else [1] * (rank - array.ndim) + [*array.shape])
    return fitted(array, port, place, [])


def fitted(array: Array, port: ValueInfoProto, place: str, remarks: list[Remark]) -> Value:
    """Cast to the declared type, unless that changes values by more than a float's rounding."""
    if port.type.HasField("sequence_type") and array.ndim:
        item = ValueInfoProto(type=port.type.sequence_type.elem_type)
        return [fitted(np.asarray(row), item, place, remarks) for row in array]
    element_type = tensor_type_of(port.type).elem_type
    if not element_type:
        return array
    wanted, name = dtype_of(element_type), type_name(element_type)
    if element_type not in NUMPY_TYPES and array.dtype.kind == "V" and array.itemsize == wanted.itemsize:
        # numpy saves bfloat16 and its kin as plain bytes.
        return array.view(wanted)
    if (element_type == STRING) != (array.dtype.kind in "US") or array.dtype.kind not in "USbiufc":
        raise BadInput(f"{place} holds {array.dtype}, but the model has {name}; save it as {name}")
    if element_type == STRING:
        return _as_text(array, place)
    return array if array.dtype == wanted else _cast(array, element_type, place, remarks)


def _as_text(array: Array, place: str) -> Array:
    try:
        return np.char.decode(array if array.dtype.kind == "S" else np.char.encode(array), "utf-8").astype(object)
    except UnicodeError:
        raise BadInput(f"{place} holds text that is not UTF-8, as ONNX requires; save it as UTF-8") from None


def _cast(array: Array, element_type: int, place: str, remarks: list[Remark]) -> Array:
    wanted, name = dtype_of(element_type), type_name(element_type)
    with np.errstate(all="ignore"):
        cast = (array if wanted.kind == "c" else array.real).astype(wanted)
        back = cast.astype(array.dtype)
        if array.dtype.kind in "fc" and is_float(element_type):
            kept = np.isclose(back, array, rtol=0.07, atol=1e-7 * _largest(array), equal_nan=True)
        else:
            kept = (back == array) & ((cast.astype(np.float64) < 0) == (array < 0))
    if not kept.all():
        raise BadInput(
            f"{place} holds {array.dtype}, and a cast to the model's {name} would change "
            f"{array[~kept].flat[0]}; save values that fit {name}"
        )
    remarks.append(Remark.of("cast", place, array.dtype, name))
    return cast


def check_shape(value: Value, port: ValueInfoProto, place: str) -> None:
    declared = port.type.tensor_type
    if not isinstance(value, np.ndarray) or not declared.HasField("shape"):
        return
    wanted = [dim.dim_value if dim.dim_value > 0 else dim.dim_param or "?" for dim in declared.shape.dim]
    fits = len(wanted) == len(value.shape)
    if not fits or any(isinstance(one, int) and one != other for one, other in zip(wanted, value.shape, strict=True)):
        raise BadInput(f"{place}: {port.name} has the shape {list(value.shape)}, but the model takes {wanted}")


def _largest(array: Array) -> float:
    return float(np.abs(array[np.isfinite(array)]).max(initial=0))


def read_arrays(path: Path) -> dict[str, Array]:
    """An .npy file's array is called as numpy.savez calls an unnamed one."""
    try:
        if path.suffix.lower() == ".npy":
            return {"arr_0": np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))}
        with zipfile.ZipFile(path) as archive:
            if sum(item.file_size for item in archive.infolist()) > 2 * limits.INPUT_BYTES:
                raise BadInput(f"{path}: unpacks to more than the limit of 2 GiB; use smaller tensors")
        with np.load(path, allow_pickle=False) as arrays:
            return {name: np.asarray(arrays[name]) for name in arrays.files}
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        if "allow_pickle" in str(error) or "Python objects" in str(error):
            mend = "save plain arrays, and strings with dtype=str"
            raise BadInput(f"{path}: holds pickled objects, which could run code and are refused; {mend}") from None
        raise BadInput(f"{path}: not an .npz or .npy file that can be read ({error}); write it with numpy") from None


def _read_data_set(folder: Path, ports: Sequence[ValueInfoProto], role: str, remarks: list[Remark]) -> dict[str, Value]:
    files = [(folder / f"{role}_{index}.pb", port) for index, port in enumerate(ports)]
    read = [(port.name, *_read_proto(file, port)) for file, port in files if file.exists()]
    if extra := sorted({*folder.glob(f"{role}_*.pb")} - {file for file, _ in files}):
        remarks.append(Remark.of("unused_file", folder.name, extra[0].name, role))
    by_name = {port.name: port for port in ports}
    # By position, unless every file carries the name of a port.
    named = len({own for _, own, _ in read} & set(by_name)) == len(read)
    values = {own if named else placed: value for placed, own, value in read}
    for name, value in values.items():
        if isinstance(value, np.ndarray):
            types = {element_type_of(value.dtype), by_name[name].type.tensor_type.elem_type}
            if len(types) == 2 and types <= set(NUMPY_TYPES):
                values[name] = fitted(value, by_name[name], f"{folder.name}: {name}", remarks)
    return values


def _read_proto(path: Path, port: ValueInfoProto) -> tuple[str, Value]:
    proto, convert = _PROTOS.get(port.type.WhichOneof("value"), (TensorProto, numpy_helper.to_array))
    try:
        message = proto.FromString(path.read_bytes())
        return message.name, convert(message)
    except (OSError, DecodeError, ValueError, TypeError, KeyError) as error:
        raise BadInput(f"{path}: not a value for {port.name} ({error}); write the data set again") from None
