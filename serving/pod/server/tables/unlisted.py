"""Signatures of models that do not list their columns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from serving.pod.server.tables.columns import Column
from serving.pod.server.tables.forms import (
    Array,
    BadInput,
    Cells,
    Columns,
    Records,
    Rows,
    Table,
    columns_in,
    flattened,
    listed,
    objects,
)
from serving.pod.server.tables.signature import TensorInfo, ask_with_frame, faults_in, in_order_of_number
from serving.pod.server.tables.untyped import ADVICE, Outputs, Untyped, as_written, is_same


@dataclass(frozen=True)
class OpenSignature:
    """For a model that starts with code of its own. It gets an array, a list of texts or a DataFrame, as written."""

    width: int | None = None
    later_columns: Sequence[Column] = ()
    """Those that a later step names, in its order."""
    dtype: np.dtype[Any] | None = None

    @property
    def inputs(self) -> Sequence[TensorInfo]:
        return [TensorInfo("input-0", self.dtype or np.dtype(np.float64), (-1, self.width))] if self.width else []

    def read(self, table: Table) -> list[Array]:
        """One array, or an array of the columns' names and then each column."""
        if isinstance(table, Rows):
            return [self._array(table.cells)]
        given = columns_in(table)
        if self.width:
            ordered = list(given.values()) if len(given) == self.width == 1 else in_order_of_number(given, self.width)
            return [self._array(np.stack([as_written(cells) for cells in ordered], axis=1))]
        order = {column.name: place for place, column in enumerate(self.later_columns)}
        names = sorted(given, key=lambda name: order.get(name, len(order)))
        return [objects(names), *(column.read(given[column.name]) for column in self._columns(names))]

    def apply(self, function: Callable[[Any], Outputs], parts: list[Array]) -> Outputs:
        first, *rest = parts
        if not rest:
            return function(first.tolist() if first.ndim == 1 and first.dtype == object else first)
        names = first.tolist()
        ask = function if self.later_columns or len(names) == 1 else partial(_in_any_order, function)
        return ask_with_frame(ask, self._columns(names), rest)

    def faults(self, parts: list[Array]) -> list[str]:
        first, *rest = parts
        if rest:
            return faults_in(self._columns(first.tolist()), rest)
        return [f"its own code was given an array of shape {list(first.shape)}, with no names for the columns"]

    def _columns(self, names: Sequence[str]) -> list[Column]:
        later = {column.name: column for column in self.later_columns}
        return [later.get(name) or Untyped(name=name) for name in names]

    def _array(self, cells: Cells) -> Array:
        array = tensor_of(cells)
        if self.width and (array.shape[1] if array.ndim > 1 else 1) != self.width:
            raise BadInput(f"its shape is {list(array.shape)}, and the model is expecting {self.width} features")
        return array.astype(self.dtype) if self.dtype and array.dtype != object else array


class RecordSignature:
    """For a DictVectorizer, which takes the records themselves."""

    inputs: Sequence[TensorInfo] = ()

    def __init__(self, features: Sequence[str], separator: str) -> None:
        self._numbers = set(features)
        self._texts = {feature.partition(separator)[0] for feature in features if separator in feature}
        self._separator = separator

    def read(self, table: Table) -> list[Array]:
        if isinstance(table, Rows):
            raise BadInput("the model takes records with named values, and not rows by position")
        if isinstance(table, Columns):
            given = columns_in(table)
            cells = [each if isinstance(each, list) else each.tolist() for each in given.values()]
            table = Records([dict(zip(given, row, strict=True)) for row in zip(*cells, strict=True)])
        for row, record in enumerate(table.rows):
            for name, value in record.items():
                self._check(row, name, value)
        return [objects(table.rows)]

    def apply(self, function: Callable[[Any], Outputs], parts: list[Array]) -> Outputs:
        return function(parts[0].tolist())

    def faults(self, parts: list[Array]) -> list[str]:
        absent = {name: None for record in parts[0] for name, value in record.items() if value is None}
        return [f"column {listed(absent)} has no value"] if absent else []

    def _check(self, row: int, name: str, value: Any) -> None:
        """The vectorizer passes over a value of the wrong type, as if the record had none."""
        is_text, is_number = name in self._texts, name in self._numbers
        if is_text != is_number and value is not None and isinstance(value, str | list) != is_text:
            kind = "text" if is_text else "a number"
            raise BadInput(f"column {listed([name])}, row {row}, holds {listed([value])}, which is not {kind}")


def tensor_of(cells: Cells) -> Array:
    """Nested lists as one array, of the type that they were written in."""
    if not isinstance(cells, list):
        return as_written(cells.reshape(-1)).reshape(cells.shape) if cells.dtype == object else cells
    values, shape = flattened(cells)
    return as_written(values).reshape(shape)


def _in_any_order(function: Callable[[Any], Outputs], frame: Any) -> Outputs:
    """Refuse if the answer follows the order of the columns, which nothing here can check."""
    answer = function(frame.copy())
    names = list(frame.columns)
    try:
        other = function(frame[names[1:] + names[:1]].copy())
    except Exception:  # It checks the order itself.
        return answer
    if not is_same(answer, other) and is_same(answer, function(frame)):
        raise BadInput(
            f"the model reads the columns {listed(names)} by position, and does not record their order; "
            f"send each row as a list, or {ADVICE}"
        )
    return answer
