"""An MLflow signature, which gives the names and types that a model's own file does not."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from serving.pod.server.files.mlflow import Declared, DeclaredColumn
from serving.pod.server.models.boosters import Features
from serving.pod.server.tables.columns import Column, Date, Number
from serving.pod.server.tables.untyped import Untyped

_NUMBERS = {"boolean": "bool", "integer": "int32", "long": "int64", "float": "float32", "double": "float64"}


def declared_features(recorded: Features, declared: Declared | None, later: Sequence[Column] = ()) -> Features:
    """What the model itself shows comes first: a signature can be written by hand, and has no categories.

    MLflow calls a column optional if it had a NaN. Leaving it out is still refused, as a mistyped name looks the same.
    """
    if not declared or not declared.columns:
        return recorded
    if recorded.named:
        by_name = {recorded.stored_as(each.name): each for each in declared.columns if each.name}
        return replace(recorded, columns=[_typed(column, by_name.get(column.name)) for column in recorded.columns])
    if recorded.columns and len(recorded.columns) != len(declared.columns):
        return recorded
    known = {column.name: column for column in later}
    columns = recorded.columns or [
        known.get(each.name or "") or Untyped(name=str(index)) for index, each in enumerate(declared.columns)
    ]
    pairs = zip(columns, declared.columns, strict=True)
    typed = [_typed(replace(column, name=each.name or column.name), each) for column, each in pairs]
    return Features(typed, named=all(each.name for each in declared.columns))


def _typed(column: Column, declared: DeclaredColumn | None) -> Column:
    if declared is None:
        return column
    if type(column) is Number and declared.type == "float":
        return replace(column, stored=np.dtype(np.float32))
    if not isinstance(column, Untyped) or column.category:
        return column
    if declared.type in _NUMBERS:
        return Number(name=column.name, stored=np.dtype(_NUMBERS[declared.type]))
    if declared.type == "datetime":
        return Date(name=column.name)
    return replace(column, is_text=declared.type == "string")
