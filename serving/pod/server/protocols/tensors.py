"""V2's tensors, as lists and as bytes, whether they come over HTTP or gRPC."""

import base64
import math
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from serving.pod.server.protocols.bodies import BYTES_PER_VALUE, encode_json, too_many_values
from serving.pod.server.tables.columns import Number
from serving.pod.server.tables.forms import (
    MOST_DIMENSIONS,
    Array,
    BadInput,
    Columns,
    Rows,
    Table,
    flattened,
    listed,
    objects,
    packed,
    shown,
)

_NUMPY_CODES = {"BOOL": "?", "BYTES": "O", "FP16": "<f2", "FP32": "<f4", "FP64": "<f8"}
_NUMPY_CODES |= {f"INT{8 * size}": f"<i{size}" for size in (1, 2, 4, 8)}
_NUMPY_CODES |= {f"UINT{8 * size}": f"<u{size}" for size in (1, 2, 4, 8)}
_DTYPES = {name: np.dtype(code) for name, code in _NUMPY_CODES.items()}
_DATATYPES = {dtype: name for name, dtype in _DTYPES.items()}
_LENGTH = struct.Struct("<I")


Input = tuple[str, Array]


def datatype_of(dtype: np.dtype[Any]) -> str:
    return _DATATYPES.get(dtype, "BYTES")


def table_of(inputs: Sequence[Input], content_type: object) -> Table:
    if len(inputs) == 1 and content_type != "pd":
        return Rows(inputs[0][1], inputs[0][0])
    if not inputs:
        raise BadInput("it has no inputs")
    columns: dict[str, Any] = {}
    for name, values in inputs:
        if columns.setdefault(name, values) is not values:
            raise BadInput(f"it has the input {shown(name)} twice")
    return Columns(columns)


def read_input(name: str, datatype: str, shape: Sequence[int], data: Any, content_type: object, limit: int) -> Input:
    """`data` is a list, which may nest, or the raw bytes."""
    if datatype in ("FP64", "FP32") and type(data) is list and len(shape) == 2:  # The usual request, at half the cost.
        rows, width = shape
        if rows > 0 < width and rows * width == len(data) and (numbers := packed(data, shape=shape)) is not None:
            return name, numbers
    dtype = _DTYPES.get(datatype.upper())
    try:
        if dtype is None:
            raise BadInput(f"the datatype {shown(datatype)} is none of {listed(_DTYPES, len(_DTYPES))}")
        if len(shape) > MOST_DIMENSIONS:
            raise BadInput(f"its shape has more than {MOST_DIMENSIONS} sizes")
        size = math.prod(shape)
        values = _from_list(name, dtype, shape, data) if isinstance(data, list) else _from_bytes(dtype, data, limit)
        if content_type == "base64":
            values = objects([_text(base64.b64decode(value, validate=True)) for value in values])
        if not values.size:
            raise BadInput("it has no values")
        if size != values.size or min(shape, default=1) < 0:
            return name, _with_free_size(values, shape)
    except (ValueError, TypeError) as error:
        raise BadInput(f"input {shown(name)}: {error}") from None
    return name, values.reshape(shape)


def listed_values(array: Array) -> Any:
    """As nested lists that JSON can hold."""
    return (np.datetime_as_string(array) if array.dtype.kind == "M" else array).tolist()


def flat_values(array: Array) -> list[Any]:
    """The elements of an output. Whatever is not a number is text."""
    if array.dtype.kind in "biuf":
        numbers: list[Any] = array.ravel().tolist()
        return numbers
    return [value if isinstance(value, str) else _as_text(value) for value in listed_values(array.ravel())]


def raw_values(array: Array) -> bytes:
    if datatype_of(array.dtype) != "BYTES":
        return array.tobytes()
    return b"".join(_LENGTH.pack(len(text)) + text for text in map(str.encode, flat_values(array)))


def _from_list(name: str, dtype: np.dtype[Any], shape: Sequence[int], data: list[Any]) -> Array:
    """A fraction keeps the digits that it was written with, even in FP32: the model may have been trained on those."""
    if dtype.kind in "fi" and (numbers := packed(data, "d" if dtype.kind == "f" else "q")) is not None:
        return numbers
    if data and type(data[0]) is list:
        data, nesting = flattened(data)
        sizes = [[size for size in each if size != 1] for each in (nesting, shape)]
        if len(sizes[0]) > 1 and -1 not in shape and sizes[0] != sizes[1]:
            raise BadInput(f"its data is nested as {nesting}, and its shape is {list(shape)}")
        return _from_list(name, dtype, shape, data)
    if dtype.kind == "O":
        return objects([_text(value) if type(value) is bytes else value for value in data])
    stored = {"f": np.dtype(np.float64), "i": np.dtype(np.int64)}.get(dtype.kind, dtype)
    return Number(name=name, stored=stored).read(data)


def _from_bytes(dtype: np.dtype[Any], raw: bytes, limit: int) -> Array:
    if dtype.kind != "O":
        if len(raw) % dtype.itemsize:
            raise BadInput(f"its {len(raw)} bytes are not a whole number of values of {dtype.itemsize} bytes")
        return np.frombuffer(raw, np.uint8) != 0 if dtype.kind == "b" else np.frombuffer(raw, dtype).copy()
    values: list[str | bytes] = []
    at, most = 0, limit // BYTES_PER_VALUE
    while at < len(raw):
        start = at + _LENGTH.size
        if start > len(raw) or (at := start + _LENGTH.unpack_from(raw, at)[0]) > len(raw):
            raise BadInput(f"its bytes end within value {len(values)}")
        values.append(_text(raw[start:at]))
        if len(values) > most:
            raise too_many_values(limit)
    return objects(values)


def _with_free_size(values: Array, shape: Sequence[int]) -> Array:
    """A caller may copy the -1 from the model's metadata."""
    fixed = [size for size in shape if size != -1]
    if len(fixed) != len(shape) - 1 or min(fixed, default=1) < 1 or values.size % math.prod(fixed):
        raise BadInput(f"it has {values.size} values, which do not fill the shape {list(shape)}")
    return values.reshape(shape)


def _text(value: bytes) -> str | bytes:
    try:
        return value.decode()
    except UnicodeDecodeError:  # Such as an image, for a model's own code.
        return value


def _as_text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return encode_json(value).decode() if isinstance(value, list | dict) else str(value)
