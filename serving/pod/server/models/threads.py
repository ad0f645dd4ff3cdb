"""A server's concurrency comes from its requests, so a model's own is turned off."""

import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from serving.pod.server.models.estimators import is_library, library_of

_USERS_OF_JOBLIB = ("sklearn.compose._column_transformer", "sklearn.ensemble._forest")

_Task = tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]


def limit_threads(parts: Iterable[Any], threads: int) -> None:
    """A trainer's `n_jobs=-1` would start a thread or a process for every core of the node, on each call."""
    for part in parts:
        if is_library(part) and "n_jobs" in getattr(part, "__dict__", ()):
            part.n_jobs = None if library_of(part) == "sklearn" else threads
            if library_of(part) == "xgboost":
                with suppress(ValueError):  # A search keeps the unfitted estimator that it copied.
                    part.get_booster().set_param({"nthread": threads})
    for name in _USERS_OF_JOBLIB:
        if (module := sys.modules.get(name)) and {"Parallel", "delayed"} <= vars(module).keys():
            vars(module).update(Parallel=_in_turn, delayed=_delayed)


def _in_turn(*_: Any, **__: Any) -> Callable[[Iterable[_Task]], list[Any]]:
    """Stands in for scikit-learn's `Parallel`, and runs the same tasks in the same order.

    Even with one job, that copies its settings and warning filters for each tree, which is most of a forest's time.
    """
    return lambda tasks: [function(*arguments, **keywords) for function, arguments, keywords in tasks]


def _delayed(function: Callable[..., Any]) -> Callable[..., _Task]:
    return lambda *arguments, **keywords: (function, arguments, keywords)
