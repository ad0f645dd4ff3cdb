"""Two costs of each scikit-learn call that cannot change its result, and have no setting.

Both are replaced by name, for the whole process. In a version that lacks the name, nothing happens.
"""

import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

_USERS_OF_JOBLIB = ("sklearn.compose._column_transformer", "sklearn.ensemble._forest")
_TABLE_CHECKS = ("narwhals.stable.v2.dependencies", ("is_into_dataframe", "is_into_series"))

_Task = tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]


def trim_overhead() -> None:
    """For the modules that have been imported so far."""
    for name in _USERS_OF_JOBLIB:
        if (module := sys.modules.get(name)) and {"Parallel", "delayed"} <= vars(module).keys():
            vars(module).update(Parallel=_in_turn, delayed=_delayed)
    module = sys.modules.get(_TABLE_CHECKS[0])
    for name in _TABLE_CHECKS[1]:
        if (check := getattr(module, name, None)) and check.__module__ != __name__:
            setattr(module, name, _never_for_arrays(check))


def _in_turn(*_: Any, **__: Any) -> Callable[[Iterable[_Task]], list[Any]]:
    """Stands in for `Parallel`, and runs the same tasks in the same order.

    Even with one job, that copies its settings and warning filters for each tree, which is most of a forest's time.
    """
    return lambda tasks: [function(*arguments, **keywords) for function, arguments, keywords in tasks]


def _delayed(function: Callable[..., Any]) -> Callable[..., _Task]:
    return lambda *arguments, **keywords: (function, arguments, keywords)


def _never_for_arrays(is_table: Callable[[Any], bool]) -> Callable[[Any], bool]:
    """Finding out that an array is no library's DataFrame is a third of a linear model's time."""
    return lambda value: type(value) is not np.ndarray and is_table(value)
