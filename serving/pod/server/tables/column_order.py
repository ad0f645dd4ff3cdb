"""Whether a model that records no names can be given named columns, whose order in a request means nothing."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from serving.pod.server.tables.forms import BadInput, Outputs, listed, spaceless
from serving.pod.server.tables.untyped import ADVICE, is_same

_TRIAL_ROWS = 32
_MOST_REMEMBERED = 64

_Function = Callable[[Any], Outputs]


class ColumnOrder:
    """Tries each new list of columns in other orders, on the request's rows and on more that are made from them.

    `own_steps` is the start of a pipeline, up to the first of a library's steps. What that makes of a table shows far
    more than a label does. `next_names` are the columns that the library's step was fitted on, if it had names,
    and `is_checked` says whether it insists on them. LightGBM does not.
    """

    def __init__(
        self, own_steps: Callable[[Any], Any] | None = None, next_names: Sequence[str] = (), *, is_checked: bool = True
    ) -> None:
        self._own_steps, self._next_names = own_steps, list(map(spaceless, next_names))
        self._is_checked = is_checked
        self._safe: set[tuple[str, ...]] = set()

    def ask(self, function: _Function, frame: Any) -> Outputs:
        """Raises BadInput if the model reads the columns by position."""
        if (names := tuple(frame.columns)) not in self._safe:
            if self._own_steps and self._next_names and not self._is_checked:
                self._check_names(self._own_steps(frame.copy()))
            is_proven = _check_orders(self._after_own_steps if self._own_steps else function, frame)
            if is_proven and len(self._safe) < _MOST_REMEMBERED:
                self._safe.add(names)
        return function(frame)

    def _check_names(self, made: Any) -> None:
        if hasattr(made, "columns") and list(map(spaceless, made.columns)) != self._next_names:
            raise BadInput(
                f"the model's own step made the columns {listed(made.columns)} of it, "
                f"and the next was trained on {listed(self._next_names)}"
            )

    def _after_own_steps(self, frame: Any) -> Outputs:
        assert self._own_steps
        made = self._own_steps(frame)
        if self._next_names and hasattr(made, "columns"):
            return {name: np.asarray(made[name]) for name in made.columns}
        return {"": np.asarray(made.toarray() if hasattr(made, "toarray") else made)}


def _check_orders(function: _Function, frame: Any) -> bool:
    """Returns whether the answers varied enough to prove that the order does not matter."""
    names, trial = tuple(frame.columns), _varied(frame)
    if (answer := _attempt(function, trial)) is None:  # It may refuse made-up numbers.
        trial, answer = frame, function(frame.copy())

    lengths = {len(array) for array in answer.values() if array.ndim}
    if lengths == {len(names)} != {len(trial)} and all(dtype.kind == "O" for dtype in frame.dtypes):
        raise BadInput(f"the model reads the names {listed(names)} and not their columns; send a list of texts")
    others = [_attempt(function, trial[list(order)]) for order in {names[::-1], names[1:] + names[:1]} - {names}]
    differs = any(other and not is_same(answer, other) for other in others)
    varies = any(array.ndim and len(set(map(repr, array.tolist()))) > 1 for array in answer.values())
    # A model that draws at random disagrees even with itself.
    if (differs and is_same(answer, function(trial.copy()))) or (
        others and not varies and _ignores_names(function, trial)
    ):
        raise BadInput(
            f"the model reads the columns {listed(names)} by position, and does not record their order; "
            f"send each row as a list, or {ADVICE}"
        )
    return varies and trial is not frame


def _ignores_names(function: _Function, frame: Any) -> bool:
    """Whether it reads the values and not their names."""
    renamed = frame.set_axis([f"not {name}" for name in frame.columns], axis=1)
    return _attempt(function, renamed) is not None and _attempt(function, frame.map(lambda _: object())) is None


def _attempt(function: _Function, frame: Any) -> Outputs | None:
    with suppress(Exception):
        return function(frame.copy())
    return None


def _varied(frame: Any) -> Any:
    """The request's first rows, repeated, with each number changed: not in the first, and much in the last."""
    random = np.random.default_rng(0)
    count = _TRIAL_ROWS + (len(frame.columns) == _TRIAL_ROWS)
    varied, spread = frame.iloc[np.arange(count) % len(frame)].reset_index(drop=True), np.linspace(0, 2, count)
    for name, dtype in frame.dtypes.items():
        if isinstance(dtype, np.dtype) and dtype.kind in "if":
            varied[name] = ((varied[name] + random.random(count) * spread) * random.lognormal(0, spread)).astype(dtype)
    return varied
