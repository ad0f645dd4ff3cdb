"""The ways in which a request can write its rows. Every protocol decodes into one of these."""

import struct
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

MOST_DIMENSIONS = 32

Array = NDArray[Any]
Cells = list[Any] | Array
"""Values as the caller wrote them."""
Outputs = dict[str, Array]
"""A model's answer, by the name of each output."""


class BadInput(ValueError):
    """The request cannot be answered without a guess. The message names the column or field, and the cause."""


class Rows(Struct):
    """Values by position."""

    cells: Cells
    name: str | None = None
    """That of a lone V2 tensor, which may be a column's or mean nothing."""


class Records(Struct):
    rows: list[dict[str, Any]]


class Columns(Struct):
    cells: dict[str, Cells]


Table = Rows | Records | Columns


def columns_in(table: Records | Columns, *, lists_are_values: bool = False) -> dict[str, Cells]:
    """Flat columns of equal length. A model's own code may take a list as one value, such as a row's tags."""
    found = _join(table.rows, lists_are_values) if isinstance(table, Records) else table.cells
    columns = {name: _flat(name, cells, lists_are_values) for name, cells in found.items()}
    if not columns:
        raise BadInput("it has no columns")
    first = next(iter(columns))
    for name, cells in columns.items():
        if len(cells) != len(columns[first]):
            raise BadInput(f"column {shown(name)} has {len(cells)} rows, and {shown(first)} has {len(columns[first])}")
    if not len(columns[first]):
        raise BadInput("it has no rows")
    return columns


def transposed(records: Sequence[dict[str, Any]]) -> dict[str, Cells]:
    """An absent key may be a mistake, or a zero that the caller's encoder left out, so it is not taken for a null."""
    keys = records[0].keys()
    for number, record in enumerate(records):
        if record.keys() != keys:
            name = min(record.keys() ^ keys)
            lacking, having = (number, 0) if name in keys else (0, number)
            raise BadInput(
                f"column {shown(name)} is in instance {having} and not in instance {lacking}; "
                "write null for a missing value"
            )
    return {name: [record[name] for record in records] for name in keys}


def aligned(columns: dict[str, Any]) -> dict[str, Cells]:
    """Columns as pandas writes them: lists, or objects keyed by row. A single value stands for every row."""
    keyed = [cells for cells in columns.values() if type(cells) is dict]
    length = next((len(cells) for cells in columns.values() if type(cells) in (list, dict)), 1)
    result: dict[str, Cells] = {}
    for name, cells in columns.items():
        if type(cells) is not dict:
            result[name] = cells if type(cells) is list else [cells] * length
        elif cells.keys() == keyed[0].keys():
            result[name] = [cells[row] for row in keyed[0]]
        else:
            raise BadInput(f"column {shown(name)} has other row labels than the columns before it")
    return result


def packed(cells: Sequence[Any], code: str = "d", shape: Sequence[int] = ()) -> Array | None:
    """As an array of that `struct` type, if each is such a number. `np.array` is slower, and reads text as well."""
    array = np.empty(shape or len(cells), code)
    try:
        struct.pack_into(f"{len(cells)}{code}", array, 0, *cells)  # type: ignore[arg-type]
    except (struct.error, OverflowError):
        return None
    return array


def flattened(cells: list[Any]) -> tuple[list[Any], list[int]]:
    """The values in nested lists, and their shape."""
    shape = [len(cells)]
    while cells and type(cells[0]) is list:
        shape.append(len(cells[0]))
        if len(shape) > MOST_DIMENSIONS:
            raise BadInput(f"its lists nest more than {MOST_DIMENSIONS} deep")
        if not all(type(line) is list and len(line) == shape[-1] for line in cells):
            raise BadInput(f"its lists differ in length; the first has the shape {shape[1:]}")
        cells = [cell for line in cells for cell in line]
    return cells, shape


def as_list(cells: Cells) -> list[Any]:
    values: list[Any] = cells if isinstance(cells, list) else cells.tolist()
    return values


def spaceless(name: object) -> str:
    """A column's name as LightGBM stores it."""
    return str(name).replace(" ", "_")


def objects(cells: Sequence[Any]) -> Array:
    """One element for each, even if they are lists."""
    return np.fromiter(cells, object, len(cells))


def shown(value: object) -> str:
    """A caller's value, short enough for a message."""
    if isinstance(value, list | dict):
        return "a list" if isinstance(value, list) else "an object"
    value = value.item() if isinstance(value, np.number | np.str_) else value
    text = ascii(value) if isinstance(value, str) and not value.isprintable() else repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."


def listed(values: Iterable[object], most: int = 12) -> str:
    words = [shown(value) for value in islice(values, most + 1)]
    return ", ".join(words[:most]) + (" and more" if len(words) > most else "")


def _join(records: list[dict[str, Any]], lists_are_values: bool) -> dict[str, Cells]:
    """Each of V1's instances is a row, or else several rows by column."""
    columns = transposed(records)
    nested = [type(value) in (list, dict) for value in records[0].values()]
    if not any(nested) or (lists_are_values and not all(nested)):
        return columns
    groups = [columns_in(Columns(aligned(record)), lists_are_values=lists_are_values) for record in records]
    return {name: [cell for group in groups for cell in group[name]] for name in columns}


def _flat(name: str, cells: Cells, lists_are_values: bool) -> Cells:
    if isinstance(cells, list):
        is_wrapped = not lists_are_values and all(type(cell) is list and len(cell) == 1 for cell in cells)
        return [cell[0] for cell in cells] if is_wrapped else cells
    if cells.ndim > 1 and cells.size != len(cells):
        raise BadInput(f"column {shown(name)} has the shape {list(cells.shape)}, and a column is [rows] or [rows, 1]")
    return cells.reshape(-1)
