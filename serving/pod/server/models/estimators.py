"""What is known of scikit-learn's classes and of the boosters' wrappers. A subclass is somebody's own code."""

from collections.abc import Iterator
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

# Every estimator in these modules answers each row by itself.
_ROW_WISE_MODULES = frozenset(
    """
    calibration compose cross_decomposition discriminant_analysis ensemble feature_extraction feature_selection
    frozen isotonic kernel_approximation kernel_ridge linear_model mixture model_selection multiclass
    multioutput naive_bayes neural_network pipeline preprocessing random_projection svm tree
    """.split()
)
_ROW_WISE_CLASSES = frozenset(
    """
    DummyRegressor FactorAnalysis FastICA IncrementalPCA KMeans KernelPCA MiniBatchKMeans MissingIndicator
    NearestCentroid PCA SimpleImputer TruncatedSVD
    """.split()
)
_EXCEPTIONS = frozenset({"BernoulliRBM", "KernelCenterer"})

# These run only while fitting.
_TRAINING_ATTRIBUTES = frozenset(
    """
    callbacks cv eval_metric importance_getter objective _objective refit score_func scorer_ scoring _fobj
    """.split()
)


def library_of(thing: Any) -> str:
    return type(thing).__module__.partition(".")[0]


def is_library(thing: Any) -> bool:
    return library_of(thing) in ("sklearn", "xgboost", "lightgbm")


def kind_of(thing: Any) -> str:
    """The name of a library's class, and otherwise nothing."""
    return type(thing).__name__ if is_library(thing) else ""


def steps_of(pipeline: Any) -> list[Any]:
    """Less those that are switched off."""
    return [step for _, step in pipeline.steps if step not in (None, "passthrough")]


def last_step(estimator: Any) -> Any:
    return estimator.steps[-1][1] if kind_of(estimator) == "Pipeline" else estimator


def parts_of(estimator: Any) -> Iterator[Any]:
    """The estimator, and every estimator and function within it. Somebody's own class is not looked into."""
    seen: set[int] = set()
    pending = [estimator]
    while pending:
        thing = pending.pop()
        if id(thing) in seen:
            continue
        seen.add(id(thing))
        if isinstance(thing, list | tuple) or (isinstance(thing, np.ndarray) and thing.dtype == object):
            pending += (each for each in thing if not isinstance(each, str | int | float))
        elif isinstance(thing, dict):
            pending += (each for each in thing.values() if not isinstance(each, str | int | float))
        elif callable(thing) or _is_estimator(thing):
            yield thing
            if is_library(thing) and hasattr(thing, "__dict__"):
                pending += (value for name, value in vars(thing).items() if name not in _TRAINING_ATTRIBUTES)


def is_own_code(part: Any) -> bool:
    """Whether it may do anything at all with a table."""
    if isinstance(part, np.ufunc) or is_library(part):
        return False
    if isinstance(part, type):
        return part.__module__.partition(".")[0] not in ("builtins", "numpy", "sklearn")
    function = part.func if isinstance(part, partial) else part
    return not (isinstance(function, FunctionType) and function.__module__.startswith("sklearn."))


def is_row_wise(part: Any) -> bool:
    if is_own_code(part):
        return False
    if isinstance(part, np.ufunc):
        return part.signature is None
    if library_of(part) != "sklearn":
        # Otherwise a function of scikit-learn's, such as `scale`, which may look at whole columns.
        return is_library(part) or isinstance(part, type) or _is_checker(part)
    name, module = type(part).__name__, type(part).__module__.split(".")[1]
    if not hasattr(part, "fit"):
        return True
    if name == "DummyClassifier":
        return part.strategy not in ("stratified", "uniform")
    return name in _ROW_WISE_CLASSES or (module in _ROW_WISE_MODULES and name not in _EXCEPTIONS)


def _is_checker(part: Any) -> bool:
    return (part.func if isinstance(part, partial) else part).__name__ == "check_array"


def _is_estimator(thing: Any) -> bool:
    return any(hasattr(type(thing), method) for method in ("fit", "predict", "predict_proba", "transform"))
