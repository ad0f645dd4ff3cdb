"""Columns whose values the model lists: those of an encoder, and a booster's categories."""

import datetime
import math
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from serving.pod.server.tables.columns import Column, date_in, is_missing, number_in
from serving.pod.server.tables.forms import Array, BadInput, Cells, listed, objects, packed, shown

_MOST_IN_METADATA = 1000


class Categories:
    """Finds the category that a caller means. A library would take `"7"` for another one than `7`, and answer."""

    def __init__(self, values: Iterable[Any]) -> None:
        self.values = [value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value for value in values]
        self.codes = {value: code for code, value in enumerate(self.values)}
        self.are_text = any(isinstance(value, str) for value in self.values)
        self.are_dates = any(isinstance(value, datetime.date) for value in self.values)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(object) if self.are_text or self.are_dates else np.array(self.values).dtype

    @property
    def facts(self) -> dict[str, Any]:
        if self.are_dates:
            return {"content_type": "datetime"}
        return {"categories": self.values} if len(self.values) <= _MOST_IN_METADATA else {}

    @cached_property
    def spellings(self) -> dict[Any, Any]:
        """Other values that can mean only one category: a number for its text, a float cut to 32 bits, a time."""
        pairs = [(spelling, value) for value in self.values if (spelling := _spelling(value)) is not None]
        counts = Counter(spelling for spelling, _ in pairs)
        return {spelling: value for spelling, value in pairs if counts[spelling] == 1}

    def find(self, cell: Any) -> Any:
        """The category, a new value of the same type, or None for a missing one. Raises ValueError."""
        if self.are_dates:
            return self._find_date(cell)
        if self.are_text and type(cell) is str:
            return cell
        value = cell if self.are_text else number_in(cell)
        if is_missing(value):
            return None
        if isinstance(value, int | float):
            for exact in (value, _spelling(value)):
                if exact in self.codes:
                    return self.values[self.codes[exact]]
            if value in self.spellings or not self.are_text:
                return self.spellings.get(value, value)
        raise ValueError(f"and its categories are text: {listed(self.values)}")

    def _find_date(self, cell: Any) -> Any:
        if (date := date_in(cell)) is None:
            return None
        if (date.tzinfo is None) != (getattr(self.values[0], "tzinfo", None) is None):
            raise ValueError(f"and the model's dates have {'no' if date.tzinfo else 'a'} time zone")
        return self.spellings.get(date, date)


@dataclass(frozen=True, kw_only=True)
class _Listed(Column):
    categories: Categories

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.categories.dtype

    @property
    def facts(self) -> dict[str, Any]:
        return self.categories.facts


@dataclass(frozen=True, kw_only=True)
class Encoded(_Listed):
    """A column for one of scikit-learn's encoders, which decides for itself about a new value."""

    stored: np.dtype[Any]
    missing: tuple[Any, ...] = (math.nan,)
    """What stood for a missing value in training. An encoder takes None and NaN for different categories."""
    refuses_new: bool = False

    @property
    def example(self) -> Any:
        value = next(iter(self.categories.values), None)
        return value.isoformat() if isinstance(value, datetime.date) else value

    def read(self, cells: Cells) -> Array:
        values = self.each(cells, self._value)
        if self.stored.kind == "M":
            import pandas

            return np.asarray(pandas.to_datetime(values).to_numpy(), self.stored)
        if self.stored.kind not in "biuf":
            return objects(values)
        whole = packed(values, "q") if self.stored.kind != "f" else None
        return np.array(values, np.float64) if whole is None else whole

    def fault(self, values: Array) -> str | None:
        if self.refuses_new:
            for row, value in enumerate(values.tolist() if values.dtype.kind != "M" else _timestamps(values)):
                if not is_missing(value) and value not in self.categories.codes:
                    known = listed(self.categories.values)
                    return f"{self.place(row)} holds {shown(value)}, which is none of {known}"
        return super().fault(values)

    def _value(self, cell: Any) -> Any:
        if (value := self.categories.find(cell)) is not None:
            return value
        if len(self.missing) > 1:
            raise ValueError("and the model learnt None and NaN as two categories; train it with only one of them")
        return self.missing[0]


@dataclass(frozen=True, kw_only=True)
class Coded(_Listed):
    """A pandas `category` column of a booster, which knows each category by its position, or code."""

    refuses_new: bool
    """XGBoost does, and LightGBM takes a new value for a missing one."""
    takes_missing: bool = True
    stored: np.dtype[Any] | None = None

    def read(self, cells: Cells) -> Array:
        return np.array(self.each(cells, self._code), np.float64)

    def for_pandas(self, values: Array) -> Any:
        import pandas

        index = pandas.Index(self.categories.values, dtype=self.stored)
        return pandas.Categorical.from_codes(np.nan_to_num(values, nan=-1).astype(np.int64), index)

    def by_value(self, values: Array) -> Any:
        """As a pandas column, for a step that comes before the booster and may know other values than it does."""
        import pandas

        with suppress(ValueError):
            found = [self.categories.find(value) for value in values.tolist()]
            if all(value is None or value in self.categories.codes for value in found):
                return self.for_pandas(np.array([self.categories.codes.get(value, -1) for value in found]))
        return pandas.Categorical(
            [int(each) if type(each) is float and each.is_integer() else each for each in values.tolist()]
        )

    def _code(self, cell: Any) -> float:
        categories = self.categories
        # Both libraries take codes in a matrix of numbers, which is the only way that KServe's servers offer.
        if categories.are_text and self._is_code(cell):
            if (coded := categories.values[int(cell)]) != (spelt := categories.spellings.get(cell, coded)):
                raise ValueError(f"which could be the category {shown(spelt)}, or the code of {shown(coded)}")
            return float(cell)
        if (value := categories.find(cell)) in categories.codes:
            return categories.codes[value]
        if value is not None and (self.refuses_new or self._is_code(value)):
            raise ValueError(f"which is none of {listed(categories.values)}")
        return math.nan

    def _is_code(self, cell: Any) -> bool:
        return type(cell) in (int, float) and 0 <= cell < len(self.categories.values) and cell == int(cell)


@dataclass(frozen=True, kw_only=True)
class OneOf(Column):
    """A column that the model's file leaves in doubt. Every candidate that can read a value must give the same."""

    candidates: tuple[Column, ...]
    advice: str
    takes_missing: bool = True

    def read(self, cells: Cells) -> Array:
        return np.array(self.each(cells, self._agreed), np.float64)

    def for_pandas(self, values: Array) -> Any:
        raise BadInput(f"the model does not say what column {shown(self.name)} was; {self.advice}")

    def _agreed(self, cell: Any) -> float:
        if is_missing(cell):
            return math.nan
        readings = set()
        for candidate in self.candidates:
            # A code in place of a text, or a new category, could be any candidate's.
            if isinstance(candidate, Coded) and not (isinstance(cell, str | int | float) and _has(candidate, cell)):
                continue
            with suppress(BadInput):
                readings.add(float(candidate.read([cell])[0]))
        if len(readings) != 1:
            raise ValueError(f"and the model does not say what that means in this column; {self.advice}")
        return readings.pop()


def _has(column: Coded, cell: Any) -> bool:
    with suppress(ValueError):
        return column.categories.find(cell) in column.categories.codes
    return False


def _spelling(value: Any) -> Any:
    if isinstance(value, datetime.date):
        return _timestamps([value])[0]
    if isinstance(value, float) and not value.is_integer():
        return float(np.float32(value)) if abs(value) < 2**24 else None
    if isinstance(value, str):
        with suppress(ValueError):
            return None if is_missing(number := number_in(value)) else number
    return None


def _timestamps(values: Iterable[Any]) -> list[Any]:
    import pandas

    return [None if pandas.isna(value) else pandas.Timestamp(value) for value in values]
