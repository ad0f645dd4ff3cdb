"""Columns that go to a model's own code, which does not say what type it was trained on.

They are passed as the caller wrote them. But JSON has no dates, and one null for pandas' None, NaN and NaT. Where that
leaves a choice, the model is asked with each reading, and those that it accepts must give the same answer.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, product
from typing import Any, NamedTuple

import numpy as np

from serving.pod.server.tables.categories import Coded
from serving.pod.server.tables.columns import ISO_DATE, Column, Number, as_dates, is_missing
from serving.pod.server.tables.forms import Array, BadInput, Cells, Outputs, listed, objects, packed, shown

ADVICE = "save the model with an MLflow signature, which says"

_MOST_READINGS = 16


class Readings(NamedTuple):
    likely: list[Any]
    others: list[Any]
    """Tried only if the model accepts none of the likely ones."""


@dataclass(frozen=True, kw_only=True)
class Untyped(Column):
    missing: tuple[Any, ...] = (math.nan, None)
    """What may have stood for missing text in training."""
    numbers: np.dtype[Any] | None = None
    """The type that its numbers had, where a later step shows it."""
    category: Coded | None = None
    """The column of this name in a later booster, which needs pandas' `category` type."""
    is_text: bool = False

    @property
    def facts(self) -> dict[str, Any]:
        return {} if self.is_text else {"untyped": True}

    def read(self, cells: Cells) -> Array:
        values = as_written(cells)
        if values.dtype != object and self.numbers is not None:
            return Number(name=self.name, stored=self.numbers).read(values)
        return values

    def fault(self, values: Array) -> str | None:
        if values.dtype == object and _are_iso_dates(values) and as_dates(values) is None:
            return f"column {shown(self.name)} mixes time zones, or has a date that does not exist"
        return super().fault(values)

    def readings(self, values: Array) -> Readings:
        plain = self._plain_readings(values)
        if self.category is None or (self.category.categories.are_text and _has_numbers(values)):
            return plain
        # That comes first, as XGBoost would read plain integers as codes.
        return Readings([self.category.by_value(values)], plain.likely + plain.others)

    def _plain_readings(self, values: Array) -> Readings:
        import pandas

        absent = pandas.isna(values)
        if values.dtype != object and not absent.all():
            return Readings([values], [])
        cells = values.astype(object)
        if not absent.any():
            texts = [cells]
        else:
            texts = [self.for_pandas(np.where(absent, marker, cells)) for marker in self.missing]
        if absent.all():
            floats, nones = np.full(len(values), math.nan), self.for_pandas(objects([None] * len(values)))
            may_be_numbers = not self.is_text and any(isinstance(marker, float) for marker in self.missing)
            return Readings([floats] * may_be_numbers + texts, [as_dates(cells), nones, floats])
        if not self.is_text and _are_iso_dates(cells):
            texts += [] if (dates := as_dates(cells)) is None else [dates]
        return Readings(texts, [])


def _are_iso_dates(values: Array) -> bool:
    return all(is_missing(cell) or (type(cell) is str and ISO_DATE.fullmatch(cell)) for cell in values)


def _has_numbers(values: Array) -> bool:
    return any(isinstance(cell, int | float) and not is_missing(cell) for cell in values.tolist())


def as_written(cells: Cells) -> Array:
    """The array that pandas would make of them."""
    if not isinstance(cells, list):
        if cells.dtype != object:
            return cells.astype({"f": np.float64, "b": np.bool_}.get(cells.dtype.kind, np.result_type(cells, np.int64)))
        cells = cells.tolist()
    types = set(map(type, cells))
    if types == {bool}:
        return np.array(cells)
    if types == {int}:
        return objects(cells) if (whole := packed(cells, "q")) is None else whole
    if types <= {int, float, type(None)}:
        numbers = packed([math.nan if cell is None else cell for cell in cells])
        return objects(cells) if numbers is None else numbers
    return objects([math.nan if is_missing(cell) else cell for cell in cells])


def agreed_answer(ask: Callable[[dict[str, Any]], Outputs], columns: dict[str, Readings]) -> Outputs:
    """Raises BadInput if two readings give different answers, or the model's own error if it accepts none."""
    answers: list[tuple[Sequence[Any], Outputs]] = []
    errors: list[Exception] = []

    def attempt(reading: Sequence[Any]) -> Outputs:
        # The model's code may change what it is given, and a column is in several readings.
        return ask({name: values.copy() for name, values in zip(columns, reading, strict=True)})

    def collect(reading: Sequence[Any]) -> None:
        try:
            answers.append((reading, attempt(reading)))
        except Exception as error:
            if type(error).__name__ == "XGBoostError" and "not in the training set" in str(error):
                raise  # A new category, which another reading would pass off as a code.
            errors.append(error)

    for readings in _rounds(list(columns.values())):
        for reading in readings:
            collect(reading)
        if answers:
            break
    try:
        if not answers:
            raise errors[0]
    finally:
        errors.clear()  # Their tracebacks refer to this frame.

    first, answer = answers[0]
    for other, its_answer in answers[1:]:
        # A model that draws at random disagrees even with itself.
        if not is_same(answer, its_answer) and is_same(answer, attempt(first)):
            doubtful = [name for name, one, two in zip(columns, first, other, strict=True) if one is not two]
            raise BadInput(
                f"the model's own code answers differently for two readings of column {listed(doubtful)}, such as "
                f"dates or text, or None or NaN; {ADVICE}"
            )
    return answer


def is_same(one: Outputs, other: Outputs) -> bool:
    return one.keys() == other.keys() and all(_are_equal(one[name], other[name]) for name in one)


def _are_equal(one: Array, other: Array) -> bool:
    if one.shape != other.shape:
        return False
    if one.dtype.kind == other.dtype.kind == "f":
        return bool(np.allclose(one, other, rtol=1e-9, atol=0, equal_nan=True))
    return repr(one.tolist()) == repr(other.tolist())


def _rounds(columns: list[Readings]) -> Iterator[Iterable[Sequence[Any]]]:
    """The likely readings, then the same fallback in every column that has some, and then mixtures one by one."""
    yield _combinations([column.likely for column in columns])
    for index in range(max(len(column.others) for column in columns)):
        yield _combinations([column.others[index : index + 1] or column.likely for column in columns])
    if sum(bool(column.others) for column in columns) > 1:
        mixtures = product(
            *(column.likely[:1] + column.others[:1] if column.others else column.likely for column in columns)
        )
        yield from ([mixture] for mixture in islice(mixtures, _MOST_READINGS))


def _combinations(choices: list[list[Any]]) -> Iterator[Sequence[Any]]:
    """All of them, or if those are too many, the same choice in every column."""
    if math.prod(map(len, choices)) <= _MOST_READINGS:
        yield from product(*choices)
    else:
        for index in range(max(map(len, choices))):
            yield [each[min(index, len(each) - 1)] for each in choices]
