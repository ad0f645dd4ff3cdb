"""Columns of a known type. Each reads what a caller wrote, and gives what the model saw in training."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from serving.pod.server.tables.forms import Array, BadInput, Cells, as_list, objects, packed, shown

ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[-+]\d\d(:?\d\d)?)?)?", re.ASCII)

# A BYTES tensor has only text, and this is how clients write the other values into one.
_WORDS = {"true": True, "false": False, **dict.fromkeys(("", "none", "null", "<na>"), math.nan)}
_NUMBER = re.compile(r"[-+]?(?:(?P<whole>\d{1,30})|(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?|inf|infinity|nan)", re.ASCII)


@dataclass(frozen=True, kw_only=True)
class Column:
    name: str
    required: bool = True
    takes_missing: bool = False
    """Whether the model is known to have an answer for a missing value."""

    @property
    def dtype(self) -> np.dtype[Any]:
        """What metadata tells a caller to send."""
        return np.dtype(object)

    @property
    def facts(self) -> dict[str, Any]:
        """The rest of its metadata."""
        return {}

    @property
    def example(self) -> Any:
        return None

    def read(self, cells: Cells) -> Array:
        """Raises BadInput."""
        raise NotImplementedError

    def for_pandas(self, values: Array) -> Any:
        import pandas

        if values.dtype == object and any(value is None or value is pandas.NA for value in values):
            return pandas.Series(values, dtype=object)  # Or pandas 3 makes each a NaN.
        return values

    def fault(self, values: Array) -> str | None:
        """What in these values may have made the model fail. Libraries seldom name the column."""
        for row, value in enumerate(values.tolist()):
            if is_missing(value) and not self.takes_missing:
                return f"{self.place(row)} has no value"
            if type(value) is float and abs(value) > _LARGEST_FLOAT32:
                return f"{self.place(row)} is too large"
        return None

    def place(self, row: int) -> str:
        return f"column {shown(self.name)}, row {row},"

    def each(self, cells: Cells, convert: Callable[[Any], Any]) -> list[Any]:
        """`convert` raises ValueError with the end of a sentence about the value."""
        values: list[Any] = []
        cells = as_list(cells)
        try:
            values.extend(map(convert, cells))
        except ValueError as error:
            raise BadInput(f"{self.place(len(values))} holds {shown(cells[len(values)])}, {error}") from None
        return values


_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


@dataclass(frozen=True, kw_only=True)
class Number(Column):
    """Also a boolean. As in pandas, integers become floats if one is missing, and booleans become objects."""

    stored: np.dtype[Any] = np.dtype(np.float64)  # noqa: RUF009

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.stored

    @property
    def example(self) -> Any:
        return 1

    def read(self, cells: Cells) -> Array:
        if self.stored.kind == "f":
            found = packed(cells) if isinstance(cells, list) else cells
            if found is None or found.dtype == object:
                found = np.array(self.each(cells, number_in), np.float64)
            return found.astype(self.stored)
        if not isinstance(cells, list) and cells.dtype == self.stored:
            return cells
        values = self.each(cells, self._whole)
        if not any(map(is_missing, values)):
            return np.array(values, self.stored)
        return objects(values) if self.stored.kind == "b" else np.array(values, np.float64)

    def _whole(self, cell: Any) -> Any:
        if is_missing(number := number_in(cell)):
            return number
        if self.stored.kind == "b":
            if number not in (0, 1):
                raise ValueError("which is not true or false")
            return bool(number)
        limits = np.iinfo(self.stored)
        if not limits.min <= number <= limits.max or number != int(number):
            raise ValueError(f"which is not a whole number that fits {self.stored.name}")
        return int(number)


@dataclass(frozen=True, kw_only=True)
class Text(Column):
    missing: Any = math.nan

    @property
    def example(self) -> Any:
        return "text"

    def read(self, cells: Cells) -> Array:
        return objects(self.each(cells, self._text))

    def _text(self, cell: Any) -> Any:
        if type(cell) is str:
            return cell
        if is_missing(cell):
            return self.missing
        raise ValueError("which is not UTF-8" if type(cell) is bytes else "and the column is text")


@dataclass(frozen=True, kw_only=True)
class Date(Column):
    @property
    def facts(self) -> dict[str, Any]:
        return {"content_type": "datetime"}

    def read(self, cells: Cells) -> Array:
        self.each(cells, date_in)
        values = objects(as_list(cells))
        if as_dates(values) is None:
            raise BadInput(f"column {shown(self.name)} mixes time zones; write every row in the one of training")
        return values

    def for_pandas(self, values: Array) -> Any:
        return as_dates(values)


@dataclass(frozen=True, kw_only=True)
class Unused(Column):
    """The model was trained with it, and does not look at it."""

    required: bool = False
    takes_missing: bool = True

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float64)

    @property
    def facts(self) -> dict[str, Any]:
        return {"unused": True}

    def read(self, cells: Cells) -> Array:
        return np.zeros(len(cells))


def is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, float) and value != value)


def number_in(cell: Any) -> float:
    """An integer stays exact, and a null is NaN."""
    if type(cell) is str:
        text = cell.strip().lower()
        if text in _WORDS:
            return _WORDS[text]
        if len(text) < 400 and (match := _NUMBER.fullmatch(text)):
            return int(text) if match["whole"] else float(text)
    elif cell is None:
        return math.nan
    elif isinstance(cell, float) or (isinstance(cell, int) and cell.bit_length() < 1024):
        return cell
    raise ValueError("which is not a number")


def date_in(cell: Any) -> Any:
    """A pandas Timestamp, or None. Other ways to write a date leave the unit, or day and month, in doubt."""
    import pandas

    if is_missing(cell) or cell == "NaT":
        return None
    try:
        if type(cell) is str and ISO_DATE.fullmatch(cell):
            return pandas.Timestamp(cell)
    except ValueError:
        pass
    raise ValueError("which is not a date such as 2024-03-31 or 2024-03-31T17:05:00")


def as_dates(values: Array) -> Any:
    """A pandas column of the ISO dates in `values`, or None if they do not make one."""
    import pandas

    try:
        if len({date.utcoffset() for date in map(date_in, values) if date is not None}) > 1:
            return None
        return pandas.to_datetime(values, format="ISO8601")
    except ValueError:
        return None
