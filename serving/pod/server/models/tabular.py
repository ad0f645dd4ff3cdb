"""Any model that is given a table: a booster, a scikit-learn estimator or pipeline, or an object with `predict`."""

import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np

from serving.pod.server.files.mlflow import Declared
from serving.pod.server.models import lightgbm, xgboost
from serving.pod.server.models.boosters import Methods
from serving.pod.server.models.declared import declared_features
from serving.pod.server.models.estimators import (
    is_library,
    is_own_code,
    is_row_wise,
    kind_of,
    last_step,
    library_of,
    parts_of,
    steps_of,
)
from serving.pod.server.models.model import DEFAULT_OUTPUT, METHODS, Model, tabular_model
from serving.pod.server.models.pipelines import names_in
from serving.pod.server.models.signatures import estimator_signature, signature_of
from serving.pod.server.models.sklearn_overhead import trim_overhead
from serving.pod.server.tables.categories import Coded
from serving.pod.server.tables.forms import listed
from serving.pod.server.tables.signature import Layout, TableSignature
from serving.pod.server.tables.untyped import Untyped

log = logging.getLogger(__name__)


def booster_model(booster: Any, declared: Declared | None, threads: int) -> Model:
    library = xgboost if library_of(booster) == "xgboost" else lightgbm
    methods = library.methods_of(booster, threads)
    if declared and declared.method in methods:
        methods[DEFAULT_OUTPUT] = methods[declared.method]
    features = library.features_of(booster)
    if library is xgboost and (unnamed := xgboost.unnamed_categories(booster, features)):
        log.warning("XGBoost stored no categories for the column %s, so requests must send codes", listed(unnamed))
    signature = signature_of(declared_features(features, declared), Layout.MATRIX)
    # A booster knows its classes only by number.
    probabilities = methods.get("predict_proba")
    classes = range(probabilities(np.zeros((1, len(signature.columns)))).shape[1] if probabilities else 0)
    return tabular_model(library_of(booster), signature, methods, classes=list(classes), is_row_wise=True)


def estimator_model(estimator: Any, declared: Declared | None, threads: int) -> Model:
    _check_fitted(estimator)
    parts = list(parts_of(estimator))
    trim_overhead()
    _limit_threads(parts, threads)
    _restore_pandas_output(parts)

    methods: Methods = {name: getattr(estimator, name) for name in METHODS if hasattr(estimator, name)}
    asked = "predict_proba" if os.environ.get("PREDICT_PROBA", "").lower() == "true" else declared and declared.method
    if default := (asked and getattr(estimator, asked, None)) or methods.get("predict"):
        methods = {DEFAULT_OUTPUT: default, **methods}
    signature = estimator_signature(estimator, parts, declared)
    is_typed = isinstance(signature, TableSignature) and not any(isinstance(c, Untyped) for c in signature.columns)
    return tabular_model(
        library_of(estimator) if is_library(estimator) else "sklearn",
        signature,
        methods,
        classes=_classes(estimator),
        has_own_code=not is_typed or any(map(is_own_code, parts)),
        is_row_wise=all(map(is_row_wise, parts)),
    )


def _check_fitted(estimator: Any) -> None:
    """Only a library's predictor can tell. A transformer may have nothing to fit."""
    last = last_step(estimator)
    if is_library(last) and hasattr(last, "predict") and kind_of(last) != "FixedThresholdClassifier":
        from sklearn.utils.validation import check_is_fitted

        check_is_fitted(last)


def _limit_threads(parts: list[Any], threads: int) -> None:
    """A trainer's `n_jobs=-1` would start a thread or a process for every core of the node, on each call."""
    for part in parts:
        if is_library(part) and "n_jobs" in getattr(part, "__dict__", ()):
            part.n_jobs = None if library_of(part) == "sklearn" else threads
            if library_of(part) == "xgboost":
                with suppress(ValueError):  # A search keeps the unfitted estimator that it copied.
                    part.get_booster().set_param({"nthread": threads})


def _restore_pandas_output(parts: list[Any]) -> None:
    """A pickle does not keep `set_config(transform_output="pandas")`, but a step that needs a DataFrame shows it."""
    for pipeline in (part for part in parts if kind_of(part) == "Pipeline"):
        is_needed = False
        for following, step in pairwise(reversed(steps_of(pipeline))):
            is_needed = bool(names_in(following)) and (is_needed or _needs_pandas(following))
            returns_its_own = kind_of(step) == "FunctionTransformer" and step.feature_names_out is None
            is_set = getattr(step, "_sklearn_output_config", None)
            if is_needed and hasattr(step, "set_output") and not (returns_its_own or is_set):
                step.set_output(transform="pandas")


def _needs_pandas(step: Any) -> bool:
    if library_of(step) == "xgboost":
        return any(isinstance(column, Coded) for column in xgboost.features_of(step.get_booster()).columns)
    if library_of(step) == "lightgbm":
        return bool(step.booster_.pandas_categorical)
    return kind_of(step) == "ColumnTransformer"


def _classes(estimator: Any) -> Sequence[Any]:
    classes = getattr(estimator, "classes_", None)
    if not isinstance(classes, np.ndarray) or classes.ndim != 1:
        return ()
    return [each if isinstance(each, int | float) else str(each) for each in classes.tolist()]
