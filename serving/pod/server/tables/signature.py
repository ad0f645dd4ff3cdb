"""What a model takes, and the signature of those that take a table of known columns."""

from collections.abc import Callable, Iterable, Sequence
from enum import Enum, auto
from itertools import chain
from typing import Any, Protocol

import numpy as np
from msgspec import Struct

from serving.pod.server.tables.columns import Column, Number, number_in
from serving.pod.server.tables.forms import (
    Array,
    BadInput,
    Cells,
    Columns,
    Outputs,
    Rows,
    Table,
    columns_in,
    listed,
    packed,
    shown,
)
from serving.pod.server.tables.untyped import Readings, Untyped, agreed_answer

# The names that pandas, XGBoost, LightGBM and scikit-learn give to columns that have none.
_POSITIONAL_NAMES = ("{}", "f{}", "Column_{}", "x{}")


class TensorInfo(Struct, frozen=True):
    """An input or output, as metadata describes it. A size of -1 is free."""

    name: str
    dtype: np.dtype[Any]
    shape: Sequence[int]
    facts: dict[str, Any] = {}


class Signature(Protocol):
    @property
    def inputs(self) -> Sequence[TensorInfo]: ...

    def read(self, table: Table) -> list[Array]:
        """Arrays with one element for each row, so that those of several requests can be joined. Raises BadInput."""

    def apply(self, function: Callable[[Any], Outputs], parts: list[Array]) -> Outputs:
        """Call `function` with the rows, in the form that its library wants."""

    def faults(self, parts: list[Array]) -> list[str]:
        """What in the rows may have made the model fail."""


class Layout(Enum):
    MATRIX = auto()
    """A NumPy matrix of floats."""
    MIXED = auto()
    """A NumPy matrix that may hold text."""
    FRAME = auto()
    """A pandas DataFrame."""
    DOCUMENTS = auto()
    """A list of texts."""


class TableSignature:
    """`stored_as` gives the name under which a library keeps a column, for those that change it."""

    def __init__(
        self, columns: Sequence[Column], layout: Layout, *, named: bool, stored_as: Callable[[str], str] = str
    ) -> None:
        self.columns, self.layout, self.named = tuple(columns), layout, named
        self._stored_as = stored_as
        self._names = {column.name for column in columns}
        self._has_untyped = any(isinstance(column, Untyped) for column in columns)
        self._is_plain = layout is Layout.MATRIX and all(type(column) is Number for column in columns)
        self._dtype = np.dtype(np.float32 if all(column.dtype == np.float32 for column in columns) else np.float64)

    @property
    def inputs(self) -> Sequence[TensorInfo]:
        if self.named:
            return [TensorInfo(each.name, each.dtype, (-1,), each.facts) for each in self.columns]
        if self.layout is Layout.DOCUMENTS:
            return [TensorInfo("input-0", np.dtype(object), (-1,))]
        dtype = np.result_type(*{column.dtype for column in self.columns})
        return [TensorInfo("input-0", dtype, (-1, len(self.columns)))]

    @property
    def example(self) -> Table:
        return Rows([[column.example for column in self.columns]])

    def read(self, table: Table) -> list[Array]:
        if not isinstance(table, Rows):
            cells = self._by_name(columns_in(table, lists_are_values=self._has_untyped))
        elif self._is_plain and (matrix := self._matrix(table.cells)) is not None:
            return [matrix]
        elif self._is_one_column(table):
            cells = self._by_name(columns_in(Columns({table.name or "": table.cells})))
        else:
            cells = self._by_position(table)
        if self._is_plain and (matrix := self._matrix(cells, by_column=True)) is not None:
            return [matrix]
        parts = [column.read(its_cells) for column, its_cells in zip(self.columns, cells, strict=True)]
        return [np.stack(parts, axis=1, dtype=self._dtype)] if self.layout is Layout.MATRIX else parts

    def apply(self, function: Callable[[Any], Outputs], parts: list[Array]) -> Outputs:
        if self.layout is Layout.MATRIX:
            return function(parts[0])
        if self.layout is Layout.DOCUMENTS:
            return function(parts[0].tolist())
        if self.layout is Layout.MIXED:
            is_mixed = any(part.dtype.kind not in "biuf" for part in parts)
            return function(np.stack(parts, axis=1, dtype=object if is_mixed else None, casting="unsafe"))
        return ask_with_frame(function, self.columns, parts)

    def faults(self, parts: list[Array]) -> list[str]:
        return faults_in(self.columns, parts[0].T if self.layout is Layout.MATRIX else parts)

    def _matrix(self, cells: Cells, *, by_column: bool = False) -> Array | None:
        """The quick way, for numbers alone in the right shape."""
        width = len(self.columns)
        if not isinstance(cells, list):
            fits = cells.ndim == 2 and cells.shape[1] == width and cells.dtype != object
            return cells.astype(self._dtype, copy=False) if fits else None
        length = len(cells[0]) if by_column else width
        if not all(type(line) is list and len(line) == length for line in cells):
            return None
        if (numbers := packed(list(chain.from_iterable(cells)))) is None:
            return None
        matrix = numbers.reshape(-1, length)
        return np.ascontiguousarray(matrix.T if by_column else matrix, self._dtype)

    def _is_one_column(self, table: Rows) -> bool:
        if table.name is None or isinstance(table.cells, list) or len(self.columns) == 1:
            return False
        return table.cells.size == len(table.cells) and self._stored_as(table.name) in self._names

    def _by_position(self, table: Rows) -> list[Cells]:
        cells, width = table.cells, len(self.columns)
        if isinstance(cells, list):
            rows = [row if type(row) is list or width > 1 else [row] for row in cells]
            for number, row in enumerate(rows):
                if type(row) is not list:
                    raise BadInput(f"row {number} is {shown(row)}, not a list, and {self._wanted()}")
                if len(row) != width:
                    raise BadInput(f"row {number} has {len(row)} values, and {self._wanted()}")
            return [list(column) for column in zip(*rows, strict=True)]
        if cells.shape[1:] != (width,) and not (width == 1 and cells.ndim == 1):
            raise BadInput(f"the tensor's shape is {list(cells.shape)}, not [rows, {width}]: {self._wanted()}")
        columns: list[Cells] = list(cells.reshape(-1, width).T)
        if cells.dtype == object and width > 1:
            for column, its_cells in zip(self.columns, columns, strict=True):
                if isinstance(column, Untyped) and not column.is_text:
                    column.each(its_cells, _refuse_spelt_number)
        return columns

    def _by_name(self, given: dict[str, Cells]) -> list[Cells]:
        if not self.named:
            return in_order_of_number(given, len(self.columns))
        if not self._names <= given.keys():
            given = self._renamed(given)
        if absent := [column.name for column in self.columns if column.required and column.name not in given]:
            unknown = listed(name for name in given if name not in self._names)
            others = f"; it has {unknown}, which the model does not know" if unknown else ""
            raise BadInput(f"it lacks the column {listed(absent)}{others}")
        rows = len(next(iter(given.values())))
        return [given[column.name] if column.name in given else [None] * rows for column in self.columns]

    def _renamed(self, given: dict[str, Cells]) -> dict[str, Cells]:
        originals: dict[str, str] = {}
        for name in given:
            stored = self._stored_as(name) if self._stored_as(name) in self._names else name
            if originals.setdefault(stored, name) != name:
                raise BadInput(f"both {shown(originals[stored])} and {shown(name)} name the column {shown(stored)}")
        return {stored: given[name] for stored, name in originals.items()}

    def _wanted(self) -> str:
        names = f" ({listed(column.name for column in self.columns)})" if self.named else ""
        return f"the model is expecting {len(self.columns)} features{names}"


def in_order_of_number(given: dict[str, Cells], width: int) -> list[Cells]:
    """The columns for a model that has no names for them. The order of an object's keys means nothing."""
    if len(given) == width == 1:
        return list(given.values())
    for pattern in _POSITIONAL_NAMES:
        if len(given) == width and given.keys() == set(names := [pattern.format(index) for index in range(width)]):
            return [given[name] for name in names]
    raise BadInput(
        f"it names the columns {listed(given)}, but the model was saved without names, so their order is unknown; "
        f"send each row as a list of {width} values, or as one tensor"
    )


def ask_with_frame(function: Callable[[Any], Outputs], columns: Sequence[Column], parts: list[Array]) -> Outputs:
    import pandas

    pairs = zip(columns, parts, strict=True)
    if not any(isinstance(column, Untyped) for column in columns):
        return function(pandas.DataFrame({column.name: column.for_pandas(part) for column, part in pairs}))
    readings = {
        column.name: column.readings(part) if isinstance(column, Untyped) else Readings([column.for_pandas(part)], [])
        for column, part in pairs
    }
    return agreed_answer(lambda reading: function(pandas.DataFrame(reading)), readings)


def faults_in(columns: Sequence[Column], parts: Iterable[Array]) -> list[str]:
    pairs = list(zip(columns, parts, strict=True))
    faults = [fault for column, part in pairs if (fault := column.fault(part))]
    if untyped := [(column.name, part) for column, part in pairs if isinstance(column, Untyped)]:
        kinds = (f"{shown(name)} as {'text' if part.dtype == object else part.dtype}" for name, part in untyped[:20])
        faults.append(f"its own code was given {', '.join(kinds)}")
    return faults


def _refuse_spelt_number(cell: Any) -> None:
    if type(cell) is str:
        try:
            number_in(cell)
        except ValueError:
            return
        raise ValueError(
            "which in one BYTES tensor could be text or not, and the model does not say; "
            "send each column as an input of its own"
        )
