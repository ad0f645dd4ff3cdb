"""ONNX: named tensors in, named tensors out."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from serving.pod.server.files.mlflow import Declared
from serving.pod.server.models.model import Model
from serving.pod.server.tables.columns import Column, Number, Text
from serving.pod.server.tables.forms import (
    Array,
    BadInput,
    Cells,
    Outputs,
    Records,
    Rows,
    Table,
    listed,
    shown,
    transposed,
)
from serving.pod.server.tables.signature import Layout, TableSignature, TensorInfo
from serving.pod.server.tables.unlisted import tensor_of

# ONNX's names for element types, where NumPy's differ.
_NUMPY_NAMES = {"float": "float32", "double": "float64", "string": "object"}


def onnx_model(session: Any, declared: Declared | None) -> Model:
    from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

    def compute(outputs: tuple[str, ...], feed: dict[str, Array]) -> Outputs:
        try:
            results = session.run(outputs, feed)
        except InvalidArgument as error:
            raise ValueError(error) from None
        return {name: _tensor(result) for name, result in zip(outputs, results, strict=True)}

    signature = _Signature(list(map(_info, session.get_inputs())), declared)
    maps = {
        tensor.name: _classes(session, signature, tensor.name) for tensor in session.get_outputs() if _is_map(tensor)
    }
    outputs = [
        TensorInfo(each.name, np.dtype(np.float32), (-1, len(maps[each.name]) or -1), {"classes": maps[each.name]})
        if each.name in maps
        else _info(each)
        for each in session.get_outputs()
    ]
    return Model(
        platform="onnx",
        signature=signature,
        outputs=outputs,
        default_outputs=tuple(output.name for output in outputs),
        compute=compute,
        classes=next(iter(maps.values()), ()),
    )


class _Signature:
    """Inputs go by name. If each is one column, or the only one is a matrix, any form of table will do."""

    def __init__(self, inputs: list[TensorInfo], declared: Declared | None) -> None:
        self.inputs = inputs
        self._table: TableSignature | None = None
        self._is_matrix = len(inputs) == 1 and len(inputs[0].shape) == 2 and inputs[0].shape[1] > 1
        if self._is_matrix:
            width = inputs[0].shape[1]
            names = [each.name for each in declared.columns if each.name] if declared else []
            named = len(names) == width
            columns = [_column(name, inputs[0].dtype) for name in (names if named else map(str, range(width)))]
            self._table = TableSignature(columns, Layout.MIXED, named=named)
        elif len(inputs) > 1 and all(each.shape and list(each.shape[1:]) in ([], [1]) for each in inputs):
            columns = [_column(each.name, each.dtype) for each in inputs]
            self._table = TableSignature(columns, Layout.MIXED, named=True, stored_as=_stored_as)

    def read(self, table: Table) -> list[Array]:
        given = self._as_tensors(table)
        if given is not None:
            return [_read(each, given[each.name]) for each in self.inputs]
        assert self._table
        parts = self._table.read(table)
        if not self._is_matrix:
            pairs = zip(self.inputs, parts, strict=True)
            return [_read(each, part.reshape(-1, *each.shape[1:])) for each, part in pairs]
        return [_read(self.inputs[0], np.stack(parts, axis=1))]

    def apply(self, function: Callable[[Any], Outputs], parts: list[Array]) -> Outputs:
        return function({each.name: part for each, part in zip(self.inputs, parts, strict=True)})

    def faults(self, parts: list[Array]) -> list[str]:
        return []

    def _as_tensors(self, table: Table) -> dict[str, Cells] | None:
        """A tensor for each input, or None if the request is to be read as a table."""
        names = [each.name for each in self.inputs]
        if isinstance(table, Rows):
            if len(names) == 1:
                return {names[0]: table.cells}
            given = {table.name or "instances": table.cells}
        else:
            given = transposed(table.rows) if isinstance(table, Records) else table.cells
        if len(names) == 1 and names[0] in given:
            return given
        if len(given) == len(names) == 1:
            (cells,) = given.values()
            if not self._is_matrix or tensor_of(cells).ndim > 1:  # Otherwise it is one column.
                return {names[0]: cells}
        if self._table:
            return None
        if given.keys() != set(names):
            raise BadInput(f"the model takes the inputs {listed(names)}, but the request has {listed(given)}")
        return given


def _stored_as(name: str) -> str:
    """What skl2onnx makes of a column's name."""
    return re.sub(r"[^\w+]|^(?=[0-9])", "_", name)


def _read(info: TensorInfo, cells: Cells) -> Array:
    array = tensor_of(cells)
    if len(info.shape) == 2 and info.shape[1] == 1 and array.ndim == 1:
        array = array.reshape(-1, 1)
    sizes = zip(info.shape, array.shape, strict=False)
    if info.shape and (array.ndim != len(info.shape) or any(wanted not in (-1, size) for wanted, size in sizes)):
        raise BadInput(f"input {shown(info.name)} has the shape {list(array.shape)}, not {list(info.shape)}")
    if array.dtype == info.dtype != object:
        return array
    column = _column(info.name, info.dtype)
    values = column.read(array.reshape(-1))
    if (
        info.dtype.kind != "f"
        and (values.dtype != info.dtype or info.dtype == object)
        and (fault := column.fault(values))
    ):
        raise BadInput(f"{fault}, which ONNX has no way to say for {'text' if info.dtype == object else info.dtype}")
    return values.reshape(array.shape)


def _column(name: str, dtype: np.dtype[Any]) -> Column:
    return Text(name=name) if dtype.kind == "O" else Number(name=name, stored=dtype)


def _tensor(result: Any) -> Array:
    """Classifiers converted from scikit-learn give one map of class to probability for each row."""
    if isinstance(result, list) and result and isinstance(result[0], dict):
        return np.array([list(row.values()) for row in result], np.float32)
    return np.asarray(result)


def _is_map(tensor: Any) -> bool:
    return bool(tensor.type.startswith("seq(map("))


def _classes(session: Any, signature: _Signature, output: str) -> Sequence[Any]:
    """Only an answer shows them. The model may refuse a made-up row."""
    feed = {
        each.name: np.full([abs(size) for size in each.shape], "" if each.dtype == object else 0, each.dtype)
        for each in signature.inputs
    }
    with suppress(Exception):
        return list(session.run([output], feed)[0][0])
    return []


def _info(tensor: Any) -> TensorInfo:
    element = tensor.type.rpartition("(")[2].rstrip(")")
    shape = [size if isinstance(size, int) else -1 for size in tensor.shape]
    return TensorInfo(tensor.name, np.dtype(_NUMPY_NAMES.get(element, element)), shape)
