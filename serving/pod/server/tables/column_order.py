"""Whether a model that records no names can be given named columns, whose order in a request means nothing."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from serving.pod.server.tables.forms import BadInput, listed
from serving.pod.server.tables.untyped import ADVICE, Outputs, is_same

_TRIAL_ROWS = 32
_MOST_REMEMBERED = 64


class ColumnOrder:
    """Tries each new list of columns in other orders, on so many rows that wrong answers will not agree by chance."""

    def __init__(self) -> None:
        self._safe: set[tuple[str, ...]] = set()

    def ask(self, function: Callable[[Any], Outputs], frame: Any) -> Outputs:
        """Raises BadInput if the model reads the columns by position."""
        if (names := tuple(frame.columns)) in self._safe:
            return function(frame)
        answer = function(frame.copy())
        trial, trial_answer = frame, answer
        with suppress(Exception):  # It may refuse made-up numbers.
            varied = _varied(frame)
            trial, trial_answer = varied, function(varied.copy())

        lengths = {len(array) for array in trial_answer.values() if array.ndim}
        if lengths == {len(names)} != {len(trial)} and all(dtype.kind == "O" for dtype in frame.dtypes):
            raise BadInput(f"the model reads the names {listed(names)} and not their columns; send a list of texts")
        for order in {names[::-1], names[1:] + names[:1]} - {names}:
            other = _answer_or_none(function, trial[list(order)].copy())
            # A model that draws at random disagrees even with itself.
            if other and not is_same(trial_answer, other) and is_same(trial_answer, function(trial.copy())):
                raise BadInput(
                    f"the model reads the columns {listed(names)} by position, and does not record their order; "
                    f"send each row as a list, or {ADVICE}"
                )
        if trial is not frame and _varies(trial_answer) and len(self._safe) < _MOST_REMEMBERED:
            self._safe.add(names)
        return answer


def _answer_or_none(function: Callable[[Any], Outputs], frame: Any) -> Outputs | None:
    with suppress(Exception):  # It checks the order itself.
        return function(frame)
    return None


def _varied(frame: Any) -> Any:
    """The request's first rows, again and again, with each number scaled."""
    random = np.random.default_rng(0)
    count = _TRIAL_ROWS + (len(frame.columns) == _TRIAL_ROWS)
    varied = frame.iloc[np.arange(count) % len(frame)].reset_index(drop=True)
    for name, dtype in frame.dtypes.items():
        if isinstance(dtype, np.dtype) and dtype.kind in "if":
            varied[name] = ((varied[name] + random.random(count)) * random.lognormal(0, 1.5, count)).astype(dtype)
    return varied


def _varies(answer: Outputs) -> bool:
    return any(array.ndim and len({repr(row) for row in array.tolist()}) > 1 for array in answer.values())
