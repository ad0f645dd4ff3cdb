"""Signatures of models that do not list their columns."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from serving.pod.server.tables.column_order import ColumnOrder
from serving.pod.server.tables.columns import Column
from serving.pod.server.tables.forms import (
    Array,
    BadInput,
    Cells,
    Columns,
    Outputs,
    Records,
    Rows,
    Table,
    as_list,
    columns_in,
    flattened,
    listed,
    objects,
    shown,
    spaceless,
)
from serving.pod.server.tables.signature import TensorInfo, ask_with_frame, faults_in, in_order_of_number
from serving.pod.server.tables.untyped import Readings, Untyped, agreed_answer, as_written


@dataclass(frozen=True)
class OpenSignature:
    """For a model that starts with code of its own. It gets an array, a list of texts or a DataFrame, as written."""

    width: int | None = None
    later_columns: Sequence[Column] = ()
    """Those that a later step names, in its order."""
    dtype: np.dtype[Any] | None = None
    takes_documents: bool = False
    """Whether a text vectorizer comes first, or next."""
    order: ColumnOrder = field(default_factory=ColumnOrder)

    @property
    def inputs(self) -> Sequence[TensorInfo]:
        if self.takes_documents:
            return [TensorInfo("input-0", np.dtype(object), (-1,))]
        return [TensorInfo("input-0", self.dtype or np.dtype(np.float64), (-1, self.width))] if self.width else []

    def read(self, table: Table) -> list[Array]:
        """One array, or an array of the columns' names and then each column."""
        if isinstance(table, Rows):
            if self.takes_documents:
                return [objects(as_list(table.cells))]
            return [self._array(table.cells)]
        given = columns_in(table, lists_are_values=True)
        if self.width:
            ordered = in_order_of_number(given, self.width)
            return [self._array(np.stack([as_written(cells) for cells in ordered], axis=1))]
        order = {column.name: place for place, column in enumerate(self.later_columns)}
        names = sorted(given, key=lambda name: order.get(name, order.get(spaceless(name), len(order))))
        return [objects(names), *(column.read(given[column.name]) for column in self._columns(names))]

    def apply(self, function: Callable[[Any], Outputs], parts: list[Array]) -> Outputs:
        first, *rest = parts
        if not rest:
            return _ask_with_texts(function, first) if first.ndim == 1 and first.dtype == object else function(first)
        if self.takes_documents and len(rest) == 1:
            # Code that loops over a DataFrame would get the column's name. Code that wants one fails on a list.
            with suppress(Exception):
                return _ask_with_texts(function, rest[0])
        return ask_with_frame(partial(self.order.ask, function), self._columns(first.tolist()), rest)

    def faults(self, parts: list[Array]) -> list[str]:
        first, *rest = parts
        if rest:
            return faults_in(self._columns(first.tolist()), rest)
        advice = "" if self.width else ", as the model records none; if it needs them, send records"
        return [f"its own code was given an array of shape {list(first.shape)} with no names for the columns{advice}"]

    def _columns(self, names: Sequence[str]) -> list[Column]:
        later = {column.name: column for column in self.later_columns}
        found = (later.get(name) or later.get(spaceless(name)) or Untyped(name=name) for name in names)
        return [replace(column, name=name) for column, name in zip(found, names, strict=True)]

    def _array(self, cells: Cells) -> Array:
        array = tensor_of(cells)
        if self.width and (array.shape[1] if array.ndim > 1 else 1) != self.width:
            raise BadInput(f"its shape is {list(array.shape)}, and the model is expecting {self.width} features")
        return array.astype(self.dtype) if self.dtype and array.dtype != object else array


class RecordSignature:
    """For a DictVectorizer or a FeatureHasher, which take the records themselves."""

    inputs: Sequence[TensorInfo] = ()

    def __init__(self, features: Sequence[str], separator: str) -> None:
        self._numbers = set(features)
        self._texts = {feature.partition(separator)[0] for feature in features if separator in feature}

    def read(self, table: Table) -> list[Array]:
        if isinstance(table, Rows):
            raise BadInput("the model takes records with named values, and not rows by position")
        if isinstance(table, Columns):
            given = columns_in(table)
            cells = map(as_list, given.values())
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
            raise BadInput(f"column {shown(name)}, row {row}, holds {shown(value)}, which is not {kind}")


def tensor_of(cells: Cells) -> Array:
    """Nested lists as one array, of the type that they were written in."""
    if not isinstance(cells, list):
        return as_written(cells.reshape(-1)).reshape(cells.shape) if cells.dtype == object else cells
    values, shape = flattened(cells)
    return as_written(values).reshape(shape)


def _ask_with_texts(function: Callable[[Any], Outputs], cells: Array) -> Outputs:
    """As a list, or else a Series. A list of one text in each row may be that text, or its only token."""
    import pandas

    likely = [cells.tolist()]
    if all(type(cell) is list and len(cell) == 1 for cell in cells):
        likely.append([cell[0] for cell in cells])
    readings = Readings(likely, [pandas.Series(each) for each in likely])
    return agreed_answer(lambda reading: function(reading["text"]), {"text": readings})
